"""A CSV file as people and spreadsheets save it, and the types that its columns can safely have."""

import csv
import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.errors import DataError
from mongosql.sqltext import fold, quote

DELIMITERS = ",;\t|"
ROWS_AT_ONCE = 50_000
MAX_CELL = 16 * 2**20

# A leading zero or plus sign marks a code or a telephone number, so it stays text.
_WHOLE = r"-?(0|[1-9]\d{0,17})"
_FRACTION = r"-?(0|[1-9]\d{0,14})(%s\d+)?([eE][-+]?\d{1,2})?"
_MOMENT = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
_LOCAL_DATE = r"\d{1,2}[./-]\d{1,2}[./-](\d\d|\d{4})( .*)?"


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
    reader = csv.reader(itertools.chain([first], file), delimiter=delimiter, strict=True)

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


def typed(name: str, column: pa.ChunkedArray, delimiter: str, mark: str | None) -> str:
    """SQL for the column in the type that every one of its cells has, or else as text."""
    cells = pc.utf8_trim_whitespace(pc.drop_null(column))
    cells, sql = cells.filter(pc.not_equal(cells, "")), f"nullif(trim({quote(name)}), '')"

    def all_are(pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(cells, f"^({pattern})$")).as_py())

    if all_are(_WHOLE):
        return f"{sql}::BIGINT"
    for point in [mark] if mark else [".", ","]:
        if all_are(_FRACTION % re.escape(point)):
            thousands = all_are(rf"-?\d+|-?[1-9]\d{{0,2}}{re.escape(point)}\d{{3}}")
            if thousands and not mark and (point == "," or delimiter == ";"):
                example = next(cell for cell in cells.to_pylist() if point in cell)
                raise DataError(
                    f'In the column "{name}", {example} may have a decimal mark or a thousands'
                    " separator; give --decimal-mark."
                )
            exact = pc.max(pc.count_substring_regex(cells, r"\d")).as_py() <= 19
            return f"replace({sql}, ',', '.')::DOUBLE" if exact else quote(name)
    if mark and all_are(rf"-?\d{{1,3}}([^\d{mark}]?\d{{3}})*({re.escape(mark)}\d+)?"):
        digits = f"replace(regexp_replace({sql}, '[^-0-9{mark}]', '', 'g'), ',', '.')"
        if not pc.any(pc.match_substring_regex(cells, r"^-?0\d")).as_py():
            fractional = pc.any(pc.match_substring(cells, mark)).as_py()
            return f"{digits}::{'DOUBLE' if fractional else 'BIGINT'}"
    if all_are("(?i)true|false"):
        return f"{sql}::BOOLEAN"
    return f"{sql}::TIMESTAMPTZ" if all_are(_MOMENT) else quote(name)


def has_local_dates(column: pa.ChunkedArray) -> bool:
    return bool(pc.all(pc.match_substring_regex(column, f"^\\s*{_LOCAL_DATE}$")).as_py())
