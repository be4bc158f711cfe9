"""`mongosql import`."""

import contextlib
from collections.abc import Iterator
from dataclasses import fields
from pathlib import Path
from typing import IO, Any

import click
import pyarrow.parquet as pq

from mongosql.cli.connection import connect, connection_options, showing_progress, split_uri
from mongosql.cli.csv_file import CsvOptions
from mongosql.cli.csv_import import import_csv
from mongosql.cli.csv_types import ColumnType
from mongosql.cli.json_file import read_documents
from mongosql.cli.output import FORMAT_BY_SUFFIX
from mongosql.cli.tables import printable
from mongosql.engine.interface import (
    Frame,
    Result,
    StatementContext,
    collect,
    materialize,
    translated,
)
from mongosql.sql.text import counted, fold, quote
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.insert import insert_documents, insert_from
from mongosql.writes.dml.new_rows import spooled
from mongosql.writes.encoding.plain_json import with_field_types
from mongosql.writes.lineage.traced_query import TracedResult
from mongosql.writes.send.target import WriteTarget


@click.command("import")
@click.argument("arguments", nargs=-1, metavar="[URI] FILE")
@click.option(
    "--table", "--into", "-t", help="By default the file's name. It is made if it is missing."
)
@click.option(
    "--format",
    "-f",
    type=click.Choice(["csv", "json", "jsonl", "ejson", "parquet"]),
    help="By default the suffix's.",
)
@click.option("--encoding", default="utf-8-sig", help="Of a text file, if it is not UTF-8.")
@click.option("--delimiter", help="Of a CSV file; by default the commonest in its header.")
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="Of a CSV file's numbers.")
@click.option(
    "--date-format", help="Of a CSV file's dates that are not ISO 8601, such as %d/%m/%Y."
)
@click.option(
    "--null", multiple=True, metavar="TEXT", help="A CSV cell that means NULL. It may be repeated."
)
@click.option(
    "--skip",
    type=click.IntRange(0),
    default=0,
    metavar="ROWS",
    help="The number of rows before a CSV file's header.",
)
@click.option(
    "--nest", is_flag=True, help="Make a header such as a.b a nested field of a new table."
)
@connection_options
def import_file(
    arguments: tuple[str, ...], table: str | None, format: str | None, encoding: str, **options: Any
) -> None:
    """Add the rows of a CSV, JSON, JSON Lines or Parquet file to a table.

    The whole file is checked before anything is written.
    """
    uri, [name] = split_uri(arguments, 1, 1)
    path, table = Path(name), table or Path(name).stem
    if not (format := format or FORMAT_BY_SUFFIX.get(path.suffix.lower())):
        raise click.UsageError(f"The suffix of {path} does not tell its format; give --format.")
    options["delimiter"] = options["delimiter"] and options["delimiter"].replace("\\t", "\t")
    csv = CsvOptions(**{field.name: options.pop(field.name) for field in fields(CsvOptions)})
    if csv.delimiter and len(csv.delimiter) != 1:
        raise click.UsageError("The delimiter must be one character.")
    if format != "csv" and (csv.null or csv.skip or csv.nest):
        raise click.UsageError("--null, --skip and --nest are for CSV files.")
    types: dict[str, ColumnType] = {}

    def load(context: StatementContext) -> Result:
        target = WriteTarget(context, (table,))
        with _opened(path, None if format == "parquet" else encoding) as file:
            if format == "csv":
                return import_csv(context, target, file, csv, types.__setitem__)
            if format == "parquet":
                return _import_parquet(context, target, file)
            return _import_json(context, target, file, is_extended=format == "ejson")

    with connect(uri, options) as session:
        names = session.catalog.names
        with translated():
            known = names.table_kinds(names.require_database())
        if fold(table) not in map(fold, known):
            session.execute(
                f"CREATE TEMPORARY MAPPING {quote(table)} OPTIONS ('checkExistence' = 'false')"
            )
        with showing_progress(session, writes=True):
            count = session.run(load).rowcount
    for name, type in types.items():
        click.echo(printable(f"{name}: {type.name}, since {type.reason}"), err=True)
    click.echo(f"{counted(count, 'row')} imported into {table}", err=True)


@contextlib.contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[IO[Any]]:
    """As bytes, unless an encoding is given."""
    try:
        with path.open(encoding=encoding, newline="") if encoding else path.open("rb") as file:
            yield file
    except OSError as error:
        raise click.ClickException(f"Cannot read {path}: {error.strerror or error}.") from error
    except (UnicodeError, LookupError) as error:
        if not encoding or isinstance(error, KeyError | IndexError):
            raise
        raise click.ClickException(
            f"{path} cannot be read as {encoding.removesuffix('-sig')} ({error}); give"
            " --encoding, such as cp1252 or utf-16."
        ) from error


def _import_parquet(context: StatementContext, target: WriteTarget, data: IO[bytes]) -> Result:
    file = pq.ParquetFile(data)
    table = collect(file.iter_batches(), file.schema_arrow, context.session.duck)
    rows = materialize(context, "FROM __file", {"__file": Frame(table)})
    return insert_from(
        context, WriteStatement("", (), "", by_name=True), TracedResult(rows), target
    )


def _import_json(
    context: StatementContext, target: WriteTarget, text: IO[str], is_extended: bool
) -> Result:
    """The documents keep their shapes, since no columns could hold every one."""
    as_written = is_extended or target.blank

    def convert(document: dict[str, Any]) -> Any:
        return (
            document if as_written else with_field_types(document, target.table().row, target.shape)
        )

    return insert_documents(context, target, spooled(context, read_documents(text, convert)))
