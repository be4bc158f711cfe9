"""Syncs into a SQL database through SQLAlchemy."""

import contextlib
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import pyarrow as pa
import sqlalchemy as sa
from duckdb.sqltypes import DuckDBPyType

from mongosql import errors
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.schema import INT64
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.text import fold
from mongosql.sync.definition import BoundSyncQuery, SyncDefinition
from mongosql.sync.delta import LINKS, Delta
from mongosql.sync.target import ROWS_AT_ONCE, STATES, SyncState, SyncTarget

KEYS_AT_ONCE = 900  # Some databases take no more parameters.
BUSY_TIMEOUT = 60  # seconds for which SQLite waits for its readers

_ERRORS = {sa.exc.IntegrityError: errors.IntegrityError, sa.exc.DataError: errors.DataError}
_INDEXED_TEXT = sa.Text().with_variant(sa.String(512), "mysql")

# DuckDB writes NaN and Infinity bare, which JSON does not allow, so they become strings. The NaN
# that is appended and cut off again keeps a last match from starting inside a string.
_UP_TO_NAN = r"""((?:"(?:[^"\\]|\\.)*"|[^"])*?)(NaN|-?Infinity)"""
_VALID_JSON = (
    "if(NOT regexp_matches(to_json({}), 'NaN|Infinity'), to_json({})::TEXT,"
    rf""" left(regexp_replace(to_json({{}}) || 'NaN', '{_UP_TO_NAN}', '\1"\2"', 'g'), -5))"""
)


class _RawJSON(sa.types.UserDefinedType):  # type: ignore[type-arg]
    """A JSON column that takes text unparsed, so that decimals keep their digits."""

    cache_ok = True

    def get_col_spec(self, **_: Any) -> str:
        return "JSON"


_TYPES: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(
        ["tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger"],
        (sa.BigInteger(), "{}"),
    ),
    **dict.fromkeys(
        ["hugeint", "ubigint"], (sa.Numeric(38, 0).with_variant(sa.BigInteger(), "sqlite"), "{}")
    ),
    **dict.fromkeys(["float", "double"], (sa.Float(53), "{}")),
    **dict.fromkeys(
        ["timestamp", "timestamp_s", "timestamp_ms", "timestamp with time zone"],
        (sa.DateTime(), "{}::TIMESTAMP"),
    ),
    **dict.fromkeys(
        ["list", "array", "struct", "map", "JSON"],
        (sa.Text().with_variant(_RawJSON(), "postgresql"), _VALID_JSON),
    ),
    "boolean": (sa.Boolean(), "{}"),
    "date": (sa.Date(), "{}"),
    "blob": (sa.LargeBinary(), "{}"),
}


def _column_type(type: DuckDBPyType, is_key: bool = False) -> tuple[Any, str]:
    """The SQLAlchemy type for a DuckDB type, and the SQL cast that produces its values."""
    if type.id == "decimal":
        precision, scale = (int(str(number)) for _, number in type.children)
        return sa.Numeric(precision, scale), "{}"
    text = (_INDEXED_TEXT if is_key else sa.Text(), "{}::VARCHAR")
    return _TYPES.get(str(type)) or _TYPES.get(type.id, text)


class SQLTarget(SyncTarget):
    """A table in any database that SQLAlchemy can connect to."""

    def __init__(self, url: str, table: str, duck: EmbeddedDuckDB) -> None:
        super().__init__(table, duck)
        try:
            parsed = sa.engine.make_url(url)
            self._sqlite = parsed.get_backend_name() == "sqlite"
            arguments = {"timeout": BUSY_TIMEOUT} if self._sqlite else {}
            self._engine = sa.create_engine(parsed, connect_args=arguments, pool_pre_ping=True)
        except (ImportError, sa.exc.NoSuchModuleError) as error:
            raise errors.InterfaceError(f"The target's driver is missing: {error}.") from None
        except (sa.exc.ArgumentError, ValueError):  # The error's text may quote the password.
            raise errors.InterfaceError("The target is not a valid SQLAlchemy URL.") from None
        if "@" in (parsed.host or ""):
            raise errors.InterfaceError("The target's password must be percent-encoded.")
        self._states = sa.Table(
            STATES,
            sa.MetaData(),
            sa.Column("name", _INDEXED_TEXT, primary_key=True),
            *(sa.Column(name, sa.Text) for name in ("owner", *SyncState._fields)),
        )
        self._own = self._states.c.name == table
        self._links = sa.Table(
            self.links,
            sa.MetaData(),
            sa.Column("part", sa.Integer),
            sa.Column("id", _INDEXED_TEXT, index=True),
            sa.Column("value", sa.Text),
        )

    @contextlib.contextmanager
    def _connection(self) -> Iterator[sa.engine.Connection]:
        try:
            with self._engine.begin() as connection:
                yield connection
        except sa.exc.SQLAlchemyError as error:
            kinds = (ours for theirs, ours in _ERRORS.items() if isinstance(error, theirs))
            said = " ".join(str(getattr(error, "orig", None) or error).split()).rstrip(".")
            raise next(kinds, errors.OperationalError)(f"The target reports: {said}.") from None

    def state(self) -> SyncState | None:
        with self._connection() as connection:
            has = sa.inspect(connection).has_table
            # Check this first, since a load creates the table and the state together.
            exists = has(self.table)
            wanted = self._states.select().where(self._own)
            found = connection.execute(wanted).first() if has(STATES) else None
        if found and found.position:
            return SyncState(found.definition, found.position)
        if exists:
            raise self.foreign()
        return None

    def is_intact(self, columns: Sequence[str]) -> bool:
        with self._connection() as connection:
            known = sa.inspect(connection)
            exist = known.has_table(self.table) and known.has_table(self.links)
            return exist and {c["name"] for c in known.get_columns(self.table)} == set(columns)

    def claim(self) -> None:
        with self._connection() as connection:
            self._states.create(connection, checkfirst=True)
            taking = self._states.update().where(self._own).values(owner=self.owner)
            if not connection.execute(taking).rowcount:
                connection.execute(self._states.insert().values(name=self.table, owner=self.owner))

    def recall(self, part: int, ids: pa.Array) -> pa.Table:
        links, found = self._links, list[Any]()
        wanted = links.select().where(links.c.id.in_(sa.bindparam("ids")), links.c.part == part)
        with self._connection() as connection:
            for at in range(0, len(ids), KEYS_AT_ONCE):
                chunk = ids[at : at + KEYS_AT_ONCE].to_pylist()
                found += connection.execute(wanted, {"ids": chunk}).fetchall()
        return (
            pa.table(list(zip(*found, strict=True)), schema=LINKS) if found else LINKS.empty_table()
        )

    @contextlib.contextmanager
    def _transaction(self, **state: str) -> Iterator[sa.engine.Connection]:
        """A transaction that first updates the state row, whose lock blocks other claims."""
        with self._connection() as connection:
            ours = self._states.update().where(self._own, self._states.c.owner == self.owner)
            if not connection.execute(ours.values(**state)).rowcount:
                raise self.overtaken()
            yield connection

    def _table(self, bound: BoundSyncQuery) -> sa.Table:
        table = sa.Table(self.table, sa.MetaData())
        for at, name in enumerate(bound.result_schema.names):
            is_key = at == bound.key
            type, _ = _column_type(bound.result_schema.types[at], is_key)
            column = sa.Column(name, type, key=f"c{at}", primary_key=is_key, autoincrement=False)
            table.append_column(column)
        return table

    def load(self, bound: BoundSyncQuery, delta: Delta, state: SyncState) -> None:
        old = self.state()
        was = old and SyncDefinition.decode(old.definition)
        key = fold(bound.result_schema.names[bound.key])
        longest = self._engine.dialect.max_identifier_length
        known = was.columns if was and fold(was.key) == key else {}
        # A nested column is JSON in the target, whatever members it has.
        alike = known and all(
            name in bound.columns
            and (type == bound.columns[name] or _are_json(type, bound.columns[name]))
            for name, type in known.items()
        )
        for name in (self.table, *bound.result_schema.names):
            if len(name.encode()) > longest:
                raise errors.ProgrammingError(
                    f'The target takes names of up to {longest} bytes; give "{name}" a shorter one.'
                )
        # Keeping the table preserves its indexes, views and grants.
        keep = alike and self.is_intact(list(known))
        with self._transaction(**state._asdict()) as connection:
            for table in (self._table(bound), self._links):
                if keep:
                    connection.execute(table.delete())
                else:
                    table.drop(connection, checkfirst=True)
                    table.create(connection)
            for column in self._table(bound).columns if keep else ():
                if column.name not in known:
                    self._add_column(connection, column)
            self._write(connection, bound, delta)

    def _add_column(self, connection: sa.engine.Connection, column: "sa.Column[Any]") -> None:
        table = self._engine.dialect.identifier_preparer.format_table(column.table)
        added = sa.schema.CreateColumn(column).compile(dialect=self._engine.dialect)
        connection.exec_driver_sql(f"ALTER TABLE {table} ADD {added}", ())

    def apply(self, bound: BoundSyncQuery, delta: Delta | None, position: str) -> None:
        with self._transaction(position=position) as connection:
            if delta:
                self._write(connection, bound, delta)

    def _write(self, connection: sa.engine.Connection, bound: BoundSyncQuery, delta: Delta) -> None:
        table, links = self._table(bound), self._links
        for chunk in self._values(delta.gone):
            for at in range(0, len(chunk), KEYS_AT_ONCE):
                keys = [key for (key,) in chunk[at : at + KEYS_AT_ONCE]]
                connection.execute(table.delete().where(table.c[f"c{bound.key}"].in_(keys)))
        names = table.c.keys()
        for chunk in self._values(delta.rows):
            connection.execute(
                table.insert(), [dict(zip(names, row, strict=True)) for row in chunk]
            )
        same = [links.c[name] == sa.bindparam(name) for name in LINKS.names]
        for statement, rows in [
            (links.delete().where(*same), delta.unlinked),
            (links.insert(), delta.linked),
        ]:
            for batch in filter(len, rows.to_batches(ROWS_AT_ONCE)):
                connection.execute(statement, batch.to_pylist())

    def _values(self, rows: MaterializedResult) -> Iterator[list[Any]]:
        names, types = rows.result_schema.names, rows.result_schema.types
        risky = [at for at, type in enumerate(types) if self._sqlite and type.id in _BEYOND_SQLITE]
        casts = [_column_type(type)[1].replace("{}", f"c{at}") for at, type in enumerate(types)]
        for chunk in self.python_rows(rows, casts):
            for at, row in ((at, row) for at in risky for row in chunk):
                if not _sqlite_keeps(row[at]):
                    raise errors.DataError(
                        f'SQLite cannot keep the number {row[at]}; cast "{names[at]}" to VARCHAR.'
                    )
            yield chunk

    def close(self) -> None:
        self._engine.dispose()


def _are_json(*types: str) -> bool:
    return all(_column_type(parse_type(type)) is _TYPES["JSON"] for type in types)


_BEYOND_SQLITE = ("decimal", "double", "float", "hugeint", "ubigint")


def _sqlite_keeps(number: float | Decimal | None) -> bool:
    """Whether SQLite stores the number exactly. It rounds decimals and turns NaN into NULL."""
    if isinstance(number, Decimal):
        return Decimal(repr(float(number))) == number
    return INT64[0] <= number <= INT64[1] if isinstance(number, int) else number == number
