"""A connection's temporary tables, which its DuckDB holds. Queries read them as they do frames."""

import contextlib
from collections.abc import Iterator

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import Frame, StoredTable
from mongosql.sql.text import fold, quote

# Each statement has a cursor of its own, to which a table that is TEMPORARY in DuckDB would belong.
SCHEMA = "memory.__temporary"


class TemporaryTables:
    """Keeps each table's entry among the session's frames."""

    def __init__(self, duck: EmbeddedDuckDB, frames: dict[str, Frame]) -> None:
        self._duck = duck
        self._frames = frames
        self.were_used = False  # If so, no other connection may take the database over.

    def __iter__(self) -> Iterator[StoredTable]:
        return (f.data for f in list(self._frames.values()) if isinstance(f.data, StoredTable))

    def get(self, name: str) -> StoredTable | None:
        frame = self._frames.get(fold(name))
        return frame.data if frame and isinstance(frame.data, StoredTable) else None

    @contextlib.contextmanager
    def adding(self, name: str) -> Iterator[StoredTable]:
        """Yields the new table, which the block must create in DuckDB."""
        duck, sql = self._duck, f"{SCHEMA}.{quote(name)}"

        def count() -> int:
            with duck.cursor() as cursor:
                return int(cursor.execute(f"SELECT count(*) FROM {sql}").fetchall()[0][0])

        self.were_used = True
        with duck.cursor() as cursor:
            cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {SCHEMA}")
        yield (table := StoredTable(name, sql, count))
        self._frames[fold(name)] = Frame(table)

    def rename(self, table: StoredTable, name: str) -> None:
        with self.adding(name) as renamed, self._duck.cursor() as cursor:
            renamed.origins.update(table.origins)
            cursor.execute(f"ALTER TABLE {table.sql} RENAME TO {quote(name)}")
            del self._frames[fold(table.name)]

    def drop(self, name: str) -> None:
        if table := self.get(name):
            with self._duck.cursor() as cursor:
                cursor.execute(f"DROP TABLE IF EXISTS {table.sql}")
            del self._frames[fold(name)]

    def column_names(self, table: StoredTable) -> list[str]:
        return [str(row[0]) for row in self.columns(table)]

    def columns(self, table: StoredTable) -> list[tuple[str | None, ...]]:
        """The rows of DESCRIBE."""
        with self._duck.cursor() as cursor:
            return list(cursor.execute(f"DESCRIBE {table.sql}").fetchall())
