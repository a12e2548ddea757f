"""Rules that join the sites' weights into the next global model, one in each file."""
