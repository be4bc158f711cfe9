"""PyMongo's client: what its server refuses, retries, cancellation and transactions."""
