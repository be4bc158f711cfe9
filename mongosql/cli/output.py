"""A result as CSV or JSON Lines. Each is written as it streams."""

import base64
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from mongosql.dbapi.json_text import as_json, json_encoder
from mongosql.engine.interface import RowReader
from mongosql.inference.columns import distinct_names

FORMAT_BY_SUFFIX = {".csv": "csv", ".tsv": "csv", ".txt": "csv", ".parquet": "parquet"}
FORMAT_BY_SUFFIX |= {".json": "jsonl", ".jsonl": "jsonl", ".ndjson": "jsonl", ".ejson": "ejson"}
ROWS_AT_ONCE = 10_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
# An empty string is quoted to tell it from NULL, and a code such as 12E34 to tell it from a number.
_NEEDS_QUOTES = re.compile(r'[",\r\n]|\A(\d+[eE]\d+)?\Z')


def _chunks(reader: RowReader) -> Iterator[list[Any]]:
    return iter(lambda: reader.take(ROWS_AT_ONCE), [])


def write_csv(reader: RowReader, out: IO[bytes], for_spreadsheets: bool = False) -> None:
    def cell(encode: Callable[[Any], str], value: Any) -> str:
        if isinstance(value, bytes):
            value = base64.b64encode(value).decode()
        if isinstance(value, list | tuple | dict | bool):
            value = encode(value)
        elif not isinstance(value, str):
            return "" if value is None else str(value)
        elif for_spreadsheets and (
            value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
        ):
            value = f"'{value}"
        return '"' + value.replace('"', '""') + '"' if _NEEDS_QUOTES.search(value) else str(value)

    result_schema = reader.result_schema
    line = functools.partial(map, cell, list(map(json_encoder, result_schema.types)))
    # Without the byte-order mark, Excel reads UTF-8 as its own code page.
    out.write("\ufeff".encode() if for_spreadsheets else b"")
    for rows in itertools.chain([[result_schema.names]], _chunks(reader)):
        out.write("".join((",".join(line(row)) or '""') + "\r\n" for row in rows).encode())
        out.flush()  # The next rows of a change stream may be long in coming.


def write_json_lines(reader: RowReader, out: IO[bytes]) -> None:
    result_schema = reader.result_schema
    keys = list(map(as_json, distinct_names(result_schema.names)))
    encoders = list(map(json_encoder, result_schema.types))
    for rows in _chunks(reader):
        for row in rows:
            values = (encode(value) for encode, value in zip(encoders, row, strict=True))
            out.write(("{" + ",".join(map("{}:{}".format, keys, values)) + "}\n").encode())
        out.flush()
