"""Scores and their intervals, as functions of sums that add over sites."""
