"""Starts a plan's scans in order, and passes join keys and statistics between them."""
