"""The first stages of a statement: splitting, parsing and binding."""
