"""Limits on what a site releases."""
