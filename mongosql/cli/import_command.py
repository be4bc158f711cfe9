"""`mongosql import`."""

import contextlib
import functools
import gzip
import io
import zlib
from collections.abc import Iterator
from dataclasses import fields, replace
from pathlib import Path
from typing import IO, Any, cast

import click
import pyarrow.parquet as pq

from mongosql.cli import csv_times
from mongosql.cli.connection import connect, connection_options, showing_progress, split_uri
from mongosql.cli.csv_cells import ColumnType
from mongosql.cli.csv_file import CsvOptions, CsvRecords, Records
from mongosql.cli.csv_import import import_records
from mongosql.cli.formats import format_of, is_gzipped, unzipped
from mongosql.cli.json_file import JsonDocuments
from mongosql.cli.printable import printable
from mongosql.cli.workbook import SheetRecords
from mongosql.engine.interface import (
    Frame,
    Result,
    StatementContext,
    collect,
    materialize,
    translated,
)
from mongosql.inference.declared import column_type
from mongosql.scan.dump_files import checked_documents
from mongosql.schema import Kind, Type
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.text import counted, fold, quote
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.insert import insert_documents, insert_from
from mongosql.writes.dml.new_rows import spooled
from mongosql.writes.encoding.plain_json import with_field_types
from mongosql.writes.lineage.traced_query import TracedResult
from mongosql.writes.send.target import WriteTarget

_OF_CELLS = ("csv", "xlsx")


@click.command("import")
@click.argument("arguments", nargs=-1, metavar="[URI] FILE")
@click.option(
    "--table", "--into", "-t", help="By default the file's name. It is made if it is missing."
)
@click.option(
    "--format",
    "-f",
    type=click.Choice(["csv", "json", "jsonl", "ejson", "bson", "parquet", "xlsx"]),
    help="By default the suffix's.",
)
@click.option("--encoding", default="utf-8-sig", help="Of a text file, if it is not UTF-8.")
@click.option("--delimiter", help="Of a CSV file; by default the commonest in its header.")
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="Of a CSV file's numbers.")
@click.option("--date-format", help="Of a CSV file's dates, such as %d/%m/%Y.")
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
@click.option("--header/--no-header", default=None, help="Whether the first row names the columns.")
@click.option(
    "--type",
    "types",
    multiple=True,
    metavar="COLUMN=TYPE",
    help="The SQL type of a column, such as zip=VARCHAR. It may be repeated.",
)
@click.option("--binary", type=click.Choice(["hex", "base64"]), help="How bytes are written.")
@click.option("--sheet", help="Of a workbook that has several.")
@connection_options
def import_file(
    arguments: tuple[str, ...],
    table: str | None,
    format: str | None,
    encoding: str,
    sheet: str | None,
    **options: Any,
) -> None:
    """Add the rows of a CSV, JSON, BSON, Parquet or Excel file to a table. It may be gzipped.

    The whole file is checked before anything is written.
    """
    uri, [name] = split_uri(arguments, 1, 1)
    path = Path(name)
    table = table or unzipped(path).stem
    format = format_of(path, format)
    csv = _csv_options(options, format)
    types: dict[str, ColumnType] = {}

    def load(context: StatementContext) -> Result:
        target = WriteTarget(context, (table,))
        if format == "bson":
            documents = checked_documents(name, context.cancel_scope)
            return insert_documents(context, target, spooled(context, documents))
        with _opened(path, None if format in ("parquet", "xlsx") else encoding) as file:
            if format == "parquet":
                return _import_parquet(context, target, file)
            if format not in _OF_CELLS:
                return _import_json(context, target, file, is_extended=format == "ejson")
            records: Records = (
                CsvRecords(file, csv.delimiter, csv.skip)
                if format == "csv"
                else SheetRecords(file, sheet, csv.skip)
            )
            return import_records(context, target, records, csv, types.__setitem__)

    with connect(uri, options) as session:
        names = session.catalog.names
        with translated():
            known = names.table_kinds(names.require_database())
        if fold(table) not in map(fold, known):
            session.execute(
                f"CREATE TEMPORARY MAPPING {quote(table)} OPTIONS ('checkExistence' = 'false')"
            )
        with showing_progress(session, writes=True):
            count = session.run(load, "(import)").rowcount
    for name, type in types.items():
        click.echo(printable(f"{name}: {type.name}, since {type.reason}"), err=True)
    click.echo(f"{counted(count, 'row')} imported into {table}", err=True)


def _csv_options(options: dict[str, Any], format: str) -> CsvOptions:
    """Takes them out of the command's options."""
    given = {
        each.name: options.pop(each.name) for each in fields(CsvOptions) if each.name in options
    }
    used = [name for name, value in given.items() if value or (name == "header" and value is False)]
    if used and format not in _OF_CELLS:
        option = used[0].replace("_", "-").removesuffix("s")
        raise click.UsageError(f"--{option} is for CSV files and workbooks.")
    given["types"] = dict(map(_named_type, given["types"]))
    csv = CsvOptions(**given)
    delimiter = csv.delimiter and csv.delimiter.replace("\\t", "\t")
    if delimiter and len(delimiter) != 1:
        raise click.UsageError("The delimiter must be one character.")
    if csv.date_format and not csv_times.is_format(csv.date_format):
        raise click.UsageError(f"{csv.date_format} is no format of a date, as %d/%m/%Y is.")
    if format == "xlsx":
        return replace(csv, delimiter=",", decimal_mark=".", has_typed_cells=True)
    return replace(csv, delimiter=delimiter)


def _named_type(text: str) -> tuple[str, Type]:
    name, _, type = text.rpartition("=")
    if not name:
        raise click.UsageError(f"--type takes COLUMN=TYPE, such as zip=VARCHAR, and not {text}.")
    with translated():
        return fold(name.strip()), column_type(parse_type(type))


@contextlib.contextmanager
def _opened(path: Path, encoding: str | None) -> Iterator[IO[Any]]:
    """As bytes, unless an encoding is given."""
    try:
        with gzip.open(path) if is_gzipped(path) else path.open("rb") as data:
            yield (
                io.TextIOWrapper(data, encoding, newline="")
                if encoding
                else cast("IO[bytes]", data)
            )
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise click.ClickException(f"Cannot read {path}: {cause}.") from error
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
    if is_extended or target.blank:
        documents = JsonDocuments(text, None, keeps_extended=True)
    else:
        row = target.table().row
        has_json = any(type.kind is Kind.JSON for type in row.walk())
        convert = functools.partial(with_field_types, type=row, shape=target.shape)
        documents = JsonDocuments(text, convert, keeps_extended=not has_json)
    return insert_documents(context, target, spooled(context, documents))
