"""A result as CSV or JSON Lines. Each is written as it streams."""

import base64
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import IO, Any

from mongosql.dbapi.json_text import as_json, json_encoder
from mongosql.engine.interface import ResultSchema, RowReader
from mongosql.inference.columns import distinct_names

ROWS_AT_ONCE = 10_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


def chunks(reader: RowReader) -> Iterator[list[Any]]:
    return iter(lambda: reader.take(ROWS_AT_ONCE), [])


def cell_encoders(result_schema: ResultSchema) -> list[Callable[[Any], str]]:
    """For each column, the function that gives a value's text in a cell."""

    def text(encode: Callable[[Any], str], value: Any) -> str:
        if isinstance(value, bytes):
            return base64.b64encode(value).decode()
        return encode(value) if isinstance(value, list | tuple | dict | bool) else str(value)

    return [functools.partial(text, json_encoder(type)) for type in result_schema.types]


def write_csv(reader: RowReader, out: IO[bytes], delimiter: str, for_spreadsheets: bool) -> None:
    # An empty string is quoted to tell it from NULL, and a code such as 12E34 from a number.
    needs_quotes = re.compile(rf'["{delimiter}\r\n]|\A(\d+[eE]\d+)?\Z').search

    def cell(encode: Callable[[Any], str], value: Any) -> str:
        if not isinstance(value, str | bytes | list | tuple | dict | bool):
            return "" if value is None else str(value)
        text = value if isinstance(value, str) else encode(value)
        if for_spreadsheets and (
            text.startswith(_FORMULA_STARTS) or text.lstrip().startswith(_FORMULA_STARTS)
        ):
            text = f"'{text}"
        return '"' + text.replace('"', '""') + '"' if needs_quotes(text) else text

    result_schema = reader.result_schema
    line = functools.partial(map, cell, cell_encoders(result_schema))
    # Without the byte-order mark, Excel reads UTF-8 as its own code page.
    out.write("\ufeff".encode() if for_spreadsheets else b"")
    for rows in itertools.chain([[result_schema.names]], chunks(reader)):
        out.write("".join((delimiter.join(line(row)) or '""') + "\r\n" for row in rows).encode())
        out.flush()  # The next rows of a change stream may be long in coming.


def write_json_lines(reader: RowReader, out: IO[bytes]) -> None:
    result_schema = reader.result_schema
    keys = list(map(as_json, distinct_names(result_schema.names)))
    encoders = list(map(json_encoder, result_schema.types))
    for rows in chunks(reader):
        for row in rows:
            values = (encode(value) for encode, value in zip(encoders, row, strict=True))
            out.write(("{" + ",".join(map("{}:{}".format, keys, values)) + "}\n").encode())
        out.flush()
