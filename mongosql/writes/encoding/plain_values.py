"""Parameter values that DuckDB's cast to their column would leave as they are.

A statement whose values are all plain needs no DuckDB. Every other value goes through `values.py`,
which also defines what the functions here must return.
"""

import functools
import math
import re
import uuid
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime
from decimal import Decimal
from operator import itemgetter
from typing import Any

import duckdb

from mongosql.errors import Error
from mongosql.pushdown.mql.constants import PLAIN
from mongosql.schema import ZONED, Kind, Type
from mongosql.sql import query_tree
from mongosql.sql.literals import literal_value
from mongosql.sql.syntax import Syntax
from mongosql.writes.encoding.target_column import TargetColumn

_KEYWORDS = {"NULL": None, "TRUE": True, "FALSE": False}
_PARAMETER = re.compile(r"\$\w+")
_CONSTRUCTOR = re.compile(r"[\[{]|(main\.)?(list_value|struct_pack)\(", re.IGNORECASE)
_MAX_TEXT = 1000  # characters of a constructor
_EXACT_DIGITS = 15  # DuckDB turns a decimal of so many digits into the nearest double.

Convert = Callable[[Any], Any]


class _NotPlain(Exception):
    """DuckDB must cast the value."""


class PlainRow:
    """Gives the values of a row of parameters, literals, and lists and STRUCTs made of those."""

    def __init__(self, columns: Sequence[TargetColumn], texts: Sequence[str]) -> None:
        self._cells = [
            (_reader(text), _for_column(column))
            for column, text in zip(columns, texts, strict=True)
        ]

    def __call__(self, parameters: Mapping[str, Any]) -> list[Any] | None:
        """The values as the columns' encoders take them, or None if any is not plain."""
        try:
            return [convert(read(parameters)) for read, convert in self._cells]
        except _NotPlain:
            return None


def _reader(sql: str) -> Convert:
    """A function from the parameters to the expression's value."""
    if _PARAMETER.fullmatch(sql):
        return itemgetter(sql[1:].lower())
    if (value := literal_value(sql)) is not None:
        return lambda _: value
    if (keyword := sql.upper()) in _KEYWORDS:
        return lambda _: _KEYWORDS[keyword]
    return _constructor(sql) if _CONSTRUCTOR.match(sql) and len(sql) <= _MAX_TEXT else _refuse


@functools.lru_cache(256)
def _constructor(sql: str) -> Convert:
    def read(node: Syntax) -> Convert:
        function, arguments = node.get("function_name"), node.get("arguments", ())
        if function == "list_value":
            items = [read(each["expression"]) for each in arguments]
            return lambda parameters: [item(parameters) for item in items]
        if function == "struct_pack":
            members = {each["name"]: read(each["expression"]) for each in arguments}
            return lambda parameters: {name: of(parameters) for name, of in members.items()}
        if node["class"] == "PARAMETER":
            return itemgetter(node["identifier"].lower())
        is_literal = node["class"] == "CONSTANT"
        return _reader(query_tree.expression_sql(node)) if is_literal else _refuse

    try:
        return read(query_tree.read_expression(sql))
    except (duckdb.Error, Error):  # The general path reports it.
        return _refuse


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
        # DuckDB first gives all items one type, which changes the scale of decimals.
        has_decimals = any(inner.kind is Kind.DECIMAL for inner in type.walk())
        return _refuse if has_decimals else _list(_for_type(type.element, is_declared))
    if type.kind is Kind.STRUCT:
        return _struct({field.name: _for_type(field.type, is_declared) for field in type.fields})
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
        if type(items) is not list or Decimal in map(type, items):
            raise _NotPlain
        return [None if item is None else convert(item) for item in items]

    return of


def _struct(members: dict[str, Convert]) -> Convert:
    names = None if members.keys() == {"key", "value"} else list(members)  # DuckDB may see a MAP.

    def of(given: Any) -> dict[str, Any]:
        if type(given) is not dict or list(given) != names:
            raise _NotPlain
        return {k: None if value is None else members[k](value) for k, value in given.items()}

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
