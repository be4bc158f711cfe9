"""Reads cells as times: by a given format, as ISO 8601, or in the one usual order that fits."""

from mongosql.cli.csv_cells import ColumnCells, ColumnType
from mongosql.sql.duckdb_parser import evaluate
from mongosql.sql.text import literal

_OFFSET = r" ?(Z|UTC|GMT|[-+]\d\d(:?\d\d)?)"
_ISO = rf"\d{{4}}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d{{1,9}})?)?({_OFFSET})?)?"
_DATES = ("%d %m %Y", "%m %d %Y", "%Y %m %d", "%d %b %Y", "%b %d %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_PARTS = {
    "%d": r"(0?[1-9]|[12]\d|3[01])",
    "%m": "(0?[1-9]|1[0-2])",
    "%b": "(Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)",
    "%Y": r"(19|20)\d\d",
}
# With dots and a short year, only 01.02.10 is taken for a date, since 1.2.10 is a version.
_LOCAL = r"(\d\d?[./-]\d\d?[./-]\d{4}|\d\d?[/-]\d\d?[/-]\d\d|\d\d\.\d\d\.\d\d)( .*)?"
_FINER = r".*:\d\d\.\d{3,}[1-9].*"
_REASON = "all are dates or times"


def _usual(date: str) -> str:
    parts = "([-./ ]|, )".join(_PARTS[part] for part in date.split())
    return parts + r"(,? \d\d?:\d\d(:\d\d)?( [AP]M)?)?"


PATTERN = "|".join([_ISO, _LOCAL, *map(_usual, _DATES)])


def as_formatted(cells: ColumnCells, format: str, is_wanted: bool) -> ColumnType | None:
    """None if the cells are not in that format, and may well be something else."""
    sql = f"strptime({cells.sql}, {literal(format)})"
    # DuckDB takes a year of two digits for %Y.
    if not (unfit := cells.first_failing(f"year({sql}) >= 100")):
        return ColumnType("TIMESTAMP", sql, f"all are times in the format {format}")
    if cells.are(_ISO) or not (is_wanted or cells.are(PATTERN)):
        return None
    raise cells.refusal(
        f"{unfit} does not fit --date-format {format}. A year of four digits is %Y, and one of two"
        " is %y"
    )


def require_milliseconds(cells: ColumnCells, type: ColumnType, format: str | None) -> None:
    """Refuses a time that a BSON date cannot hold."""
    finer = cells.first(cells.matching(_FINER))
    if format and not finer:
        finer = cells.first_failing(f"epoch_us({type.sql}) % 1000 = 0")
    if finer:
        raise cells.refusal(
            f"{finer} is finer than the milliseconds of a BSON date; cut it with --type"
            f" {literal(f'{cells.name}=TIMESTAMP')}, or keep it as text with VARCHAR"
        )


def is_format(format: str) -> bool:
    return evaluate(f"try_strptime('', {literal(format)})") is not None


def as_times(cells: ColumnCells) -> ColumnType | None:
    """None if they are not all times that are written in one way."""
    if cells.are(_ISO):
        offset = literal(rf"(:\d\d(?:\.\d+)?){_OFFSET}$")
        text = rf"regexp_replace({cells.sql}, {offset}, '\1\2')"
        with_seconds = rf"regexp_replace({text}, '^(.{{16}})([^:]|$)', '\1:00\2')"
        sql = f"regexp_replace({with_seconds}, 'UTC|GMT', 'Z')"
        # A cast to TIMESTAMP would drop an offset.
        name = "TIMESTAMP" if cells.are(r".{10}[T \d:.]*") else "TIMESTAMPTZ"
        return ColumnType("TIMESTAMP", f"{sql}::{name}", _REASON)
    if len(fitting := [date for date in _DATES if cells.are(_usual(date))]) == 1:
        formats = [fitting[0] + time for time in _TIMES]
        sql = f"strptime(regexp_replace({cells.sql}, '[-./, ]+', ' ', 'g'), {formats})"
        return ColumnType("TIMESTAMP", sql, _REASON)
    if cells.are(_LOCAL):
        year = "%Y" if cells.are(r"\d+.\d+.\d{4}.*") else "%y"
        raise cells.refusal(
            f"{cells.cell(0)} may have the day or the month first; give --date-format, such as"
            f" %d/%m/{year}, or keep it as text with --type {literal(f'{cells.name}=VARCHAR')}"
        )
    return None
