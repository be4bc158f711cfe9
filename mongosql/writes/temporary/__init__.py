"""Statements on temporary tables, which DuckDB holds."""
