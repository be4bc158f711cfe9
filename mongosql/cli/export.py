"""`mongosql export`."""

import contextlib
import functools
from typing import Any

import click

from mongosql.cli import export_parts
from mongosql.cli.connection import connect, connection_options, showing_progress, split_uri
from mongosql.cli.destinations import destination
from mongosql.cli.job_status import show_status
from mongosql.errors import ProgrammingError
from mongosql.options import LEASE_SECONDS, LeaseTable, Options
from mongosql.sharing.job_member import JobMember, JobOptions
from mongosql.sharing.partitioned_query import MAX_CELLS
from mongosql.sql.text import counted

_report = functools.partial(click.echo, err=True)


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI] SQL")
@click.option("--to", metavar="DIR", help="A folder, or s3://bucket/prefix.")
@click.option("--job", help="Processes that name the same job share its work.")
@click.option("--lease-table", help="The DynamoDB table through which they do.")
@click.option("--application", default=Options.application, show_default=True)
@click.option("--partitions", type=click.IntRange(1, MAX_CELLS), help="Ranges to start with.")
@click.option("--lease-seconds", type=float, default=LEASE_SECONDS, show_default=True)
@click.option(
    "--snapshot/--no-snapshot",
    default=None,
    help="Read one cluster time. A job does by default, unless the server is standalone.",
)
@click.option("--keep-days", type=float, help="After the job's end, until its items may expire.")
@click.option("--status", is_flag=True, help="Report on the job, or on all, and export nothing.")
@connection_options
def export(
    arguments: tuple[str, ...],
    to: str | None,
    job: str | None,
    lease_table: str | None,
    application: str,
    partitions: int | None,
    lease_seconds: float,
    snapshot: bool | None,
    keep_days: float | None,
    status: bool,
    **options: Any,
) -> None:
    """Write a query's rows as Parquet parts, alone or together with other processes."""
    if (job or status) and not lease_table:
        raise click.UsageError("--job and --status need --lease-table.")
    table = LeaseTable(lease_table, keep_days=keep_days) if lease_table else None
    if table and status:
        show_status(table, application, job)
        return
    if not to or (table and not job):
        raise click.UsageError(f"Missing option '{'--job' if to else '--to'}'.")
    uri, [sql] = split_uri(arguments, 1, 1)
    options["read_only"] = True
    if table and job:
        terms = JobOptions(job, partitions, lease_seconds, snapshot is not False)
        with (
            connect(uri, {**options, "lease_table": table, "application": application}) as session,
            contextlib.closing(session.start_statement()) as running,
        ):
            folder = destination(to)
            member = JobMember(session.query_context(sql, (), running), terms, "Parquet")
            tally = export_parts.export_shared(member, folder, _report)
    else:
        options |= {"readers": partitions, "snapshot": snapshot}
        with connect(uri, options, copies_results=True) as session:
            parts = export_parts.ExportParts(destination(to))
            with showing_progress(session):
                if not (rows := session.rows(session.execute(sql))):
                    raise ProgrammingError("The statement gives no rows to export.")
                tally = export_parts.export_alone(rows, parts, _report)
    _report(f"Done: {tally.rows:,} rows in {counted(tally.parts, 'part')}.")
