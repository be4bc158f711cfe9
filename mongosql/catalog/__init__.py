"""The catalog: table names, cached schemas, stored mappings and the transaction."""
