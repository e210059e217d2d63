"""Scores and their intervals, in NumPy."""
