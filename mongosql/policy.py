"""What a session's SQL may do. The bridge hands in a stricter policy for its clients."""

from collections.abc import Callable

import duckdb

OpenCursor = Callable[[], duckdb.DuckDBPyConnection]


class Policy:
    """The checks on what a statement may do. This base class allows everything."""

    databases: tuple[str, ...] | None = None  # If set, a table's name reaches only these.
    flattens_rows = False  # Nested fields show as columns with dotted names.
    follows_streams = True  # A SELECT of a change stream may wait for events without end.
    spill_limit: int | None = None  # Bytes of DuckDB's temporary files.

    def check_statement(self, opening: str) -> None:
        """Raise if a statement that starts with these words is not allowed. A query has none."""

    def check_query(self, open_cursor: OpenCursor, sql: str) -> None:
        """Raise if the query is not allowed. A cursor of DuckDB's can parse it."""

    def check_table_function(self, name: str) -> None:
        """Raise if one of the driver's own table functions is not allowed."""
