"""The bases of the classification methods."""
