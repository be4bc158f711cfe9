"""Turns a comparison such as `year(t) = 2024` into a range of stored timestamps."""

import math
from datetime import datetime
from decimal import Decimal

from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.mql.constants import EPOCH, MICROSECOND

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
_A_MONDAY = 4 * _DAY
NAMES = {"year", *_MONTHS, *_MICROS} - {""}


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
