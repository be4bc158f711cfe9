"""The kinds of stored values, and the STRUCT as which a field of several kinds is read.

Such a field has no one SQL type. A query that only returns it sees text or JSON. A query that needs
it as some kind sees a STRUCT with a member for each reading, and each use takes one of those.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from enum import Enum

from mongosql import schema
from mongosql.schema import BsonType, Casts, Field, Kind, Steps, Type

STORED = "__stored"  # The value's type byte and its BSON.
SPELLING = "__spelling"  # A scalar as text.
JSON = "__json"  # Only a field that is returned as JSON has this member.
ITEMS = "__items"  # The readings of each item, if the items are scalars of one kind.
FIELD = "__field_"  # With a number, it names a member without values that tells the field.


class ValueKind(Enum):
    """The BSON types of each kind. Values of one kind can be compared with each other."""

    ARRAY = frozenset({BsonType.ARRAY})
    NUMBER = schema.NUMBERS
    TEXT = frozenset({BsonType.STRING, BsonType.SYMBOL, BsonType.OBJECT_ID})
    TIME = frozenset({BsonType.DATE, BsonType.TIMESTAMP})
    BOOLEAN = frozenset({BsonType.BOOL})
    BINARY = schema.BINARIES
    DOCUMENT = frozenset({BsonType.OBJECT})
    OTHER = frozenset[BsonType]()  # Such as a regular expression. No use can read it.

    @classmethod
    def of_tag(cls, tag: BsonType) -> ValueKind:
        return next((kind for kind in cls if tag in kind.value), cls.OTHER)

    @classmethod
    def of_type(cls, type: Type) -> ValueKind:
        if type.kind is not Kind.TEXT:
            return _BY_DECODER.get(type.kind, cls.OTHER)
        return {"UUID": cls.BINARY, "VARCHAR": cls.TEXT}.get(type.name, cls.OTHER)

    @property
    def member(self) -> str:
        """The reading with the values of this kind. That of ARRAY has others as lists of one."""
        return f"__{self}"

    @property
    def spelled_member(self) -> str:
        """The reading for an equality, which also has each string that plainly spells a value."""
        return f"__spelled_{self}"

    def __str__(self) -> str:
        return self.name.lower()


_BY_DECODER = {
    **dict.fromkeys([Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL], ValueKind.NUMBER),
    **dict.fromkeys([Kind.STRUCT, Kind.MAP], ValueKind.DOCUMENT),
    Kind.LIST: ValueKind.ARRAY,
    Kind.TIMESTAMP: ValueKind.TIME,
    Kind.BOOLEAN: ValueKind.BOOLEAN,
    Kind.BLOB: ValueKind.BINARY,
}
# The kinds that a string can spell, with the type of such a string in a field that lacks the kind.
SPELLED = {
    ValueKind.NUMBER: schema.DOUBLE,
    ValueKind.TIME: schema.TIMESTAMP,
    ValueKind.BOOLEAN: schema.BOOLEAN,
    ValueKind.BINARY: schema.UUID,
}


def type_of_kind(type: Type, kind: ValueKind) -> Type | None:
    """The type of a mixed field's values of one kind."""
    return next((each.type for each in type.decoding.kinds if each.name == kind.member), None)


def has_mixed(type: Type) -> bool:
    return any(inner.decoding.kinds for inner in type.walk())


def is_reading(type: Type) -> bool:
    return BsonType.NULL in type.decoding.skips


def by_kind(
    row: Type, number_of: Callable[[Steps, Type], int | None], casts: bool = False, zone: str = ""
) -> Type:
    """The row type, with a STRUCT of readings for each mixed field that `number_of` numbers.

    With `casts`, a reading also has each string that can be cast to its type.
    """

    def changed(type: Type, keys: Steps) -> Type:
        def inner(field: Field) -> Field:
            return replace(field, type=changed(field.type, keys + field.path))

        if not type.decoding.kinds:
            element = type.element and changed(type.element, (*keys, None))
            return replace(type, fields=tuple(map(inner, type.fields)), element=element)
        if (number := number_of(keys, type)) is None:
            return type
        return _readings(type, list(map(inner, type.decoding.kinds)), number, casts, zone)

    return changed(row, ())


def _readings(mixed: Type, kinds: list[Field], number: int, casts: bool, zone: str) -> Type:
    tags = frozenset[BsonType]().union(*(each.type.decoding.holds for each in kinds))
    legacy = max(inner.decoding.legacy_uuids for each in kinds for inner in each.type.walk())
    accepted = tags | {BsonType.BINARY} if legacy and BsonType.UUID in tags else tags
    readings = {
        STORED: schema.STORED.holding(accepted),
        f"{FIELD}{number}": schema.BLOB.holding(()),
    }
    for each in kinds:
        is_cast = casts and each.type.is_castable
        if each.name != ValueKind.OTHER.member:
            readings[each.name] = each.type.casting() if is_cast else each.type
    items = readings.get(ValueKind.ARRAY.member)
    if items and (item := items.element) and item.kind <= Kind.TEXT:
        only = Field(ValueKind.of_type(item).member, (), item)
        readings[ITEMS] = replace(items, element=_readings(item, [only], number, casts, zone))
    for kind, otherwise in SPELLED.items():
        own = readings.get(kind.member)
        own = own if own and own.is_castable else otherwise.holding(()).in_zone(zone)
        spelled = max(own.decoding.casts, Casts.SPELLINGS)
        readings[kind.spelled_member] = own.with_decoding(casts=spelled)
    members = [_member(name, type, accepted) for name, type in readings.items()]
    spelling = schema.VARCHAR.holding(tags & schema.SCALARS).with_legacy_uuids(legacy)
    members.append(_member(SPELLING, spelling, tags))
    if mixed.kind is Kind.JSON:
        members.append(Field(JSON, (), mixed.with_decoding(kinds=())))
    return schema.struct(members).with_decoding(holds=accepted, skips=mixed.decoding.skips)


def _member(name: str, type: Type, tags: frozenset[BsonType]) -> Field:
    """A member that reads the field itself, and is NULL for the field's other known types."""
    holds = type.decoding.holds
    skips = tags - holds | {BsonType.NULL}  # So the planner takes no filter on it for exact.
    unseen = type.decoding.unseen | (schema.ANYTHING - holds)
    return Field(name, (), type.with_decoding(skips=skips, unseen=unseen))
