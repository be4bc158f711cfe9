"""MySQL's implicit conversions between its kinds of value."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal

from mongosql.dbapi.bridge.mysql.clock import clock, from_utc
from mongosql.dbapi.bridge.mysql.values import (
    DATES,
    EXACT,
    NUMBERS,
    TEMPORAL,
    WHOLE,
    Kind,
    Value,
    build,
    constant,
    decimal_type,
    folded,
    like,
    null,
    unsupported,
)

SECOND, MINUTE, HOUR, DAY = 10**6, 60 * 10**6, 3600 * 10**6, 86_400 * 10**6  # in microseconds
MAX_TIME = 839 * HOUR - SECOND

# MySQL reads as much of a text as looks like a number, and takes nothing for 0.
_INTEGER = r"regexp_replace(regexp_extract(@0, '^\s*([-+]?\d+)', 1), '^$', '0')"
_UNSIGNED = r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,9})?"
_NUMBER = _INTEGER.replace(r"\d+", _UNSIGNED)
# DuckDB's text of a double, in MySQL's choice between the plain form and an exponent.
_DIGITS = r"regexp_replace(split_part(@0, 'e', 1), '\D', '', 'g')"
_DOUBLE_TEXT = (
    r"CASE WHEN regexp_matches(@0, 'e-(0.|1[0-5])$') THEN regexp_extract(@0, '^-?') || '0.'"
    f" || repeat('0', right(@0, 2)::INT - 1) || {_DIGITS}"
    r" WHEN regexp_matches(@0, '^-?\d{16}\.0$') THEN"
    r" rtrim(regexp_replace(@0, '^(-?\d)(\d*?)0*\.0$', '\1.\2'), '.') || 'e15'"
    r" ELSE replace(regexp_replace(@0, '\.0$', ''), 'e+', 'e') END"
)
_CLOCK = (
    f"CASE WHEN @0 < 0 THEN '-' ELSE '' END || printf('%02d:%02d:%02d', abs(@0) // {HOUR},"
    f" abs(@0) // {MINUTE} % 60, abs(@0) // {SECOND} % 60)"
)
_MARK = r"[[:punct:]]+"
_DATE_PARTS = (
    rf"regexp_extract(@0, '^(\d{{1,4}}){_MARK}(\d\d?){_MARK}(\d\d?)(?:(?:T|[[:punct:]\s]+)(\d\d?)"
    rf"(?:{_MARK}(\d\d?)(?:{_MARK}(\d\d?)(\.\d*)?(?:([-+]\d\d):(\d\d)$)?)?)?)?(?:\D|$)',"
    " ['y', 'm', 'd', 'h', 'i', 's', 'f', 'zh', 'zm'])"
)
# Digits without separators have a year of four digits only if there are 8, or at least 14.
_SEPARATED = (
    r"regexp_replace(regexp_replace(regexp_replace(ltrim(@0),"
    r" '^(\d{4})(\d\d)(\d\d)(?:T?(\d\d)(\d\d)(\d\d)(\.\d*)?|\.\d*)?$', '\1-\2-\3 \4:\5:\6\7'),"
    r" '^(\d\d)(\d\d)(\d\d?)(?:(\d\d?)(\d\d?)?(\d\d?)?(\.\d*)?)?$', '\1-\2-\3 \4:\5:\6\7'),"
    r" '[ :]+$', '')"
)
_TIME_PARTS = (
    r"regexp_extract(regexp_replace(ltrim(@0),"
    r" '^(-?)(\d*?)(\d\d??)??(\d\d?)((?:[^\d: ].*| \D.*| )?)$',"
    r" '\10\2:0\3:\4\5'), '^(-?)(?:(\d+) +)?(\d+)(?::(\d+)(?::(\d+))?)?(\.\d*)?',"
    " ['sign', 'd', 'h', 'i', 's', 'f'])"
)


def part(name: str) -> str:
    """SQL for a number in `@0`, a STRUCT of texts. An empty text is 0."""
    return f"('0' || @0['{name}'])::BIGINT"


def fraction_of(name: str) -> str:
    return f"(left('0' || @0['{name}'] || '0', 12)::DECIMAL(18, 10) * {SECOND})::BIGINT"


def full_year(name: str) -> str:
    year = part(name)
    return f"({year} + if(length(@0['{name}']) = 2, if({year} < 70, 2000, 1900), 0))"


def _converter(kind: Kind) -> Callable[[Callable[[Value], Value]], Callable[[Value], Value]]:
    """Adds what all conversions share: nothing to do, NULL, and a type that only DuckDB knows."""

    def decorate(convert: Callable[[Value], Value]) -> Callable[[Value], Value]:
        def converted(value: Value) -> Value:
            if value.kind is kind:
                return value
            if value.literal is None:
                return null(kind)
            if value.kind is Kind.OTHER:
                scale = 6 if kind in (Kind.DATETIME, Kind.TIME) else 0
                return build(kind, f"@0::{kind.value}", value, scale=scale)
            return convert(value)

        return converted

    return decorate


def shown(value: Value) -> Value:
    """Rounds a decimal to the digits that MySQL shows."""
    if value.kind is Kind.DECIMAL and value.digits != value.scale:
        return build(Kind.DECIMAL, f"@0::{decimal_type(value.scale)}", value, scale=value.scale)
    return value


def microseconds(time: Value) -> Value:
    return build(Kind.INT, "epoch_us(@0)", time)


def as_time(micros: Value, scale: int) -> Value:
    template = f"!to_microseconds(least(greatest(@0, -{MAX_TIME}), {MAX_TIME})::BIGINT)"
    return build(Kind.TIME, template, micros, scale=scale)


def with_scale(value: Value, scale: int) -> Value:
    """Rounds a time, or a date with a time, to so many digits after the point."""
    if scale >= 6:
        return replace(value, scale=6, is_column=False, origin=None)
    unit = SECOND // 10**scale
    if value.kind is Kind.TIME:
        return as_time(
            build(
                Kind.INT, f"(@0 + sign(@0) * {unit // 2}) // {unit} * {unit}", microseconds(value)
            ),
            scale,
        )
    later = like(value, f"@0 + to_microseconds({unit // 2})", value)
    return build(
        Kind.DATETIME, f"@0 - to_microseconds(microsecond(@0) % {unit})", later, scale=scale
    )


def spaced(json: Value) -> Value:
    """The text of a JSON value as MySQL writes it, with a space after each comma and colon."""
    pieces = r"""'(("([^"\\]|\\.)*"|[^",:])*[,:])'"""
    template = rf"left(regexp_replace(json(@0) || ',', {pieces}, '\1 ', 'g'), -2)"
    return build(Kind.TEXT, template, json)


def unquoted(value: Value) -> Value:
    """A JSON string as its text, and any other JSON value as its JSON."""
    template = "if(json_type(@0) = 'VARCHAR', json_extract_string(@0, '$'), @1)"
    return build(Kind.TEXT, template, value, spaced(value)) if value.kind is Kind.JSON else value


@_converter(Kind.TEXT)
def to_text(value: Value) -> Value:
    match value.kind:
        case Kind.BINARY if value.origin and value.origin.kind is Kind.TEXT:
            return value.origin
        case Kind.BINARY:
            ascii = "CASE WHEN strlen(@0) > length(@0) THEN error(@1) ELSE @0 END"
            why = constant("The bridge cannot use a binary string that is not ASCII as text")
            return build(Kind.TEXT, ascii, build(Kind.TEXT, "decode(@0)", value), why)
        case Kind.DOUBLE:
            return build(Kind.TEXT, _DOUBLE_TEXT, build(Kind.TEXT, "@0::VARCHAR", value))
        case Kind.DATETIME:
            length = 19 + bool(value.scale) + value.scale
            text = build(Kind.TEXT, f"left(strftime(@0, '%Y-%m-%d %H:%M:%S.%f'), {length})", value)
            return replace(text, origin=value)
        case Kind.TIME:
            rest = f" || left(printf('.%06d', abs(@0) % {SECOND}), {value.scale + 1})"
            return build(Kind.TEXT, _CLOCK + rest * bool(value.scale), microseconds(value))
        case Kind.JSON:
            return spaced(value)
        case Kind.BOOL:
            value = to_int(value)
    return build(Kind.TEXT, "@0::VARCHAR", shown(value))


@_converter(Kind.BINARY)
def to_binary(value: Value) -> Value:
    text = to_text(value)
    if text.origin and text.origin.kind is Kind.BINARY:
        return replace(text.origin, origin=text)
    return replace(build(Kind.BINARY, "encode(@0)", text), origin=text)


def to_number(value: Value) -> Value:
    """An integer, a decimal or a double, whichever MySQL computes with."""
    if value.kind is Kind.BINARY and value.origin and value.origin.kind in EXACT:
        return value.origin  # A hexadecimal literal.
    if value.kind in TEMPORAL:
        digits = r"regexp_replace(@0, '(\d)[-: ]', '\1', 'g')"
        if not value.scale:
            return build(Kind.INT, f"{digits}::BIGINT", to_text(value))
        template = f"{digits}::{decimal_type(value.scale)}"
        return build(Kind.DECIMAL, template, to_text(value), scale=value.scale)
    if value.kind is Kind.BOOL:
        is_known = isinstance(value.literal, bool)
        return constant(int(value.literal)) if is_known else build(Kind.INT, "@0::BIGINT", value)
    if value.kind in NUMBERS or value.kind is Kind.OTHER:
        return value
    if value.literal is None:
        return null(Kind.DOUBLE)
    return build(Kind.DOUBLE, f"{_NUMBER}::DOUBLE", to_text(unquoted(value)))


def exact_number(text: str) -> Value:
    """The number at the start of a text, with all its digits."""
    found = re.match(rf"\s*[-+]?{_UNSIGNED}", text, re.ASCII)
    number = found[0].strip() if found else "0"
    return constant(
        int(Decimal(number)) if re.fullmatch(r"[-+]?\d{1,38}", number) else Decimal(number)
    )


def as_exact(value: Value) -> Value:
    """A parameter where MySQL expects an integer or a decimal. Any other value stays."""
    return exact_number(value.literal) if value.is_parameter else value


def typed(values: Sequence[Value]) -> list[Value]:
    """Gives the parameters among some operands the type of the others, if those are numbers."""
    kinds = {value.kind for value in values if not value.is_parameter} - {Kind.NULL}
    if not kinds or not kinds <= NUMBERS:
        return list(values)

    def convert(parameter: Value) -> Value:
        number = as_exact(parameter) if kinds <= EXACT else to_double(parameter)
        return replace(number, is_wide=Kind.DECIMAL in kinds | {number.kind})

    return [convert(value) if value.is_parameter else value for value in values]


@_converter(Kind.DOUBLE)
def to_double(value: Value) -> Value:
    if (value := to_number(value)).kind is Kind.DOUBLE:
        return value
    # DuckDB's own cast of a wide decimal can be off in the last digit.
    return build(Kind.DOUBLE, "@0::DOUBLE" if value.kind in WHOLE else "@0::VARCHAR::DOUBLE", value)


def _in_whole_seconds(value: Value) -> Value:
    return with_scale(value, 0) if value.kind in TEMPORAL and value.scale else value


@_converter(Kind.INT)
def to_int(value: Value) -> Value:
    """A decimal is rounded away from zero, a double to even, and text is cut at its point."""
    if (value := as_exact(value)).kind is Kind.TEXT:
        return build(Kind.INT, f"{_INTEGER}::BIGINT", value)
    value = to_number(_in_whole_seconds(value))
    return value if value.kind is Kind.INT else build(Kind.INT, "@0::BIGINT", value)


def to_wide_int(value: Value) -> Value:
    """Like `to_int`, as a HUGEINT, which also holds MySQL's unsigned integers."""
    if (value := as_exact(value)).kind is Kind.TEXT:
        return build(Kind.INT, f"{_INTEGER}::HUGEINT", value)
    return build(Kind.INT, "@0::HUGEINT", to_number(_in_whole_seconds(value)))


def to_decimal(value: Value, scale: int) -> Value:
    if value.kind in (Kind.TEXT, Kind.JSON):
        value = build(Kind.TEXT, _NUMBER, unquoted(value))
    elif (value := to_number(value)).kind is Kind.DOUBLE:  # MySQL rounds its shortest text.
        value = build(Kind.TEXT, "@0::VARCHAR", value)
    return build(Kind.DECIMAL, f"@0::{decimal_type(scale)}", value, scale=scale)


@_converter(Kind.BOOL)
def to_bool(value: Value) -> Value:
    return build(Kind.BOOL, "@0 <> 0", to_number(value))


def _scale_of_text(text: Value) -> int:
    """MySQL counts the digits of a constant's fraction, and otherwise assumes all six."""
    if text.is_parameter or not isinstance(known := folded(text).literal, str):
        return 6
    found = re.search(r"(?:^\s*-?\d*|:\d+)\.(\d+)", known)
    return min(len(found[1]), 6) if found else 0


def date_parts(value: Value) -> Value:
    """The parts of a date that is written as text or as a number, as a STRUCT of texts."""
    text = to_text(unquoted(value))
    if value.kind in NUMBERS:  # Its leading zeros are missing.
        whole = "length(split_part(@0, '.', 1))"
        width = f"if({whole} <= 8, if({whole} <= 6, 6, 8), if({whole} <= 12, 12, 14))"
        padded = f"CASE WHEN NOT starts_with(@0, '-') THEN repeat('0', {width} - {whole}) || @0 END"
        text = build(Kind.TEXT, rf"regexp_replace({padded}, '^(\d{{6,8}})\..*', '\1')", text)
    return build(Kind.TEXT, _DATE_PARTS, build(Kind.TEXT, _SEPARATED, text))


@_converter(Kind.DATETIME)
def to_datetime(value: Value) -> Value:
    """Text or a number that is not a valid date gives NULL."""
    if value.origin and value.origin.kind is Kind.DATETIME:
        return value.origin
    if value.kind is Kind.DATE:
        return build(Kind.DATETIME, "@0::TIMESTAMP", value)
    if value.kind is Kind.TIME:
        today = constant(clock.get().now.astimezone(clock.get().zone).date())
        return build(Kind.DATETIME, "@0 + @1", today, value, scale=value.scale)
    day = f"try_cast(printf('%04d-%d-%d', {full_year('y')}, {part('m')}, {part('d')}) AS DATE)"
    time = f"{part('h')} * {HOUR} + {part('i')} * {MINUTE} + {part('s')} * {SECOND}"
    time += f" + {fraction_of('f')}"
    is_valid = f"{part('h')} < 24 AND {part('i')} < 60 AND {part('s')} < 60"
    parts = date_parts(value)
    scale = value.scale if value.kind in EXACT else _scale_of_text(value)
    template = f"CASE WHEN {is_valid} THEN {day} + to_microseconds({time}) END"
    if isinstance(known := folded(value).literal, str) and re.search(
        r":\d\d(\.\d*)?[-+]\d\d:\d\d$", known
    ):
        offset = "@0['zh']::INT * 60 + (left(@0['zh'], 1) || @0['zm'])::INT"
        in_utc = build(Kind.DATETIME, f"{template} - to_minutes({offset})", parts, scale=scale)
        return from_utc(in_utc, clock.get().zone)
    why = "The bridge takes an offset from UTC only in a constant"
    template = f"CASE WHEN @0['zh'] <> '' THEN error('{why}') ELSE {template} END"
    return build(Kind.DATETIME, template, parts, scale=scale)


@_converter(Kind.DATE)
def to_date(value: Value) -> Value:
    return build(Kind.DATE, "@0::DATE", to_datetime(value))


@_converter(Kind.TIME)
def to_time(value: Value) -> Value:
    if value.kind in DATES or (value.origin and value.origin.kind is Kind.DATETIME):
        value = to_datetime(value)
        return build(Kind.TIME, "to_microseconds(epoch_us(@0::TIME))", value, scale=value.scale)
    if value.kind is Kind.BINARY:
        unsupported("a binary string as a time")
    text = to_text(unquoted(value))
    total = (
        f"({part('d')} * {DAY} + {part('h')}::HUGEINT * {HOUR} + {part('i')} * {MINUTE}"
        f" + {part('s')} * {SECOND} + {fraction_of('f')})"
    )
    is_valid = f"@0['h'] <> '' AND {part('i')} < 60 AND {part('s')} < 60"
    template = f"CASE WHEN {is_valid} THEN {total} * (@0['sign'] || '1')::INT END"
    scale = value.scale if value.kind in EXACT else _scale_of_text(value)
    time = as_time(build(Kind.INT, template, build(Kind.TEXT, _TIME_PARTS, text)), scale)
    if value.kind in NUMBERS:  # One that is too large for a time may be a date with a time.
        template = "CASE WHEN abs(@0) < 8390000 THEN @1 WHEN @0 >= 1e10 THEN @2 END"
        return build(
            Kind.TIME, template, to_number(value), time, to_time(to_datetime(value)), scale=scale
        )
    template = "CASE WHEN @0 THEN @1 ELSE @2 END"
    return build(Kind.TIME, template, has_date(text), to_time(to_datetime(text)), time, scale=scale)


def has_date(text: Value) -> Value:
    """Whether a text that may be a time is a date with a time."""
    pattern = r"^\s*(\d+[[:punct:]]\d+[[:punct:]]\d+[ T]+\d|\d{12})"
    return build(Kind.BOOL, f"regexp_matches(@0, '{pattern}')", text)


def as_moment(parameter: Value) -> Value:
    """A parameter where MySQL expects a date, which may have a time."""
    return (to_datetime if folded(has_date(parameter)).literal else to_date)(parameter)
