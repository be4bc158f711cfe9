"""`mongosql query`."""

import contextlib
import gzip
import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

import click

from mongosql.cli import output
from mongosql.cli.connection import (
    cache_options,
    connect,
    connection_options,
    guard_options,
    showing_progress,
    split_optional_uri,
)
from mongosql.cli.formats import format_of, is_gzipped, unzipped
from mongosql.engine.interface import (
    MaterializedResult,
    Result,
    RowReader,
    Session,
    StatementContext,
)
from mongosql.sql.outlines import outline
from mongosql.sql.statements import Statement, bind_values, split
from mongosql.sql.text import counted
from mongosql.writes.dml.new_rows import result_documents
from mongosql.writes.encoding import extended_json
from mongosql.writes.lineage.traced_query import TracedResult, trace

_BINARY = ("parquet", "xlsx")


@click.command()
@click.argument("arguments", nargs=-1, metavar="[URI] [SQL]")
@click.option(
    "--format",
    "-f",
    type=click.Choice(["table", "csv", "jsonl", "ejson", "parquet", "xlsx"]),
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
@guard_options
@cache_options
def query(
    arguments: tuple[str, ...], format: str | None, path: Path | None, safe: bool, **options: Any
) -> None:
    """Run SQL, from the argument or else from standard input, and print its result."""
    uri, rest = split_optional_uri(arguments, 0, 1)
    try:
        sql = rest[0] if rest and rest != ["-"] else sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError as error:
        raise click.ClickException(f"The SQL is not UTF-8: {error}.") from error
    on_terminal = not path and sys.stdout.isatty()
    if path and (format or unzipped(path).suffix):
        format = format_of(path, format)
    format = format or ("table" if on_terminal and not safe else "csv")
    if format == "bson":
        raise click.UsageError("BSON cannot be written; .ejson keeps all its types.")
    if format in _BINARY and on_terminal:
        raise click.UsageError(f"The format {format} is not for a terminal; give --output.")
    delimiter = "\t" if path and unzipped(path).suffix.lower() == ".tsv" else ","
    with connect(uri, options, copies_results=True) as session:
        with showing_progress(session):
            result = (
                _to_extended_json(session, sql, path) if format == "ejson" else session.execute(sql)
            )
        if not (rows := session.rows(result)):
            if result.rowcount >= 0:
                click.echo(counted(result.rowcount, "row"), err=True)
        elif format != "ejson":
            if rows.endless and (path or format in _BINARY):
                raise click.UsageError("A change stream would never end its file; add LIMIT.")
            with _opened(path) as out:
                if format == "table":
                    _write_table(rows, result.rowcount, out, on_terminal)
                elif format == "csv":
                    output.write_csv(rows, out, delimiter, safe)
                elif format == "jsonl":
                    output.write_json_lines(rows, out)
                elif format == "xlsx":
                    from mongosql.cli.workbook import write_workbook

                    write_workbook(rows, out)
                else:
                    from mongosql.cli.parquet_file import write_parquet

                    write_parquet(rows.result_schema, rows.schema, rows.batches(), out)


def _write_table(rows: RowReader, count: int, out: IO[bytes], on_terminal: bool) -> None:
    from rich.console import Console

    from mongosql.cli.tables import show

    if rows.endless:
        show(Console(), rows, count)
    console = (
        Console() if on_terminal else Console(width=10_000, color_system=None, force_terminal=False)
    )
    with console.capture() as captured:
        show(console, rows, count)
    out.write(captured.get().encode())


def _to_extended_json(session: Session, sql: str, path: Path | None) -> Result:
    """Run the statements, and write the last one's rows with their values as they are stored."""

    def write(whole: StatementContext) -> Result:
        statements = split(sql) or [whole.statement]
        sets = [bind_values(statements, ())]
        *earlier, last = (session.context(whole.execution, each, sets) for each in statements)
        for context in earlier:
            session.dispatch(context).drain()
        if not last.opening:
            source = trace(replace(last, max_rows=session.options.max_rows), last.statement.sql)
        elif rows := session.rows(result := session.dispatch(last)):
            source = TracedResult(MaterializedResult(rows.result_schema, rows.table()))
        else:
            return result
        with _opened(path) as out:
            out.writelines(map(extended_json.as_line, result_documents(last, source)))
        return Result(source.result_schema)

    return session.run(write, outline(sql, Statement.of(sql)))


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
            part = Path(folder, path.name)
            with gzip.open(part, "wb", 6) if is_gzipped(path) else part.open("wb") as out:
                yield cast("IO[bytes]", out)
            part.replace(path)
    except OSError as error:
        raise click.ClickException(f"Cannot write {path}: {error.strerror}.") from error
