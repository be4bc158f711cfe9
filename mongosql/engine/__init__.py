"""Runs statements. `Session` is its interface, and `query.run_query` shows a query's stages."""
