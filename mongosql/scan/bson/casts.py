"""Casts stored strings, and the integers 0 and 1, to the type of their column."""

import contextlib
import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from decimal import Decimal

from mongosql.scan.bson import elements as bson
from mongosql.scan.bson.text import EPOCH
from mongosql.schema import EXACT_IN_DOUBLE, INTEGERS, MAX_PRECISION, BsonType, Casts, Kind, Type

SURE_DIGITS = 15  # This many decimal digits survive a round trip through a double.

# The milliseconds of the years 1 to 9999. An epoch outside them is most likely in another unit.
FIRST_EPOCH = (datetime.min - EPOCH) // timedelta(milliseconds=1)
LAST_EPOCH = (datetime.max - EPOCH) // timedelta(milliseconds=1)

_DAY = rb"\d{4}-\d\d-\d\d"
_UUID = rb"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# For each kind of column, the text accepted under Casts.SPELLINGS and under Casts.ALL.
_NUMBER = rb"0|-?(?!0$)(0|[1-9]\d*)(\.\d*[1-9])?", rb"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,4})?"
_GRAMMARS = {
    **dict.fromkeys([Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL], _NUMBER),
    Kind.BOOLEAN: (rb"true|false", rb"(?i)true|false|0|1"),
    Kind.TEXT: (_UUID, b"(?i)" + _UUID),
    Kind.TIMESTAMP: (
        _DAY + rb"([T ]\d\d:\d\d:\d\d(\.\d{3}(000)?)?Z?)?",
        _DAY + rb"([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[-+]([01]\d|2[0-3])(:?[0-5]\d)?)?)?",
    ),
}


def cast(type: Type, tag: BsonType, data: bytes) -> bool | int | str | Decimal | None:
    """Cast a value to a boolean, a number, a UUID's text or a time in microseconds.

    Return None if the value is not a valid spelling of the column's type.
    """
    if type.kind is Kind.BOOLEAN and tag in INTEGERS:
        return {0: False, 1: True}.get(bson.integer(data))
    if type.kind is Kind.TIMESTAMP and tag in (BsonType.DATE, BsonType.TIMESTAMP):
        return microseconds(type, tag, data)
    if type.decoding.epoch:
        as_number = replace(type.with_decoding(epoch=0), kind=Kind.DOUBLE)
        if (units := cast(as_number, tag, data)) is not None:
            return _of_units(type, float(units))
    if tag is not BsonType.STRING:
        return None
    spelling, anything = _GRAMMARS[type.kind]
    given = data[4:-1].strip(b" \t\r\n") if type.decoding.casts is Casts.ALL else data[4:-1]
    if not re.fullmatch(anything if type.decoding.casts is Casts.ALL else spelling, given):
        return None
    text = given.decode()
    if type.kind is Kind.BOOLEAN:
        return text.lower() in ("true", "1")
    if type.kind is Kind.TIMESTAMP:
        return _of_text(text)
    return text.lower() if type.kind is Kind.TEXT else _number(type, Decimal(text))


def _number(type: Type, number: Decimal) -> Decimal | None:
    digits = len(number.as_tuple().digits)
    if digits > MAX_PRECISION:
        return None
    if type.kind is not Kind.DOUBLE:
        return number
    if digits > SURE_DIGITS and type.decoding.casts is Casts.SPELLINGS:
        return None
    # Past this size a double tells whole numbers apart only by their first digits.
    vague = digits > SURE_DIGITS and abs(float(number)) >= EXACT_IN_DOUBLE
    return None if vague or abs(float(number)) == float("inf") else number


def microseconds(type: Type, tag: BsonType, data: bytes) -> int | None:
    """The time of a date, a Timestamp or an epoch."""
    if tag is BsonType.DATE:
        return bson.integer(data) * 1000
    if tag is BsonType.TIMESTAMP:
        return bson.seconds(data) * 1_000_000
    units = bson.double(data) if tag is BsonType.DOUBLE else float(bson.number(tag, data))
    return _of_units(type, units)


def _of_units(type: Type, units: float) -> int | None:
    if not FIRST_EPOCH <= units * type.decoding.epoch <= LAST_EPOCH:
        return None
    factor = type.decoding.epoch * 1000
    return int(units) * factor + round((units - int(units)) * factor)


def _of_text(text: str) -> int | None:
    with contextlib.suppress(ValueError):
        moment = datetime.fromisoformat(text)
        if text[11:13] != "24":  # Only some Python releases read hour 24 as midnight.
            since = moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH.replace(tzinfo=UTC)
            return since // timedelta(milliseconds=1) * 1000
    return None
