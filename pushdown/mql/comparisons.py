"""Builds filters that compare a column with constants, encoded in the field's BSON types."""

import contextlib
import math
import re
import uuid
from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any

from bson import Binary, DatetimeMS, Decimal128, ObjectId

from mongosql.pushdown.analysis.expressions import ColumnRef, Unpushable
from mongosql.pushdown.mql import periods, times
from mongosql.pushdown.mql.clock import Clock
from mongosql.pushdown.mql.constants import EPOCH, EXACT_NUMBER, MICROSECOND
from mongosql.pushdown.mql.match import MAX_RANGES, NEVER, Match, any_of, or_nan
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.schema import EXACT_IN_DOUBLE, INT64, NUMBERS, BsonType, Kind, Type, aliases
from mongosql.uuids import with_legacy_forms

OPERATORS = {"<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}
ROUNDING = "the stored number and its SQL value can differ by rounding"
MIXED = "the field holds other types than strings"

_BSON = Context(prec=34)  # MongoDB compares a double with a decimal by so many digits.
_MAY_BE_ANOTHER = re.compile(r"[-\d{]|[0-9a-f]{8}|(true|false|Infinity|NaN)\Z")
OBJECT_ID = re.compile("[0-9a-f]{24}")


def compare(
    column: ColumnRef, operator: str, folded: FoldedConstants, period: str, clock: Clock
) -> Match:
    """`operator` is an inequality with one value, or `in` or `not in` with any number of them.

    `period` names a function that is compared in the column's place: one of a timestamp, or for a
    column of text, of the time in its ObjectIds.
    """
    values = [value for value in folded.values if value is not None]
    if not values and operator == "not in" and not folded.values:
        raise Unpushable("its list is empty")
    if not values or (operator == "not in" and len(values) < len(folded.values)):
        return NEVER
    if not column.type.decoding.holds:
        raise Unpushable("no value of the field has been seen, so its type is a guess")
    if period or column.type.kind is Kind.TIMESTAMP:
        return times.compare(column, operator, FoldedConstants(folded.type, values), period, clock)
    if column.type.kind not in _BY_KIND:
        raise Unpushable(f"MongoDB does not compare {column.type.name} as SQL does")
    return _BY_KIND[column.type.kind](column, operator, FoldedConstants(folded.type, values))


def _direct_match(column: ColumnRef, operator: str, values: Sequence[Any]) -> Match:
    if operator in OPERATORS:
        return Match({column.key: {OPERATORS[operator]: values[0]}})
    values = with_legacy_forms(list(values), column.type.decoding.legacy_uuids)
    if operator == "not in":
        return Match({column.key: {"$nin": [*values, None]}})
    if len(values) == 1:
        return Match({column.key: {"$eq": values[0]}})
    return Match({column.key: {"$in": list(values)}}) if values else NEVER


def _expect(folded: FoldedConstants, *types: str) -> None:
    if folded.type not in types:
        raise Unpushable(f"DuckDB compares it as {folded.type}")


def _booleans(column: ColumnRef, operator: str, folded: FoldedConstants) -> Match:
    _expect(folded, "BOOLEAN")
    return _direct_match(column, operator, folded.values)


def _numbers(column: ColumnRef, operator: str, folded: FoldedConstants) -> Match:
    type, values = column.type, folded.values
    holds = type.decoding.holds
    unseen = type.decoding.unseen
    if not EXACT_NUMBER.fullmatch(folded.type):
        _expect(folded, "DOUBLE")
        if any(map(math.isnan, values)):
            raise Unpushable("MongoDB orders NaN otherwise")
    if type.name == "FLOAT":
        raise Unpushable(ROUNDING)
    if folded.type == "DOUBLE":
        # Beyond 2**53 several longs become one double, as do several decimals anywhere.
        huge = any(EXACT_IN_DOUBLE <= abs(value) < 2**64 for value in values)
        rounded = huge or (BsonType.DECIMAL in holds and type.kind is not Kind.INTEGER)
    else:
        rounded = type.kind is Kind.DECIMAL and BsonType.DOUBLE in holds
    if rounded or (
        type.scale > 15 and BsonType.DOUBLE in unseen and any(map(_counterpart, values))
    ):
        return _approximate_match(column, operator, [float(value) for value in values])
    if operator in ("<=", ">=") and unseen & NUMBERS and _counterpart(values[0]) is not None:
        # A double lies a little beside the decimal that it is read as, on either side.
        operator, values = operator[0], [_neighbour(type, values[0], operator == "<=")]
    if type.kind is Kind.DOUBLE and operator in (">", ">="):
        return or_nan(column.key, {OPERATORS[operator]: values[0]})
    counterparts = list(map(_counterpart, values)) if operator == "in" and unseen & NUMBERS else []
    others = [counterpart for counterpart in counterparts if counterpart is not None]
    match = _direct_match(column, operator, list(map(encode_number, [*values, *others])))
    fits = any(
        isinstance(counterpart, float)
        and -_exponent(_BSON.normalize(Decimal(counterpart))) <= type.scale
        for counterpart in others
    )
    return match.inexact(ROUNDING) if fits else match


def _counterpart(value: int | float | Decimal) -> float | Decimal | None:
    """The decimal of a double or the double of a decimal, if MongoDB takes them for unequal."""
    counterpart = Decimal(repr(value)) if isinstance(value, float) else float(value)
    return counterpart if counterpart != value and math.fabs(value) < EXACT_IN_DOUBLE else None


def _neighbour(type: Type, value: float | Decimal, above: bool) -> float | Decimal:
    """The nearest value of the type that lies beyond the given one."""
    if type.kind is Kind.DOUBLE:
        return math.nextafter(value, math.inf if above else -math.inf)
    steps = Fraction(value) * 10**type.scale
    return Decimal(f"{math.floor(steps) + 1 if above else math.ceil(steps) - 1}E-{type.scale}")


def _exponent(number: Decimal) -> int:
    return int(number.as_tuple().exponent)


def encode_number(value: int | float | Decimal) -> int | float | Decimal128:
    if isinstance(value, float):
        return value
    if INT64[0] <= value <= INT64[1] and value == int(value):
        return int(value)
    try:
        return Decimal128(Decimal(value))
    except ArithmeticError:
        raise Unpushable("a number has more digits than BSON keeps") from None


def _approximate_match(column: ColumnRef, operator: str, values: list[float]) -> Match:
    if operator == "not in" or len(values) > MAX_RANGES or not all(map(math.isfinite, values)):
        raise Unpushable(ROUNDING)
    ranges = []
    for value in values:
        margin = max(abs(value) * 1e-14, 1e-300)
        low, high = {"$gte": value - margin}, {"$lte": value + margin}
        if operator in (">", ">="):
            ranges.append(or_nan(column.key, low))
        else:
            ranges.append(Match({column.key: low | high if operator == "in" else high}))
    return any_of(ranges).inexact(ROUNDING)


def _texts(column: ColumnRef, operator: str, folded: FoldedConstants) -> Match:
    values = folded.values
    holds = column.type.decoding.holds
    _expect(folded, column.type.name)
    if column.type.name not in ("VARCHAR", "UUID"):
        raise Unpushable(f"{column.type.name} is stored as text")
    if column.type.name == "UUID":
        if operator in OPERATORS:
            raise Unpushable("MongoDB orders UUIDs otherwise")
        return _direct_match(
            column, operator, [Binary.from_uuid(uuid.UUID(str(v))) for v in values]
        )
    if operator in OPERATORS:
        if holds == {BsonType.OBJECT_ID} and OBJECT_ID.fullmatch(values[0]):
            return _direct_match(column, operator, [ObjectId(values[0])])
        return among_strings(column, _direct_match(column, operator, values))
    stored = [form for value in values for form in stored_forms(value, holds)]
    # 5 and 5.0 are one number to MongoDB and two texts to SQL.
    if any(isinstance(form, float | Decimal128) for form in stored):
        if operator == "not in":
            raise Unpushable(MIXED)
        return _direct_match(column, operator, stored).inexact(MIXED)
    return _direct_match(column, operator, stored)


def among_strings(column: ColumnRef, match: Match) -> Match:
    """A test of strings, widened to pass whatever else the column reads as text."""
    others = column.type.decoding.holds - {BsonType.STRING, BsonType.SYMBOL}
    if not others:
        return match
    if BsonType.STRING not in column.type.decoding.holds:
        raise Unpushable(MIXED)
    return any_of([match, Match({column.key: {"$type": aliases(others)}}, MIXED)])


def stored_forms(text: str, holds: frozenset[BsonType]) -> list[Any]:
    """Every value that is read as this text."""
    forms: list[Any] = [text]
    if not _MAY_BE_ANOTHER.match(text):
        return forms
    if BsonType.OBJECT_ID in holds and OBJECT_ID.fullmatch(text):
        forms = [text, ObjectId(text)] if len(holds) > 1 else [ObjectId(text)]
    if BsonType.BOOL in holds and text in ("true", "false"):
        forms.append(text == "true")
    for tags, parse in _PARSERS:
        if holds & tags:
            with contextlib.suppress(ValueError, ArithmeticError, TypeError):
                forms += parse(text)
    return forms


def _as_numbers(text: str) -> list[Any]:
    if not re.fullmatch(r"-?(\d+(\.\d+)?([eE][-+]\d+)?|Infinity|NaN)", text):
        return []
    exact = [Decimal128(text)] if len(Decimal(text).as_tuple().digits) <= 34 else []
    return [float(text), *exact]


def _as_date(text: str) -> list[Any]:
    if far := re.fullmatch(r'\{"\$date":\{"\$numberLong":"(0|-?[1-9]\d{13,15})"}}', text):
        millis = int(far[1])
        return [DatetimeMS(millis)] if not periods.FIRST <= millis <= periods.LAST else []
    moment = datetime.fromisoformat(text)
    millis, rest = divmod((moment - EPOCH) // MICROSECOND, 1000)
    return [DatetimeMS(millis)] if str(moment) == text and not rest else []


def _as_uuid(text: str) -> list[Any]:
    return [Binary.from_uuid(uuid.UUID(text))] if str(uuid.UUID(text)) == text else []


_PARSERS = ((NUMBERS, _as_numbers), ({BsonType.DATE}, _as_date), ({BsonType.UUID}, _as_uuid))
_BY_KIND: dict[Kind, Callable[[ColumnRef, str, FoldedConstants], Match]] = {
    Kind.BOOLEAN: _booleans,
    Kind.INTEGER: _numbers,
    Kind.DOUBLE: _numbers,
    Kind.DECIMAL: _numbers,
    Kind.TEXT: _texts,
}


def is_null(column: ColumnRef, wanted: bool) -> Match:
    """MongoDB's test for null looks inside arrays, and before 8.0 it takes undefined for null."""
    key = column.key
    look_alikes = aliases(column.type.decoding.holds & {BsonType.ARRAY, BsonType.UNDEFINED})
    if not look_alikes:
        return Match({key: {"$eq" if wanted else "$ne": None}})
    if wanted:
        return Match({key: {"$eq": None, "$not": {"$type": look_alikes}}})
    return Match({"$or": [{key: {"$ne": None}}, {key: {"$type": look_alikes}}]})
