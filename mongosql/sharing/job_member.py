"""Joins the job that reads a query, and publishes its plan if no other worker has."""

import hashlib
from dataclasses import dataclass, replace

from mongosql import errors
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.leases.held_lease import Clock
from mongosql.leases.items import LeaseItems, checked_name
from mongosql.leases.job import Job
from mongosql.leases.table import open_table
from mongosql.leases.worker import LeaseWorker
from mongosql.sharing import partition, plan_format
from mongosql.sharing.partitioned_query import (
    MAX_CELLS,
    PartitionedQuery,
    check_count,
    divide,
    documents,
    examine,
)

CELL = 10_000  # documents
CELLS_PER_PARTITION = 8  # at least, so that there is something to checkpoint and to split
PARTITIONS = 64  # at most, unless more are asked for


@dataclass(frozen=True)
class JobOptions:
    """The options of a shared read.

    The first worker's options decide the plan, but each worker uses its own `lease_seconds`.
    """

    job: str
    partitions: int | None
    lease_seconds: float
    snapshot: bool

    def __post_init__(self) -> None:
        checked_name(self.job, "a job")
        if self.partitions is not None:
            check_count(self.partitions)
        seconds = self.lease_seconds
        if not (isinstance(seconds, int | float) and 0.1 <= seconds <= 86_400):
            raise errors.ProgrammingError(f"A lease lasts 0.1 to 86,400 seconds, not {seconds!r}.")


class JobMember:
    """This process as one of a job's workers."""

    def __init__(self, context: StatementContext, job_options: JobOptions, kind: str) -> None:
        options = context.session.options
        if options.lease_table is None:
            raise errors.ProgrammingError("A shared read needs a connection with lease_table.")
        self._context = context
        self._job_options = job_options
        # Before the job is made, so that a mistyped query does not use up its name.
        self.partitioned = context.execution.call(lambda: examine(context))
        table, clock = options.lease_table, Clock()
        context.cancel_scope.on_stop(clock.stopped.set)
        items = LeaseItems(open_table(table), table.name, options.application, clock.sleep)
        is_expanded = context.execution.uses_definitions
        job = Job.join(
            items, job_options.job, self._fingerprint(kind), table.keep_days, is_expanded
        )
        self.worker = LeaseWorker(job, job_options.lease_seconds, clock)

    def _fingerprint(self, kind: str) -> str:
        """Hashes the tokens and parameters, so that the lease table never holds the query."""
        context, tables = self._context, self.partitioned.pinned.tables
        parts = (
            kind,
            [token.text for token in context.statement.tokens],
            sorted(context.parameters.items()),
            sorted(str(table.source) for table in tables.values()),
        )
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def adopt_plan(self) -> None:
        """Adopts the job's published plan. A job that is done needs none."""
        if body := self.worker.plan(self._make_plan):
            self.partitioned = plan_format.decode(body)

    def _make_plan(self) -> tuple[bytes, tuple[int, ...]]:
        context = replace(self._context, execution=self._context.execution.part())

        def work() -> tuple[PartitionedQuery, int]:
            cells = documents(context, self.partitioned) // CELL
            usual = min(cells // CELLS_PER_PARTITION + 1, PARTITIONS)
            count = self._job_options.partitions or usual
            cells = min(max(cells, count * CELLS_PER_PARTITION), MAX_CELLS)
            server = context.catalog.names.servers[""]
            snapshot = self._job_options.snapshot and not server.is_standalone
            return divide(context, cells, snapshot), count

        partitioned, count = context.execution.call(work)
        context.execution.close()
        body, stored = plan_format.encode(partitioned)
        return body, stored.ends(count)

    def read(self, cells: range) -> Result:
        context = self._context
        query = self.partitioned
        part = query.partition(context, cells) if cells else query.empty_partition(context)
        return partition.read(context.session, part, context.execution.part())
