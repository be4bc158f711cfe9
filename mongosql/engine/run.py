"""One attempt at a query, over the schemas as they are now."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import duckdb
import pyarrow as pa

from mongosql.engine.context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope, Frame
from mongosql.engine.error_translation import as_duckdb_error
from mongosql.engine.lookup import direct_batch, direct_schema
from mongosql.engine.mismatches.handler import MismatchHandler
from mongosql.engine.mismatches.mixed_columns import MixedColumns
from mongosql.engine.mismatches.type_overrides import ColumnRetyped, TypeOverrides
from mongosql.engine.prepare import bind_errors
from mongosql.engine.prepare.parsed_query import ParsedQuery
from mongosql.engine.prepare.statements import INFORMATION_SCHEMA, PROFILE
from mongosql.engine.results.result import ResultSchema
from mongosql.engine.scans import ScanScheduler
from mongosql.engine.sources import information_schema, profile
from mongosql.engine.statistics import TableStatistics
from mongosql.errors import NotSupportedError
from mongosql.lazy import cached_property
from mongosql.pushdown import planner
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.scopes import Name
from mongosql.pushdown.passes.projection import select_list
from mongosql.pushdown.plan import Plan, whole_scan
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.scan.cancel_scope import CancelScope
from mongosql.schema import STORED, Field, Table
from mongosql.sqltext import fold

log = logging.getLogger("mongosql")

BATCH_ROWS = 122_880
BATCH_BYTES = 64 * 2**20
# Arrow has no type that keeps all of these, so they travel as text.
_AS_TEXT = ("uhugeint", "time with time zone", "bit")


# Tables that the driver's own queries name: a frame, or a function to a table as it is now.
Given = Mapping[str, Frame | Callable[[], Table]]


class Unplannable(Exception):
    """The edited text does not mean what the user's did, so the statement runs unplanned."""


class Run:
    def __init__(
        self,
        context: StatementContext,
        prepared: ParsedQuery,
        given: Given,
        retyping: TypeOverrides,
        may_restart: bool,
    ) -> None:
        session = self._session = context.session
        self._prepared = prepared
        self._given = given
        self._pinned = context.pinned.tables if context.pinned else {}
        self._stored = context.stored
        self.parameters = context.parameters
        self._cancel_scope = CancelScope(context.execution.cancel_scope)
        self._retyping = retyping
        self.tables: dict[Name, Table] = {}
        self.mixed = MixedColumns(
            session.catalog, context.cancel_scope, self.tables, self.parameters
        )
        notify = context.execution.notify
        self.mismatches = MismatchHandler(
            session.catalog, retyping, self.mixed.uses, notify, may_restart
        )
        self.stats = TableStatistics(session, self._cancel_scope, self._evaluate)
        self.scans = ScanScheduler(context, self._cancel_scope, self.stats, self.mismatches)
        context.execution.reading = self.scans.progress
        self._others: dict[Name, Frame] = {}  # Registered frames, and information_schema.
        self._exposed: set[Name] = set()
        self.query: AnalyzedQuery | None = None
        self._reader: pa.RecordBatchReader | None = None

    @cached_property
    def duckdb_scope(self) -> DuckDBScope:
        duckdb_scope = DuckDBScope(self._session.duck)
        self._cancel_scope.on_stop(duckdb_scope.interrupt)
        return duckdb_scope

    def _evaluate(self, list_sql: str) -> FoldedConstants | None:
        return self.duckdb_scope.values(f"SELECT unnest({list_sql})", self.parameters)

    def bind(self) -> ResultSchema:
        result_schema = self._result_schema()
        self.mixed.result_names = result_schema.names
        return result_schema

    def expect_strays(self) -> None:
        """For a statement that cannot start again later: do so now, for the strays known."""
        if self.mismatches.retype(filter(self.mismatches.would_retype, self.mixed.known_strays())):
            raise ColumnRetyped

    def _result_schema(self) -> ResultSchema:
        prepared = self._prepared
        for name in prepared.names:
            self._resolve(name)
        self._analyse()
        if prepared.result_schema and self._is_self_contained():
            return prepared.result_schema
        while (relation := self._bound()) is None:
            self._analyse()
        result_schema = ResultSchema(relation.columns, relation.types)
        if self._is_self_contained() and not prepared.statement.parameters:
            prepared.result_schema = result_schema  # Parameters have the types of their values.
        return result_schema

    @property
    def reads_others(self) -> bool:
        return bool(self._others)

    def _is_self_contained(self) -> bool:
        plain = not (self._others or self._session.duck.means_otherwise)
        return plain and bool(self.query and self.query.self_contained)

    def _analyse(self) -> None:
        try:
            self.query = self._prepared.query(dict(self.tables))
        except RecursionError:
            self.query = None
        self.mixed.query = self.query

    def _bound(self) -> duckdb.DuckDBPyRelation | None:
        """None if DuckDB has found a table that sqlglot had not."""
        statement, catalog = self._prepared.statement, self._session.catalog
        if self._is_self_contained():
            duckdb_scope = self._session.empty_tables.of({n: t.row for n, t in self.tables.items()})
        else:
            duckdb_scope = self.duckdb_scope
            self._expose([*self.tables, *self._others])
        try:
            return duckdb_scope.relation(statement.sql, self.parameters)
        except duckdb.Error as error:
            self._raise_scan_failure()
            if isinstance(error, duckdb.BinderException):
                bind_errors.explain_failure(
                    error, statement, self.tables, catalog, self._cancel_scope
                )
            name = bind_errors.missing_table(error, statement)
            if name is None:
                raise
            if name in self.tables or name in self._others or not self._resolve(name):
                missing = (
                    information_schema.missing
                    if name[0] == INFORMATION_SCHEMA
                    else catalog.names.missing
                )
                missing(name)
            self._prepared.names.append(name)
            return None

    def _resolve(self, name: Name) -> bool:
        catalog = self._session.catalog
        own = fold(name[0]) if len(name) == 1 else ""
        given = self._given.get(own) or self._session.frames.get(own)
        if name in self._pinned:
            self.tables[name] = self._pinned[name]
        elif isinstance(given, Frame):
            self._others[name] = given
        elif name[0] == INFORMATION_SCHEMA:
            self._others[name] = Frame(information_schema.table(name, catalog, self._cancel_scope))
        elif name[0] == PROFILE and len(name) == 3:
            self._others[name] = Frame(profile.table(name, catalog, self._cancel_scope))
        elif table := given() if given else catalog.table(name, self._cancel_scope):
            table = self._retyping.applied(table)
            for other, known in self.tables.items():
                if list(map(fold, other)) == list(map(fold, name)) and known != table:
                    raise NotSupportedError(
                        f'SQL cannot tell "{known.source}" from "{table.source}" in one query;'
                        " give one of them another name with CREATE TEMPORARY MAPPING."
                    )
            self.tables[name] = table
        if name in self._stored and (table := self.tables.get(name)):
            fields = (*table.row.fields, Field(self._stored[name], (), STORED))
            self.tables[name] = replace(table, row=replace(table.row, fields=fields))
        return name in self.tables or name in self._others

    def _expose(self, names: list[Name]) -> None:
        """Views by the user's names. A collection is read whole, if DuckDB does read its view."""
        for name in names:
            if name in self._exposed:
                continue
            self._exposed.add(name)
            if table := self.tables.get(name):
                scan = whole_scan(table, select_list(table.row))
                self.duckdb_scope.define(name, self.scans.stream(scan, {}), scan.columns)
            else:
                self.duckdb_scope.define(name, *self._others[name])

    def plan(self, planned: bool, compute: bool) -> Plan:
        if self.query and planned:
            try:
                mode = self._session.mode
                return planner.plan(self.query, self.parameters, self.stats, mode, compute)
            except (RecursionError, Unpushable) as reason:
                log.debug("A statement cannot be planned: %r", reason)
        return Plan(self._prepared.statement.sql)

    def unplanned(self, plan: Plan) -> list[Name]:
        """The collections that some mention in the query reads whole."""
        return list(self.query.unplanned if self.query and plan.scans else self.tables)

    def open(
        self, plan: Plan, result_schema: ResultSchema
    ) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        if schema := direct_schema(plan, result_schema):
            [scan] = plan.scans
            batches = self.scans.batches(self.scans.reading(scan), self.scans.access(scan, {}))
            return schema, (direct_batch(batch, plan, schema) for batch in batches)
        self._expose([*self.unplanned(plan), *self._others])
        self.scans.define(plan, self.duckdb_scope, self.parameters)
        relation = self._relation(plan, result_schema)
        if any(type.id in _AS_TEXT for type in result_schema.types):
            casts = ("::VARCHAR" * (type.id in _AS_TEXT) for type in result_schema.types)
            relation = relation.select(", ".join(f"#{n}{cast}" for n, cast in enumerate(casts, 1)))
        try:
            self._reader = relation.to_arrow_reader(self._batch_rows())
        except duckdb.Error:
            self._raise_scan_failure()
            raise
        fields = zip(self._reader.schema, result_schema.names, strict=True)
        schema = pa.schema(field.with_name(name) for field, name in fields)
        return schema, self._read(self._reader, result_schema)

    def _batch_rows(self) -> int:
        """Fewer for large documents, since a batch is held whole and its text ends at 2 GB."""
        size = sum(
            sample.bytes(field.path for field in scan.row.fields)
            for scan in (reading.scan for reading in self.scans.readings)
            if scan.table.stored or scan.table.inferred  # A sample of a view would run it.
            if (sample := self.stats.sample(scan.table)).whole_bytes * BATCH_ROWS > BATCH_BYTES
        )
        return min(int(BATCH_BYTES / (size + 1)) + 1, BATCH_ROWS)

    def _relation(self, plan: Plan, result_schema: ResultSchema) -> duckdb.DuckDBPyRelation:
        try:
            relation = self.duckdb_scope.relation(plan.sql, self.parameters)
        except duckdb.Error as error:
            self._raise_scan_failure()
            if plan.scans and isinstance(error, duckdb.ProgrammingError):
                raise Unplannable(str(error)) from error
            raise
        if plan.scans and list(map(str, relation.types)) != list(map(str, result_schema.types)):
            raise Unplannable(f"its types are {relation.types}")
        return relation

    def _read(
        self, reader: pa.RecordBatchReader, result_schema: ResultSchema
    ) -> Iterator[pa.RecordBatch]:
        try:
            for batch in reader:
                yield batch.rename_columns(result_schema.names)
        except (OSError, pa.ArrowException, duckdb.Error) as error:
            self._raise_scan_failure()
            raise as_duckdb_error(error) from None

    def _raise_scan_failure(self) -> None:
        self._cancel_scope.check()
        if self.scans.failure:
            raise self.scans.failure

    def close(self) -> None:
        if self._cancel_scope.close() and "duckdb_scope" in vars(self):
            if self._reader:
                self._reader.close()
            vars(self).pop("duckdb_scope").close()
