"""CREATE, ALTER and DROP. They take effect at once, outside any transaction."""
