"""A CSV file as people and spreadsheets save it."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import IO, Protocol

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.cli.csv_blocks import split_block
from mongosql.engine.interface import EmbeddedDuckDB, collect
from mongosql.errors import DataError
from mongosql.schema import Type
from mongosql.sql.text import fold

DELIMITERS = ",;\t|"
ROWS_AT_ONCE = 50_000
MAX_CELL = 16 * 2**20
BLOCK = 2**22  # characters
MAX_CELL_LINES = 1000  # by which a block grows, so that it ends outside quotes
INDEX = "index"  # The name of a first column that has none, as in pandas' and R's files.
TITLE_LINES = 10  # A row with too many cells that comes so soon may be the real header.


@dataclass(frozen=True)
class CsvColumn:
    """The cells under one name of the header."""

    name: str
    texts: pa.ChunkedArray
    quoted: pa.ChunkedArray  # Whether each was in quotes.
    lines: pa.ChunkedArray  # The number of the line in which each one's row starts.


@dataclass(frozen=True)
class CsvOptions:
    """The options of `mongosql import` that say how a CSV file is written."""

    delimiter: str | None
    decimal_mark: str | None
    date_format: str | None
    null: Sequence[str]
    skip: int  # The number of rows before the header.
    nest: bool
    header: bool | None  # Whether the file has one, if the user has said.
    types: Mapping[str, Type]  # By the folded name of a column.
    binary: str | None  # hex or base64
    has_typed_cells: bool = False  # Only cells that are text count as quoted.


class Records(Protocol):
    """The rows of a file that are not blank."""

    line: int  # That in which the latest row starts.
    lines_before: int  # Those that are no rows, such as a hint about the delimiter.
    delimiter: str

    def __iter__(self) -> Iterator[list[str]]: ...

    def quoted(self, row: list[str]) -> list[bool]:
        """For each cell of the latest row."""

    def block(self, width: int) -> list[pa.Array] | None:
        """Many further rows at once, as `split_block` gives them. None if they must be iterated."""


class CsvRecords:
    """The rows of a file that are not blank. It remembers the text of the latest."""

    def __init__(self, file: IO[str], delimiter: str | None, skip: int) -> None:
        csv.field_size_limit(MAX_CELL)
        self._text: list[str] = []
        self._lines_read = self.line = 0
        self._file = file
        self._unread = deque[str]()  # The lines of a block that could not be split at once.
        lines = self._noting()
        first = next(lines, "")
        if stated := re.fullmatch(r"sep=(.)\s*", first):  # Excel's hint.
            delimiter, first = stated[1], next(lines, "")
        self.lines_before = self._lines_read - 1
        lines = itertools.chain([first], lines)
        for _ in itertools.islice(csv.reader(lines), skip):
            pass
        first = next((line for line in lines if line.strip(f' "\r\n{DELIMITERS}')), "")
        self._text[:] = [first]
        self.delimiter = mark = delimiter or max(DELIMITERS, key=_unquoted(first).count)
        self._spaced = f"{mark} " in first and first.count(mark) == first.count(f"{mark} ")
        self._reader = csv.reader(
            itertools.chain([first], lines),
            delimiter=mark,
            strict=True,
            skipinitialspace=self._spaced,
        )

    def _noting(self) -> Iterator[str]:
        while line := self._unread.popleft() if self._unread else self._file.readline():
            self._lines_read += 1
            self._text.append(line)
            yield line

    def block(self, width: int) -> list[pa.Array] | None:
        if self._unread or self._spaced or not (lines := self._file.readlines(BLOCK)):
            return None
        quotes = "".join(lines).count('"')
        for _ in range(MAX_CELL_LINES):
            if quotes % 2 == 0 or not (line := self._file.readline()):
                break
            lines.append(line)
            quotes += line.count('"')
        is_whole = sum(map(len, lines)) <= MAX_CELL and quotes % 2 == 0
        if is_whole and (
            columns := split_block(lines, self.delimiter, width, self._lines_read + 1)
        ):
            self._lines_read += len(lines)
            return columns
        self._unread.extend(lines)
        return None

    def __iter__(self) -> Iterator[list[str]]:
        try:
            for row in self._reader:
                self.line = self._lines_read - len(self._text) + 1
                if any(map(str.strip, row)) or (len(row) == 1 and '"' in self._text[0]):
                    yield row
                self._text.clear()
        except csv.Error as error:
            raise DataError(f"Line {self._lines_read} is not valid CSV: {error}.") from error

    def quoted(self, row: list[str]) -> list[bool]:
        """For each cell of the latest row. The csv module does not tell."""
        text, at, found = "".join(self._text), 0, [False] * len(row)
        for number, cell in enumerate(row if '"' in text else ()):
            while self._spaced and text.startswith(" ", at):
                at += 1
            found[number] = text.startswith('"', at)
            at += len(cell) + 1 + (cell.count('"') + 2 if found[number] else 0)
        return found


def _unquoted(line: str) -> str:
    return re.sub(r'"[^"]*"', "", line)


def read_columns(records: Records, options: CsvOptions, duck: EmbeddedDuckDB) -> list[CsvColumn]:
    """A large file goes to `duck`'s folder. Without a header, the columns are numbered."""
    rows: Iterator[list[str]] = iter(records)
    first = next(rows, [])
    header = [name.strip() for name in first]
    has_index = options.header is not False and header[:1] == [""] and all(header[1:2])
    if options.header is False:
        header = [f"column{number + 1}" for number in range(len(first))]
        rows = itertools.chain([first], rows)
    elif has_index:
        header[0] = INDEX if INDEX not in map(fold, header) else f"_{INDEX}"
    header_line, used = records.line, [at for at, name in enumerate(header) if name]
    names = [header[at] for at in used]
    if not names:
        raise DataError("The file has no header row.")
    if twice := [name for name in names if list(map(fold, names)).count(fold(name)) > 1]:
        raise DataError(
            f'The header has two columns "{twice[0]}". If it is no header, give --no-header.'
        )

    def refusal(line: int, cells: int) -> DataError:
        is_early = cells > len(names) and line - header_line <= TITLE_LINES
        count = line - 1 - records.lines_before if is_early else "ROWS"
        return DataError(
            f"Line {line} has {cells} cells, and the header has {len(names)} names. If a"
            f" title comes before the header, give --skip {count}; --delimiter can be given too."
        )

    def checked(row: list[str]) -> list[object]:
        unnamed = len(row) > len(used) and any(
            cell.strip() for at, cell in enumerate(row) if at not in used
        )
        if unnamed or len(row) <= used[-1]:
            raise refusal(records.line, len(row))
        quoted = records.quoted(row)
        return [records.line, *(row[at] for at in used), *(quoted[at] for at in used)]

    types = [pa.int64(), *[pa.string()] * len(used), *[pa.bool_()] * len(used)]
    schema = pa.schema((str(at), type) for at, type in enumerate(types))

    def batches() -> Iterator[pa.RecordBatch]:
        count = 1  # The first row may already have been read.
        while chunk := list(map(checked, itertools.islice(rows, count))):
            yield pa.record_batch(list(zip(*chunk, strict=True)), schema=schema)
            while len(used) == len(header) and (block := records.block(len(header))):
                yield pa.record_batch(block, schema=schema)
            count = ROWS_AT_ONCE

    lines, *cells = collect(batches(), schema, duck).columns
    # A title has no delimiter, so the rows of a file with another than the comma seem to be whole.
    if len(header) == 1 and not options.delimiter:
        for mark in ";\t":
            divided = pc.and_not(pc.match_substring(cells[0], mark), cells[1])
            at = pc.index(divided, True).as_py()
            if 0 <= at < min(TITLE_LINES, len(lines) - 1) and pc.all(divided[at:]).as_py():
                raise refusal(lines[at].as_py(), cells[0][at].as_py().count(mark) + 1)
    columns = [
        CsvColumn(name, cells[n], cells[len(names) + n], lines) for n, name in enumerate(names)
    ]
    return columns[1:] if has_index and _only_counts(columns[0].texts) else columns


def _only_counts(texts: pa.ChunkedArray) -> bool:
    """Whether the cells are empty, or number the rows from 0 or from 1."""
    ones = pa.repeat(1, len(texts))
    counts = (pc.cumulative_sum(ones, start).cast(pa.string()) for start in (-1, 0))
    return any(pc.all(pc.equal(texts, each), min_count=0).as_py() for each in ("", *counts))
