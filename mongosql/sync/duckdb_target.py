"""Syncs into a DuckDB file."""

import contextlib
from collections.abc import Iterator, Sequence

import duckdb
import pyarrow as pa

from mongosql import errors
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.scan.client.retry import retried
from mongosql.sql.text import quote
from mongosql.sync.definition import BoundSyncQuery
from mongosql.sync.delta import LINKS, Delta, duplicate
from mongosql.sync.target import STATES, SyncState, SyncTarget

LOCK_TIMEOUT = 60  # seconds to wait for a process that has the file open
LOCK_PAUSE = 0.05  # seconds between attempts, at most
_IN_USE = (
    "Could not set lock",
    "different configuration",
    "file handle conflict",
    "arrow_scan",
    "another process",
)


class DuckDBTarget(SyncTarget):
    """A table in a DuckDB file. Other processes can open the file between writes."""

    def __init__(self, path: str, table: str, duck: EmbeddedDuckDB) -> None:
        super().__init__(table, duck)
        self._path = path
        self._name = quote(table)
        self._opened: duckdb.DuckDBPyConnection | None = None

    @property
    def _db(self) -> duckdb.DuckDBPyConnection:
        if self._opened is None:
            try:
                self._opened = retried(self._open, _is_in_use, LOCK_TIMEOUT, LOCK_PAUSE)
            except duckdb.Error as error:
                if not _is_in_use(error):
                    raise
                raise errors.OperationalError(
                    f"{self._path} has been in use for {LOCK_TIMEOUT} s. DuckDB cannot write to"
                    " a file that another process has open, so readers must close it."
                ) from error
        return self._opened

    def _open(self) -> duckdb.DuckDBPyConnection:
        """While another thread is opening the file, Arrow cannot be read yet."""
        return duckdb.connect(self._path).register("__ids", LINKS.empty_table())

    def _columns(self, table: str) -> list[str] | None:
        try:
            return self._db.sql(f"FROM main.{quote(table)}").columns
        except duckdb.CatalogException:
            return None

    def state(self) -> SyncState | None:
        sql = f"SELECT definition, position FROM {STATES} WHERE name = ? AND position IS NOT NULL"
        found = self._columns(STATES) and self._db.execute(sql, [self.table]).fetchall()
        if not found and self._columns(self.table):
            raise self.foreign()
        return SyncState(*found[0]) if found else None

    def is_intact(self, columns: Sequence[str]) -> bool:
        return self._columns(self.table) == list(columns) and bool(self._columns(self.links))

    def claim(self) -> None:
        columns = "name VARCHAR PRIMARY KEY, owner VARCHAR, definition VARCHAR, position VARCHAR"
        self._db.execute(f"CREATE TABLE IF NOT EXISTS {STATES} ({columns})")
        sql = (
            f"INSERT INTO {STATES} (name, owner) VALUES (?, ?)"
            " ON CONFLICT DO UPDATE SET owner = excluded.owner"
        )
        retried(
            lambda: self._db.execute(sql, [self.table, self.owner]).fetchall(),
            lambda error: isinstance(error, duckdb.TransactionException),  # Another sync writes.
            LOCK_TIMEOUT,
            LOCK_PAUSE,
        )

    def recall(self, part: int, ids: pa.Array) -> pa.Table:
        self._db.register("__ids", pa.table({"id": ids}))
        sql = f"FROM {self.links} WHERE part = {part} AND id IN (FROM __ids)"
        return self._db.sql(sql).to_arrow_table().cast(LINKS)

    @contextlib.contextmanager
    def _transaction(self, position: str) -> Iterator[duckdb.DuckDBPyConnection]:
        with self._db.cursor() as cursor:  # Closing the cursor rolls back.
            cursor.begin()
            sql = f"UPDATE {STATES} SET position = ?, owner = owner WHERE name = ? AND owner = ?"
            try:
                if cursor.execute(sql, [position, self.table, self.owner]).fetchall() != [(1,)]:
                    raise self.overtaken()
            except duckdb.TransactionException:
                raise self.overtaken() from None
            yield cursor
            cursor.commit()

    def load(self, bound: BoundSyncQuery, delta: Delta, state: SyncState) -> None:
        with self._transaction(state.position) as cursor:
            cursor.register("__linked", delta.linked)
            cursor.execute(f"CREATE OR REPLACE TABLE {self.links} AS FROM __linked")
            rows = _query(cursor, "__rows", delta.rows)
            cursor.execute(f"CREATE OR REPLACE TABLE {self._name} AS {rows}")
            sql = f"UPDATE {STATES} SET definition = ? WHERE name = ?"
            cursor.execute(sql, [state.definition, self.table])

    def apply(self, bound: BoundSyncQuery, delta: Delta | None, position: str) -> None:
        with self._transaction(position) as cursor:
            if delta is None:
                return
            name = bound.result_schema.names[bound.key]
            key, rows = quote(name), _query(cursor, "__rows", delta.rows)
            if len(delta.gone.table):
                gone = _query(cursor, "__gone", delta.gone)
                cursor.execute(f"DELETE FROM {self._name} WHERE {key} IN ({gone})")
            # An index would have to fit in memory, so a scan checks that the key is unique.
            if len(delta.linked):
                new = f"SELECT {key} FROM ({rows})"
                taken = f"SELECT {key} FROM {self._name} WHERE {key} IN ({new}) LIMIT 1"
                for (value,) in cursor.sql(taken).fetchall():
                    raise duplicate(name, value)
            cursor.execute(f"INSERT INTO {self._name} {rows}")
            cursor.register("__unlinked", delta.unlinked).register("__linked", delta.linked)
            if len(delta.unlinked):
                same = " AND ".join(f"known.{column} = old.{column}" for column in LINKS.names)
                cursor.execute(f"DELETE FROM {self.links} known USING __unlinked old WHERE {same}")
            cursor.execute(f"INSERT INTO {self.links} FROM __linked")

    def rest(self) -> None:
        opened, self._opened = self._opened, None
        if opened:
            opened.close()


def _is_in_use(error: Exception) -> bool:
    return isinstance(error, duckdb.Error) and any(text in str(error) for text in _IN_USE)


def _query(cursor: duckdb.DuckDBPyConnection, name: str, rows: MaterializedResult) -> str:
    data, columns, *_ = rows.frame(list(rows.result_schema.names))
    cursor.register(name, data)
    return f"SELECT {columns} FROM {name}"
