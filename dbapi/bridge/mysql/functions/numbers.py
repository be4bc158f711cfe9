"""MySQL's numeric functions."""

from dataclasses import replace

from mongosql.dbapi.bridge.mysql.conversions import (
    to_decimal,
    to_double,
    to_int,
    to_number,
    to_text,
)
from mongosql.dbapi.bridge.mysql.functions.table import function, templates
from mongosql.dbapi.bridge.mysql.operators import UNSIGNED, arithmetic, scaled, unscaled, unsigned
from mongosql.dbapi.bridge.mysql.values import (
    MAX_DIGITS,
    UNKNOWN_VALUE,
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
# A cast to an integer rounds a half to the even neighbour, as C's rint does.
_RINT = "CASE WHEN abs(@0) < 4e15 THEN abs(@0)::BIGINT * if(@0 < 0, -1e0, 1e0) ELSE @0 END"
_ALIKE = ("SIN", "COS", "TAN", "COT", "ATAN", "EXP", "DEGREES", "RADIANS")  # as in DuckDB
_LN = "ln(CASE WHEN @{0} > 0 THEN @{0} END)"

_TEMPLATES = {
    **{f"{name}(double) -> double": f"{name.lower()}(@0)" for name in _ALIKE},
    "ASIN(double) -> double": "asin(CASE WHEN abs(@0) <= 1 THEN @0 END)",
    "ACOS(double) -> double": "acos(CASE WHEN abs(@0) <= 1 THEN @0 END)",
    "BIT_COUNT(unsigned) -> int": "bit_count(@0)::BIGINT",
    "ATAN ATAN2(double, double) -> double": "atan2(@0, @1)",
    "SQRT(double) -> double": "sqrt(CASE WHEN @0 >= 0 THEN @0 END)",
    "LN LOG(double) -> double": _LN.format(0),
    "LOG(double, double) -> double": f"{_LN.format(1)} / nullif({_LN.format(0)}, 0)",
    "LOG2(double) -> double": "log2(CASE WHEN @0 > 0 THEN @0 END)",
    "LOG10(double) -> double": "log10(CASE WHEN @0 > 0 THEN @0 END)",
    "POW POWER(double, double) -> double": "pow(@0, @1)",
    "SIGN(double) -> int": "sign(@0)::BIGINT",
}
templates(_TEMPLATES)
function("MOD", "%")(arithmetic)
function("PI")(lambda: build(Kind.DOUBLE, "pi()", scale=6))


@function("RAND")
def rand() -> Value:
    return Value("random()", Kind.DOUBLE, is_volatile=True)


@function("SLEEP")
def sleep(seconds: Value) -> Value:
    slept = build(Kind.INT, "(pg_sleep(@0) IS NOT NULL)::BIGINT", to_double(seconds))
    return replace(slept, is_constant=False, is_volatile=True)


@function("ABS")
def absolute(value: Value) -> Value:
    value = to_number(value)
    return like(value, "abs(@0)", value)


@function("FLOOR", "floor")
@function("CEIL CEILING", "ceil")
def to_whole_number(name: str, value: Value) -> Value:
    value = to_number(value)
    return value if value.kind is Kind.INT else build(value.kind, f"{name}(@0)", value)


@function("ROUND")
def round_half(value: Value, places: Value = ZERO) -> Value:
    return _rounded(False, value, places)


@function("TRUNCATE", True)
def _rounded(cuts: bool, value: Value, places: Value) -> Value:
    value = to_number(value)
    places = folded(to_int(places))
    known = places.literal
    if value.kind is Kind.OTHER:
        return build(Kind.OTHER, f"{'trunc' if cuts else 'round'}(@0, @1::INT)", value, places)
    if value.kind is Kind.DOUBLE:
        to_whole = "trunc(@0)" if cuts else _RINT
        if known == 0:
            return build(Kind.DOUBLE, to_whole, value)
        power = build(
            Kind.DOUBLE,
            "('1e' || CASE WHEN abs(@0) > 308 THEN 308 ELSE abs(@0) END)::DOUBLE",
            places,
        )
        moved = build(
            Kind.DOUBLE, "CASE WHEN @2 < 0 THEN @0 / @1 ELSE @0 * @1 END", value, power, places
        )
        back = "CASE WHEN isinf(@0) THEN @3 WHEN @2 < 0 THEN @0 * @1 ELSE @0 / @1 END"
        return build(Kind.DOUBLE, back, build(Kind.DOUBLE, to_whole, moved), power, places, value)
    if known is None:
        return null(value.kind)
    if known is not UNKNOWN_VALUE and known >= value.digits:
        return (
            value if value.digits == value.scale else replace(value, scale=min(known, value.scale))
        )
    dropped = (
        f"!('1' || repeat('0', least(greatest({value.digits} - @0, 0), {MAX_DIGITS - 1})))::HUGEINT"
    )
    unit = folded(build(Kind.INT, dropped, places))
    half = "" if cuts else " + sign(@0) * (@1 // 2)"
    whole = build(Kind.INT, f"(@0{half}) // @1 * @1", scaled(value, value.digits), unit)
    if value.kind is Kind.INT:
        return build(Kind.INT, "@0::BIGINT", whole)
    scale = value.scale if known is UNKNOWN_VALUE else max(known, 0)
    exact = unscaled(whole, value.digits)
    if known is UNKNOWN_VALUE:
        return replace(exact, scale=scale)
    return replace(to_decimal(exact, scale), scale=min(scale, value.scale))


@function("FORMAT")
def with_separators(value: Value, places: Value, locale: Value | None = None) -> Value:
    if locale and required(locale, "a locale") != "en_US":
        unsupported("FORMAT with another locale than en_US")
    if (count := required(to_int(places), "a number of digits in FORMAT")) is None:
        return null(Kind.TEXT)
    count = min(max(count, 0), 30)
    value = to_number(value)
    rounded = round_half(value, constant(count))
    text = to_text(to_decimal(rounded, count))
    sign = "@1 < 0" if value.kind is Kind.DOUBLE else "starts_with(@0, '-')"
    grouped = (
        f"CASE WHEN {sign} THEN '-' ELSE '' END || ltrim(reverse(regexp_replace(reverse("
        r"regexp_extract(@0, '\d+')), '(\d{3})', '\1,', 'g')), ',') || regexp_extract(@0, '\..*')"
    )
    return build(Kind.TEXT, grouped, text, value)


def in_base(number: Value, base: int) -> Value:
    """A HUGEINT from 0 to 2^64 as text. DuckDB's own function stops at 2^63."""
    digits = f"to_base((@0 // {base})::BIGINT, {base}) || to_base((@0 % {base})::BIGINT, {base})"
    return build(Kind.TEXT, rf"regexp_replace({digits}, '^0(.)', '\1')", number)


@function("CONV")
def convert_base(value: Value, source: Value, target: Value) -> Value:
    first, second = (required(to_int(base), "a base of CONV") for base in (source, target))
    if not all(base is not None and 2 <= abs(base) <= 36 for base in (first, second)):
        return null(Kind.TEXT)
    if first < 0 or value.kind is Kind.BINARY:
        unsupported("CONV of a signed number or a binary string")
    alphabet = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"[:first]
    text = build(Kind.TEXT, "upper(ltrim(nullif(@0, '')))", to_text(value))
    digits = rf"string_split('0' || regexp_extract(@0, '^[-+]?([{alphabet}]*)', 1), '')"
    numbers = f"list_transform({digits}, lambda __d: (strpos('{alphabet}', __d) - 1)::HUGEINT)"
    size = f"list_reduce({numbers}, lambda __n, __d: least(__n * {first} + __d, {UNSIGNED - 1}))"
    number = unsigned(build(Kind.INT, f"{size} * if(starts_with(@0, '-'), -1, 1)", text))
    if second > 0:
        return in_base(number, second)
    negated = in_base(build(Kind.INT, f"{UNSIGNED} - @0", number), -second)
    signed = f"CASE WHEN @0 < {UNSIGNED // 2} THEN @1 ELSE '-' || @2 END"
    return build(Kind.TEXT, signed, number, in_base(number, -second), negated)


@function("BIN", 2)
@function("OCT", 8)
def from_decimal(base: int, value: Value) -> Value:
    return convert_base(value, constant(10), constant(base))
