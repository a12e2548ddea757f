"""What all the methods that share a segmentation network have in common."""
