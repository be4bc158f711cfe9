"""Encodes SQL values as the BSON types that their field already holds."""

import re
import uuid
from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

from bson import Binary, DatetimeMS, Decimal128, Int64
from bson.binary import UuidRepresentation
from duckdb.sqltypes import DuckDBPyType

from mongosql import schema
from mongosql.errors import DataError
from mongosql.inference.declared import column_type
from mongosql.inference.shape import Shape
from mongosql.pushdown.mql.comparisons import stored_forms
from mongosql.schema import INT64, INTEGERS, BsonType, Field, Kind, Type
from mongosql.sql.duckdb_parser import milliseconds
from mongosql.sql.text import quote
from mongosql.writes.encoding import extended_json
from mongosql.writes.encoding.documents import nest

Encoder = Callable[[Any], Any]  # An encoder is never called with None.

_NUMBERS = (Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL)
_CONTAINERS = (Kind.STRUCT, Kind.LIST, Kind.MAP)
_FRACTIONS = ("decimal", "double", "float")
# Values that BSON has a type for, and that are therefore never stored as their text.
_OWN_TYPES = {"boolean", "tinyint", "smallint", "integer", "bigint", "uuid", "blob", *_FRACTIONS}
_OWN_TYPES |= {"date", "timestamp", "timestamp with time zone"}
_WHOLE = re.compile(r"-?(0|[1-9]\d{0,17})")


def may_lose_data(type: Type) -> bool:
    """Whether a cast to this inferred type could lose part of a value that the field can store."""
    return any(
        t.kind in (Kind.INTEGER, Kind.DECIMAL, *_CONTAINERS)
        or not t.decoding.holds
        or holds_several_types(t)
        for t in type.walk()
    )


def holds_several_types(type: Type) -> bool:
    """Whether the type was inferred as text or JSON only because its field holds several types."""
    return type.kind is Kind.JSON or bool(type.decoding.kinds)


def accommodating(type: Type, given: DuckDBPyType, is_moved: bool = False) -> Type:
    """Widen an inferred type to fit the `given` type, since inference only reflects past values.

    Numbers that may be stored ones, as `is_moved` says, are not cast at all.
    """
    if not type.decoding.holds and given.id != "null":
        return storable(given)
    if type.kind in _CONTAINERS and str(given) == "JSON":  # A cast would drop or convert parts.
        return schema.JSON
    if holds_several_types(type) and given.id in _OWN_TYPES:
        return column_type(given)
    if type.kind in (Kind.INTEGER, Kind.DECIMAL) and given.id in _FRACTIONS:
        return column_type(given)
    if is_moved and type.kind in _NUMBERS and given.id in ("bigint", *_FRACTIONS):
        return column_type(given)
    if type.kind is Kind.DECIMAL and given.id == "varchar":
        return schema.VARCHAR
    if type.kind is Kind.LIST and type.element and given.id in ("list", "array"):
        return replace(
            type, element=accommodating(type.element, _members(given)["child"], is_moved)
        )
    if type.kind is Kind.STRUCT and given.id == "struct":
        return schema.struct(
            replace(known, type=accommodating(known.type, inner, is_moved))
            if (known := type.field(name))
            else Field(name, (name,), storable(inner))
            for name, inner in _members(given).items()
        )
    return type


def storable(given: DuckDBPyType) -> Type:
    """The type of a new column for values of the `given` type."""
    if given.id == "null":
        return schema.VARCHAR
    return schema.JSON if '"NULL"' in str(given) else column_type(given)


def _members(type: DuckDBPyType) -> dict[str, DuckDBPyType]:
    return {name: inner for name, inner in type.children if isinstance(inner, DuckDBPyType)}


def transport(type: Type) -> str:
    """The SQL type to which values are cast before they reach the encoder."""
    if type.kind is Kind.STRUCT:
        return f"STRUCT({', '.join(f'{quote(f.name)} {transport(f.type)}' for f in type.fields)})"
    if type.element:
        inner = transport(type.element)
        return f"{inner}[]" if type.kind is Kind.LIST else f"MAP(VARCHAR, {inner})"
    return "VARCHAR" if type.kind is Kind.TEXT else type.sql


def encoder(type: Type, shape: Shape) -> Encoder | None:
    """The function that converts a column's values for PyMongo, or None if none is needed."""
    if type.kind in _NUMBERS:
        return _number(type, shape)
    if type.kind is Kind.TEXT:
        if type.name == "UUID":
            return _uuid(0 if shape.has_standard_uuids else type.decoding.legacy_uuids)
        return _text(shape.tags) if type.name == "VARCHAR" else None
    if type.kind is Kind.TIMESTAMP:
        return _epoch(type.decoding.epoch, shape) if type.decoding.epoch else as_datetime
    if type.kind is Kind.JSON:
        return extended_json.loads
    if type.kind is Kind.STRUCT:
        return _document(type, shape)
    if type.element is None:
        return None
    inner = encoder(
        type.element,
        (shape.items if type.kind is Kind.LIST else shape.values or shape.others) or Shape(),
    )
    if inner is None:
        return None
    if type.kind is Kind.LIST:
        return lambda items: [None if item is None else inner(item) for item in items]
    return lambda items: {k: None if item is None else inner(item) for k, item in items.items()}


def _document(type: Type, shape: Shape) -> Encoder:
    members = [(f, shape.at(f.path), encoder(f.type, shape.at(f.path))) for f in type.fields]

    def encode(value: dict[str, Any]) -> dict[str, Any]:
        return nest(
            (field.path, item if item is None or not inner else inner(item))
            for field, known, inner in members
            if (item := value[field.name]) is not None or known.nullable
        )

    return encode


def _number(type: Type, shape: Shape) -> Encoder | None:
    tags = shape.tags & schema.NUMBERS
    if shape.tags - schema.NUMBERS and not tags and type.kind is Kind.DECIMAL:
        return _fraction  # A literal such as 1.5, in a field that holds no numbers yet.
    if BsonType.DECIMAL in tags and not (type.kind is Kind.DOUBLE and BsonType.DOUBLE in tags):
        return _decimal
    if not tags and type.kind is Kind.DECIMAL:
        return _decimal
    if not tags <= INTEGERS and not (tags & INTEGERS and type.kind is Kind.INTEGER):
        return None if type.kind is Kind.DOUBLE else _fraction
    if not tags and type.kind is Kind.DOUBLE:
        return None
    whole = Int64 if tags == {BsonType.LONG} else int
    if type.kind is Kind.INTEGER and type.name not in ("HUGEINT", "UHUGEINT", "UBIGINT"):
        return None if whole is int else whole

    def encode(value: float) -> Any:
        if INT64[0] <= value <= INT64[1] and value == int(value):
            return whole(int(value))
        if type.kind is Kind.INTEGER:
            raise DataError(f"The number {value} does not fit BSON's 64-bit integer.")
        return _fraction(value)

    return encode


def _fraction(value: float | Decimal) -> float | Decimal128:
    """A double, unless that would be read back as another number."""
    double = float(value)
    return double if isinstance(value, float) or Decimal(repr(double)) == value else _decimal(value)


def _epoch(unit: int, shape: Shape) -> Encoder:
    whole = (
        Int64 if BsonType.LONG in shape.tags else float if BsonType.DOUBLE in shape.tags else int
    )

    def encode(value: date | str) -> Any:
        if isinstance(moment := as_datetime(value), DatetimeMS):
            raise DataError(f"An epoch holds the years 1 to 9999, and not {value}.")
        since = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.fromtimestamp(0, UTC)
        step = timedelta(milliseconds=unit)
        return since / step if since % step else whole(since // step)

    return encode


def _decimal(value: float | Decimal | str) -> Decimal128:
    try:
        number = Decimal(str(value))
        # DECIMAL(38, s) pads with zeros that BSON may have no room for.
        crowded = len(number.as_tuple().digits) > 34 and "." in f"{number:f}"
        return Decimal128(f"{number:f}".rstrip("0") if crowded else number)
    except ArithmeticError:
        raise DataError(
            f"{value} is not a number of at most 34 digits, as BSON's decimal is."
        ) from None


def _uuid(legacy_representation: int) -> Encoder:
    representation = legacy_representation or UuidRepresentation.STANDARD
    return lambda text: Binary.from_uuid(uuid.UUID(str(text)), representation)


def _text(tags: set[BsonType]) -> Encoder | None:
    """The encoder for text.

    Text that spells a value of a type in the field, such as an ObjectId, is stored as that type.
    """
    wanted = (
        tags & {BsonType.OBJECT_ID, BsonType.UUID}
        if BsonType.STRING in tags
        else tags & schema.SCALARS
    )
    if not wanted:
        return None
    if wanted - INTEGERS == {BsonType.DECIMAL}:
        return _decimal

    def encode(text: str) -> Any:
        if wanted & INTEGERS and _WHOLE.fullmatch(text):
            return int(text)
        forms = stored_forms(text, frozenset(wanted - INTEGERS))
        return next((form for form in forms if not isinstance(form, str)), text)

    return encode


def as_datetime(value: date | str) -> datetime | DatetimeMS:
    if isinstance(value, str):  # Python has no date outside the years 1 to 9999.
        if (millis := milliseconds(value)) is None:
            raise DataError(f"BSON has no time {value}.")
        return DatetimeMS(millis)
    return value if isinstance(value, datetime) else datetime.combine(value, time())
