"""Decodes BSON to Arrow, and Arrow to BSON or Python rows: compiled, and in plain Python."""
