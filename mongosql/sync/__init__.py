"""Keep a table in another store equal to a query."""
