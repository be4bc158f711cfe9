"""Plans and runs a bound query, and starts again if an attempt proves a guess wrong."""
