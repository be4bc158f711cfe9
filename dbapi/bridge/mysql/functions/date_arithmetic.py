"""MySQL's intervals, and its functions that add to times and subtract them."""

import re
from dataclasses import replace
from typing import NamedTuple

from mongosql.dbapi.bridge.mysql.conversions import (
    DAY,
    HOUR,
    MAX_TIME,
    MINUTE,
    SECOND,
    as_moment,
    as_time,
    date_parts,
    has_date,
    microseconds,
    to_datetime,
    to_int,
    to_text,
    to_time,
)
from mongosql.dbapi.bridge.mysql.functions.dates import as_microseconds
from mongosql.dbapi.bridge.mysql.functions.table import function
from mongosql.dbapi.bridge.mysql.values import (
    DATES,
    TEMPORAL,
    Kind,
    Value,
    build,
    constant,
    folded,
    like,
    null,
    required,
    unsupported,
)

MONTHS = {"YEAR": 12, "QUARTER": 3, "MONTH": 1}
MICROSECONDS = {
    "WEEK": 7 * DAY,
    "DAY": DAY,
    "HOUR": HOUR,
    "MINUTE": MINUTE,
    "SECOND": SECOND,
    "MICROSECOND": 1,
}
UNITS = {*MONTHS, *MICROSECONDS, "YEAR_MONTH"} | {
    f"{first}_{last}"
    for at, first in enumerate(MICROSECONDS)
    if at
    for last in list(MICROSECONDS)[at + 1 :]
}
MAX_MONTHS, MAX_MICROSECONDS = 120_000, 3_660_000 * DAY  # More would leave the years 1 to 9999.


class Interval(NamedTuple):
    """A number of months, or else of microseconds."""

    amount: Value
    is_months: bool
    has_time: bool  # Its unit is shorter than a day.
    scale: int = 0

    def as_duckdb(self, sign: str = "") -> Value:
        most = MAX_MONTHS if self.is_months else MAX_MICROSECONDS
        amount = folded(build(Kind.INT, f"CASE WHEN abs(@0) <= {most} THEN @0 END", self.amount))
        template = "to_months({}@0::INT)" if self.is_months else "to_microseconds({}@0::BIGINT)"
        # It is never folded, since Python would take a month for 30 days.
        return build(Kind.TIME, template.format(sign), amount)


def interval(amount: Value, unit: str) -> Interval:
    if unit not in UNITS:
        unsupported(f"the unit {unit}")
    first, _, last = unit.partition("_")
    sizes = MONTHS if first in MONTHS else MICROSECONDS
    has_time = sizes is MICROSECONDS and sizes[last or first] < DAY
    scale = 6 if unit.endswith("MICROSECOND") else 0
    if unit == "SECOND":
        total, scale = as_microseconds(amount)
    elif not last:
        total = build(Kind.INT, f"@0::HUGEINT * {sizes[unit]}", to_int(amount))
    else:
        total = _compound(required(to_text(amount), f"an interval of {unit}"), sizes, first, last)
    return Interval(total, sizes is MONTHS, has_time, scale)


def _compound(text: str | None, sizes: dict[str, int], first: str, last: str) -> Value:
    """Text such as '1 12:30'. If it has too few numbers, those of the largest units are missing."""
    names = [name for name in sizes if name != "QUARTER"]
    names = names[names.index(first) : names.index(last) + 1]
    numbers = re.findall(r"\d+", text or "")
    if text is None or len(numbers) > len(names):
        return null(Kind.INT)
    if last == "MICROSECOND" and numbers:
        numbers[-1] = numbers[-1].ljust(6, "0")
    total = sum(
        int(number) * sizes[name] for number, name in zip(numbers[::-1], names[::-1], strict=False)
    )
    return constant(-total if text.lstrip().startswith("-") else total)


def _in_range(moment: Value) -> Value:
    return like(moment, "CASE WHEN year(@0) BETWEEN 1 AND 9999 THEN @0 END", moment)


def shifted(value: Value, by: Interval, sign: str = "") -> Value:
    """A date or a time plus an interval. The result for text is text."""
    if value.is_parameter:
        value = to_datetime(value) if by.has_time else as_moment(value)
    if value.kind is Kind.TIME and by.has_time:
        total = build(Kind.INT, f"@0 + {sign}@1", microseconds(value), by.amount)
        inside = build(Kind.INT, f"CASE WHEN abs(@0) <= {MAX_TIME} THEN @0 END", total)
        return as_time(inside, max(value.scale, by.scale))
    start = to_datetime(value)
    moment = _in_range(
        build(Kind.DATETIME, "@0 + @1", start, by.as_duckdb(sign), scale=max(start.scale, by.scale))
    )
    if value.kind is Kind.DATE and not by.has_time:
        return build(Kind.DATE, "@0::DATE", moment)
    if value.kind in TEMPORAL or value.kind is Kind.OTHER:
        return moment
    or_date = "CASE WHEN @1['h'] = '' THEN @0::DATE::VARCHAR ELSE @0::VARCHAR END"
    return _as_text("@0::VARCHAR" if by.has_time else or_date, moment, date_parts(value))


def _as_text(template: str, moment: Value, *others: Value) -> Value:
    """As text, MySQL shows a fraction of a second only if there is one, and with six digits."""
    fraction = "replace(strftime(@0, '%Y-%m-%d %H:%M:%S.%f'), '.000000', '')"
    return replace(
        build(Kind.TEXT, template.replace("@0::VARCHAR", fraction), moment, *others),
        origin=replace(moment, scale=6),
    )


@function("ADDDATE", "")
@function("SUBDATE", "-")
def add_days(sign: str, value: Value, days: Value) -> Value:
    return shifted(value, interval(days, "DAY"), sign)


@function("TIMESTAMPADD")
def timestamp_add(unit: Value, amount: Value, value: Value) -> Value:
    return shifted(value, interval(amount, unit.literal))


@function("TIMESTAMPDIFF")
def timestamp_difference(unit: Value, start: Value, end: Value) -> Value:
    """The number of whole units."""
    moments = to_datetime(start), to_datetime(end)
    if size := MICROSECONDS.get(unit.literal):
        return build(Kind.INT, f"(epoch_us(@1) - epoch_us(@0)) // {size}", *moments)
    if unit.literal not in MONTHS:
        unsupported(f"the unit {unit.literal}")
    first, second = (
        f"(epoch_us({at}) - epoch_us(date_trunc('month', {at})))" for at in ("@0", "@1")
    )
    months = "(year(@1) - year(@0)) * 12 + month(@1) - month(@0)"
    partial = (
        f"CASE WHEN @1 >= @0 THEN -({second} < {first})::INT ELSE ({first} < {second})::INT END"
    )
    return build(Kind.INT, f"({months} + {partial}) // {MONTHS[unit.literal]}", *moments)


def _is_dated(value: Value) -> Value:
    if value.kind in TEMPORAL:
        return constant(value.kind in DATES)
    return folded(has_date(to_text(value)))


@function("TIMEDIFF")
def time_difference(first: Value, second: Value) -> Value:
    """Both must be dates, or both times."""
    if Kind.DATE in (first.kind, second.kind) and first.kind is not second.kind:
        unsupported("TIMEDIFF of a DATE and another type")
    operands = [
        (_is_dated(each), microseconds(to_datetime(each)), microseconds(to_time(each)))
        for each in (first, second)
    ]
    scale = max(to_time(each).scale for each in (first, second))
    if first.kind in DATES and second.kind in DATES:
        return as_time(build(Kind.INT, "@0 - @1", operands[0][1], operands[1][1]), scale)
    template = "CASE WHEN @0 AND @3 THEN @1 - @4 WHEN NOT (@0 OR @3) THEN @2 - @5"
    template += " WHEN @0 <> @3 THEN error('The bridge has no TIMEDIFF of a time and a date') END"
    return as_time(build(Kind.INT, template, *operands[0], *operands[1]), scale)


@function("ADDTIME", "+")
@function("SUBTIME", "-")
def add_time(sign: str, value: Value, time: Value) -> Value:
    amount = to_time(time)
    amount = like(amount, "CASE WHEN NOT @1 THEN @0 END", amount, _is_dated(time))
    scale = max(amount.scale, to_time(value).scale)
    moment = _in_range(
        build(Kind.DATETIME, f"@0 {sign} @1", to_datetime(value), amount, scale=scale)
    )
    if value.kind in DATES:
        return moment
    total = as_time(
        build(Kind.INT, f"@0 {sign} @1", microseconds(to_time(value)), microseconds(amount)), scale
    )
    if value.kind is Kind.TIME:
        return total
    clock = build(Kind.TEXT, r"regexp_replace(@0, '\.0{6}$', '')", to_text(replace(total, scale=6)))
    return build(
        Kind.TEXT,
        "CASE WHEN @0 THEN @1 ELSE @2 END",
        _is_dated(value),
        _as_text("@0::VARCHAR", moment),
        clock,
    )


@function("TIMESTAMP")
def timestamp(value: Value, time: Value | None = None) -> Value:
    moment = to_datetime(value)
    return moment if time is None else add_time("+", moment, time)
