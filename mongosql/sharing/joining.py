"""Joining the job that reads a query, and publishing its plan if nobody has."""

import hashlib
from dataclasses import dataclass, replace

from mongosql import errors
from mongosql.engine.call import Call
from mongosql.engine.result import Result
from mongosql.leases.items import Items, checked_name
from mongosql.leases.job import Job
from mongosql.leases.table import open_table
from mongosql.leases.worker import Worker
from mongosql.sharing import partition, plan_format
from mongosql.sharing.division import MAX_CELLS, Division, checked_count, divide, documents, examine

LEASE_SECONDS = 30
CELL = 10_000  # documents
CELLS_A_PARTITION = 8  # at least, so that there is something to checkpoint and to split
PARTITIONS = 64  # at most, unless more are asked for


@dataclass(frozen=True)
class Terms:
    """The first worker's decide the plan. Each has its own `lease_seconds`."""

    job: str
    partitions: int | None
    lease_seconds: float
    snapshot: bool

    def __post_init__(self) -> None:
        checked_name(self.job, "a job")
        if self.partitions is not None:
            checked_count(self.partitions)
        seconds = self.lease_seconds
        if not (isinstance(seconds, int | float) and 0.1 <= seconds <= 86_400):
            raise errors.ProgrammingError(f"A lease lasts 0.1 to 86,400 seconds, not {seconds!r}.")


class Member:
    """This process as one of a job's workers."""

    def __init__(self, call: Call, terms: Terms, kind: str) -> None:
        options = call.context.options
        if options.lease_table is None:
            raise errors.ProgrammingError("A shared read needs a connection with lease_table.")
        self._call = call
        self._terms = terms
        # Before the job is made, so that a mistyped query does not use up its name.
        self.division = call.execution.call(lambda: examine(call))
        table = options.lease_table
        items = Items(open_table(table), table.name, options.application)
        job = Job.join(items, terms.job, self._fingerprint(kind), table.keep_days)
        self.worker = Worker(job, terms.lease_seconds)
        call.control.on_stop(self.worker.stop)

    def _fingerprint(self, kind: str) -> str:
        """The table never holds the query or its values. Spacing and comments may differ."""
        call, tables = self._call, self.division.pinned.tables
        parts = (
            kind,
            [token.text for token in call.statement.tokens],
            sorted(call.parameters.items()),
            sorted(str(table.place) for table in tables.values()),
        )
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def agree(self) -> None:
        """Take over the published plan. A job that is done needs none."""
        if body := self.worker.plan(self._publishable):
            self.division = plan_format.decode(body)

    def _publishable(self) -> tuple[bytes, tuple[int, ...]]:
        call = replace(self._call, execution=self._call.execution.part())

        def work() -> tuple[Division, int]:
            cells = documents(call, self.division) // CELL
            count = self._terms.partitions or min(cells // CELLS_A_PARTITION + 1, PARTITIONS)
            cells = min(max(cells, count * CELLS_A_PARTITION), MAX_CELLS)
            snapshot = self._terms.snapshot and not call.catalog.names.servers[""].standalone
            return divide(call, cells, snapshot), count

        division, count = call.execution.call(work)
        call.execution.close()
        body, stored = plan_format.encode(division)
        return body, stored.ends(count)

    def read(self, cells: range) -> Result:
        call = self._call
        part = self.division.partition(call, cells) if cells else self.division.nothing(call)
        return partition.read(call.context, part, call.execution.part())
