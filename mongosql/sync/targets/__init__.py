"""The stores that a sync writes to."""
