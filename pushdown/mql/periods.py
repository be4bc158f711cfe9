"""Turns a comparison such as `year(t) = 2024` into a range of stored timestamps."""

import math
from datetime import UTC, datetime
from decimal import Decimal

from mongosql.pushdown.analysis.expressions import ColumnRef, Constant, Unpushable
from mongosql.pushdown.mql.constants import EPOCH, MICROSECOND
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.schema import ZONED

# The milliseconds of Python's calendar, the years 1 to 9999.
FIRST = (datetime.min - EPOCH) // MICROSECOND // 1000
LAST = (datetime.max - EPOCH) // MICROSECOND // 1000

_SECOND = 1_000_000
_DAY = 86_400 * _SECOND
_MICROS = {
    "": 1000,
    "trunc_second": _SECOND,
    "trunc_minute": 60 * _SECOND,
    "trunc_hour": 3600 * _SECOND,
    "trunc_day": _DAY,
    "date": _DAY,
    "trunc_week": 7 * _DAY,
}
_MONTHS = {"trunc_month": 1, "trunc_quarter": 3, "trunc_year": 12}
_FORMATS = {"%Y": "trunc_year", "%Y-%m": "trunc_month", "%Y-%m-%d": "trunc_day"}
_A_MONDAY = 4 * _DAY
NAMES = {"year", *_MONTHS, *_MICROS} - {""}


def of_epochs(column: ColumnRef, millis: FoldedConstants) -> list[Constant] | None:
    """The times that are so many milliseconds after 1970, if the column has no finer ones."""
    type = column.type
    if millis.type != "BIGINT" or type.name not in ("TIMESTAMP", ZONED) or type.decoding.epoch:
        return None
    if not all(value is not None and FIRST <= value <= LAST for value in millis.values):
        return None
    start = EPOCH.replace(tzinfo=UTC) if type.name == ZONED else EPOCH
    return [_constant(start + value * 1000 * MICROSECOND, type.sql) for value in millis.values]


def of_texts(format: str, texts: FoldedConstants) -> tuple[str, list[Constant]] | None:
    """A period and its starts, if the format names such a period and the texts are of it."""
    if format not in _FORMATS or texts.type != "VARCHAR":
        return None
    try:
        starts = [datetime.strptime(text, format) for text in texts.values]
    except (ValueError, TypeError):
        return None
    if [start.strftime(format) for start in starts] != texts.values:
        return None
    return _FORMATS[format], [_constant(start, "TIMESTAMP") for start in starts]


def _constant(moment: datetime, type: str) -> Constant:
    return Constant(f"'{moment}'::{type}", (moment,))


def span(function: str, value: int | Decimal) -> tuple[int, int]:
    """The first millisecond at which the function reaches the value, and at which it exceeds it."""
    try:
        if function == "year":
            return _month(math.ceil(value) * 12), _month((math.floor(value) + 1) * 12)
        return _ceiling(function, int(value)), _ceiling(function, int(value) + 1)
    except (OverflowError, ValueError):
        raise Unpushable("its date lies outside the years 1 to 9999") from None


def _ceiling(function: str, micros: int) -> int:
    if step := _MICROS.get(function):
        origin = _A_MONDAY if function == "trunc_week" else 0
        return (micros + (origin - micros) % step) // 1000
    before = EPOCH + (micros - 1) * MICROSECOND
    months = _MONTHS[function]
    return _month(((before.year * 12 + before.month - 1) // months + 1) * months)


def _month(number: int) -> int:
    return (datetime(number // 12, number % 12 + 1, 1) - EPOCH) // MICROSECOND // 1000
