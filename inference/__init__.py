"""A mapping, a validator or a sample becomes a schema."""
