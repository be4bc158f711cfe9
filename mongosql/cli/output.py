"""A result as CSV, JSON Lines or Parquet. Each is written as it streams."""

import base64
import csv
import io
import itertools
import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

import mongosql
from mongosql.dbapi.json_text import as_json
from mongosql.inference.columns import distinct_names

ROWS_AT_ONCE = 10_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def _chunks(cursor: mongosql.Cursor) -> Iterator[list[Any]]:
    return iter(lambda: cursor.fetchmany(ROWS_AT_ONCE), [])


def write_csv(cursor: mongosql.Cursor, out: IO[bytes], for_spreadsheets: bool = False) -> None:
    def cell(value: Any) -> Any:
        if isinstance(value, str):
            risky = for_spreadsheets and (
                value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
            )
            return f"'{value}" if risky else value
        if isinstance(value, bytes):
            return cell(base64.b64encode(value).decode())
        return as_json(value) if isinstance(value, list | tuple | dict | bool) else value

    # Without the byte-order mark, Excel reads UTF-8 as its own code page.
    out.write("\ufeff".encode() * for_spreadsheets)
    for rows in itertools.chain(
        [[[column.name for column in cursor.description or ()]]], _chunks(cursor)
    ):
        text = io.StringIO()
        csv.writer(text).writerows(map(cell, row) for row in rows)
        out.write(text.getvalue().encode())
        out.flush()  # The next rows of a change stream may be long in coming.


def write_json_lines(cursor: mongosql.Cursor, out: IO[bytes]) -> None:
    columns = cursor.description or []
    keys = list(map(as_json, distinct_names([column.name for column in columns])))
    embedded = [column.type_code == "JSON" for column in columns]
    for rows in _chunks(cursor):
        for row in rows:
            values = (
                as_json(json.loads(value, parse_float=Decimal) if raw and value else value)
                for value, raw in zip(row, embedded, strict=True)
            )
            out.write(("{" + ",".join(map("{}:{}".format, keys, values)) + "}\n").encode())
        out.flush()


def write_parquet(cursor: mongosql.Cursor, out: IO[bytes]) -> None:
    reader = cursor.fetch_record_batch()
    write_batches(reader.schema, reader, out)


def write_batches(schema: pa.Schema, batches: Iterable[pa.RecordBatch], out: IO[bytes]) -> int:
    """As Parquet. Returns the number of rows."""
    names, rows = distinct_names(schema.names), 0
    with pq.ParquetWriter(out, schema.empty_table().rename_columns(names).schema) as writer:
        for batch in batches:
            writer.write_batch(batch.rename_columns(names))
            rows += batch.num_rows
    return rows
