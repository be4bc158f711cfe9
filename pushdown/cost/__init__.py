"""Estimates of selectivity and of time, and the choice of an access path."""
