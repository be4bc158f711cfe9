"""A query's rows as Parquet parts, each row once.

A part is written under a name of its writer's own, and the checkpoint that names that file commits
it. Only then does it get its final name, from its writer or from the lease's next owner.
"""

import contextlib
import itertools
import secrets
from collections.abc import Callable, Iterable, Iterator

import pyarrow as pa

from mongosql.cli.destinations import ExportDestination
from mongosql.cli.parquet_file import write_parquet
from mongosql.engine.interface import ResultSchema, RowReader
from mongosql.errors import DataError, ProgrammingError
from mongosql.leases.held_lease import HeldLease
from mongosql.leases.job import JobProgress
from mongosql.leases.lease import Lease
from mongosql.sharing.job_member import JobMember

PART_BYTES = 2**29  # of Arrow data in a part of a local export

Report = Callable[[str], object]


class ExportParts:
    """The files of one run of an export."""

    def __init__(self, to: ExportDestination, run: str | None = None) -> None:
        self._to = to
        self._run = run or secrets.token_hex(4)  # The workers of a job share one.
        if others := sorted(set(self._named("", ".parquet")) - set(self.finished())):
            raise ProgrammingError(
                f"The destination already holds {others[0]}, whose rows would mix with these;"
                " export to an empty one."
            )

    def finished(self) -> list[str]:
        return self._named(f"part-{self._run}-", ".parquet")

    def stage(
        self,
        number: int,
        result_schema: ResultSchema,
        schema: pa.Schema,
        batches: Iterable[pa.RecordBatch],
    ) -> tuple[str, int]:
        """The file's name and its rows. Readers of Parquet folders skip names with a leading _."""
        name = f"_part-{self._run}-{number:05}.{secrets.token_hex(8)}.tmp"
        with self._to.create(name) as out:
            return name, write_parquet(result_schema, schema, batches, out)

    def publish(self, staged: str) -> str:
        name = f"{staged.removeprefix('_').partition('.')[0]}.parquet"
        self._to.move(staged, name)
        return name

    def sweep(self) -> None:
        for name in self._named(f"_part-{self._run}-", ".tmp"):
            self._to.remove(name)

    def _named(self, start: str, end: str) -> list[str]:
        return [name for name in self._to.names() if name.startswith(start) and name.endswith(end)]


def export_alone(result: RowReader, parts: ExportParts, report: Report) -> JobProgress:
    """No part gets its name before all are whole."""
    result_schema, reader = result.result_schema, result.batches()
    staged: list[str] = []
    total, first = 0, list(itertools.islice(reader, 1))
    try:
        while first or not staged:
            batches = _up_to(itertools.chain(first, reader), PART_BYTES)
            name, rows = parts.stage(len(staged), result_schema, result.schema, batches)
            staged.append(name)
            total += rows
            if first := list(itertools.islice(reader, 1)):
                report(f"{total:,} rows so far")
        for name in staged:
            parts.publish(name)
    finally:
        parts.sweep()
    return JobProgress(1, total, len(staged))


def _up_to(batches: Iterator[pa.RecordBatch], size: int) -> Iterator[pa.RecordBatch]:
    while size > 0 and (batch := next(batches, None)) is not None:
        yield batch
        size -= batch.nbytes


def export_shared(member: JobMember, to: ExportDestination, report: Report) -> JobProgress:
    """Returns when the whole job is done."""
    worker, job = member.worker, member.worker.job
    parts = ExportParts(to, job.record.run)
    with worker:
        member.adopt_plan()
        while holding := worker.next():
            with worker.working(holding):
                if holding.lease.staged:
                    parts.publish(holding.lease.staged)
                for cells in worker.steps(holding):
                    if written := _export_step(member, holding, cells, parts):
                        report(f"{written}; the job is at least {worker.tally().share:.0%} done")
                holding.change(Lease.finished)
    # Not sooner: a checkpoint that seemed to fail may have committed its file.
    parts.sweep()
    if (found := len(parts.finished())) != job.record.parts:
        raise DataError(
            f'The job "{job.name}" has written {job.record.parts:,} parts, and {found:,} are at the'
            " destination; all its workers must see the same one, and a new export needs a new job."
        )
    return JobProgress(1, job.record.rows, job.record.parts)


def _export_step(member: JobMember, holding: HeldLease, cells: range, parts: ExportParts) -> str:
    def checked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            holding.check()
            yield batch

    with contextlib.closing(member.read(cells)) as result:
        rest = iter(result.next_batch, None)
        first = list(itertools.islice(rest, 1))
        if not first and cells.start:  # The first part stands even if empty, for its columns.
            holding.checkpoint(0)
            return ""
        batches = checked(itertools.chain(first, rest))
        assert result.result_schema
        staged, rows = parts.stage(cells.start, result.result_schema, result.schema, batches)
    holding.checkpoint(rows, staged)
    return f"{parts.publish(staged)}: {rows:,} rows"
