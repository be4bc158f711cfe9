"""The type that a column of a CSV file can safely have, and the cell that decides it."""

import json
import re
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.cli.csv_file import CsvColumn, CsvOptions
from mongosql.errors import DataError
from mongosql.sql.text import literal

# A leading zero or plus sign marks a code or a telephone number, so it stays text.
_WHOLE = r"-?(0|[1-9]\d{0,17})"
_FRACTION = r"-?(0|[1-9]\d{0,14})(%s\d+)?([eE][-+]?\d{1,3})?"
_GROUPED = r"-?(0|[1-9]\d{0,17}|[1-9]\d{0,2}([%s]\d{3}){1,5})(%s\d+)?"
_SEPARATORS = ".,'’ \u00a0\u202f"

_MOMENT = r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{1,9})?)?(Z|[-+]\d\d(:?\d\d)?)?)?"
_LOCAL_DATE = r"\d{1,2}[./-]\d{1,2}[./-](\d\d|\d{4})( .*)?"
_DATES = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%b %d %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_PARTS = {
    "%d": r"(0?[1-9]|[12]\d|3[01])",
    "%m": "(0?[1-9]|1[0-2])",
    "%b": "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)",
    "%Y": r"(19|20)\d\d",
}
_BOOLEAN = "(?i)true|false"
_CODE = r"\d+[eE]\d+"
_CONTAINER = r"(?s)\{.*\}|\[.*\]"
_OBJECT_ID = r"ObjectId\([0-9a-f]{24}\)"  # As mongoexport writes it.
_DOUBLE_DIGITS = 15  # A double keeps every number of so many digits.
_DECIMAL_DIGITS = 34
_SHOWN = 40  # characters of a cell in a message


class ColumnType(NamedTuple):
    """How a column is read."""

    name: str
    sql: str  # An expression of the column.
    reason: str


class ColumnCells:
    """The cells of a column that have a value, trimmed. `sql` is the column's name in a query."""

    def __init__(self, column: CsvColumn, sql: str) -> None:
        trimmed = pc.utf8_trim_whitespace(column.texts)
        filled = pc.not_equal(trimmed, "")
        self.name, self.as_written = column.name, sql
        self.texts = trimmed.filter(filled)
        self.quoted, self._lines = column.quoted.filter(filled), column.lines.filter(filled)
        self.sql = f"nullif(trim({sql}), '')"

    def matching(self, pattern: str) -> pa.ChunkedArray:
        return pc.match_substring_regex(self.texts, f"^({pattern})$")

    def are(self, pattern: str) -> bool:
        return bool(pc.all(self.matching(pattern)).as_py())

    def first(self, chosen: pa.ChunkedArray) -> str | None:
        """Words for the first of the chosen cells."""
        at = pc.index(chosen, True).as_py()
        return self.cell(at) if at >= 0 else None

    def cell(self, at: int) -> str:
        text = self.texts[at].as_py()
        shown = json.dumps(text[:_SHOWN], ensure_ascii=False) + ("..." if text[_SHOWN:] else "")
        return f"{shown} in line {self._lines[at].as_py()}"

    def example(self, having: str) -> str | None:
        found = self.texts.filter(pc.match_substring(self.texts, having))
        return found[0].as_py() if len(found) else None

    def as_text(self, reason: str) -> ColumnType:
        return ColumnType("VARCHAR", self.as_written, reason)


def column_type(cells: ColumnCells, options: CsvOptions) -> ColumnType:
    """The type that every one of the cells has, or else text."""
    if not len(cells.texts):
        return cells.as_text("it has no values")
    if cells.are(_BOOLEAN):
        return ColumnType("BOOLEAN", f"{cells.sql}::BOOLEAN", "all are true or false")
    if cells.are(_OBJECT_ID):
        sql = f"""'{{"$oid":"' || {cells.sql}[10:33] || '"}}'"""
        return ColumnType("JSON", sql, "all are ObjectIds")
    if cells.are(_CONTAINER) and all(map(_is_json, cells.texts.to_pylist())):
        return ColumnType("JSON", cells.sql, "all are JSON objects or arrays")
    found = _number(cells, options) or _moment(cells, options.date_format)
    return found or cells.as_text(_why_text(cells))


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True


def _why_text(cells: ColumnCells) -> str:
    numbers = [_FRACTION % "[.,]", *(_GROUPED % (_grouping(m), re.escape(m)) for m in ".,")]
    kinds = {
        "a number": "|".join(numbers),
        "a time": "|".join([_MOMENT, _LOCAL_DATE, *map(_pattern, _DATES)]),
        "true or false": _BOOLEAN,
    }
    matches = {kind: cells.matching(pattern) for kind, pattern in kinds.items()}
    kind = max(matches, key=lambda kind: pc.sum(matches[kind]).as_py())
    count, total = pc.sum(matches[kind]).as_py(), len(cells.texts)
    if count in (0, total):
        return f"{cells.cell(0)} is text" if not count else "they are not written in one way"
    odd = cells.first(pc.invert(matches[kind]))
    return f"{odd} is not {kind}, unlike {count:,} of the {total:,} values; see --null"


def _number(cells: ColumnCells, options: CsvOptions) -> ColumnType | None:
    given, is_whole = options.decimal_mark, cells.are(_WHOLE)
    marks = [m for m in given or ".," if is_whole or _is_written_with(cells, m, bool(given))]
    if not marks:
        return None
    code = cells.first(pc.and_(cells.quoted, cells.matching(_CODE)))
    if code and cells.are(f"{_CODE}|{_WHOLE}"):
        return cells.as_text(f"{code} is in quotes")
    if is_whole:
        return ColumnType("BIGINT", f"{cells.sql}::BIGINT", "all are whole numbers")
    if len(marks) == 2 and not (options.delimiter != ";" and cells.are(_FRACTION % r"\.")):
        raise DataError(
            f'In the column "{cells.name}", {cells.example(".") or cells.example(",")} may have a'
            " decimal mark or a thousands separator; give --decimal-mark."
        )
    mark = marks[0]
    if len(marks) == 1 and not given and not cells.example(mark) and cells.example("."):
        return None  # 192.168.100.200
    separators = f"[{_grouping(mark)}]"
    sql = f"replace(regexp_replace({cells.sql}, {literal(separators)}, '', 'g'), ',', '.')"
    fraction = cells.first(pc.invert(cells.matching(f"[^eE{mark}]*")))
    if fraction is None:
        return ColumnType("BIGINT", f"{sql}::BIGINT", "all are whole numbers")
    plain = pc.replace_substring(pc.replace_substring_regex(cells.texts, separators, ""), ",", ".")
    return _fractions(cells, plain, sql) or ColumnType(
        "DOUBLE", f"{sql}::DOUBLE", f"{fraction} is not a whole number"
    )


def _fractions(cells: ColumnCells, plain: pa.ChunkedArray, sql: str) -> ColumnType | None:
    """None if a double keeps every digit. `plain` has the numbers as Python reads them."""
    doubtful = pc.match_substring_regex(plain, f"[eE]|.{{{_DOUBLE_DIGITS + 1}}}")
    places = pc.indices_nonzero(doubtful).to_pylist()
    texts = zip(places, plain.filter(doubtful).to_pylist(), strict=True)
    at = next((at for at, text in texts if not _is_double(text)), None)
    if at is None:
        return None
    numbers = [Decimal(text) for text in plain.to_pylist()]
    scale = max(0, *(-int(number.as_tuple().exponent) for number in numbers))
    if max(0, *(number.adjusted() + 1 for number in numbers)) + scale > _DECIMAL_DIGITS:
        return cells.as_text(f"{cells.cell(at)} has more digits than any type of number keeps")
    name = f"DECIMAL(38,{scale})"
    return ColumnType(name, f"{sql}::{name}", f"{cells.cell(at)} has more digits than a double")


def _is_double(text: str) -> bool:
    """Whether a program could have printed the text for a double, with that many digits."""
    number, double = Decimal(text), float(text)
    digits = len(number.as_tuple().digits)
    is_padded = digits >= 17 and "." in text and Decimal(f"{double:.{digits - 1}e}") == number
    return is_padded or Decimal(repr(double)) == number


def _grouping(mark: str) -> str:
    return _SEPARATORS.replace(mark, "")


def _is_written_with(cells: ColumnCells, mark: str, given: bool) -> bool:
    # Without a fraction in the column, 555 123 456 is more likely a telephone number.
    separators = _grouping(mark) if given or cells.example(mark) else ".,".replace(mark, "")
    point = re.escape(mark)
    return cells.are(f"{_FRACTION % point}|{_GROUPED % (separators, point)}")


def _moment(cells: ColumnCells, given: str | None) -> ColumnType | None:
    local = cells.are(_LOCAL_DATE)
    if cells.are(_MOMENT):
        sql = f"{cells.sql}::TIMESTAMPTZ"
    elif local and given:
        sql = f"strptime({cells.sql}, {literal(given)})"
    elif len(fitting := [date for date in _DATES if cells.are(_pattern(date))]) == 1:
        formats = [fitting[0] + time for time in _TIMES]
        sql = f"strptime(regexp_replace({cells.sql}, '[-./, ]+', ' ', 'g'), {formats})"
    elif local:
        raise DataError(
            f'In the column "{cells.name}", {cells.texts[0]} may have the day or the month first;'
            " give --date-format, such as %d/%m/%Y."
        )
    else:
        return None
    return ColumnType("TIMESTAMP", sql, "all are dates or times")


def _pattern(date: str) -> str:
    parts = "([-./ ]|, )".join(_PARTS[part] for part in date.split())
    return parts + r"(,? \d\d?:\d\d(:\d\d)?( [AP]M)?)?"
