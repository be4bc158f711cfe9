"""A process's share of a job's rows. They count as delivered when it asks for more."""

import contextlib
from collections.abc import Generator, Iterator

import pyarrow as pa

from mongosql import forks
from mongosql.engine.context import StatementContext
from mongosql.engine.results.result import Result, Row
from mongosql.engine.results.row_reader import RowReader
from mongosql.errors import OperationalError
from mongosql.leases.held_lease import HeldLease
from mongosql.leases.lease import Lease, LeaseLost
from mongosql.sharing.job_member import JobMember, JobOptions


class _Delivery:
    def __init__(self, member: JobMember) -> None:
        self._member = member
        self.at_the_end = False  # The caller will see no row before it has them all.
        self._undelivered: list[tuple[HeldLease, int]] = []

    def batches(self) -> Generator[pa.RecordBatch | Result | None]:
        """First a result without rows, for its columns. Then None after the batches of a step."""
        member, worker = self._member, self._member.worker
        with worker:
            member.agree()
            yield member.read(range(0))
            while holding := worker.next():
                with worker.working(holding):
                    yield from self._of(holding)
            for holding, rows in self._undelivered:
                with contextlib.suppress(LeaseLost):
                    holding.checkpoint(rows)
                    holding.change(Lease.finished)
            worker.survey()

    def _of(self, holding: HeldLease) -> Iterator[pa.RecordBatch | None]:
        rows = 0
        for cells in self._member.worker.steps(holding):
            with contextlib.closing(self._member.read(cells)) as result:
                for batch in iter(result.next_batch, None):
                    holding.check()
                    rows += batch.num_rows
                    yield batch
            yield None
            if not self.at_the_end:
                holding.checkpoint(rows)
                rows = 0
        if holding.lease.checkpoint < holding.lease.end:
            holding.change(Lease.read)
            self._undelivered.append((holding, rows))
        else:
            holding.change(Lease.finished)


class _Steps(Result):
    """It ends with each step, and goes on after `advance`."""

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
        self._paused = False
        return not self._ended

    def close(self) -> None:
        self._broken = True
        self._source.close()


class SharedRowReader(RowReader):
    """No fetch goes on past a checkpoint with rows that the caller has not seen."""

    def __init__(self, context: StatementContext, terms: JobOptions) -> None:
        self._delivery = _Delivery(JobMember(context, terms, "rows"))
        self._steps = _Steps(self._delivery.batches())
        assert self._steps.result_schema
        super().__init__(self._steps, self._steps.result_schema, context.session)

    def take(self, count: int | None) -> list[Row]:
        self._delivery.at_the_end |= count is None
        taken = super().take(count)
        while (count is None or (count > 0 and not taken)) and self._steps.advance():
            taken += super().take(count)
        return taken

    def batches(self, most: int | None = None) -> Iterator[pa.RecordBatch]:
        yield from super().batches(most)
        while self._steps.advance():
            yield from super().batches(most)

    def table(self) -> pa.Table:
        self._delivery.at_the_end = True
        return super().table()
