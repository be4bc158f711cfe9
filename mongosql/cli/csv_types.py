"""The type that a column of a CSV file can safely have."""

import re
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.errors import DataError
from mongosql.sqltext import literal, quote

# A leading zero or plus sign marks a code or a telephone number, so it stays text.
_WHOLE = r"-?(0|[1-9]\d{0,17})"
_FRACTION = r"-?(0|[1-9]\d{0,14})(%s\d+)?([eE][-+]?\d{1,2})?"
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


@dataclass(frozen=True)
class Spelling:
    """What is known of how the file writes its values."""

    delimiter: str
    decimal_mark: str | None
    date_format: str | None


class _Cells:
    def __init__(self, name: str, column: pa.ChunkedArray) -> None:
        trimmed = pc.utf8_trim_whitespace(pc.drop_null(column))
        self.name = name
        self.texts = trimmed.filter(pc.not_equal(trimmed, ""))
        self.sql = f"nullif(trim({quote(name)}), '')"

    def are(self, pattern: str) -> bool:
        return bool(pc.all(pc.match_substring_regex(self.texts, f"^({pattern})$")).as_py())

    def example(self, having: str) -> str | None:
        found = self.texts.filter(pc.match_substring(self.texts, having))
        return found[0].as_py() if len(found) else None


def typed(name: str, column: pa.ChunkedArray, spelling: Spelling) -> str:
    """SQL for the column in the type that every one of its cells has, or else as text."""
    cells = _Cells(name, column)
    if cells.are("(?i)true|false"):
        return f"{cells.sql}::BOOLEAN"
    return _number(cells, spelling) or _moment(cells, spelling.date_format) or quote(name)


def _number(cells: _Cells, spelling: Spelling) -> str | None:
    if cells.are(_WHOLE):
        return f"{cells.sql}::BIGINT"
    given = spelling.decimal_mark
    marks = [mark for mark in given or ".," if _is_written_with(cells, mark, bool(given))]
    if len(marks) == 2 and not (spelling.delimiter != ";" and cells.are(_FRACTION % r"\.")):
        raise DataError(
            f'In the column "{cells.name}", {cells.example(".") or cells.example(",")} may have a'
            " decimal mark or a thousands separator; give --decimal-mark."
        )
    if not marks or pc.max(pc.count_substring_regex(cells.texts, r"\d")).as_py() > 19:
        return None
    mark = marks[0]
    if len(marks) == 1 and not given and not cells.example(mark) and cells.example("."):
        return None  # 192.168.100.200
    plain = f"regexp_replace({cells.sql}, {literal(f'[{_grouping(mark)}]')}, '', 'g')"
    whole = cells.are(f"[^eE{mark}]*")
    return f"replace({plain}, ',', '.')::{'BIGINT' if whole else 'DOUBLE'}"


def _grouping(mark: str) -> str:
    return _SEPARATORS.replace(mark, "")


def _is_written_with(cells: _Cells, mark: str, given: bool) -> bool:
    # Without a fraction in the column, 555 123 456 is more likely a telephone number.
    separators = _grouping(mark) if given or cells.example(mark) else ".,".replace(mark, "")
    point = re.escape(mark)
    return cells.are(f"{_FRACTION % point}|{_GROUPED % (separators, point)}")


def _moment(cells: _Cells, given: str | None) -> str | None:
    if cells.are(_MOMENT):
        return f"{cells.sql}::TIMESTAMPTZ"
    local = cells.are(_LOCAL_DATE)
    if local and given:
        return f"strptime({cells.sql}, {literal(given)})"
    fitting = [date for date in _DATES if cells.are(_pattern(date))]
    if len(fitting) == 1:
        formats = [fitting[0] + time for time in _TIMES]
        return f"strptime(regexp_replace({cells.sql}, '[-./, ]+', ' ', 'g'), {formats})"
    if local:
        raise DataError(
            f'In the column "{cells.name}", {cells.texts[0]} may have the day or the month first;'
            " give --date-format, such as %d/%m/%Y."
        )
    return None


def _pattern(date: str) -> str:
    parts = "([-./ ]|, )".join(_PARTS[part] for part in date.split())
    return parts + r"(,? \d\d?:\d\d(:\d\d)?( [AP]M)?)?"
