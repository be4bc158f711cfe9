"""Execution: running a plan's scans, and its SQL in DuckDB."""

import itertools
import logging
from collections.abc import Iterator

import duckdb
import pyarrow as pa

from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.binder import BoundQuery
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import for_arrow
from mongosql.engine.duckdb.spill import collect
from mongosql.engine.execute.field_check import FieldCheck
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.runtime.error_translation import as_duckdb_error
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.engine.scans.direct_results import direct_batch, direct_schema
from mongosql.engine.scans.scan_views import ScanViews
from mongosql.pushdown.plan import Plan
from mongosql.scan.client.tracing import log_fallback
from mongosql.schema import Table
from mongosql.sql.names import Name

BATCH_ROWS = 122_880
BATCH_BYTES = 64 * 2**20  # Arrow limits the text of a column to 2 GB.


class Executor:
    """A bound and planned query. Nothing is read until `open` or `materialize` is called."""

    def __init__(self, attempt: QueryAttempt, bound: BoundQuery, plan: Plan) -> None:
        self.attempt = attempt
        self.bound = bound
        self.plan = plan

    def unplanned_tables(self) -> dict[Name, Table]:
        """Returns the tables that the planner could not analyze, and that are read in full."""
        query, tables = self.bound.query, self.bound.tables
        is_planned = query is not None and bool(self.plan.scans)
        return {
            n: t for n, t in tables.items() if not is_planned or (query and n in query.unplanned)
        }

    def open(self) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        """Start the query. None of its batches is empty."""
        fields = FieldCheck(self.attempt, self.bound)
        for scan in self.plan.scans:
            if scan.is_grouped:
                fields.start(scan.table.source)
        schema, batches = self._start()

        def with_notices() -> Iterator[pa.RecordBatch]:
            filled = (batch for batch in batches if batch.num_rows)
            first = list(itertools.islice(filled, None if self.plan.needed_rows else 1))[::-1]
            documents = {id(each.scan): each.documents for each in self.attempt.scans.created}
            read = [documents.get(id(scan), 0) for scan in self.plan.scans]
            if self.plan.is_cut_short(sum(map(len, first)), read):
                raise Replan(ReplanReason.TOO_FEW_ROWS)
            fields.finish()
            while first:
                yield first.pop()
            yield from filled
            self.attempt.mismatches.finish()

        context = self.attempt.context
        return schema, limited(with_notices(), context) if context.max_rows else with_notices()

    def materialize(self) -> MaterializedResult:
        """Run the query to its end, which ends the attempt too."""
        schema, batches = self.open()
        table = collect(batches, schema, self.attempt.context.session.duck)
        self.attempt.close()
        return MaterializedResult(self.bound.result_schema, table)

    def _start(self) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        attempt, plan, result_schema = self.attempt, self.plan, self.bound.result_schema
        scans = attempt.scans
        schema = direct_schema(plan, result_schema)
        if schema and not (plan.joins or plan.order):
            [scan] = plan.scans
            batches = scans.batches(scans.create(scan), scans.access(scan, {}))
            return schema, (direct_batch(plan, schema, {0: batch}) for batch in batches)
        if (unplanned := self.unplanned_tables()) or self.bound.native:
            scans.expose(attempt.duckdb_scope, unplanned, self.bound.native)
        views = ScanViews(plan, lambda: attempt.duckdb_scope, attempt.parameters)
        scans.start(plan, views)
        if schema and (joined := direct_batch(plan, schema, views.small)) is not None:
            return schema, iter([joined])
        scope = views.scope()
        if scans.streams:
            scope.limit_read_ahead(attempt.context.read_ahead(scans.batch_bytes))
        relation = for_arrow(self._relation())
        try:
            reader = relation.to_arrow_reader(self._batch_rows())
        except duckdb.Error as error:
            attempt.raise_cause(error)
            # DuckDB's optimizer may have a fault that only the edited text meets.
            if plan.scans and isinstance(error, duckdb.InternalException):
                log_fallback("DuckDB has failed on the edited query", logging.INFO)
                raise Replan(ReplanReason.PLAN_UNUSABLE) from error
            raise
        attempt.on_close.append(reader.close)
        fields = zip(reader.schema, result_schema.names, strict=True)
        return pa.schema(field.with_name(name) for field, name in fields), self._read(reader)

    def _batch_rows(self) -> int:
        """The rows per batch: fewer for a small buffer, or for large documents."""
        stats, scans = self.attempt.stats, self.attempt.scans
        most = min(BATCH_BYTES, scans.batch_bytes) if scans.streams else BATCH_BYTES
        size = sum(
            sample.bytes(field.path for field in scan.row.fields)
            for scan in (created.scan for created in scans.created)
            if scan.table.stored or scan.table.inferred  # A sample of a view would run it.
            if (sample := stats.sample(scan.table)).whole_bytes * BATCH_ROWS > most
        )
        allowed = self.attempt.context.max_rows or BATCH_ROWS
        return min(int(most / (size + 1)) + 1, allowed + 1, BATCH_ROWS)

    def _relation(self) -> duckdb.DuckDBPyRelation:
        """Binds the plan's SQL, and checks that it has the same types as the user's SQL."""
        attempt, plan = self.attempt, self.plan
        try:
            relation = attempt.duckdb_scope.relation(plan.sql, attempt.parameters)
        except duckdb.Error as error:
            attempt.raise_cause(error)
            if attempt.has_skipped_binding and attempt.mismatches.may_restart:
                raise Replan(ReplanReason.BINDING_OUTDATED) from error
            if plan.scans and isinstance(error, duckdb.ProgrammingError):
                raise _unusable(type(error).__name__) from error
            raise
        expected = self.bound.result_schema.types
        if plan.scans and list(map(str, relation.types)) != list(map(str, expected)):
            raise _unusable("other types")
        return relation

    def _read(self, reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        try:
            for batch in reader:
                yield batch.rename_columns(self.bound.result_schema.names)
        except (OSError, pa.ArrowException, duckdb.Error) as error:
            self.attempt.raise_cause(error)
            raise as_duckdb_error(error) from None


def limited(
    batches: Iterator[pa.RecordBatch], context: StatementContext
) -> Iterator[pa.RecordBatch]:
    """Raises in place of the batch that exceeds `max_rows`."""
    count = 0
    for batch in batches:
        count += len(batch)
        context.session.check_rows(count)
        yield batch


def _unusable(why: str) -> Replan:
    log_fallback(f"full scans, since the plan has failed with {why}", logging.WARNING)
    return Replan(ReplanReason.PLAN_UNUSABLE)
