"""What the methods that classify frozen features have in common."""
