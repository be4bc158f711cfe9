"""Syncs into a SQL database through SQLAlchemy."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from duckdb.sqltypes import DuckDBPyType
from sqlalchemy.engine import Connection

from mongosql import errors
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.scan.changes.cluster_times import as_text
from mongosql.scan.client.retry import retried
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sync.delta import LINK_TYPES, LINKS, duplicate
from mongosql.sync.rows import Rows
from mongosql.sync.targets.sql_types import INDEXED_TEXT, column_type
from mongosql.sync.targets.target import (
    ROWS_AT_ONCE,
    STATES,
    SyncTarget,
    TableChange,
    Types,
    links_of,
)

PARAMETERS_AT_ONCE = 900  # Some databases take no more.

_ERRORS = {sa.exc.IntegrityError: errors.IntegrityError, sa.exc.DataError: errors.DataError}
_LINK_TYPES = {name: parse_type(type) for name, type in LINK_TYPES.items()}


def parse_url(url: str) -> sa.engine.URL:
    try:
        parsed = sa.engine.make_url(url)
    except (sa.exc.ArgumentError, ValueError):  # The error's text may quote the password.
        raise errors.InterfaceError("The target is not a valid SQLAlchemy URL.") from None
    if "@" in (parsed.host or ""):
        raise errors.InterfaceError("The target's password must be percent-encoded.")
    return parsed


class SQLTarget(SyncTarget):
    """A schema in any database that SQLAlchemy can connect to."""

    _has_null_in_primary_keys = False
    _compares_text_exactly = False

    def __init__(
        self, url: sa.engine.URL, schema: str | None, duck: EmbeddedDuckDB, **arguments: Any
    ) -> None:
        super().__init__(duck)
        try:
            self._engine = sa.create_engine(url, connect_args=arguments, pool_pre_ping=True)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise errors.InterfaceError(f"The target's driver is missing: {error}.") from None
        except (sa.exc.ArgumentError, ValueError):
            raise errors.InterfaceError("The target is not a valid SQLAlchemy URL.") from None
        self._schema = schema
        self._states = sa.Table(
            STATES,
            sa.MetaData(schema=schema),
            sa.Column("name", INDEXED_TEXT, primary_key=True),
            *(sa.Column(name, sa.Text) for name in ("owner", "definition", "position")),
        )
        self._tables: dict[str, sa.Table] = {}  # SQLAlchemy caches statements by these objects.
        self._indexed_by_value: set[str] = set()

    @contextlib.contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.SQLAlchemyError as error:
            kinds = (ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))
            said = " ".join(str(getattr(error, "orig", None) or error).split()).rstrip(".")
            raise next(kinds, errors.OperationalError)(f"The target reports: {said}.") from None

    def _stored_name(self, name: str) -> str:
        """A name that is too long for the database keeps its start, and ends in a hash."""
        longest = self._engine.dialect.max_identifier_length
        encoded = name.encode()
        if len(encoded) <= longest:
            return name
        start = encoded[: longest - 9].decode(errors="ignore")
        return f"{start}_{hashlib.sha256(encoded).hexdigest()[:8]}"

    def _columns(self, table: str) -> list[str] | None:
        with self._connection() as connection:
            return self._reflected(connection, self._stored_name(table))

    def _reflected(self, connection: Connection, name: str) -> list[str] | None:
        known = sa.inspect(connection)
        if not known.has_table(name, self._schema):
            return None
        return [column["name"] for column in known.get_columns(name, self._schema)]

    def _state_rows(self) -> Iterable[tuple[str, str | None, str | None]]:
        if not self.exists(STATES):
            return []
        with self._connection() as connection:
            rows = connection.execute(self._states.select())
            return [(row.name, row.definition, row.position) for row in rows]

    def count(self, table: str) -> int:
        counted = sa.table(self._stored_name(table), schema=self._schema)
        with self._connection() as connection:
            return connection.scalar(sa.select(sa.func.count()).select_from(counted)) or 0

    def claim(self, tables: Sequence[str]) -> None:
        states = self._states
        with self._connection() as connection:
            if self._schema and self._schema not in sa.inspect(connection).get_schema_names():
                connection.execute(sa.schema.CreateSchema(self._schema))
            states.create(connection, checkfirst=True)
            for name in sorted(tables):
                taking = states.update().where(states.c.name == name).values(owner=self.owner)
                if not connection.execute(taking).rowcount:
                    connection.execute(states.insert().values(name=name, owner=self.owner))

    def _links(self, table: str) -> sa.Table:
        name = links_of(table)
        if name not in self._tables:
            self._tables[name] = sa.Table(
                name,
                sa.MetaData(schema=self._schema),
                sa.Column("part", sa.Integer),
                sa.Column("id", INDEXED_TEXT),
                sa.Column("value", sa.Text),
            )
        return self._tables[name]

    def _index(self, connection: Connection, links: sa.Table, column: str) -> None:
        index = sa.Index(f"ix_{links.name}_{column}", links.c[column], mysql_length=255)
        index.create(connection, checkfirst=True)
        links.indexes.discard(index)

    def recall(self, table: str, part: int, column: str, values: pa.Array) -> pa.Table:
        links = self._links(table)
        found = list[Any]()
        with self._connection() as connection:
            if column == "value" and table not in self._indexed_by_value:
                self._index(connection, links, column)
                self._indexed_by_value.add(table)
            for test in _among([links.c[column]], [(value,) for value in values.to_pylist()]):
                found += connection.execute(links.select().where(links.c.part == part, test))
        columns = list(zip(*found, strict=True))
        return pa.table(columns, schema=LINKS) if found else LINKS.empty_table()

    def can_alter(self, old: Types, new: Types) -> bool:
        return all(type == new[name] for name, type in old.items())

    def commit(self, changes: Sequence[TableChange], tables: Sequence[str], position: int) -> None:
        def attempt() -> None:
            states = self._states
            ours = states.update().where(states.c.owner == self.owner)
            with self._connection() as connection, contextlib.ExitStack() as at_end:
                # The locks on the state rows come first, and block other claims.
                tests = _among([states.c.name], [(name,) for name in sorted(tables)])
                moves = (ours.where(test).values(position=as_text(position)) for test in tests)
                if sum(connection.execute(move).rowcount for move in moves) != len(tables):
                    raise self.overtaken(tables)
                for change in changes:
                    if change.is_redefined:
                        own = ours.where(states.c.name == change.name)
                        connection.execute(own.values(definition=change.definition.encode()))
                    if change.is_redefined or change.is_load:
                        self._reshape(connection, change, at_end)
                    self._write(connection, change)

        # A reader may hold one table and wait for another that this transaction has altered.
        retried(attempt, lambda error: "deadlock" in str(error).lower())

    def _table(self, change: TableChange) -> sa.Table:
        """Its columns are known as c0, c1 and so on, whatever characters their names have."""
        if change.name in self._tables and not (change.is_redefined or change.is_load):
            return self._tables[change.name]
        key = change.bound.key
        columns = {}
        for at, (name, type) in enumerate(change.bound.types.items()):
            own = column_type(type, name in key).type
            nullable = name not in key or self._has_null_in_primary_keys
            columns[name] = sa.Column(
                self._stored_name(name), own, key=f"c{at}", nullable=nullable, autoincrement=False
            )
        identity = sa.PrimaryKeyConstraint(*(columns[name].key for name in key))
        metadata = sa.MetaData(schema=self._schema)
        table = sa.Table(self._stored_name(change.name), metadata, *columns.values(), identity)
        table.info["key"] = [columns[name] for name in key]
        self._tables[change.name] = table
        return table

    def _reshape(
        self, connection: Connection, change: TableChange, at_end: contextlib.ExitStack
    ) -> None:
        """Gives the table its columns. It is kept, with its indexes, views and grants."""
        table = self._table(change)
        stored = change.stored
        found = self._reflected(connection, table.name)
        if change.is_load:
            self._links(change.name).drop(connection, checkfirst=True)
            self._indexed_by_value.discard(change.name)
            if change.bound.plan.has_links:
                self._links(change.name).create(connection)
        if found is None or not stored or stored.key != change.definition.key:
            table.drop(connection, checkfirst=True)
            table.create(connection)
            return
        if change.is_load:
            connection.execute(table.delete())
        retyped = [
            column
            for column, (name, type) in zip(table.columns, change.bound.types.items(), strict=True)
            if column.name in found and name in stored.columns
            if self._spelled(parse_type(stored.columns[name])) != self._spelled(type)
        ]
        preparer = self._engine.dialect.identifier_preparer
        alter = f"ALTER TABLE {preparer.format_table(table)}"
        for column in table.columns:
            if column.name not in found:
                added = sa.schema.CreateColumn(column).compile(dialect=self._engine.dialect)
                connection.exec_driver_sql(f"{alter} ADD {added}", ())
        for name in set(found) - {column.name for column in table.columns}:
            connection.exec_driver_sql(f"{alter} DROP COLUMN {preparer.quote(name)}", ())
        if retyped:
            self._retype(connection, table, retyped, at_end)

    def _spelled(self, type: DuckDBPyType) -> str:
        return str(column_type(type).type.compile(self._engine.dialect))

    def _retype(
        self,
        connection: Connection,
        table: sa.Table,
        columns: "Sequence[sa.Column[Any]]",
        at_end: contextlib.ExitStack,
    ) -> None:
        """Changes the types of some columns. Unless `can_alter` allows more, the table is empty."""
        indexes = sa.Table(table.name, sa.MetaData(), schema=self._schema, autoload_with=connection)
        table.drop(connection)
        table.create(connection)
        for index in indexes.indexes:
            index.create(connection)

    def _write(self, connection: Connection, change: TableChange) -> None:
        table = self._table(change)
        links = self._links(change.name)
        delta = change.delta
        types = change.bound.types
        key = change.bound.key
        key_types = {name: types[name] for name in key}
        self._delete(connection, table.info["key"], delta.gone, key_types)
        keys = delta.rows.select(key)
        with_null = list[Any]()
        if keys.may_have_null:
            has_null = " OR ".join(f"{sql} IS NULL" for sql in keys.columns.values())
            with_null = [row for chunk in self._values(keys, key_types, has_null) for row in chunk]
        if with_null:
            self._allow_null_keys(connection, table)
        self._insert(connection, table, delta.rows.select(types), types, change)
        if delta.may_collide:  # No index tells NULLs apart.
            for values in with_null:
                [test] = _among(table.info["key"], [values])
                if (connection.scalar(sa.select(sa.func.count()).where(test)) or 0) > 1:
                    raise duplicate(key, values)
        self._delete(connection, list(links.columns), delta.unlinked, _LINK_TYPES)
        for rows in delta.linked:
            self._insert(connection, links, rows, _LINK_TYPES, None)
        if change.is_load and change.bound.plan.has_links:
            self._index(connection, links, "id")

    def _allow_null_keys(self, connection: Connection, table: sa.Table) -> None:
        """Prepares the table for a row with a NULL in its key, if the database can have one."""

    def _delete(
        self,
        connection: Connection,
        key: "Sequence[sa.Column[Any]]",
        gone: Rows | None,
        types: Types,
    ) -> None:
        """`gone` has values for the first columns of the key."""
        if gone:
            columns = key[: len(gone.columns)]
            for chunk in self._values(gone, dict(zip(gone.columns, types.values(), strict=False))):
                for test in _among(columns, chunk):
                    if not self._compares_text_exactly:
                        _check_spelling(connection.execute(sa.select(*columns).where(test)), chunk)
                    connection.execute(key[0].table.delete().where(test))

    def _insert(
        self,
        connection: Connection,
        table: sa.Table,
        rows: Rows,
        types: Types,
        change: TableChange | None,
    ) -> None:
        """`change` is None for links."""
        names = table.c.keys()
        for chunk in self._values(rows, types):
            connection.execute(
                table.insert(), [dict(zip(names, row, strict=True)) for row in chunk]
            )

    def _casts(self, rows: Rows, types: Types) -> Rows:
        columns = {name: column_type(types[name]).cast(sql) for name, sql in rows.columns.items()}
        return replace(rows, columns=columns)

    def _values(self, rows: Rows, types: Types, where: str = "true") -> Iterator[list[Any]]:
        """Yields the rows in chunks, as values for the database's driver."""
        rows = self._casts(rows, types)
        if rows.count <= ROWS_AT_ONCE and where == "true" and (plain := rows.as_plain_values()):
            yield plain
        elif rows.count:
            with self._duck.cursor() as cursor:
                cursor.execute(f"{rows.query(cursor)} WHERE {where}")
                yield from iter(lambda: cursor.fetchmany(ROWS_AT_ONCE), [])

    def close(self) -> None:
        self._engine.dispose()


def _check_spelling(found: Iterable[Any], wanted: Sequence[Any]) -> None:
    """Raises if a collation has taken another row's key for one of those that are to be deleted."""
    texts = {value for key in wanted for value in key if isinstance(value, str)}
    for value in (value for key in found for value in key):
        if isinstance(value, str) and value not in texts:
            raise errors.IntegrityError(
                f'The target takes the key "{value}" for another that is spelled differently; give'
                " the key's column a binary collation."
            )


def _among(columns: "Sequence[sa.Column[Any]]", keys: Sequence[Any]) -> Iterator[Any]:
    """Conditions that together select the rows with these keys, in which NULL equals NULL."""
    whole = [key for key in keys if None not in key]
    size = PARAMETERS_AT_ONCE // len(columns)
    for at in range(0, len(whole), size):
        chunk = whole[at : at + size]
        if len(columns) == 1:
            yield columns[0].in_([value for (value,) in chunk])
        else:
            yield sa.tuple_(*columns).in_(chunk)
    for key in keys:
        if None in key:
            yield sa.and_(*(column == value for column, value in zip(columns, key, strict=True)))
