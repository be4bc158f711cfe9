"""The providers of tables that DuckDB reads itself: frames, and CSV, JSON or Parquet files.

They apply no filter of ours. The planner sees them so that their join keys can reach MongoDB.
"""

import contextlib
import json
from pathlib import PurePath

import duckdb
from duckdb.sqltypes import DuckDBPyType

from mongosql import schema
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope, Frame
from mongosql.engine.sources.provider import TableProvider
from mongosql.errors import NotSupportedError
from mongosql.inference.declared import column_type
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.statistics import Statistics
from mongosql.schema import Field, Kind, Origin, Table, TableSource, TableTraits, Type
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.names import Name
from mongosql.sql.text import fold, literal, quote

UNKNOWN_ROWS = 10**6


class FrameProvider(TableProvider):
    """A pandas, Polars or Arrow table. Without a `name` it stays hidden from the planner."""

    is_native = True
    frame: Frame

    def __init__(self, context: StatementContext, frame: Frame, name: str = "") -> None:
        self._context = context
        self.frame = frame
        self._name = name
        if hidden := context.hidden_columns.get((fold(name),)):
            names = (field.name for field in hidden)
            self.frame = frame._replace(columns=", ".join([frame.columns, *names]))

    def schema(self) -> Table | None:
        if not self._name:
            return None
        with contextlib.closing(DuckDBScope(self._context.session.duck)) as scope:
            scope.define(("frame",), self.frame)
            return _table(TableSource("", self._name), scope.relation("FROM frame", {}))

    def statistics(self) -> Statistics:
        data = self.frame.data
        return Statistics(len(data) if hasattr(data, "__len__") else UNKNOWN_ROWS, ())

    def define_view(self, scope: DuckDBScope, name: Name, scan: Scan | None) -> None:
        scope.define(name, self.frame)


class FileProvider(TableProvider):
    """A file's name in quotes, or a call such as read_csv(...)."""

    is_native = True

    def __init__(self, context: StatementContext, sql: str, alias: str) -> None:
        """`sql` is the item of FROM, and `alias` the name that DuckDB gives it."""
        self._context = context
        self._sql = sql
        self._alias = alias
        self._rows = UNKNOWN_ROWS

    @classmethod
    def of_path(cls, context: StatementContext, path: str) -> "FileProvider":
        is_pattern = any(character in path for character in "*?[")
        return cls(
            context, literal(path), path if is_pattern else PurePath(path).name.split(".")[0]
        )

    def schema(self) -> Table | None:
        """None if DuckDB cannot bind it by itself, which the query's own binding then reports."""
        scope = DuckDBScope(self._context.session.duck)
        with contextlib.closing(scope), contextlib.suppress(duckdb.Error):
            query = f"FROM {self._sql}"
            relation = scope.relation(query, {})
            [(_, plan)] = scope.cursor.execute(f"EXPLAIN (FORMAT json) {query}").fetchall()
            estimate = str(json.loads(plan)[0].get("extra_info", {}).get("Estimated Cardinality"))
            self._rows = int(estimate) if estimate.isdigit() else UNKNOWN_ROWS
            return _table(TableSource("", self._alias, pipeline=self._sql), relation)
        return None

    def statistics(self) -> Statistics:
        return Statistics(self._rows, ())

    def define_view(self, scope: DuckDBScope, name: Name, scan: Scan | None) -> None:
        """A file that sends keys is read once into a table, so that its keys and rows agree."""
        if scan:
            [mention] = scan.references
            columns = ", ".join(quote(field.name) for field in scan.row.fields)
            tests = " AND ".join(f"({test})" for test in mention.own_tests) or "TRUE"
            query = f"SELECT {columns} FROM {self._sql} AS {quote(mention.alias)} WHERE {tests}"
            scope.execute(
                f"CREATE TEMP TABLE {quote(name[0])} AS {query}", self._context.parameters
            )


def _table(source: TableSource, relation: duckdb.DuckDBPyRelation) -> Table:
    columns = zip(relation.columns, relation.types, strict=True)
    row = schema.struct(Field(name, (name,), _column_type(type)) for name, type in columns)
    return Table(source, row, Origin.TABLE, stored=False, traits=TableTraits(is_native=True))


def _column_type(type: DuckDBPyType) -> Type:
    """A type that the planner has no exact counterpart for is opaque to it, as JSON is."""
    with contextlib.suppress(NotSupportedError):
        if parse_type((known := column_type(type)).sql) == type:
            return known
    return Type(Kind.JSON, str(type), schema.Decoding(frozenset()))
