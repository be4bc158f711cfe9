"""`mongosql sync`."""

import json
import logging
import math
import time
import warnings
from collections.abc import Sequence
from typing import Any

import click

from mongosql import errors
from mongosql.cli.connection import connection_options, split_uri
from mongosql.cli.printable import printable
from mongosql.dbapi.connection import connect
from mongosql.sync.loop import SyncProgress
from mongosql.sync.status import TableStatus

REPORT_EVERY = 5  # seconds


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI] [SQL]")
@click.option(
    "--into",
    required=True,
    metavar="TARGET",
    envvar="MONGOSQL_INTO",
    show_envvar=True,
    help="A DuckDB file, a MongoDB URI or a SQLAlchemy URL.",
)
@click.option(
    "--collections",
    metavar="PATTERN",
    multiple=True,
    help="In place of SQL: keep a table for each such collection. ~PATTERN leaves out.",
)
@click.option("--flatten", is_flag=True, help="Make columns of nested fields, tables of arrays.")
@click.option("--table", metavar="[SCHEMA.]NAME", help="The name of the query's table.")
@click.option("--key", metavar="COLUMNS", help="The columns that identify a row, such as a,b.")
@click.option("--schema", help="The target's schema for the tables.")
@click.option("--replace-nul", metavar="TEXT", help="What PostgreSQL gets for a NUL character.")
@click.option("--once", is_flag=True, help="Stop when the tables have caught up.")
@click.option("--restart", is_flag=True, help="Load the tables afresh.")
@click.option("--status", is_flag=True, help="Only print each table's rows and lag.")
@click.option("--format", "-f", type=click.Choice(["table", "json"]), help="Of the status.")
@click.option("--json", "as_json", is_flag=True, help="Short for --format json.")
@connection_options
def sync(
    arguments: tuple[str, ...],
    into: str,
    collections: tuple[str, ...],
    flatten: bool,
    table: str | None,
    key: str | None,
    schema: str | None,
    replace_nul: str | None,
    once: bool,
    restart: bool,
    status: bool,
    format: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Keep tables in another store equal to some collections, or to a query."""
    uri, sql = split_uri(arguments, 0, 1)
    patterns = ",".join(collections) if collections else None
    if not (status or (bool(sql and table and key) != bool(collections))):
        raise click.UsageError("Give either --collections, or SQL with --table and --key.")
    if (format or as_json) and not status:
        raise click.UsageError("Only --status has a format.")
    reported = -math.inf

    def report(progress: SyncProgress) -> None:
        nonlocal reported
        if time.monotonic() - reported >= REPORT_EVERY:
            reported = time.monotonic()
            click.echo(f"{_counts(progress)}, lag {progress.lag:.1f} s", err=True)

    with connect(uri, autocommit=True, external_access=True, **options) as connection:
        if status:
            tables = connection.sync_status(into, collections=patterns, table=table, schema=schema)
            click.echo(_as_json(tables) if as_json or format == "json" else _as_text(tables))
            return
        with warnings.catch_warnings(action="always", category=errors.Warning):
            _show_events()
            done = connection.sync(
                *sql,
                into=into,
                collections=patterns,
                flatten=flatten,
                table=table,
                key=key,
                schema=schema,
                replace_nul=replace_nul,
                once=once,
                restart=restart,
                on_progress=report,
            )
    click.echo(f"Caught up: {_counts(done)}.", err=True)


class _Events(logging.Handler):
    """Prints what the sync does about drift."""

    def emit(self, record: logging.LogRecord) -> None:
        click.echo(printable(record.getMessage()), err=True)


_EVENTS = _Events()


def _show_events() -> None:
    log = logging.getLogger("mongosql.sync")
    log.setLevel(logging.INFO)
    log.addHandler(_EVENTS)
    warnings.showwarning = lambda message, *_, **__: log.warning("Warning: %s", message)


def _counts(progress: SyncProgress) -> str:
    return f"{progress.changes:,} changes applied, {progress.rows:,} rows written"


def _as_json(tables: Sequence[TableStatus]) -> str:
    return json.dumps([each._asdict() | {"as_of": each.as_of.isoformat()} for each in tables])


def _as_text(tables: Sequence[TableStatus]) -> str:
    lines = []
    for table, rows, as_of, lag, state in tables:
        size = "missing in the target" if rows is None else f"{rows:,} rows"
        lines.append(f"{table}: {size}, lag {lag:.1f} s, {state}, as of {as_of:%F %T} UTC")
    return "\n".join(map(printable, lines)) or "No sync has made a table there."
