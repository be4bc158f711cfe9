"""What the lease table says about an application's jobs."""

import click

from mongosql.cli.printable import printable
from mongosql.errors import ProgrammingError, suggestion
from mongosql.leases.items import LeaseItems
from mongosql.leases.job import Job, JobProgress
from mongosql.leases.lease import ROOT
from mongosql.leases.table import open_table
from mongosql.options import LeaseTable


def show_status(table: LeaseTable, application: str, name: str | None) -> None:
    """Of all jobs, or of one with its leases."""
    items = LeaseItems(open_table(table, create=False), table.name, application)
    for each in [name] if name else items.job_names():
        if job := Job.find(items, each):
            for line in _described(job, with_leases=bool(name)):
                click.echo(printable(line))
        elif name:
            raise ProgrammingError(
                f'The application "{application}" has no job "{name}"'
                f"{suggestion(name, items.job_names())}"
            )


def _described(job: Job, with_leases: bool) -> list[str]:
    record = job.record
    if record.state != "running":
        return [f"{job.name}: {record.state}, {record.rows:,} rows. {record.error}".rstrip()]
    leases = sorted(job.leases(), key=lambda lease: lease.start)
    share, rows, _ = JobProgress.of(leases)
    lines = [f"{job.name}: running, {share:.0%} done, {rows:,} rows."]
    if not with_leases:
        return lines
    for lease in leases:
        if lease.state != "finished":
            what = f"cells {lease.checkpoint} to {lease.end - 1}"
            who = f"held by {lease.owner}" if lease.held else "free"
            failed = f", after {lease.failures} failed: {lease.error}" if lease.failures else ""
            lines.append(f"  {'planning' if lease.start == ROOT else what}: {who}{failed}")
    return lines
