"""The faces of the driver: PEP 249, and what is built on it."""
