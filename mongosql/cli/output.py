"""A result as CSV or JSON Lines. Each is written as it streams."""

from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.dbapi.column_text import (
    EXACT,
    FLOATS,
    TEXT,
    TIMES,
    ColumnWriter,
    Text,
    constant,
    joined,
    text_bytes,
)
from mongosql.engine.interface import RowReader
from mongosql.inference.columns import distinct_names

ROWS_AT_ONCE = 10_000
_FORMULA = r"^([\t\r\n]|[\s\pZ\v\x1c-\x1f\x{85}]*[-=+@])"
# The text of these types needs no quotes, and their minus sign starts no formula.
_NEVER_QUOTED = {*EXACT, *FLOATS, *TIMES, "timestamp with time zone"}


def write_csv(reader: RowReader, out: IO[bytes], delimiter: str, for_spreadsheets: bool) -> None:
    # An empty string is quoted to tell it from NULL, and a code such as 12E34 from a number.
    needs_quotes = rf'["{delimiter}\r\n]|^(\d+[eE]\d+)?$'

    def escaped(texts: pa.Array) -> pa.Array:
        if for_spreadsheets:
            texts = pc.if_else(
                pc.match_substring_regex(texts, _FORMULA), joined(["'", texts]), texts
            )
        quoted = joined(['"', pc.replace_substring(texts, '"', '""'), '"'])
        return pc.if_else(pc.match_substring_regex(texts, needs_quotes), quoted, texts)

    def write(cells: list[pa.Array]) -> None:
        null = constant("" if cells[1:] else '""')  # A reader would skip a blank line.
        line: Text = [piece for each in cells for piece in (delimiter, pc.coalesce(each, null))]
        _write_lines(out, [*line[1:], "\r\n"])

    names = reader.result_schema.names
    types = reader.result_schema.types
    writer = ColumnWriter(reader.values)
    is_text = [type.id not in _NEVER_QUOTED for type in types]
    # Without the byte-order mark, Excel reads UTF-8 as its own code page.
    out.write("\ufeff".encode() if for_spreadsheets else b"")
    write([escaped(pa.array([name], TEXT)) for name in names])
    for batch in reader.batches(ROWS_AT_ONCE):
        cells = map(writer.cell, batch.columns, types)
        write(
            [escaped(each) if quotes else each for each, quotes in zip(cells, is_text, strict=True)]
        )


def write_json_lines(reader: RowReader, out: IO[bytes]) -> None:
    names = distinct_names(reader.result_schema.names)
    writer = ColumnWriter(reader.values)
    for batch in reader.batches(ROWS_AT_ONCE):
        members = map(writer.json, batch.columns, reader.result_schema.types)
        _write_lines(out, [*writer.json_object(names, members), "\n"])


def _write_lines(out: IO[bytes], line: Text) -> None:
    out.write(text_bytes(joined(line)))
    out.flush()  # The next rows of a change stream may be long in coming.
