"""What a site keeps of earlier steps, and how that joins its batches: generators and MB-PR."""
