"""Which parameter values can share a query's result schema and plan."""

import uuid
from collections.abc import Hashable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery

MAX_KEY_TEXT = 1000  # characters of a value that is part of a key

# DuckDB gives all values of one of these classes the same SQL type.
_OF_ONE_TYPE = {type(None), bool, float, str, bytes, date, timedelta, uuid.UUID}


class _Unkeyed(Exception):
    """A value cannot be part of a cache key."""


def parameter_key(query: AnalyzedQuery, parameters: Mapping[str, Any]) -> Hashable | None:
    """The parameters' SQL types, and the values of those that count by value.

    It is None if these parameters cannot share anything with others.
    """
    by_value = query.parameters_by_value
    try:
        return frozenset(
            (name, _sql_type(value), _text(value) if name in by_value else "")
            for name, value in parameters.items()
        )
    except _Unkeyed:
        return None


def _text(value: Any) -> str:
    if len(text := repr(value)) > MAX_KEY_TEXT:
        raise _Unkeyed
    return text


def _sql_type(value: Any) -> Hashable:
    """Something that is equal for two values only if DuckDB gives them the same type."""
    kind = type(value)
    if kind in _OF_ONE_TYPE:
        return kind.__name__
    if kind is int:  # INTEGER, BIGINT, and ever wider types, of which some have no sign.
        bits = (value if value >= 0 else ~value).bit_length()
        return (int, bits > 32) if bits < 64 and bits != 32 else (int, bits, value < 0)
    if kind is Decimal:
        return Decimal, len(value.as_tuple().digits), value.as_tuple().exponent
    if kind in (datetime, time):
        return kind.__name__, value.tzinfo is None
    if kind is not list:
        raise _Unkeyed
    kinds = set(map(type, value))
    if kinds <= _OF_ONE_TYPE:
        return frozenset(kinds)
    return frozenset(map(_sql_type, [min(value), max(value)] if kinds == {int} else value))
