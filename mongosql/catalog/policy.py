"""What a session's SQL may see and do. The bridge has a stricter policy for its clients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import duckdb

from mongosql.inference.mapping import TableMapping

OpenCursor = Callable[[], duckdb.DuckDBPyConnection]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The limits of a session. None of them has a default, so that none can be forgotten."""

    databases: tuple[str, ...] | None  # If set, a table's name reaches only these.
    is_served: Callable[[str, str], bool]  # Whether a database's collection or view shows.
    # If set, these are the only tables: for each database, its mappings by folded name.
    declared: Mapping[str, Mapping[str, TableMapping]] | None
    flattens_rows: bool  # Nested fields show as columns with dotted names.
    follows_streams: bool  # A SELECT of a change stream may wait for events without end.
    spill_limit: int | None  # Bytes of DuckDB's temporary files.
    # Each of these raises for what is not allowed.
    check_statement: Callable[[str], None]  # It gets a statement's first words. A query has none.
    check_query: Callable[[OpenCursor, str], None]  # A cursor of DuckDB's can parse the query.
    check_table_function: Callable[[str], None]  # It gets the name of one of the driver's own.


# The policy of a program that has connected with its own login.
UNRESTRICTED = Policy(
    databases=None,
    is_served=lambda database, collection: True,
    declared=None,
    flattens_rows=False,
    follows_streams=True,
    spill_limit=None,
    check_statement=lambda opening: None,
    check_query=lambda open_cursor, sql: None,
    check_table_function=lambda name: None,
)
