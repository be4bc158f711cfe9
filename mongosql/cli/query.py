"""`mongosql query`."""

import contextlib
import functools
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import click
from rich.console import Console

import mongosql
from mongosql import dispatch
from mongosql.cli import output
from mongosql.cli.connection import connect, connection_options, showing_progress, split_uri
from mongosql.cli.parquet_file import write_parquet
from mongosql.cli.tables import show

_BY_SUFFIX = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".ejson": "ejson",
    ".parquet": "parquet",
}


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI] [SQL]")
@click.option(
    "--format",
    "-f",
    type=click.Choice(["table", "csv", "jsonl", "ejson", "parquet"]),
    help="By default that of the output's suffix, a table on a terminal, and CSV in a pipe.",
)
@click.option(
    "--output",
    "-o",
    "path",
    type=click.Path(dir_okay=False, path_type=Path),
    help="A file to write.",
)
@click.option("--safe", is_flag=True, help="CSV in which no spreadsheet takes text for a formula.")
@connection_options
def query(
    arguments: tuple[str, ...], format: str | None, path: Path | None, safe: bool, **options: Any
) -> None:
    """Run SQL, from the argument or else from standard input, and print its result."""
    uri, rest = split_uri(arguments, 0, 1)
    try:
        sql = rest[0] if rest and rest != ["-"] else sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError as error:
        raise click.ClickException(f"The SQL is not UTF-8: {error}.") from error
    on_terminal = not path and sys.stdout.isatty()
    format = format or _BY_SUFFIX.get(
        path.suffix.lower() if path else "", "table" if on_terminal and not safe else "csv"
    )
    if format == "parquet" and on_terminal:
        raise click.UsageError("Parquet is not for a terminal; give --output.")
    with connect(uri, options) as connection:
        connection._session.copies_results = True
        if format == "ejson":
            _write_extended_json(connection, sql, path)
            return
        with showing_progress(connection):
            cursor = connection.execute(sql)
        if not cursor.description:
            show(Console(stderr=True), cursor)
            return
        if cursor._open_rows().endless:
            if path or format == "parquet":
                raise click.UsageError("A change stream would never end its file; add LIMIT.")
            if format == "table":
                show(Console(), cursor)
        with _opened(path) as out:
            if format == "table":
                console = Console(
                    width=None if on_terminal else 10_000,
                    color_system="auto" if on_terminal else None,
                )
                with console.capture() as captured:
                    show(console, cursor)
                out.write(captured.get().encode())
            elif format == "csv":
                output.write_csv(cursor, out, safe)
            elif format == "jsonl":
                output.write_json_lines(cursor, out)
            else:
                reader = cursor.fetch_record_batch()
                write_parquet(cursor._open_rows().result_schema, reader.schema, reader, out)


def _write_extended_json(connection: mongosql.Connection, sql: str, path: Path | None) -> None:
    def write(documents: Iterator[bytes]) -> None:
        with _opened(path) as out:
            output.write_extended_json(documents, out)

    with showing_progress(connection):
        cursor = connection.cursor()._run(
            functools.partial(dispatch.execute_for_documents, connection._session, sql, write)
        )
    if not cursor.description:
        show(Console(stderr=True), cursor)


@contextlib.contextmanager
def _opened(path: Path | None) -> Iterator[IO[bytes]]:
    """A file gets its name only when it is whole."""
    if path is None:
        try:
            yield sys.stdout.buffer
            sys.stdout.buffer.flush()
        except OSError as error:
            # Otherwise Python would try again at exit, and print that failure too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            if isinstance(error, BrokenPipeError):
                raise click.exceptions.Exit(1) from None
            raise click.ClickException(f"Cannot write the output: {error.strerror}.") from error
        return
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".mongosql-") as folder:
            with Path(folder, "part").open("wb") as out:
                yield out
            Path(folder, "part").replace(path)
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror}.") from error
