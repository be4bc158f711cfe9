"""Execution: running a plan's scans, and its SQL in DuckDB."""

import logging
from collections.abc import Iterator

import duckdb
import pyarrow as pa

from mongosql.engine.attempt import QueryAttempt
from mongosql.engine.duckdb.spill import collect
from mongosql.engine.error_translation import as_duckdb_error
from mongosql.engine.lookup import direct_batch, direct_schema
from mongosql.engine.prepare.binder import BoundQuery
from mongosql.engine.replan import Replan, ReplanReason
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.pushdown.analysis.scopes import Name
from mongosql.pushdown.plan import Plan
from mongosql.schema import Table

log = logging.getLogger("mongosql")

BATCH_ROWS = 122_880
BATCH_BYTES = 64 * 2**20
# Arrow has no type that keeps all of these, so they travel as text.
_AS_TEXT = ("uhugeint", "time with time zone", "bit")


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
        schema, batches = self._start()

        def with_notices() -> Iterator[pa.RecordBatch]:
            yield from (batch for batch in batches if batch.num_rows)
            self.attempt.mismatches.finish()

        return schema, with_notices()

    def materialize(self) -> MaterializedResult:
        """Run the query to its end, which ends the attempt too."""
        schema, batches = self.open()
        table = collect(batches, schema, self.attempt.context.session.duck.folder)
        self.attempt.close()
        return MaterializedResult(self.bound.result_schema, table)

    def _start(self) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        attempt, plan, result_schema = self.attempt, self.plan, self.bound.result_schema
        scans = attempt.scans
        if schema := direct_schema(plan, result_schema):
            [scan] = plan.scans
            batches = scans.batches(scans.create(scan), scans.access(scan, {}))
            return schema, (direct_batch(batch, plan, schema) for batch in batches)
        scans.expose(attempt.duckdb_scope, self.unplanned_tables(), self.bound.native)
        scans.define(plan, attempt.duckdb_scope)
        relation = self._relation()
        if any(type.id in _AS_TEXT for type in result_schema.types):
            columns = (
                f"#{number}::VARCHAR" if type.id in _AS_TEXT else f"#{number}"
                for number, type in enumerate(result_schema.types, 1)
            )
            relation = relation.select(", ".join(columns))
        try:
            reader = relation.to_arrow_reader(self._batch_rows())
        except duckdb.Error:
            attempt.raise_scan_failure()
            raise
        attempt.on_close.append(reader.close)
        fields = zip(reader.schema, result_schema.names, strict=True)
        return pa.schema(field.with_name(name) for field, name in fields), self._read(reader)

    def _batch_rows(self) -> int:
        """Returns the rows per batch: fewer for large documents, as Arrow limits text to 2 GB."""
        stats = self.attempt.stats
        size = sum(
            sample.bytes(field.path for field in scan.row.fields)
            for scan in (created.scan for created in self.attempt.scans.created)
            if scan.table.stored or scan.table.inferred  # A sample of a view would run it.
            if (sample := stats.sample(scan.table)).whole_bytes * BATCH_ROWS > BATCH_BYTES
        )
        return min(int(BATCH_BYTES / (size + 1)) + 1, BATCH_ROWS)

    def _relation(self) -> duckdb.DuckDBPyRelation:
        """Binds the plan's SQL, and checks that it has the same types as the user's SQL."""
        attempt, plan = self.attempt, self.plan
        try:
            relation = attempt.duckdb_scope.relation(plan.sql, attempt.parameters)
        except duckdb.Error as error:
            attempt.raise_scan_failure()
            if plan.scans and isinstance(error, duckdb.ProgrammingError):
                raise _unusable(error) from error
            raise
        expected = self.bound.result_schema.types
        if plan.scans and list(map(str, relation.types)) != list(map(str, expected)):
            raise _unusable(f"its types are {relation.types}")
        return relation

    def _read(self, reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
        try:
            for batch in reader:
                yield batch.rename_columns(self.bound.result_schema.names)
        except (OSError, pa.ArrowException, duckdb.Error) as error:
            self.attempt.raise_scan_failure()
            raise as_duckdb_error(error) from None


def _unusable(why: object) -> Replan:
    log.warning("A query runs over full scans, since its plan failed: %s", why)
    return Replan(ReplanReason.PLAN_UNUSABLE)
