"""The interfaces that users call: PEP 249, and the integrations that are built on it."""
