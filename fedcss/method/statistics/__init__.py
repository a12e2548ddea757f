"""What the methods that share statistics of frozen features have in common."""
