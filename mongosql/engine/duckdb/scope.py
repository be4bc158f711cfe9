"""A statement's DuckDB cursor, with the views that its query reads."""

import contextlib
import itertools
import re
from collections.abc import Callable, Generator, Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from mongosql.engine.duckdb.database import (
    CATALOG_NAME,
    DEFINE_FUNCTIONS,
    STREAM_BUFFER,
    EmbeddedDuckDB,
    under_gevent,
)
from mongosql.engine.duckdb.settings import Settings
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.scan.client.contexts import drop_deadline, in_context, inherited_context
from mongosql.schema import Type
from mongosql.sql import hidden_names
from mongosql.sql.lifted_literals import is_lifted, with_literals
from mongosql.sql.names import AS_DATE, ROW_ID, Name
from mongosql.sql.text import literal, quote

DEFAULT_READ_AHEAD = 10 * 2**20  # bytes; DuckDB's own

_serial = itertools.count()
_CURRENT_NAME = re.compile(r"current_(schema|database|catalog)", re.IGNORECASE)
_MAKES_DATES = re.compile(f"{AS_DATE}|objectid_timestamp", re.IGNORECASE)
_AS_TEXT = ("uhugeint", "time with time zone", "bit")
# The words that read the clock, each with the function that it calls and a cast for its value.
_CLOCKS = {
    "now": ("now", ""),
    "transaction_timestamp": ("transaction_timestamp", ""),
    "current_timestamp": ("get_current_timestamp", ""),
    "ago": ("get_current_timestamp", ""),
    "today": ("today", "::DATE"),
    "current_date": ("current_date", "::DATE"),
    "localtimestamp": ("current_localtimestamp", "::TIMESTAMP"),
    "localtime": ("current_localtime", "::TIMESTAMP::TIME"),
    "current_time": ("get_current_time", "::TIMETZ"),
}
_CLOCK_WORD = re.compile(rf"(?<![a-z])({'|'.join(_CLOCKS)})\b")
_TIMES = re.compile(r"DATE|TIMESTAMP.*")


class StoredColumn(NamedTuple):
    """A hidden column with the BSON values that another column was read from."""

    name: str
    type: Type  # That of the other column, and how it reads those values.


class Frame(NamedTuple):
    """Data that is not in MongoDB, and the select list that makes it a table."""

    data: object
    columns: str = "*"
    where: str = ""  # If set, only the rows that pass this condition belong to the table.
    stored: Mapping[Name, StoredColumn] = MappingProxyType({})  # By a column, or by its member.


@dataclass(frozen=True)
class StoredTable:
    """The data of a Frame that is a table in the connection's DuckDB."""

    name: str  # As the user knows it.
    sql: str  # Its full name in DuckDB.
    count: Callable[[], int] = field(compare=False)

    def __len__(self) -> int:
        return self.count()

    def __bool__(self) -> bool:
        return True


class DuckDBScope:
    """A DuckDB cursor for the user's SQL. Its views and tables are dropped when it closes.

    It has the connection's settings, unless others are given. For its own SQL the driver uses
    `EmbeddedDuckDB.cursor`, which has none. If `now` is given, its clock stands at that instant.
    """

    def __init__(
        self, duck: EmbeddedDuckDB, settings: Settings | None = None, now: str = ""
    ) -> None:
        settings = settings or duck.settings
        self.cursor = duck.cursor(settings)
        self._has_zone = bool(settings.zone)
        self._current_schema = duck.current_schema
        self._now = now
        self._stopped_clocks: set[tuple[str, str]] = set()
        self._catalog = ""
        self._hidden: list[Name] = []

    def define(self, name: Name, frame: Frame, rows: int = 0) -> None:
        """Make Arrow data a view. `rows` is how many a stream is thought to have."""
        data, columns, where, _ = frame
        if isinstance(data, StoredTable):
            numbered = f"SELECT *, rowid AS {ROW_ID} FROM {data.sql}"
            self._create("VIEW", name, f"AS SELECT {columns} FROM ({numbered})")
            return
        if len(name) == 1 and columns == "*" and not where and rows <= 1:
            self.cursor.register(name[0], data)
            return
        source = f"__source_{next(_serial)}"
        self.cursor.register(source, data)
        query = f"SELECT {columns} FROM {source}" + (f" WHERE {where}" if where else "")
        if rows > 1:
            # DuckDB takes a stream for one row, and would build its hash tables from it. This
            # product adds nothing, costs nothing, and is estimated at the size that we expect.
            self.cursor.register(f"{source}_none", ArrowStream(pa.schema(data), list))
            many = f"(SELECT 1 AS __many FROM range({rows}))"
            chosen = f"{source}_none.*" if columns == "*" else columns
            query += f" UNION ALL SELECT {chosen} FROM {source}_none, {many}"
        self._create("VIEW", name, f"AS {query}")

    def define_query(self, name: Name, query: str) -> None:
        self._create("VIEW", name, f"AS {query}")

    def declare(self, name: Name, row: Type) -> None:
        """Make an empty table."""
        self._create("TABLE", name, row.sql.removeprefix("STRUCT"))

    def _create(self, kind: str, name: Name, body: str) -> None:
        if len(name) == 1:
            self.cursor.execute(f"CREATE OR REPLACE TEMP {kind} {quote(name[0])} {body}")
            return
        if not self._catalog:  # What is temporary cannot be put in a schema.
            self._catalog = f"__statement_{next(_serial)}"
            self.cursor.execute(f"ATTACH ':memory:' AS {self._catalog}; USE {self._catalog}")
            self.cursor.execute(DEFINE_FUNCTIONS)  # USE has hidden those of the first catalog.
        if hidden_names.is_hidden(name):
            self._hidden.append(name)
            name = (hidden_names.SCHEMA, *name)
        parts = [self._catalog, *map(quote, name)]
        for end in range(2, len(parts)):
            self.cursor.execute(f"CREATE SCHEMA IF NOT EXISTS {'.'.join(parts[:end])}")
        self.cursor.execute(f"CREATE OR REPLACE {kind} {'.'.join(parts)} {body}")

    def relation(self, sql: str, parameters: Mapping[str, Any]) -> duckdb.DuckDBPyRelation:
        """Binds a query without running it."""
        text, used = self._for_duckdb(sql, parameters)
        return self.cursor.sql(text, params=used)

    def execute(self, sql: str, parameters: Mapping[str, Any]) -> duckdb.DuckDBPyConnection:
        return self.cursor.execute(*self._for_duckdb(sql, parameters))

    def _for_duckdb(self, sql: str, parameters: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
        """The SQL with its literals, and the parameters that it mentions. DuckDB refuses others."""
        if _CURRENT_NAME.search(sql):
            self._define_current_names()
        if self._now:
            self._stop_clock(sql)
        if self._has_zone and _MAKES_DATES.search(sql):
            self.cursor.execute(f"CREATE OR REPLACE TEMP MACRO {AS_DATE}(t) AS timezone('UTC', t)")
        if self._hidden:
            sql = hidden_names.with_schema(sql, self._hidden)
        sql = with_literals(sql, parameters)
        parameters = {name: value for name, value in parameters.items() if not is_lifted(name)}
        names = set(re.findall(r"\$(\w+)", sql.lower())) if parameters else set()
        if names and re.search("['\"]|--|/\\*", sql):  # A dollar sign in quotes is no parameter.
            names = set(map(str.lower, self.cursor.extract_statements(sql)[-1].named_parameters))
        return sql, {name: value for name, value in parameters.items() if name in names}

    def _define_current_names(self) -> None:
        """Makes `current_schema()` give the connection's database, in place of DuckDB's `main`.

        `current_database()` and `current_catalog()` give the catalog that the listings show.
        """
        schema, catalog = self._current_schema(), literal(CATALOG_NAME)
        schema_sql = literal(schema) if schema else "NULL"
        for name, value in [("schema", schema_sql), ("database", catalog), ("catalog", catalog)]:
            self.cursor.execute(f"CREATE OR REPLACE TEMP MACRO current_{name}() AS {value}::TEXT")

    def _stop_clock(self, sql: str) -> None:
        """Hides each function with a macro, if the SQL may call it."""
        clocks = {_CLOCKS[word] for word in _CLOCK_WORD.findall(sql.lower())}
        instant = f"{literal(self._now)}::TIMESTAMPTZ"
        for name, cast in clocks - self._stopped_clocks:
            self.cursor.execute(f"CREATE TEMP MACRO {quote(name)}() AS {instant}{cast}")
        self._stopped_clocks |= clocks

    def values(self, sql: str, parameters: Mapping[str, Any]) -> FoldedConstants | None:
        """A query's one column, or None if DuckDB cannot compute it."""
        try:
            relation = self.relation(sql, parameters)
            type = str(relation.types[0])
            if not _TIMES.fullmatch(type):
                return FoldedConstants(type, [value for (value,) in relation.fetchall()])
            rows = relation.select("epoch_us(#1), #1 IS NULL").fetchall()
        except (duckdb.DataError, duckdb.ProgrammingError, duckdb.NotSupportedError):
            return None
        infinite = any(value is None and not is_null for value, is_null in rows)
        return None if infinite else FoldedConstants(type, [value for value, _ in rows])

    def limit_read_ahead(self, size: int) -> None:
        """Has DuckDB compute at most so many bytes of a result before they are fetched."""
        if size < DEFAULT_READ_AHEAD:
            self.cursor.execute(f"SET {STREAM_BUFFER} = '{size}B'")

    def interrupt(self) -> None:
        with contextlib.suppress(duckdb.ConnectionException):  # It is closed.
            self.cursor.interrupt()

    def close(self) -> None:
        if self._catalog:
            self.cursor.abort()
            self.cursor.execute(f"USE memory; DETACH {self._catalog}")
        self.cursor.close()


def for_arrow(relation: duckdb.DuckDBPyRelation) -> duckdb.DuckDBPyRelation:
    """The relation with text in place of the types that Arrow cannot keep."""
    as_text = [type.id in _AS_TEXT for type in relation.types]
    if not any(as_text):
        return relation
    columns = (f"#{n}::VARCHAR" if cast else f"#{n}" for n, cast in enumerate(as_text, 1))
    return relation.select(", ".join(columns))


class ArrowStream:
    """Batches that start when DuckDB reads them, and again if DuckDB reads them twice.

    DuckDB's threads read them with the context variables of the thread that has made the stream.
    """

    def __init__(self, schema: pa.Schema, batches: Callable[[], Iterable[pa.RecordBatch]]) -> None:
        self._schema = schema
        self._batches = batches
        self._context = inherited_context()
        greenlets = under_gevent()
        self._hub = greenlets.Hub() if greenlets else None

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        batches = in_context(self._context.copy(), self._read())
        if self._hub:
            batches = self._hub.serve(batches)
        return pa.RecordBatchReader.from_batches(self._schema, batches).__arrow_c_stream__()

    def _read(self) -> Generator[pa.RecordBatch]:
        drop_deadline()
        yield from self._batches()


class EmptyTables:
    """A cache of DuckDB scopes with empty tables, against which queries are bound."""

    KEPT = 16

    def __init__(self, duck: EmbeddedDuckDB) -> None:
        self._duck = duck
        self._kept: list[tuple[dict[Name, Type], DuckDBScope]] = []

    def of(self, rows: dict[Name, Type]) -> DuckDBScope:
        entry = next((entry for entry in self._kept if entry[0] == rows), None)
        if entry:
            self._kept.remove(entry)
        else:
            entry = rows, DuckDBScope(self._duck, Settings(zone=self._duck.settings.zone))
            for name, row in rows.items():
                entry[1].declare(name, row)
        self._kept.insert(0, entry)
        if len(self._kept) > self.KEPT:
            self._kept.pop()[1].close()
        return entry[1]

    def close(self) -> None:
        while self._kept:
            self._kept.pop()[1].close()
