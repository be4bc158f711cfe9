"""`mongosql import`."""

import tempfile
from pathlib import Path
from typing import IO, Any

import bson
import click
import pyarrow as pa
import pyarrow.parquet as pq
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS

import mongosql
from mongosql import dispatch
from mongosql.cli.connecting import connect, connection_options, showing_progress, split_uri
from mongosql.cli.csv_file import read_csv
from mongosql.cli.csv_types import Spelling, typed
from mongosql.cli.json_file import read_documents
from mongosql.engine.spill import collect
from mongosql.engine.translate import translated
from mongosql.sqltext import fold, quote

_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".txt": "csv", ".parquet": "parquet"}
_BY_SUFFIX |= dict.fromkeys([".json", ".jsonl", ".ndjson"], "json")


@click.command("import")
@click.argument("arguments", nargs=-1, metavar="[URI] FILE")
@click.option(
    "--table", "--into", "-t", help="By default the file's name. It is made if it is missing."
)
@click.option(
    "--format",
    "-f",
    type=click.Choice(["csv", "json", "jsonl", "parquet"]),
    help="By default the suffix's.",
)
@click.option("--encoding", default="utf-8-sig", help="Of a text file, if it is not UTF-8.")
@click.option("--delimiter", help="Of a CSV file; by default the commonest in its header.")
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="Of a CSV file's numbers.")
@click.option(
    "--date-format", help="Of a CSV file's dates that are not ISO 8601, such as %d/%m/%Y."
)
@connection_options
def import_file(
    arguments: tuple[str, ...],
    table: str | None,
    format: str | None,
    encoding: str,
    delimiter: str | None,
    decimal_mark: str | None,
    date_format: str | None,
    **options: Any,
) -> None:
    """Add the rows of a CSV, JSON, JSON Lines or Parquet file to a table.

    The whole file is checked before anything is written.
    """
    uri, [name] = split_uri(arguments, 1, 1)
    path, table = Path(name), table or Path(name).stem
    if not (format := format or _BY_SUFFIX.get(path.suffix.lower())):
        raise click.UsageError(f"The suffix of {path} does not tell its format; give --format.")
    if delimiter and len(delimiter := delimiter.replace("\\t", "\t")) != 1:
        raise click.UsageError("The delimiter must be one character.")
    with connect(uri, options) as connection:
        if fold(table) not in {fold(known) for (known,) in connection.execute("SHOW TABLES")}:
            connection.execute(
                f"CREATE TEMPORARY MAPPING {quote(table)} OPTIONS ('checkExistence' = 'false')"
            )
        try:
            if format == "parquet":
                with path.open("rb") as data, translated():
                    file = pq.ParquetFile(data)
                    rows = collect(
                        file.iter_batches(), file.schema_arrow, connection._context.duck.folder
                    )
                count = _insert(connection, table, rows, "*")
            else:
                with path.open(encoding=encoding, newline="") as text:
                    if format == "csv":
                        count = _import_csv(
                            connection, table, text, delimiter, decimal_mark, date_format
                        )
                    else:
                        count = _import_json(connection, table, text)
        except OSError as error:
            raise click.ClickException(f"Cannot read {path}: {error.strerror}.") from error
        except (UnicodeError, LookupError) as error:
            raise click.ClickException(
                f"{path} cannot be read as {encoding.removesuffix('-sig')} ({error}); give"
                " --encoding, such as cp1252 or utf-16."
            ) from error
    click.echo(f"{count:,} row{'s' * (count != 1)} imported into {table}", err=True)


def _insert(connection: mongosql.Connection, table: str, rows: pa.Table, columns: str) -> int:
    connection.register("__file", rows)
    with showing_progress(connection, len(rows)):
        return connection.execute(
            f"INSERT INTO {quote(table)} BY NAME SELECT {columns} FROM __file"
        ).rowcount


def _import_csv(
    connection: mongosql.Connection,
    table: str,
    text: IO[str],
    delimiter: str | None,
    mark: str | None,
    date_format: str | None,
) -> int:
    file = read_csv(text, delimiter)
    schema = pa.schema((name, pa.string()) for name in file.names)
    rows = collect(file.batches, schema, connection._context.duck.folder)
    known = {fold(name): type for name, type, *_ in connection.execute(f"DESCRIBE {quote(table)}")}
    empty = not connection.execute(f"SELECT 1 FROM {quote(table)} LIMIT 1").fetchall()
    new = empty and list(known) == ["_id"]
    spelling = Spelling(file.delimiter, mark, date_format)
    columns = []
    for name in file.names:
        as_written = known.get(fold(name)) == "VARCHAR" and not new
        sql = quote(name) if as_written else typed(name, rows[name], spelling)
        columns.append(f"{sql} AS {quote(name)}")
    return _insert(connection, table, rows, ", ".join(columns))


def _import_json(connection: mongosql.Connection, table: str, text: IO[str]) -> int:
    """The documents go in as they are, since no columns could hold every shape."""
    with tempfile.TemporaryFile() as checked:
        count = sum(bool(checked.write(document)) for document in read_documents(text))
        checked.seek(0)
        documents = (bytes(d.raw) for d in bson.decode_file_iter(checked, DEFAULT_RAW_BSON_OPTIONS))
        with showing_progress(connection, count):
            execution = connection._begin_execution()
            return dispatch.insert_documents(
                connection._context, (table,), documents, execution
            ).rowcount
