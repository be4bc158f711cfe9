"""Keeps a table in another store equal to the result of a query, by following change streams."""
