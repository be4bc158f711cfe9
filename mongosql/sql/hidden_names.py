"""Tables such as `system.profile`, whose first name is that of a catalog or schema of DuckDB's.

DuckDB is shown such a table inside a schema of the driver's, and the SQL is changed to match.
"""

from collections.abc import Collection

from mongosql.sql.edits import Edit, Span, edited
from mongosql.sql.names import Name
from mongosql.sql.text import fold
from mongosql.sql.tokens import tokenize

SCHEMA = "__tables"

_OF_DUCKDB = ("system", "temp", "memory", "main", "pg_catalog")


def is_hidden(name: Name) -> bool:
    return len(name) > 1 and fold(name[0]) in _OF_DUCKDB


def with_schema(sql: str, names: Collection[Name]) -> str:
    """The SQL with the driver's schema before each of the names."""
    tokens = tokenize(sql)
    words = ["", *(fold(token.text).removeprefix('"').removesuffix('"') for token in tokens)]
    edits = []
    for name in {tuple(map(fold, name)) for name in names}:
        wanted = [word for part in name for word in (".", part.replace('"', '""'))][1:]
        for at, token in enumerate(tokens):
            if words[at] != "." and words[at + 1 : at + 1 + len(wanted)] == wanted:
                edits.append(Edit(Span(token.start, token.end), f"{SCHEMA}.{token.text}"))
    return edited(sql, edits)
