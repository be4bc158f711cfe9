"""Reads change streams, and tracks which documents have changed."""
