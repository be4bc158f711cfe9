"""Names and strings as DuckDB reads them."""

import string

_ASCII_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def fold(name: str) -> str:
    """The form in which DuckDB compares names: it ignores the case of ASCII letters only."""
    return name.translate(_ASCII_LOWER)
