"""Extended JSON to and from BSON, including the deprecated types that PyMongo would convert."""

import json
import uuid
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from bson import Binary, Decimal128, json_util

from mongosql.errors import DataError
from mongosql.scan.bson import compiled, text
from mongosql.scan.bson.elements import InvalidText
from mongosql.scan.cursors.wire import EXTENDED_JSON, JSON_FAULTS
from mongosql.schema import BsonType
from mongosql.writes.encoding.documents import StoredValue, as_stored


class Fraction(float):
    """A plain JSON number that is not an integer, which keeps the digits it was written with."""

    digits: str

    def __new__(cls, digits: str) -> "Fraction":
        number = super().__new__(cls, digits)
        number.digits = digits
        return number


class Int32(int):
    """A number that was written as {"$numberInt": ...}."""


def _object(pairs: list[tuple[str, Any]]) -> Any:
    members = dict(pairs)
    if "$ref" in members and "$dbPointer" not in members:  # A DBRef is an ordinary document.
        return members
    if len(pairs) == 1:
        match pairs[0]:
            case "$undefined", True:
                return StoredValue(BsonType.UNDEFINED, b"")
            case "$symbol", str(name):
                return StoredValue(BsonType.SYMBOL, as_stored(name).data)
            case "$dbPointer", {"$ref": str(name), "$id": target}:
                return StoredValue(BsonType.DB_POINTER, as_stored(name).data + target.binary)
            case "$numberInt", str(digits):
                return Int32(digits)
    return json_util.object_hook(members, EXTENDED_JSON)


DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=Fraction, parse_constant=Fraction)


def loads(json_text: str) -> Any:
    """Parse to PyMongo's values, or to a `StoredValue` for a type that PyMongo lacks."""
    try:
        return DECODER.decode(json_text)
    except JSON_FAULTS:
        raise DataError(f"A JSON value is not valid Extended JSON: {json_text[:100]}.") from None


def from_python(value: Any) -> str:
    """Extended JSON for a Python value, or for one of NumPy's."""
    return json.dumps(value, default=_wrapped)


def _wrapped(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, date) and not isinstance(value, datetime):
        value = datetime.combine(value, time())
    elif isinstance(value, uuid.UUID):
        value = Binary.from_uuid(value)
    try:
        value = Decimal128(value) if isinstance(value, Decimal) else value
        return json_util.default(value, json_util.CANONICAL_JSON_OPTIONS)
    except (TypeError, ArithmeticError):
        raise DataError(f"BSON cannot hold the {type(value).__name__} {value!r:.100}.") from None


def as_element(json_text: str) -> bytes | None:
    """The type byte and the BSON of a value, or None if it is not valid."""
    try:
        return as_stored({"": loads(json_text)}).data[4:-1].replace(b"\0", b"", 1)
    except (*JSON_FAULTS, DataError, RecursionError):
        return None


def as_line(document: bytes) -> bytes:
    """A document as canonical Extended JSON. Raises if the text would not read back unchanged."""
    line = compiled.as_canonical(document) if compiled.AVAILABLE else None
    return line or f"{_checked(document)}\n".encode()


def _checked(document: bytes) -> str:
    try:
        written = text.as_json(BsonType.OBJECT, document, canonical=True)
        if b"$" not in document:
            return written
    except InvalidText:
        written = ""
    for key, value in StoredValue(BsonType.OBJECT, document).members.items():
        member = as_stored({key: value})
        try:
            read = as_stored(loads(text.as_json(member.tag, member.data, canonical=True)))
        except (InvalidText, DataError):
            read = None
        if read != member:
            raise DataError(
                f'Extended JSON cannot express the field "{key}", since it has a key that would be'
                " read as the name of a type, or text that is not valid UTF-8."
            )
    return written
