"""Schema inference: builds a table's schema from a mapping, a validator or a sample."""
