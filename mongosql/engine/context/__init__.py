"""The state of a connection, and the context that a statement's handler receives."""
