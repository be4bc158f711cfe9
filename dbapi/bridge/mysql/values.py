"""`Value`: an expression as DuckDB SQL, with the type that MySQL gives it."""

import math
import re
from collections import Counter
from dataclasses import dataclass, replace
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NoReturn

from mongosql.errors import NotSupportedError
from mongosql.sql.duckdb_parser import evaluate
from mongosql.sql.text import literal

MAX_DIGITS = 38  # of a DECIMAL in DuckDB; MySQL has 65
SHORT_SQL = 80  # characters of an operand that a template may repeat
MAX_SQL = 2**23  # characters of one expression
UNKNOWN_VALUE = object()

_OPERAND = re.compile(r"@(\d+)")


class Kind(Enum):
    """MySQL's kinds of value, each with the DuckDB type that stands for it."""

    NULL = "VARCHAR "  # The literal, which takes any type.
    BOOL = "BOOLEAN"  # A condition, which MySQL takes for the integer 0 or 1.
    INT = "BIGINT"
    DECIMAL = "DECIMAL"  # Also BIGINT UNSIGNED.
    DOUBLE = "DOUBLE"
    TEXT = "VARCHAR"
    BINARY = "BLOB"
    DATE = "DATE"
    DATETIME = "TIMESTAMP"
    TIME = "INTERVAL"  # MySQL's TIME may be negative, or longer than a day.
    JSON = "JSON"
    OTHER = ""  # Only DuckDB knows it, as for the result of a function that MySQL lacks.


WHOLE = frozenset({Kind.BOOL, Kind.INT})
EXACT = WHOLE | {Kind.DECIMAL}
NUMBERS = EXACT | {Kind.DOUBLE}
DATES = frozenset({Kind.DATE, Kind.DATETIME})
TEMPORAL = DATES | {Kind.TIME}
STRINGS = frozenset({Kind.TEXT, Kind.BINARY, Kind.JSON, Kind.OTHER})


@dataclass(frozen=True)
class Value:
    """A translated expression. Its SQL can be an operand without further parentheses."""

    sql: str
    kind: Kind
    scale: int = 0  # The digits after the point that MySQL shows, of a decimal or a time.
    digits: int = 0  # Those that a decimal has in DuckDB. An average has more than it shows.
    is_constant: bool = False
    is_volatile: bool = False  # Each evaluation may give another value.
    is_column: bool = False
    is_parameter: bool = False  # A string for a `?`. It takes the type that its place calls for.
    is_wide: bool = False  # A decimal made from a parameter, of which MySQL shows 30 places.
    is_coercible: bool = False  # A text that no column's text went into, nor a COLLATE.
    literal: Any = UNKNOWN_VALUE  # The Python value of a constant that has been computed.
    origin: "Value | None" = None  # The same value before a conversion that has lost nothing.


def unsupported(what: str) -> NoReturn:
    raise NotSupportedError(f"The bridge cannot translate {what}.")


def decimal_type(digits: int) -> str:
    if digits >= MAX_DIGITS:
        unsupported(f"a decimal with {digits} digits after the point")
    return f"DECIMAL({MAX_DIGITS}, {digits})"


def build(kind: Kind, template: str, *operands: Value, scale: int = 0, digits: int = -1) -> Value:
    """Fills a template, in which `@0`, `@1` and so on stand for the operands, and `@*` lists all.

    After a leading `!`, the result is NULL if any operand is. A long or volatile operand that the
    template repeats is computed once, as the argument of a lambda.
    """
    if "@*" in template:
        template = template.replace("@*", ", ".join(f"@{at}" for at in range(len(operands))))
    if template.startswith("!"):
        template = template[1:]
        unsure = [at for at, each in enumerate(operands) if each.literal in (UNKNOWN_VALUE, None)]
        if unsure:
            known = " AND ".join(f"@{at} IS NOT NULL" for at in unsure)
            template = f"CASE WHEN {known} THEN {template} END"
    uses = Counter(map(int, _OPERAND.findall(template)))
    texts = {at: operands[at].sql for at in uses}
    if any(
        uses[at] > 1 and (len(texts[at]) > SHORT_SQL or operands[at].is_volatile) for at in uses
    ):
        bound = {
            at: sql
            for at, sql in texts.items()
            if operands[at].literal is UNKNOWN_VALUE or len(sql) > SHORT_SQL
        }
        members = ", ".join(f"m{at} := {sql}" for at, sql in bound.items())
        texts |= {at: f"__v['m{at}']" for at in bound}
        body = _OPERAND.sub(lambda found: texts[int(found[1])], template)
        sql = f"list_transform([struct_pack({members})], lambda __v: {body})[1]"
    else:
        sql = _OPERAND.sub(lambda found: texts[int(found[1])], template)
    if len(sql) > MAX_SQL:
        unsupported("an expression that is so long or so deeply nested")
    return Value(
        f"({sql})",
        kind,
        scale,
        scale if digits < 0 else digits,
        is_constant=kind is not Kind.OTHER and all(each.is_constant for each in operands),
        is_volatile=any(each.is_volatile for each in operands),
        is_coercible=all(each.is_coercible for each in operands if each.kind in STRINGS),
    )


def like(model: Value, template: str, *operands: Value) -> Value:
    """Builds a value of the same type as `model`."""
    return build(model.kind, template, *operands, scale=model.scale, digits=model.digits)


def null(kind: Kind = Kind.NULL, scale: int = 0) -> Value:
    type = decimal_type(scale) if kind is Kind.DECIMAL else kind.value
    sql = "NULL" if kind in (Kind.NULL, Kind.OTHER) else f"(NULL::{type})"
    return Value(sql, kind, scale, scale, is_constant=True, literal=None)


def constant(value: Any) -> Value:
    """A Python value as a literal. Text is quoted, so it can never become SQL."""
    if value is None:
        return null()
    if isinstance(value, str) and not value.isascii() and re.search("[\udc80-\udcff]", value):
        value = value.encode(errors="surrogateescape")
    if isinstance(value, time):
        value = datetime.combine(date.min, value) - datetime.min
    if isinstance(value, int) and not -(2**63) <= value < 2**63:
        value = Decimal(value)
    sql, kind, scale = _literal(value)
    sql = f"({sql})" if sql.startswith("-") else sql
    is_text = kind is Kind.TEXT
    return Value(sql, kind, scale, scale, is_constant=True, is_coercible=is_text, literal=value)


def _literal(value: Any) -> tuple[str, Kind, int]:
    match value:
        case bool():
            return str(value).upper(), Kind.BOOL, 0
        case int():
            return str(value), Kind.INT, 0
        case Decimal() if value.is_finite() and abs(value.adjusted()) < 2 * MAX_DIGITS:
            text = f"{value:f}"
            if len(text.lstrip("-").replace(".", "")) > MAX_DIGITS:
                unsupported(f"a decimal of more than {MAX_DIGITS} digits")
            scale = len(text.partition(".")[2])
            return text if scale else f"({text}::{decimal_type(0)})", Kind.DECIMAL, scale
        case float() | Decimal():
            text = repr(float(value))
            if not math.isfinite(value):
                return f"('{text}'::DOUBLE)", Kind.DOUBLE, 0
            return text if "e" in text else f"{text}e0", Kind.DOUBLE, 0
        case str():
            pieces = " || chr(0) || ".join(map(literal, value.split("\0")))
            return f"({pieces})" if "\0" in value else pieces, Kind.TEXT, 0
        case bytes():
            return f"from_hex('{value.hex()}')", Kind.BINARY, 0
        case datetime():
            return f"(TIMESTAMP '{value}')", Kind.DATETIME, 6 if value.microsecond else 0
        case date():
            return f"(DATE '{value}')", Kind.DATE, 0
        case timedelta():
            micros = value // timedelta(microseconds=1)
            return f"to_microseconds({micros})", Kind.TIME, 6 if value.microseconds else 0
    unsupported(f"a value of the type {type(value).__name__}")


def folded(value: Value) -> Value:
    """A constant as a literal, which the planner can send to an index. Any other value stays."""
    if not value.is_constant or value.literal is not UNKNOWN_VALUE or value.kind is Kind.JSON:
        return value
    if (row := evaluate(value.sql)) is None:  # It fails, but may be in a branch that is not taken.
        return value
    if row[0] is None:
        return null(value.kind, value.scale)
    if row[0] in (datetime.min, datetime.max):  # Python has no infinite time.
        return value
    return replace(constant(row[0]), kind=value.kind, scale=value.scale, origin=value.origin)


def required(value: Value, what: str) -> Any:
    """The Python value of an argument that the translation must know."""
    if (known := folded(value).literal) is UNKNOWN_VALUE:
        unsupported(f"{what} that is not a constant")
    return known


def of_column(sql: str, type: str) -> Value:
    """A column that has the given DuckDB type."""
    stored = Value(sql, Kind.OTHER, is_column=True)
    if found := re.fullmatch(r"DECIMAL\(\d+, ?(\d+)\)", type):
        return replace(stored, kind=Kind.DECIMAL, scale=int(found[1]), digits=int(found[1]))
    kind, template = _COLUMNS.get(type.partition("(")[0], (Kind.OTHER, ""))
    scale = 6 if kind in (Kind.DATETIME, Kind.TIME) else 0
    if not template:
        return replace(stored, kind=kind, scale=scale)
    return replace(build(kind, template, stored, scale=scale), origin=stored, is_column=True)


_COLUMNS = {
    **{kind.value: (kind, "") for kind in Kind if kind not in (Kind.NULL, Kind.TIME)},
    **dict.fromkeys(["TINYINT", "SMALLINT", "INTEGER"], (Kind.INT, "")),
    **dict.fromkeys(["UTINYINT", "USMALLINT", "UINTEGER"], (Kind.INT, "@0::BIGINT")),
    **dict.fromkeys(["UBIGINT", "HUGEINT"], (Kind.DECIMAL, f"@0::{decimal_type(0)}")),
    **dict.fromkeys(["UUID", "ENUM"], (Kind.TEXT, "@0::VARCHAR")),
    **dict.fromkeys(
        ["TIMESTAMP WITH TIME ZONE", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"],
        (Kind.DATETIME, "@0::TIMESTAMP"),
    ),
    "FLOAT": (Kind.DOUBLE, "@0::DOUBLE"),
    "TIME": (Kind.TIME, "to_microseconds(epoch_us(@0))"),
}
