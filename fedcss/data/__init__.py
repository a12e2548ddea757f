"""Readers, splits, and the view that one site has of its own images."""
