"""A CSV file as people and spreadsheets save it."""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import pyarrow as pa

from mongosql.errors import DataError
from mongosql.sqltext import fold

DELIMITERS = ",;\t|"
ROWS_AT_ONCE = 50_000
MAX_CELL = 16 * 2**20


@dataclass
class CsvFile:
    names: list[str]
    delimiter: str
    batches: Iterator[pa.RecordBatch]  # Of text, with NULL for an empty cell.


def read_csv(file: IO[str], delimiter: str | None) -> CsvFile:
    csv.field_size_limit(MAX_CELL)
    skipped, first = next(
        ((n, line) for n, line in enumerate(file) if line.strip(f' "\r\n{DELIMITERS}')), (0, "")
    )
    if stated := re.fullmatch(r"sep=(.)\s*", first):  # Excel's hint.
        delimiter, first, skipped = stated[1], file.readline(), skipped + 1
    delimiter = delimiter or max(DELIMITERS, key=re.sub(r'"[^"]*"', "", first).count)
    spaced = f"{delimiter} " in first and first.count(delimiter) == first.count(f"{delimiter} ")
    lines = itertools.chain([first], file)
    reader = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=spaced)

    def rows() -> Iterator[list[str]]:
        try:
            yield from (row for row in reader if any(map(str.strip, row)))
        except csv.Error as error:
            raise DataError(
                f"Line {reader.line_num + skipped} is not valid CSV: {error}."
            ) from error

    remaining = rows()
    header = [name.strip() for name in next(remaining, [])]
    used = [at for at, name in enumerate(header) if name]
    names = [header[at] for at in used]
    if not names:
        raise DataError("The file has no header row.")
    if twice := [name for name in names if list(map(fold, names)).count(fold(name)) > 1]:
        raise DataError(f'The header has two columns "{twice[0]}".')

    def checked(row: list[str]) -> list[str | None]:
        unnamed = len(row) > len(used) and any(
            cell.strip() for at, cell in enumerate(row) if at not in used
        )
        if unnamed or len(row) <= used[-1]:
            raise DataError(
                f"Line {reader.line_num + skipped} has {len(row)} cells, and the header has"
                f" {len(names)} names; the file must start with its header, and --delimiter can"
                " be given."
            )
        return [row[at] or None for at in used]

    def batches() -> Iterator[pa.RecordBatch]:
        while chunk := list(map(checked, itertools.islice(remaining, ROWS_AT_ONCE))):
            yield pa.record_batch(
                [pa.array(c, pa.string()) for c in zip(*chunk, strict=True)], names
            )

    return CsvFile(names, delimiter, batches())
