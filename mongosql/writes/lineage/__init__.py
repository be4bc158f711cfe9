"""Finds the stored values that a write only moves, so that they are written unchanged."""
