"""The prepared plan of a query that reads a few documents by an index."""

import functools
import time
from datetime import date

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType
from pymongo import ReadPreference
from sqlglot import exp

from mongosql.catalog.recent_tables import TRUSTED_SECONDS
from mongosql.engine.context.prepared import Parameters, PlanRun, PreparedPlan
from mongosql.engine.duckdb.prepared_sql import PreparedSQL
from mongosql.engine.execute.executor import Executor
from mongosql.engine.results.result import Result, Row, is_alike
from mongosql.engine.scans.direct_results import (
    direct_batch,
    direct_schema,
    distinct_values,
    totals_batch,
)
from mongosql.engine.sources.one_command import MAX_ROWS, OneCommand
from mongosql.engine.sources.vanished_fields import has_vanished, paths_of
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.pushdown.plan import Plan, Scan
from mongosql.pushdown.refilter import Refilter
from mongosql.pushdown.statistics import Document, FoldedConstants
from mongosql.scan.bson.decoder import row_decoder
from mongosql.scan.bson.elements import elements
from mongosql.scan.client.tracing import current_trace, is_logged
from mongosql.scan.cursors.reply import EMPTY, RAW
from mongosql.sql.names import Name

MAX_BYTES = 2**22  # of the documents and of the result

_TIMES = ("timestamp", "date")


def prepare_select(executor: Executor, schema: pa.Schema, rows: int, size: int) -> None:
    """After a query has given so many rows and bytes, prepares its plan if it was a small one."""
    attempt = executor.attempt
    plan = executor.plan
    bound = executor.bound
    context = attempt.context
    created = attempt.scans.created
    needs_snapshot = context.session.options.snapshot or attempt.environment.snapshots
    if needs_snapshot or not (plan.repeatable and bound.plan_cache and context.is_plain_query):
        return
    is_small = max(rows, *(scan.documents for scan in created)) <= MAX_ROWS and size <= MAX_BYTES
    is_parallel = any(scan.access and scan.access.readers > 1 for scan in created)
    sources = [scan.table.source for scan in plan.scans]
    if not is_small or is_parallel or attempt.findings.kinds.notice:
        return
    if any(s.server != sources[0].server or context.catalog.prefix(s) for s in sources):
        return

    def prepared() -> PreparedSelect | None:
        made = PreparedSelect(executor, schema)
        constants = ConstantFolder(attempt.parameters, attempt.stats.evaluate)
        return made if made.reproduces_filters(constants) else None

    context.prepare(prepared)


class _Read:
    """One scan of the plan as a single command, without a cursor."""

    def __init__(self, query: AnalyzedQuery, plan: Plan, scan: Scan) -> None:
        self.scan = scan
        self.number = scan.references[0].number
        self.command = OneCommand(scan, plan.looked_up_by(scan))
        self.filter = Refilter(query, scan)
        self.paths = set(paths_of(query.scanned_rows[self.number]))
        self.confirmed_until = 0.0  # Until then, its fields are taken to exist and to be regular.

    def send(self, run: PlanRun, message: Document) -> memoryview | None:
        """The matching documents as a BSON array, or None if they do not fit in one batch."""
        client = run.server.client
        source = self.scan.table.source
        preference = ReadPreference.PRIMARY if run.shared else client.read_preference
        if client.read_concern.level and not run.shared:
            message["readConcern"] = client.read_concern.document
        read = functools.partial(client.read_once, source.database, preference, run.session, RAW)
        started = time.perf_counter()
        cursor = run.send(read, message)["cursor"]
        if cursor["id"]:
            return None
        array = cursor["firstBatch"][0] if cursor["firstBatch"] else memoryview(EMPTY)
        if is_logged() and (trace := current_trace.get()):
            seconds = time.perf_counter() - started
            trace.log_scan(source, len(list(elements(bytes(array)))), len(array), seconds)
        return array


class PreparedSelect(PreparedPlan):
    """Sends the plan's scans as single commands, with their filters for the new parameters.

    Each table of a join is looked up by the keys of those that were read before it. DuckDB then
    finishes the query, unless the documents are its rows already.
    """

    def __init__(self, executor: Executor, schema: pa.Schema) -> None:
        attempt, bound, plan = executor.attempt, executor.bound, executor.plan
        super().__init__(bound.as_written.tables, attempt.context.execution)
        assert bound.query
        assert bound.signature
        self.needs_identity = bool(plan.scans[1:])
        self.fits_transactions = not any(scan.top_n for scan in plan.scans)  # It needs $unionWith.
        self._plan = plan
        self._result_schema = bound.result_schema
        self._schema = schema
        self._direct_schema = direct_schema(plan, bound.result_schema)
        self._signature = bound.signature
        self._key = bound.signature(attempt.parameters)
        self._settings = attempt.settings
        self._sql: PreparedSQL | None = None
        self._of_nothing: list[pa.RecordBatch] | None = None  # The totals of no documents.
        self._reads = [_Read(bound.query, plan, scan) for scan in plan.scans]
        self._filters = {read.number: read.filter for read in self._reads}
        types = bound.result_schema.types
        self._times = [at for at, type in enumerate(types) if type.id in _TIMES]
        self._computes_rows = (
            not (self._direct_schema or plan.totals or plan.needed_rows)
            and len(list(bound.query.root.find_all(exp.Table))) == 1
            and all(type.id in _TIMES or _is_kept_by_python(type) for type in types)
        )
        # Whole columns of one table are decoded straight to Python values, at these positions.
        layout = self._reads[0].command.layout
        names: list[Name] = [(name,) for name in layout.schema.names]
        direct = [column.names for column in plan.direct]
        is_flat = self._direct_schema and not plan.joins and set(names) >= set(direct)
        self._decode_rows = row_decoder(layout) if is_flat else None
        self._positions = list(map(names.index, direct)) if is_flat and direct != names else []

    def reproduces_filters(self, constants: ConstantFolder) -> bool:
        """Whether it would send for these values what the planner did."""
        return self._key is not None and all(
            read.filter(constants, {}) == read.scan.references[0].match for read in self._reads
        )

    def accepts(self, parameters: Parameters) -> bool:
        return self._signature(parameters) == self._key

    def close(self) -> None:
        if self._sql:
            self._sql.close()
        self._sql = None

    def _duckdb(self, run: PlanRun) -> PreparedSQL:
        if not self._sql:
            views = {scan.view: scan.columns for scan in self._plan.scans}
            self._sql = PreparedSQL(run.duck, self._settings, self._plan.sql, views)
        run.running.cancel_scope.on_stop(self._sql.interrupt)
        return self._sql

    def _send(self, run: PlanRun) -> Result | None:
        result = self._result(run)
        if result and run.shared:
            run.catalog.transaction.has_read |= run.catalog.transaction.covers_reads
        return result

    def _result(self, run: PlanRun) -> Result | None:
        def evaluate(list_sql: str) -> FoldedConstants | None:
            return self._duckdb(run).evaluate(list_sql, run.parameters)

        constants = ConstantFolder(run.parameters, evaluate)
        batches: dict[int, pa.RecordBatch] = {}
        for read in self._reads:
            is_confirmed = time.monotonic() < read.confirmed_until
            if read.number not in batches:
                is_sorted = is_confirmed and read.command.can_trust_sort
                if (message := self._message(read, constants, batches, is_sorted)) is None:
                    return None
                if (array := read.send(run, message)) is None:
                    return None
                is_in_order = is_sorted or not (self._plan.order or read.scan.top_n)
                if is_confirmed and is_in_order and (result := self._as_rows(array)):
                    return result
                if (found := read.command.batches(array, is_sorted)) is None:
                    read.command.can_trust_sort = False
                    return self._result(run) if is_sorted else None
                batches |= found
            if not (is_confirmed or self._has_its_fields(run, read, batches[read.number])):
                return None
        if self._computes_rows and (result := self._computed(run, batches[0])):
            return result
        if (rows := self._finished(run, batches)) is None:
            return None
        count = sum(map(len, rows))
        if self._plan.is_cut_short(count, [len(batches[read.number]) for read in self._reads]):
            return None
        return Result(self._result_schema, self._schema, filter(len, rows), count)

    def _message(
        self,
        read: _Read,
        constants: ConstantFolder,
        batches: dict[int, pa.RecordBatch],
        is_sorted: bool,
    ) -> Document | None:
        """None if the plan does not hold for these values."""
        keys = {}
        for sent in read.scan.references[0].runtime_filters:
            keys[sent] = distinct_values(sent.source, batches)
        if (filter := read.filter(constants, keys)) is None:
            return None
        inner_filters = []
        for inner in read.command.looked_up:
            if (found := self._filters[inner.references[0].number](constants, {})) is None:
                return None
            inner_filters.append(found)
        message = read.command.message(filter, inner_filters, is_sorted)
        if identity := self._identities[read.scan.table.identity]:
            message["collectionUUID"] = identity
        return message

    def _has_its_fields(self, run: PlanRun, read: _Read, batch: pa.RecordBatch) -> bool:
        scan = read.scan
        seen = () if scan.is_grouped else paths_of(scan.row, batch.to_struct_array())
        if has_vanished(run.catalog, run.running.cancel_scope, scan.table, read.paths - {*seen}):
            return False
        read.confirmed_until = time.monotonic() + TRUSTED_SECONDS
        return True

    def _finished(
        self, run: PlanRun, batches: dict[int, pa.RecordBatch]
    ) -> list[pa.RecordBatch] | None:
        plan = self._plan
        schema = self._direct_schema
        if schema and (batch := direct_batch(plan, schema, batches)) is not None:
            return [batch]
        if plan.totals and (batch := totals_batch(plan, self._schema, batches[0])) is not None:
            return [batch]
        is_nothing = plan.totals and not len(batches[0])
        if is_nothing and self._of_nothing:
            return self._of_nothing
        inputs = [batches[read.number] for read in self._reads]
        rows = self._duckdb(run).batches(inputs, run.parameters, MAX_ROWS, run.running.timeout)
        if rows is None:
            return None
        rows = [batch.rename_columns(self._schema.names) for batch in rows]
        if is_nothing:
            self._of_nothing = rows
        return rows

    def _computed(self, run: PlanRun, batch: pa.RecordBatch) -> Result | None:
        sql = self._duckdb(run)
        rows = None if sql.has_parameters else sql.rows([batch], MAX_ROWS, run.running.timeout)
        run.running.cancel_scope.check()
        if rows is None or not all(_is_ordinary(row[at]) for at in self._times for row in rows):
            return None
        result = Result(self._result_schema, self._schema, (), len(rows))
        result.converted = rows, functools.partial(_as_batch, rows, self._schema)
        return result

    def _as_rows(self, array: memoryview) -> Result | None:
        if not self._decode_rows or (rows := self._decode_rows(array)) is None:
            return None
        plan = self._plan
        schema = self._schema
        [read] = self._reads
        if not read.command.are_first_rows(rows):
            return None
        if self._positions:
            rows = [tuple([row[at] for at in self._positions]) for row in rows]
        result = Result(self._result_schema, schema, (), len(rows))
        result.converted = (
            rows,
            lambda: direct_batch(plan, schema, read.command.batches(array, True) or {}),
        )
        return result


def _is_kept_by_python(type: DuckDBPyType) -> bool:
    """Whether Arrow can have each value of the type back from Python."""
    return is_alike(type, but=_TIMES) or type.id == "hugeint"


def _is_ordinary(time: object) -> bool:
    """Python has the infinities as its first and last days, and other years as text."""
    return time is None or (isinstance(time, date) and 1 < time.year < 9999)


def _as_batch(rows: list[Row], schema: pa.Schema) -> pa.RecordBatch:
    return pa.record_batch([[row[at] for row in rows] for at in range(len(schema))], schema=schema)
