"""A connection's temporary tables, which its DuckDB holds. Queries read them as they do frames."""

from collections.abc import Iterator, Mapping
from typing import Any

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import Frame, StoredColumn, StoredTable
from mongosql.sql.names import STORED, Name
from mongosql.sql.text import fold, quote

# Each statement has a cursor of its own, to which a table that is TEMPORARY in DuckDB would belong.
SCHEMA = "memory.__temporary"
_OF_TABLE = "WHERE schema_name = '__temporary' AND table_name = ?"


class TemporaryTables:
    """Keeps each table's entry among the session's frames."""

    def __init__(self, duck: EmbeddedDuckDB, frames: dict[str, Frame]) -> None:
        self._duck = duck
        self._frames = frames
        self.were_used = False  # If so, no other connection may take the database over.
        self.decrypted_fields: frozenset[str] = frozenset()  # Any table may hold their values.

    def __iter__(self) -> Iterator[StoredTable]:
        return (f.data for f in list(self._frames.values()) if isinstance(f.data, StoredTable))

    def get(self, name: str) -> StoredTable | None:
        frame = self._frames.get(fold(name))
        return frame.data if frame and isinstance(frame.data, StoredTable) else None

    def new(self, name: str) -> StoredTable:
        """A table that the caller creates in DuckDB, and then passes to `register`."""
        duck, sql = self._duck, f"{SCHEMA}.{quote(name)}"

        def count() -> int:
            with duck.cursor() as cursor:
                return int(cursor.execute(f"SELECT count(*) FROM {sql}").fetchall()[0][0])

        self.were_used = True
        self._run(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
        return StoredTable(name, sql, count)

    def register(self, table: StoredTable, stored: Mapping[Name, StoredColumn]) -> None:
        """Lets queries see the table as it is now. They do not see the `stored` columns."""
        columns = ", ".join(map(quote, self.column_names(table)))
        self._frames[fold(table.name)] = Frame(table, columns, stored=stored)

    def frame(self, table: StoredTable) -> Frame:
        return self._frames[fold(table.name)]

    def rename(self, table: StoredTable, name: str) -> None:
        self._run(f"ALTER TABLE {table.sql} RENAME TO {quote(name)}")
        self.register(self.new(name), self._frames.pop(fold(table.name)).stored)

    def drop(self, name: str) -> None:
        if table := self.get(name):
            self._run(f"DROP TABLE IF EXISTS {table.sql}")
            del self._frames[fold(name)]

    def column_names(self, table: StoredTable) -> list[str]:
        return [str(row[0]) for row in self.columns(table)]

    def columns(self, table: StoredTable) -> list[tuple[str | None, ...]]:
        """The rows of DESCRIBE."""
        rows = self._run(f"DESCRIBE {table.sql}")
        return [row for row in rows if not row[0].startswith(STORED)]

    def writable(self, table: StoredTable) -> list[str]:
        """The names of the columns that are not generated."""
        query = f"SELECT column_name FROM duckdb_columns() {_OF_TABLE} AND NOT is_generated"
        rows = self._run(f"{query} ORDER BY column_index", table.name)
        return [name for (name,) in rows if not name.startswith(STORED)]

    def keys(self, table: StoredTable) -> list[list[str]]:
        """The columns of its primary key and of each unique constraint."""
        query = f"SELECT constraint_column_names FROM duckdb_constraints() {_OF_TABLE}"
        rows = self._run(f"{query} AND constraint_type IN ('PRIMARY KEY', 'UNIQUE')", table.name)
        return [names for (names,) in rows]

    def _run(self, sql: str, *parameters: str) -> list[Any]:
        with self._duck.cursor() as cursor:
            return cursor.execute(sql, parameters).fetchall()
