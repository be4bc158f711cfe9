"""MySQL's comparisons and arithmetic, and the common type of several values."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, time
from decimal import ROUND_HALF_UP, Decimal

from mongosql.dbapi.bridge.mysql.collations import collated
from mongosql.dbapi.bridge.mysql.conversions import (
    as_moment,
    exact_number,
    shown,
    to_binary,
    to_datetime,
    to_decimal,
    to_double,
    to_int,
    to_number,
    to_text,
    to_time,
    to_wide_int,
    typed,
    unquoted,
)
from mongosql.dbapi.bridge.mysql.values import (
    DATES,
    EXACT,
    NUMBERS,
    UNKNOWN_VALUE,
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

DIVISION_DIGITS = 4  # MySQL's div_precision_increment
MAX_PRODUCT_DIGITS = 18  # after the point, if a factor can give some up
MAX_SCALE = 30
UNSIGNED = 2**64

_TEMPORAL = {Kind.DATE: as_moment, Kind.DATETIME: to_datetime, Kind.TIME: to_time}
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def unify(values: Sequence[Value]) -> list[Value]:
    """Converts values to their common type, as for the results of CASE or the rows of a UNION."""
    values = typed(values)
    others = {value.kind for value in values if not value.is_parameter} - {Kind.NULL}
    if len(others) == 1 and (convert := _TEMPORAL.get(others.pop())):
        values = [convert(value) if value.is_parameter else value for value in values]
    kinds = {value.kind for value in values} - {Kind.NULL}
    scale = max((value.scale for value in values), default=0)
    if Kind.OTHER in kinds or not kinds:
        return [replace(value, kind=Kind.OTHER) if kinds else value for value in values]
    if kinds <= EXACT and Kind.DECIMAL in kinds:
        digits = max(value.digits for value in values)
        return [replace(to_decimal(value, digits), scale=scale) for value in values]
    if len(kinds) == 1:
        [kind] = kinds
        scale *= kind is not Kind.DOUBLE
        return [replace(null(kind) if v.kind is Kind.NULL else v, scale=scale) for v in values]
    if kinds <= NUMBERS:
        return list(map(to_int if kinds <= WHOLE else to_double, values))
    if kinds <= DATES | {Kind.TIME}:
        return [replace(to_datetime(value), scale=scale) for value in values]
    return list(map(to_binary if Kind.BINARY in kinds else to_text, values))


def comparable(left: Value, right: Value) -> tuple[Value, Value]:
    """Converts two operands as MySQL does before it compares them.

    Beside a column, a constant becomes a literal of the column's type where that is exact, so that
    the comparison can use an index.
    """
    left, right = typed([left, right])
    if left.kind is right.kind is Kind.TEXT:
        left, right = collated(left, right)
    if left.is_constant and not right.is_constant:
        right, left = comparable(right, left)
        return left, right
    if left.is_constant or not right.is_constant:
        return _converted(left, right)
    right = folded(right)
    known, stored = right.literal, left.origin
    if left.is_column and stored and isinstance(known, str) and _UUID.fullmatch(known):
        return stored, right
    if stored and left.is_column and left.kind is Kind.DATETIME:
        converted = _converted(left, right)
        return (stored, folded(converted[1])) if converted[0] is left else converted
    if left.kind in EXACT and right.kind in NUMBERS | {Kind.TEXT}:
        number = folded(to_number(right)).literal
        if number not in (None, UNKNOWN_VALUE) and (isinstance(number, int) or abs(number) < 2**53):
            if left.kind is Kind.BOOL and number in (0, 1):
                return left, constant(bool(number))
            if number == int(number):
                return to_number(left), constant(int(number))
            if left.kind is Kind.INT:
                return left, constant(number)
    converted = _converted(left, right)
    known = (right := folded(converted[1])).literal
    if left.kind is Kind.DATE and isinstance(known, datetime) and known.time() == time():
        return left, constant(known.date())
    return converted[0], right


def _beside_integers(column: Value, other: Value) -> Value:
    """Beside a column of integers, a constant that equals an integer as a double is that one."""
    is_inexact = other.kind in (Kind.TEXT, Kind.DOUBLE) and not other.is_parameter
    if not (column.is_column and column.kind is Kind.INT and is_inexact):
        return other
    known = folded(other).literal
    number = exact_number(known).literal if isinstance(known, str) else known
    if number in (None, UNKNOWN_VALUE) or not abs(number) < 2**63:
        return other
    whole = int(Decimal(number).to_integral_value(ROUND_HALF_UP))
    return constant(whole) if float(whole) == float(number) else other


def _beside(subject: Value, other: Value) -> Value:
    """An operand of a comparison of two. Beside a decimal, a constant text is a decimal too."""
    if subject.kind is Kind.DECIMAL and not subject.is_constant and other.kind is Kind.TEXT:
        return exact_number(known) if isinstance(known := folded(other).literal, str) else other
    return _beside_integers(subject, other)


def _converted(left: Value, right: Value) -> tuple[Value, Value]:
    if left.kind is not right.kind:
        left, right = unquoted(left), unquoted(right)
    kinds = {left.kind, right.kind}
    if kinds & {Kind.NULL, Kind.OTHER} or (len(kinds) == 1 and Kind.JSON not in kinds):
        return left, right
    if kinds & DATES and not kinds & NUMBERS:
        return _compared_date(left), _compared_date(right)
    if left.is_column and right.is_constant and left.kind in DATES | {Kind.TIME}:
        convert = to_time if left.kind is Kind.TIME else to_datetime
        if folded(convert(right)).literal is not None:
            return convert(left), convert(right)
    if kinds & NUMBERS:
        left, right = to_number(left), to_number(right)
        is_double = Kind.DOUBLE in (left.kind, right.kind)
        return (to_double(left), to_double(right)) if is_double else (left, right)
    if kinds == {Kind.JSON}:
        return left, right
    if any(each.kind is Kind.BINARY and not each.origin for each in (left, right)):
        return to_binary(left), to_binary(right)
    return to_text(left), to_text(right)


def _compared_date(value: Value) -> Value:
    """Text that is not a date comes before every date."""
    moment = to_datetime(value)
    if value.kind in DATES or folded(moment).literal not in (None, UNKNOWN_VALUE):
        return moment
    template = "CASE WHEN @0 IS NOT NULL THEN coalesce(@1, '-infinity'::TIMESTAMP) END"
    return like(moment, template, value, moment)


def compare(operator: str, left: Value, right: Value, is_case: bool = False) -> Value:
    if not is_case:
        left, right = _beside(right, left), _beside(left, right)
    if {left.kind, right.kind} == {Kind.DATE, Kind.TEXT}:  # MySQL drops the time of a text column.
        left, right = (
            build(Kind.DATE, "@0::DATE", _compared_date(each))
            if each.kind is Kind.TEXT and not each.is_constant
            else each
            for each in (left, right)
        )
    return build(Kind.BOOL, f"@0 {operator} @1", *comparable(left, right))


def joined(word: str, conditions: Sequence[Value]) -> Value:
    """Conditions joined by AND or OR."""
    return build(
        Kind.BOOL, f" {word} ".join(f"@{at}" for at in range(len(conditions))), *conditions
    )


def is_in(subject: Value, items: Sequence[Value]) -> Value:
    """Each item is compared by its own type. Those that convert the subject alike share one IN."""
    if len(items) == 1:
        return compare("=", subject, items[0])
    subject, *items = typed([subject, *items])
    if len({item.kind for item in items} - {Kind.NULL}) == 1:
        items = [_beside_integers(subject, item) for item in items]
    lists: dict[str, list[Value]] = {}
    for item in items:
        left, right = comparable(subject, item)
        lists.setdefault(left.sql, [left]).append(right)
    if len(lists) > 1 and subject.is_volatile:
        unsupported("IN with a random value and items of several types")
    tests = [
        build(Kind.BOOL, f"@0 IN ({', '.join(f'@{at}' for at in range(1, len(each)))})", *each)
        for each in lists.values()
    ]
    return joined("OR", tests)


def between(subject: Value, low: Value, high: Value) -> Value:
    """All three operands are compared as one type."""
    subject, low, high = typed([subject, low, high])
    low, high = _beside_integers(subject, low), _beside_integers(subject, high)
    kinds = {subject.kind, low.kind, high.kind}
    if Kind.TEXT in kinds and kinds & NUMBERS and kinds & DATES:
        unsupported("BETWEEN with a text, a number and a date")
    if Kind.TEXT in kinds and kinds & NUMBERS and subject.kind not in NUMBERS | DATES:
        subject, low, high = map(to_double, (subject, low, high))
    elif kinds & DATES and subject.kind is Kind.TEXT:
        subject = _compared_date(subject)
    (first, low), (second, high) = comparable(subject, low), comparable(subject, high)
    if first.sql == second.sql:
        return build(Kind.BOOL, "@0 BETWEEN @1 AND @2", first, low, high)
    return build(Kind.BOOL, "@0 >= @1 AND @2 <= @3", first, low, second, high)


def arithmetic(operator: str, left: Value, right: Value) -> Value:
    """One of + - * / % and DIV. A division by zero gives NULL."""
    left, right = map(
        to_number, typed([v if v.is_parameter else to_number(v) for v in (left, right)])
    )
    kinds = {left.kind, right.kind}
    divisor = "@1" if right.literal not in (UNKNOWN_VALUE, 0) else "nullif(@1, 0)"
    if Kind.OTHER in kinds:
        sign = "//" if operator == "DIV" else operator
        return build(Kind.OTHER, f"@0 {sign} {divisor if sign in '//%' else '@1'}", left, right)
    if operator == "DIV":
        if kinds == {Kind.INT}:
            return build(Kind.INT, f"@0::BIGINT // {divisor}", left, right)
        left, right = (to_decimal(v, 12) if v.kind is Kind.DOUBLE else v for v in (left, right))
        return build(Kind.INT, "@0::BIGINT", _scaled_quotient(left, right, 0))
    template = f"@0 {operator} {divisor if operator in '/%' else '@1'}"
    if Kind.DOUBLE in kinds:
        is_fixed = all(each.scale or each.kind in EXACT for each in (left, right))
        scale = is_fixed * (max(left.scale, right.scale) + DIVISION_DIGITS * (operator == "/"))
        return build(Kind.DOUBLE, template, to_double(left), to_double(right), scale=scale)
    if operator == "/" and left.is_wide:
        return _whole_quotient(left, right)
    if operator == "/":
        return shown(divide(left, right))
    if kinds == {Kind.INT}:
        return build(Kind.INT, template.replace("@0", "@0::BIGINT"), left, right)
    if operator == "*":
        if left.digits + right.digits > MAX_PRODUCT_DIGITS:
            left, right = _with_fewer_digits(left), _with_fewer_digits(right)
        scale, digits = min(left.scale + right.scale, MAX_SCALE), left.digits + right.digits
    else:
        scale, digits = max(left.scale, right.scale), max(left.digits, right.digits)
    decimal_type(digits)
    if operator == "%":
        remainder = build(Kind.INT, template, scaled(left, digits), scaled(right, digits))
        return replace(unscaled(remainder, digits), scale=scale)
    wide = template.replace("@0", f"@0::{decimal_type(left.digits)}")
    result = build(Kind.DECIMAL, wide, left, right, scale=scale, digits=digits)
    return replace(result, is_wide=left.is_wide or right.is_wide)


def _with_fewer_digits(value: Value) -> Value:
    """DuckDB's decimals are narrower than MySQL's, so an average gives up some hidden digits."""
    digits = value.scale + 5
    return replace(to_decimal(value, digits), scale=value.scale) if value.digits > digits else value


def scaled(value: Value, digits: int) -> Value:
    """An exact number as the HUGEINT of its digits, with at least all those after the point."""
    whole = f"(@0::{decimal_type(value.digits)} * {10**value.digits})" if value.digits else "@0"
    return build(Kind.INT, f"{whole}::HUGEINT * {10 ** (digits - value.digits)}", value)


def unscaled(whole: Value, digits: int) -> Value:
    factor = f" * {10**-digits:.{digits}f}" if digits else ""
    return build(Kind.DECIMAL, f"@0::{decimal_type(0)}{factor}", whole, scale=digits)


def _scaled_quotient(left: Value, right: Value, digits: int) -> Value:
    """The quotient as a HUGEINT with so many digits after the point. The rest is cut off."""
    places = max(right.digits, left.digits - digits)
    operands = scaled(left, digits + places), scaled(right, places)
    return build(Kind.INT, "@0 // nullif(@1, 0)", *operands)


def divide(left: Value, right: Value, hidden: int = 1) -> Value:
    """The quotient of two exact numbers, with so many more digits than MySQL shows."""
    scale = min(left.scale + DIVISION_DIGITS, MAX_SCALE)
    whole = _scaled_quotient(left, _with_fewer_digits(right), scale + hidden)
    return replace(unscaled(whole, scale + hidden), scale=scale)


def _whole_quotient(left: Value, right: Value) -> Value:
    """The quotient with all the digits that MySQL computes, which come in groups of nine."""
    groups = math.ceil(left.scale / 9) + math.ceil(right.scale / 9)
    digits = 9 * max(groups, math.ceil((left.scale + right.scale + DIVISION_DIGITS) / 9))
    return replace(unscaled(_scaled_quotient(left, right, digits), digits), is_wide=True)


def negate(value: Value) -> Value:
    value = to_number(value)
    if value.literal not in (None, UNKNOWN_VALUE) and value.digits == value.scale:
        return constant(-value.literal)
    return like(value, "-@0::BIGINT" if value.kind is Kind.INT else "-@0", value)


def unsigned(value: Value) -> Value:
    """The 64 bits of an integer, as a HUGEINT that is not negative."""
    return build(Kind.INT, f"(@0 % {UNSIGNED} + {UNSIGNED}) % {UNSIGNED}", to_wide_int(value))


def bitwise(template: str, *operands: Value) -> Value:
    if any(each.kind is Kind.BINARY and not each.origin for each in operands):
        unsupported("a bit operation on a binary string")
    if all(each.is_parameter for each in operands):
        unsupported("a bit operation on string parameters, which MySQL reads as bytes")
    known = (replace(each, is_parameter=False) for each in typed(operands))
    bits = build(Kind.INT, template, *map(unsigned, known))
    return build(Kind.DECIMAL, f"@0::{decimal_type(0)}", bits)


def result_of(value: Value) -> Value:
    """The value as a query returns it. A column keeps the type that it is stored with."""
    if value.kind is Kind.DOUBLE and value.scale:  # Only PI() has fixed digits, and passes them on.
        return like(value, f"round(@0, {value.scale})", value)
    if value.kind is Kind.JSON and not value.is_column:
        return like(value, "@0::JSON", to_text(value))
    return value.origin if value.is_column and value.origin else shown(value)
