"""Reads one worker's rows of a shared job. A row is delivered once the caller asks for more."""

import contextlib
from collections.abc import Generator, Iterator

import pyarrow as pa

from mongosql import forks
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result, Row
from mongosql.engine.results.row_reader import RowReader
from mongosql.errors import OperationalError
from mongosql.leases.held_lease import HeldLease
from mongosql.leases.lease import Lease, LeaseLost
from mongosql.sharing.job_member import JobMember, JobOptions


class _Delivery:
    """Reads the cells of each lease that this worker gets, and checkpoints after each step."""

    def __init__(self, member: JobMember) -> None:
        self._member = member
        self.delivers_at_end = False  # The caller will see no row before it has them all.
        self._undelivered: list[tuple[HeldLease, int]] = []

    def batches(self) -> Generator[pa.RecordBatch | Result | None]:
        """Yields an empty Result for the columns, then the batches, with None after each step."""
        member, worker = self._member, self._member.worker
        with worker:
            member.adopt_plan()
            yield member.read(range(0))
            while held := worker.next():
                with worker.working(held):
                    yield from self._of(held)
            for held, rows in self._undelivered:
                with contextlib.suppress(LeaseLost):
                    held.checkpoint(rows)
                    held.change(Lease.finished)
            worker.survey()

    def _of(self, held: HeldLease) -> Iterator[pa.RecordBatch | None]:
        rows = 0
        for cells in self._member.worker.steps(held):
            with contextlib.closing(self._member.read(cells)) as result:
                for batch in iter(result.next_batch, None):
                    held.check()
                    rows += batch.num_rows
                    yield batch
            yield None
            if not self.delivers_at_end:
                held.checkpoint(rows)
                rows = 0
        if held.lease.checkpoint < held.lease.end:
            held.change(Lease.read)
            self._undelivered.append((held, rows))
        else:
            held.change(Lease.finished)


class _StepResult(Result):
    """A Result that ends after each step of a lease, and continues after `advance`."""

    def __init__(self, source: Generator[pa.RecordBatch | Result | None]) -> None:
        empty = next(source)
        assert isinstance(empty, Result)
        super().__init__(empty.result_schema, empty.schema)
        empty.close()
        self._source = source
        self._paused = self._ended = self._broken = False
        forks.renew(self)

    def after_fork(self) -> None:
        """The leases stay with the parent."""
        self._source, self._broken = (None for _ in ()), True

    def next_batch(self) -> pa.RecordBatch | None:
        if self._held:
            return self._held.popleft()
        if self._paused or self._ended:
            return None
        if self._broken:
            raise OperationalError("The shared read has failed or was closed; execute it again.")
        self._broken = True
        try:
            batch = next(self._source)
        except StopIteration:
            batch, self._ended = None, True
        self._paused, self._broken = batch is None, False
        return batch

    def advance(self) -> bool:
        """Continues with the next step, and returns whether there may be one."""
        self._paused = False
        return not self._ended

    def close(self) -> None:
        self._broken = True
        self._source.close()


class SharedRowReader(RowReader):
    """A RowReader that never checkpoints rows which the caller has not yet received."""

    def __init__(self, context: StatementContext, job_options: JobOptions) -> None:
        context.session.require_unlimited_rows("execute_shared")
        self._delivery = _Delivery(JobMember(context, job_options, "rows"))
        self._steps = _StepResult(self._delivery.batches())
        assert self._steps.result_schema
        super().__init__(self._steps, self._steps.result_schema, context.session)

    def take(self, count: int | None) -> list[Row]:
        self._delivery.delivers_at_end |= count is None
        taken = super().take(count)
        while (count is None or (count > 0 and not taken)) and self._steps.advance():
            taken += super().take(count)
        return taken

    def batches(self, most: int | None = None) -> Iterator[pa.RecordBatch]:
        yield from super().batches(most)
        while self._steps.advance():
            yield from super().batches(most)

    def table(self) -> pa.Table:
        self._delivery.delivers_at_end = True
        return super().table()
