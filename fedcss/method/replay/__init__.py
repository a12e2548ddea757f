"""What a site keeps of its images, and how it turns that into training examples."""
