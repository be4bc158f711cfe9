"""The table that a statement writes to, and the commands that are sent to it."""
