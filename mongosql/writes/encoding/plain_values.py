"""Parameter values that DuckDB's cast to their column would leave as they are.

A statement whose values are all plain needs no DuckDB. Every other value goes through `values.py`,
which also defines what the functions here must return.
"""

import math
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from typing import Any

from mongosql.pushdown.mql.constants import PLAIN
from mongosql.schema import ZONED, Kind, Type
from mongosql.sql.literals import literal_value
from mongosql.writes.encoding.target_column import TargetColumn

_KEYWORDS = {"NULL": None, "TRUE": True, "FALSE": False}
_EXACT_DIGITS = 15  # DuckDB turns a decimal of so many digits into the nearest double.

Convert = Callable[[Any], Any]


class _NotPlain(Exception):
    """DuckDB must cast the value."""


class PlainRow:
    """Gives the values of a row in which each SQL expression is a parameter or a literal."""

    def __init__(self, columns: Sequence[TargetColumn], texts: Sequence[str]) -> None:
        self._cells = [
            (text[1:].lower() if text[0] == "$" else None, _constant(text), _for_column(column))
            for column, text in zip(columns, texts, strict=True)
        ]

    def __call__(self, parameters: Mapping[str, Any]) -> list[Any] | None:
        """The values as the columns' encoders take them, or None if any is not plain."""
        try:
            return [
                convert(parameters[name] if name else constant)
                for name, constant, convert in self._cells
            ]
        except (KeyError, _NotPlain):  # A KeyError comes of an expression such as `$1 + 1`.
            return None


def _constant(sql: str) -> object:
    """The value of a literal. Any other expression gives an object that no column takes."""
    value = literal_value(sql)
    return _KEYWORDS.get(sql.upper(), object()) if value is None else value


def _refuse(value: Any) -> Any:
    raise _NotPlain


def _for_column(column: TargetColumn) -> Convert:
    if column.json_of or column.binaries or (column.declared and column.declared.identity):
        return _refuse
    convert = _for_type(column.type, column.declared is not None)
    if column.required:
        return convert
    return lambda value: None if value is None else convert(value)


def _for_type(type: Type, is_declared: bool) -> Convert:
    if not type.decoding.holds:  # The first value decides such a column's type.
        return _refuse
    if type.kind is Kind.LIST and type.element:
        return _list(_for_type(type.element, is_declared))
    if type.kind is Kind.INTEGER:
        low, high = type.bounds
        return lambda value: (
            value if value.__class__ is int and low <= value <= high else _refuse(0)
        )
    if type.kind is Kind.DECIMAL:
        return lambda value: _decimal(value, type if is_declared else None)
    if type.name == "TIMESTAMP" and type.zone:  # DuckDB gives an instant its local time.
        return lambda value: _refuse(0) if _is_aware(value) else _timestamp(value)
    return _BY_NAME.get(type.name, _refuse)


def _list(convert: Convert) -> Convert:
    def of(items: Any) -> list[Any]:
        # DuckDB first gives all items one type, which changes the scale of decimals.
        if type(items) is not list or Decimal in map(type, items):
            raise _NotPlain
        return [None if item is None else convert(item) for item in items]

    return of


def _as_given(kind: type) -> Convert:
    return lambda value: value if type(value) is kind else _refuse(value)


def _is_short(value: Any, digits: int) -> bool:
    """Whether it is a decimal that DuckDB takes as it is, with at most so many digits."""
    if type(value) is not Decimal or not value.is_finite() or (value.is_signed() and not value):
        return False
    _, given, exponent = value.as_tuple()
    return len(given) <= digits and -digits <= int(exponent) <= 0


def _double(value: Any) -> float:
    is_plain = PLAIN["DOUBLE"](value) or _is_short(value, _EXACT_DIGITS)
    return float(value) if is_plain and not math.isnan(value) else _refuse(value)


def _decimal(value: Any, declared: Type | None) -> Decimal:
    """An inferred column takes a decimal with its own scale."""
    if not _is_short(value, 18):
        raise _NotPlain
    if declared is None:
        return value  # type: ignore[no-any-return]
    sign, digits, exponent = value.as_tuple()
    padding = declared.scale + exponent
    if padding < 0 or len(digits) + padding > declared.precision:
        raise _NotPlain
    return Decimal((sign, (*digits, *[0] * padding), -declared.scale))


def _timestamp(value: Any) -> date:
    """Python's first and last years are not plain, since their ends are DuckDB's infinities."""
    if type(value) not in (date, datetime) or not 1 < value.year < 9999:
        raise _NotPlain
    return value.astimezone(UTC).replace(tzinfo=None) if _is_aware(value) else value  # type: ignore[no-any-return]


def _is_aware(value: Any) -> bool:
    return type(value) is datetime and value.tzinfo is not None


_BY_NAME: dict[str, Convert] = {
    "BOOLEAN": _as_given(bool),
    "VARCHAR": _as_given(str),
    "BLOB": _as_given(bytes),
    "DOUBLE": _double,
    "TIMESTAMP": _timestamp,
    ZONED: lambda value: _timestamp(value) if _is_aware(value) else _refuse(value),
    "DATE": lambda value: _timestamp(_as_given(date)(value)),
    "UUID": lambda value: str(_as_given(uuid.UUID)(value)),
}
