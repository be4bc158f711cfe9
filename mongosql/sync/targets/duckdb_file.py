"""Syncs into a DuckDB file."""

import os
from collections.abc import Iterable, Sequence

import duckdb
import pyarrow as pa

from mongosql import errors
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.scan.changes.cluster_times import as_text
from mongosql.scan.client.retry import retried
from mongosql.sql.text import quote
from mongosql.sync.delta import LINK_TYPES, LINKS, duplicate
from mongosql.sync.rows import Rows
from mongosql.sync.targets.target import STATES, SyncTarget, TableChange, Types, links_of

LOCK_TIMEOUT = 60  # seconds to wait for a process that has the file open
LOCK_PAUSE = 0.05  # seconds between attempts, at most
LOAD_MEMORY = "128MB"
_IN_USE = (
    "Could not set lock",
    "different configuration",
    "file handle conflict",
    "arrow_scan",
    "another process",
)

Cursor = duckdb.DuckDBPyConnection


class DuckDBTarget(SyncTarget):
    """A schema in a DuckDB file. Other processes can open the file between writes."""

    def __init__(self, path: str, schema: str | None, duck: EmbeddedDuckDB) -> None:
        super().__init__(duck)
        self._path = path
        self._schema = schema or "main"
        self._opened: Cursor | None = None
        self._database = ""

    @property
    def _db(self) -> Cursor:
        if self._opened is None:
            try:
                self._opened = retried(self._open, _is_in_use, LOCK_TIMEOUT, LOCK_PAUSE)
            except duckdb.Error as error:
                if not _is_in_use(error):
                    raise errors.ProgrammingError(f"The target cannot be opened: {error}") from None
                raise errors.OperationalError(
                    f"{self._path} has been in use for {LOCK_TIMEOUT} s. DuckDB cannot write to"
                    " a file that another process has open, so readers must close it."
                ) from error
        return self._opened

    def _open(self) -> Cursor:
        """While another thread is opening the file, Arrow cannot be read yet."""
        opened = duckdb.connect(self._path).register("__values", LINKS.empty_table())
        [(self._database,)] = opened.execute("SELECT current_database()").fetchall()
        return opened

    def _name(self, table: str) -> str:
        """With the database, since the file's name may also be that of the schema."""
        return ".".join(map(quote, (self._database, self._schema, table)))

    def _columns(self, table: str) -> list[str] | None:
        if not os.path.exists(self._path):
            return None
        try:
            return self._db.sql(f"FROM {self._name(table)}").columns
        except (duckdb.CatalogException, duckdb.BinderException):
            return None

    def _state_rows(self) -> Iterable[tuple[str, str | None, str | None]]:
        if not self.exists(STATES):
            return []
        return self._db.sql(
            f"SELECT name, definition, position FROM {self._name(STATES)}"
        ).fetchall()

    def count(self, table: str) -> int:
        [(count,)] = self._db.sql(f"SELECT count(*) FROM {self._name(table)}").fetchall()
        return int(count)

    def claim(self, tables: Sequence[str]) -> None:
        db = self._db
        states = self._name(STATES)
        columns = "name VARCHAR PRIMARY KEY, owner VARCHAR, definition VARCHAR, position VARCHAR"

        def take() -> None:
            db.execute(f"CREATE SCHEMA IF NOT EXISTS {quote(self._database)}.{quote(self._schema)}")
            db.execute(f"CREATE TABLE IF NOT EXISTS {states} ({columns})")
            sql = (
                f"INSERT INTO {states} (name, owner) SELECT unnest(?), ?"
                " ON CONFLICT DO UPDATE SET owner = excluded.owner"
            )
            db.execute(sql, [list(tables), self.owner]).fetchall()

        def is_conflict(error: Exception) -> bool:  # Another sync is writing.
            return isinstance(error, duckdb.TransactionException)

        retried(take, is_conflict, LOCK_TIMEOUT, LOCK_PAUSE)

    def recall(self, table: str, part: int, column: str, values: pa.Array) -> pa.Table:
        self._db.register("__values", pa.table({"value": values}))
        test = f"{column} IN (FROM __values)" + f" OR {column} IS NULL" * bool(values.null_count)
        sql = f"FROM {self._name(links_of(table))} WHERE part = {part} AND ({test})"
        return self._db.sql(sql).to_arrow_table().cast(LINKS)

    def can_alter(self, old: Types, new: Types) -> bool:
        return True

    def commit(self, changes: Sequence[TableChange], tables: Sequence[str], position: int) -> None:
        if not tables:
            return
        # DuckDB would keep all that a load writes in memory. Its limit also applies to any other
        # connection that this process has to the file, so it is then left alone.
        is_load = any(change.is_load for change in changes)
        if is_load and self._db.sql("FROM duckdb_connection_count()").fetchall() == [(1,)]:
            self._db.execute(f"SET memory_limit = '{LOAD_MEMORY}'")
            try:
                self._commit(changes, tables, position)
            except duckdb.Error as error:
                if "memory" not in str(error).lower():
                    raise
                self.rest()  # The rows are very wide, so they are written again without the limit.
            else:
                return
            finally:
                self._db.execute("RESET memory_limit")
        self._commit(changes, tables, position)

    def _commit(self, changes: Sequence[TableChange], tables: Sequence[str], position: int) -> None:
        with self._db.cursor() as cursor:  # Closing the cursor rolls back.
            states = self._name(STATES)
            cursor.execute("SET SESSION TimeZone = 'UTC'").begin()
            sql = f"UPDATE {states} SET position = ?, owner = owner WHERE owner = ? AND name IN ?"
            try:
                owned = cursor.execute(
                    sql, [as_text(position), self.owner, list(tables)]
                ).fetchall()
            except duckdb.TransactionException:
                owned = []
            if owned != [(len(tables),)]:
                raise self.overtaken(tables)
            for change in changes:
                if change.is_redefined:
                    sql = f"UPDATE {states} SET definition = ? WHERE name = ?"
                    cursor.execute(sql, [change.definition.encode(), change.name])
                self._load(cursor, change) if change.is_load else self._apply(cursor, change)
                self._link(cursor, change)
            cursor.commit()

    def _replace(self, cursor: Cursor, table: str, query: str) -> None:
        """The table keeps the indexes that users have given it."""
        own = "database_name = ? AND lower(schema_name) = lower(?) AND table_name = ?"
        listing = f"SELECT sql FROM duckdb_indexes() WHERE {own}"
        indexes = cursor.execute(listing, [self._database, self._schema, table]).fetchall()
        cursor.execute(f"CREATE OR REPLACE TABLE {self._name(table)} AS {query}")
        for (sql,) in indexes:
            cursor.execute(sql)

    def _load(self, cursor: Cursor, change: TableChange) -> None:
        rows = change.delta.rows.select(change.bound.types)
        self._replace(cursor, change.name, rows.query(cursor))
        links = self._name(links_of(change.name))
        cursor.execute(f"DROP TABLE IF EXISTS {links}")
        if change.bound.plan.has_links:
            columns = ", ".join(map(" ".join, LINK_TYPES.items()))
            cursor.execute(f"CREATE TABLE {links} ({columns})")

    def _apply(self, cursor: Cursor, change: TableChange) -> None:
        assert change.stored
        table = self._name(change.name)
        key = change.bound.key
        delta = change.delta
        if (old := change.stored.columns) != change.definition.columns:
            casts = (
                f"{quote(name) if name in old else 'NULL'}::{type} AS {quote(name)}"
                for name, type in change.bound.types.items()
            )
            self._replace(cursor, change.name, f"SELECT {', '.join(casts)} FROM {table}")
        _delete(cursor, table, key, delta.gone)
        if not delta.rows.count:
            return
        rows = delta.rows.select(change.bound.types).query(cursor)
        # An index would have to fit in memory, so a scan checks that the key is unique.
        if delta.may_collide and any(each.count for each in delta.linked):
            columns = ", ".join(f"known.{quote(name)}" for name in key)
            same = _same(key, key)
            sql = f"SELECT {columns} FROM {table} known JOIN ({rows}) given ON {same} LIMIT 1"
            for values in cursor.sql(sql).fetchall():
                raise duplicate(key, values)
        cursor.execute(f"INSERT INTO {table} BY NAME {rows}")

    def _link(self, cursor: Cursor, change: TableChange) -> None:
        links = self._name(links_of(change.name))
        _delete(cursor, links, LINKS.names, change.delta.unlinked)
        for rows in change.delta.linked:
            if rows.count:
                cursor.execute(f"INSERT INTO {links} {rows.query(cursor)}")

    def rest(self) -> None:
        opened, self._opened = self._opened, None
        if opened:
            opened.close()


def _is_in_use(error: Exception) -> bool:
    return isinstance(error, duckdb.Error) and any(text in str(error) for text in _IN_USE)


def _delete(cursor: Cursor, table: str, key: Sequence[str], gone: Rows | None) -> None:
    """`gone` has values for the first columns of the key."""
    if gone and gone.count:
        given = gone.query(cursor, "__gone")
        cursor.execute(
            f"DELETE FROM {table} known USING ({given}) given WHERE {_same(key, gone.columns)}"
        )


def _same(known: Iterable[str], given: Iterable[str]) -> str:
    pairs = zip(map(quote, known), map(quote, given), strict=False)
    return " AND ".join(f"known.{left} IS NOT DISTINCT FROM given.{right}" for left, right in pairs)
