"""What a session's SQL may see and do. The bridge has a stricter policy for its clients."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import duckdb

from mongosql.inference.mapping import TableMapping

OpenCursor = Callable[[], duckdb.DuckDBPyConnection]


@dataclass(frozen=True, kw_only=True)
class Policy(ABC):
    """The limits of a session. None of them has a default, so that none can be forgotten."""

    databases: tuple[str, ...] | None  # If set, a table's name reaches only these.
    is_served: Callable[[str, str], bool]  # Whether a database's collection or view shows.
    # If set, these are the only tables: for each database, its mappings by folded name.
    declared: Mapping[str, Mapping[str, TableMapping]] | None
    flattens_rows: bool  # Nested fields show as columns with dotted names.
    follows_streams: bool  # A SELECT of a change stream may wait for events without end.
    spill_limit: int | None  # Bytes of DuckDB's temporary files.

    @abstractmethod
    def check_statement(self, opening: str) -> None:
        """Raise if a statement that starts with these words is not allowed. A query has none."""

    @abstractmethod
    def check_query(self, open_cursor: OpenCursor, sql: str) -> None:
        """Raise if the query is not allowed. A cursor of DuckDB's can parse it."""

    @abstractmethod
    def check_table_function(self, name: str) -> None:
        """Raise if one of the driver's own table functions is not allowed."""


class _Unrestricted(Policy):
    """The policy of a program that has connected with its own login."""

    def check_statement(self, opening: str) -> None: ...

    def check_query(self, open_cursor: OpenCursor, sql: str) -> None: ...

    def check_table_function(self, name: str) -> None: ...


UNRESTRICTED = _Unrestricted(
    databases=None,
    is_served=lambda database, collection: True,
    declared=None,
    flattens_rows=False,
    follows_streams=True,
    spill_limit=None,
)
