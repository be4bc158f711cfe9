"""Splits a query into partitions that several processes read."""
