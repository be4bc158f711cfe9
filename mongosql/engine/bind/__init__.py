"""Expands a query's views and macros, finds its tables, and has DuckDB type its result."""
