"""Scores, as functions of confusion matrices."""
