"""`mongosql query`."""

import contextlib
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import click
from rich.console import Console

from mongosql.cli import output
from mongosql.cli.connecting import connect, connection_options, showing_progress, split_uri
from mongosql.cli.tables import show

_BY_SUFFIX = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".parquet": "parquet",
}


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI] [SQL]")
@click.option(
    "--format",
    "-f",
    type=click.Choice(["table", "csv", "jsonl", "parquet"]),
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
            else:
                (output.write_parquet if format == "parquet" else output.write_json_lines)(
                    cursor, out
                )


@contextlib.contextmanager
def _opened(path: Path | None) -> Iterator[IO[bytes]]:
    """A file gets its name only when it is whole."""
    if path is None:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".mongosql-") as folder:
            with Path(folder, "part").open("wb") as out:
                yield out
            Path(folder, "part").replace(path)
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror}.") from error
