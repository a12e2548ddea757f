"""What all the methods that share a network's weights have in common."""
