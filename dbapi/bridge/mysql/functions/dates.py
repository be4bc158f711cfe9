"""MySQL's functions that take dates and times apart, build them, and convert their zones."""

import functools
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime, tzinfo

from mongosql.dbapi.bridge.mysql.clock import clock, find_zone, from_utc, to_utc
from mongosql.dbapi.bridge.mysql.conversions import (
    HOUR,
    MINUTE,
    SECOND,
    as_time,
    microseconds,
    to_date,
    to_datetime,
    to_decimal,
    to_int,
    to_number,
    to_text,
    to_time,
)
from mongosql.dbapi.bridge.mysql.functions.table import call, function, templates
from mongosql.dbapi.bridge.mysql.operators import scaled, unscaled
from mongosql.dbapi.bridge.mysql.values import (
    DATES,
    EXACT,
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

ZERO = constant(0)
DAY_ZERO = "DATE '0001-01-01'"  # It is day 366 in MySQL's count.
LAST_SECOND = 32_536_771_199  # of Unix time that MySQL converts
LAST_MICROSECOND = (LAST_SECOND + 1) * SECOND - 1
_MONTHS = (
    "(({0} // 100 + CASE WHEN {0} >= 10000 THEN 0 WHEN {0} < 7000 THEN 2000 ELSE 1900 END) * 12"
    " + {0} % 100 - 1)"
)
_LATER = f"({_MONTHS.format('@0')} + @1)"

_TEMPLATES = {
    "DATE(date) -> date": "@0",
    "DAYOFYEAR(date) -> int": "dayofyear(@0)",
    "DAYOFWEEK(date) -> int": "dayofweek(@0) + 1",
    "WEEKDAY(date) -> int": "isodow(@0) - 1",
    "WEEKOFYEAR(date) -> int": "weekofyear(@0)",
    "DAYNAME(date) -> text": "dayname(@0)",
    "MONTHNAME(date) -> text": "monthname(@0)",
    "LAST_DAY(date) -> date": "last_day(@0)",
    "TO_DAYS(date) -> int": f"@0 - {DAY_ZERO} + 366",
    "TO_SECONDS(datetime) -> int": f"epoch_us(date_trunc('second', @0)) // {SECOND} + 62167219200",
    "FROM_DAYS(int) -> date": (
        f"CASE WHEN @0 BETWEEN 366 AND 3652424 THEN {DAY_ZERO} + (@0 - 366)::INT END"
    ),
    "DATEDIFF(date, date) -> int": "@0 - @1",
    "MAKEDATE(int, int) -> date": (
        "CASE WHEN @0 BETWEEN 0 AND 9999 AND @1 BETWEEN 1 AND 3652424 THEN nullif(least("
        "make_date(@0 + CASE WHEN @0 < 70 THEN 2000 WHEN @0 < 100 THEN 1900 ELSE 0 END, 1, 1)"
        " + (@1 - 1)::INT, DATE '10000-01-01'), DATE '10000-01-01') END"
    ),
    "TIME_TO_SEC(time) -> int": f"epoch_us(@0) // {SECOND}",
    "PERIOD_DIFF(int, int) -> int": f"{_MONTHS.format('@0')} - {_MONTHS.format('@1')}",
    "PERIOD_ADD(int, int) -> int": f"{_LATER} // 12 * 100 + {_LATER} % 12 + 1",
}
templates(_TEMPLATES)

_OF_DATE = ("YEAR", "QUARTER", "MONTH", "DAY")
_OF_TIME = {
    "HOUR": f"// {HOUR}",
    "MINUTE": f"// {MINUTE} % 60",
    "SECOND": f"// {SECOND} % 60",
    "MICROSECOND": f"% {SECOND}",
}


def _part(name: str, value: Value) -> Value:
    """A column stays as it is inside `year` and its like, which the planner can push down."""
    if name in _OF_DATE:
        return build(
            Kind.INT, f"{name.lower()}(@0)", value if value.kind in DATES else to_date(value)
        )
    if value.kind is Kind.DATETIME and name != "MICROSECOND":
        return build(Kind.INT, f"{name.lower()}(@0)", value)
    return build(Kind.INT, f"abs(@0) {_OF_TIME[name]}", microseconds(to_time(value)))


for _name in (*_OF_DATE, *_OF_TIME):
    function(_name, _name)(_part)
function("DAYOFMONTH", "DAY")(_part)
function("TIME")(to_time)


@function("EXTRACT")
def extract(unit: Value, value: Value) -> Value:
    """A unit such as DAY_MINUTE gives the digits of all its parts in one number."""
    if unit.literal in ("WEEK", "QUARTER"):
        return call(unit.literal, value)
    names, (first, _, last) = ["YEAR", "MONTH", "DAY", *_OF_TIME], unit.literal.partition("_")
    if not {first, last or first} <= set(names):
        return build(Kind.OTHER, "date_part(@0, @1)", unit, value)  # MySQL lacks the unit.
    chosen = names[names.index(first) : names.index(last or first) + 1]
    if chosen[-1] in _OF_TIME and value.kind not in DATES:
        if first == "DAY":
            unsupported(f"EXTRACT({unit.literal}) of a value that is not a date")
        value = to_time(value)
    sql = functools.reduce(
        lambda sql, at: f"({sql}) * {SECOND if chosen[at] == 'MICROSECOND' else 100} + @{at}",
        range(1, len(chosen)),
        "@0",
    )
    number = build(Kind.INT, sql, *(_part(name, value) for name in chosen))
    is_signed = value.kind is Kind.TIME and first in _OF_TIME
    return build(Kind.INT, "@0 * sign(@1)", number, microseconds(value)) if is_signed else number


def week_sql(mode: int, day: str = "@0") -> tuple[str, str]:
    """SQL for the year and the number of a DATE's week, in one of MySQL's eight modes."""

    def start_of(date: str) -> str:
        return f"({date} - ({f'isodow({date}) - 1' if mode & 1 else f'dayofweek({date})'})::INT)"

    # The first week is either the first whole one, or the first with four days in the year.
    is_first_whole = bool(mode & 4) == bool(mode & 1)
    if mode & 2:
        deciding = start_of(day) if is_first_whole else f"({start_of(day)} + 3)"
        return f"year({deciding})", f"((dayofyear({deciding}) - 1) // 7 + 1)"
    first = start_of(f"make_date(year({day}), 1, {7 if is_first_whole else 4})")
    return f"year({day})", f"(({start_of(day)} - {first}) // 7 + 1)"


def _by_mode(value: Value, mode: Value, sql_for: Callable[[int], str]) -> Value:
    mode = folded(build(Kind.INT, "coalesce(@0, 0) & 7", to_int(mode)))
    if isinstance(mode.literal, int):
        return build(Kind.INT, sql_for(mode.literal), to_date(value))
    cases = " ".join(f"WHEN {each} THEN {sql_for(each)}" for each in range(8))
    return build(Kind.INT, f"CASE @1 {cases} END", to_date(value), mode)


@function("WEEK")
def week(value: Value, mode: Value = ZERO) -> Value:
    return _by_mode(value, mode, lambda each: week_sql(each)[1])


@function("YEARWEEK")
def year_week(value: Value, mode: Value = ZERO) -> Value:
    return _by_mode(value, mode, lambda each: "{} * 100 + {}".format(*week_sql(each | 2)))


def as_microseconds(seconds: Value) -> tuple[Value, int]:
    """A number of seconds in microseconds, and the digits of it that MySQL keeps."""
    seconds = to_number(seconds)
    return scaled(to_decimal(seconds, 6), 6), min(seconds.scale, 6) if seconds.kind in EXACT else 6


@function("SEC_TO_TIME")
def seconds_to_time(seconds: Value) -> Value:
    micros, scale = as_microseconds(seconds)
    unit = 10 ** (6 - scale)  # MySQL cuts off an average's hidden digits.
    return as_time(build(Kind.INT, f"@0 // {unit} * {unit}", micros), scale)


@function("MAKETIME")
def make_time(hour: Value, minute: Value, second: Value) -> Value:
    micros, scale = as_microseconds(second)
    total = f"(abs(@0)::HUGEINT * {HOUR} + @1 * {MINUTE} + @2) * if(@0 < 0, -1, 1)"
    valid = f"CASE WHEN @1 BETWEEN 0 AND 59 AND @2 BETWEEN 0 AND {MINUTE - 1} THEN {total} END"
    return as_time(build(Kind.INT, valid, to_int(hour), to_int(minute), micros), scale)


@function("NOW CURRENT_TIMESTAMP LOCALTIME LOCALTIMESTAMP SYSDATE", None)
@function("UTC_TIMESTAMP", UTC)
def now(zone: tzinfo | None, digits: Value = ZERO) -> Value:
    """The statement's time in a zone, or else in the session's."""
    scale = min(int(required(to_int(digits), "a precision") or 0), 6)
    moment = clock.get().now.astimezone(zone or clock.get().zone).replace(tzinfo=None)
    kept = moment.microsecond - moment.microsecond % 10 ** (6 - scale)
    return replace(constant(moment.replace(microsecond=kept)), scale=scale)


function("CURDATE CURRENT_DATE")(lambda: constant(now(None).literal.date()))
function("UTC_DATE")(lambda: constant(now(UTC).literal.date()))
function("CURTIME CURRENT_TIME")(lambda digits=ZERO: to_time(now(None, digits)))
function("UTC_TIME")(lambda digits=ZERO: to_time(now(UTC, digits)))


@function("UNIX_TIMESTAMP")
def unix_timestamp(value: Value | None = None) -> Value:
    if value is None:
        return constant(int(clock.get().now.timestamp()))
    moment = to_datetime(value)
    micros = microseconds(to_utc(moment, clock.get().zone))
    in_range = f"if(@1 IS NULL, NULL, if(@0 BETWEEN {SECOND} AND {LAST_MICROSECOND}, @0, 0))"
    micros = build(Kind.INT, in_range, micros, micros if value.kind in DATES else value)
    if not moment.scale:
        return build(Kind.INT, f"@0 // {SECOND}", micros)
    return to_decimal(unscaled(micros, 6), moment.scale)


@function("FROM_UNIXTIME")
def from_unix_time(seconds: Value) -> Value:
    micros, scale = as_microseconds(seconds)
    valid = f"make_timestamp((CASE WHEN @0 BETWEEN 0 AND {LAST_MICROSECOND} THEN @0 END)::BIGINT)"
    return from_utc(build(Kind.DATETIME, valid, micros, scale=scale), clock.get().zone)


@function("CONVERT_TZ")
def convert_zone(value: Value, source: Value, target: Value) -> Value:
    """A time outside the range of Unix times stays as it is."""
    moment = to_datetime(value)
    first, second = (
        find_zone(required(to_text(zone), "a time zone") or "") for zone in (source, target)
    )
    if not (first and second):
        return null(Kind.DATETIME)
    if first == second:
        return moment
    in_utc = to_utc(moment, first)
    limits = (
        constant(datetime.fromtimestamp(s, UTC).replace(tzinfo=None)) for s in (1, LAST_SECOND)
    )
    return like(
        moment,
        "CASE WHEN @0 BETWEEN @3 AND @4 THEN @1 ELSE @2 END",
        in_utc,
        from_utc(in_utc, second),
        moment,
        *limits,
    )
