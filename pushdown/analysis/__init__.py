"""What a query means: its scopes, its column references and its expressions."""
