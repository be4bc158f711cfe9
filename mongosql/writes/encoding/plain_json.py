"""Converts plain JSON values to the BSON types that a table's fields hold.

JSON has no dates, bytes or ObjectIds, so exported CSV and JSON Lines files spell them as strings.
"""

import base64
import contextlib
from datetime import datetime
from decimal import Decimal
from typing import Any

from mongosql.errors import DataError
from mongosql.inference.shape import Shape
from mongosql.schema import BsonType, Kind, Type
from mongosql.writes.encoding.documents import nest
from mongosql.writes.encoding.encoders import encoder
from mongosql.writes.encoding.extended_json import Fraction

_PLAIN = (dict, list, str, int, bool, Fraction)
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")


class _ExtendedJsonFound(Exception):
    """The value is Extended JSON, in which a string is always a string."""


def with_field_types(value: Any, type: Type, shape: Shape) -> Any:
    """Convert a parsed JSON value to its field's BSON types.

    A value that uses Extended JSON anywhere outside a JSON column is returned unchanged.
    """
    try:
        return _converted(value, type, shape)
    except _ExtendedJsonFound:
        return value


def _converted(value: Any, type: Type | None, shape: Shape) -> Any:
    if value is None or (type and type.kind is Kind.JSON):
        return value
    if value.__class__ not in _PLAIN:
        raise _ExtendedJsonFound
    if isinstance(value, dict):
        return _document(value, type, shape)
    if isinstance(value, list):
        return [_converted(item, type and type.element, shape.items or Shape()) for item in value]
    if type and not isinstance(value, bool):
        # A value that does not convert is stored as written.
        with contextlib.suppress(ValueError, DataError):
            return (
                _text(value, type, shape) if isinstance(value, str) else _number(value, type, shape)
            )
    return value


def _document(members: dict[str, Any], type: Type | None, shape: Shape) -> dict[str, Any]:
    pairs = []
    for key, value in members.items():
        field = type and type.field(key)
        field = field if field and field.name == key else None
        path = field.path if field else (key,)
        known = shape.at(path)
        if value is not None or (known.nullable and len(path) == 1):
            inner = field.type if field else type and type.element
            pairs.append((path, _converted(value, inner, known)))
    return nest(pairs)


def _text(text: str, type: Type, shape: Shape) -> Any:
    if type.kind is Kind.TIMESTAMP:
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(text)
    if type.kind is Kind.BLOB:
        return base64.b64decode(text, validate=True)
    if type.kind is Kind.DOUBLE and text in _NOT_FINITE:
        return float(text)
    encode = encoder(type, shape) if type.kind in (Kind.TEXT, Kind.TIMESTAMP) else None
    return encode(text) if encode else text


def _number(number: int | Fraction, type: Type, shape: Shape) -> Any:
    whole = isinstance(number, int)
    exact = type.kind is Kind.DECIMAL and BsonType.DOUBLE not in shape.tags
    if (exact or (whole and type.kind is Kind.INTEGER)) and (encode := encoder(type, shape)):
        return encode(number if isinstance(number, int) else Decimal(number.digits))
    return number
