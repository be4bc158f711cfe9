"""The embedded DuckDB: its settings, each statement's views, and temporary files."""
