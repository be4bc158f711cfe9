"""`mongosql sync`."""

import math
import time
from typing import Any

import click

from mongosql.cli.connection import connection_options, split_uri
from mongosql.dbapi.connection import connect
from mongosql.sync.loop import SyncProgress

REPORT_EVERY = 5  # seconds


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI] SQL")
@click.option(
    "--into",
    required=True,
    metavar="TARGET",
    envvar="MONGOSQL_INTO",
    show_envvar=True,
    help="A DuckDB file, a MongoDB URI or a SQLAlchemy URL.",
)
@click.option("--table", required=True, help="The copy's name there.")
@click.option("--key", required=True, help="The column that identifies a row.")
@click.option("--once", is_flag=True, help="Stop when the copy has caught up.")
@click.option("--restart", is_flag=True, help="Load the table afresh.")
@connection_options
def sync(
    arguments: tuple[str, ...],
    into: str,
    table: str,
    key: str,
    once: bool,
    restart: bool,
    **options: Any,
) -> None:
    """Keep a table in another store equal to a query."""
    uri, [sql] = split_uri(arguments, 1, 1)
    reported = -math.inf

    def report(progress: SyncProgress) -> None:
        nonlocal reported
        if time.monotonic() - reported >= REPORT_EVERY:
            reported = time.monotonic()
            click.echo(f"{_counts(progress)}, lag {progress.lag:.1f} s", err=True)

    with connect(uri, autocommit=True, external_access=True, **options) as connection:
        done = connection.sync(
            sql, into=into, table=table, key=key, once=once, restart=restart, on_progress=report
        )
    click.echo(f"Caught up: {_counts(done)}.", err=True)


def _counts(progress: SyncProgress) -> str:
    return f"{progress.changes:,} changes applied, {progress.rows:,} rows written"
