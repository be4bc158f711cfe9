"""Matches the values in an expression's result to the stored values that they came from.

A SQL value is a view of a BSON value. The view loses the type behind a mixed column, a binary's
subtype, and whether a member is null or missing. If a value in the result has the same view as a
stored value that the expression read, the two are taken to be the same value.
"""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from datetime import UTC, date, datetime, time
from typing import Any

from bson import Binary, ObjectId

from mongosql.inference.shape import Shape
from mongosql.pushdown.mql.constants import EPOCH, MICROSECOND
from mongosql.scan.bson import elements, reference
from mongosql.scan.bson.reference import is_legacy_uuid
from mongosql.schema import BsonType, Kind, Type
from mongosql.sql.text import fold
from mongosql.writes.encoding.documents import NULL, StoredValue, as_stored, is_allowed, stored_at
from mongosql.writes.encoding.encoders import encoder

AMBIGUOUS = b"\0"  # In a hidden column, for a value that could have been one of several.
# Inside a hidden column's value, for a new part. The field that it is written to decides its type.
COMPUTED = as_stored(Binary(b"mongosql computed value", 0xFE))

# An item's index among a list's non-NULL items, and the number of those items.
ItemPosition = tuple[int, int]


class AmbiguousValue(Exception):
    """Several different stored values match one result value. The message describes them."""


def carried_value(data: bytes) -> StoredValue:
    """The value in a carrier, which starts with its type byte."""
    if data == AMBIGUOUS:
        raise AmbiguousValue("a value that stands for several stored ones, which SQL reads alike")
    return StoredValue(BsonType(data[0]), data[1:])


def is_null(value: StoredValue | None) -> bool:
    """Whether SQL reads the value as NULL. None is a missing field."""
    return value is None or value.tag in (BsonType.NULL, BsonType.UNDEFINED)


class StoredValuePool:
    """Stored values, and all values nested in them, indexed by their SQL view."""

    def __init__(self) -> None:
        self.has_any_object_id = False  # The values are not at hand, but all are ObjectIds.
        # Values are in document order, each with the name of the nearest member that holds it.
        self.values: dict[Hashable, list[tuple[str, StoredValue]]] = {}
        self.structs: dict[str, list[tuple[Type, StoredValue]]] = {}
        # For each field, the stored forms that SQL reads as NULL.
        self.nulls: dict[Hashable, set[StoredValue | None]] = {}

    def add_all(self, type: Type, values: Iterable[StoredValue]) -> None:
        for value in dict.fromkeys(values):
            self.add(type, value)

    def add(self, type: Type, value: StoredValue | None, name: str = "") -> Hashable:
        """Add a value and everything nested in it, and return the value's view."""
        if value is None:
            return None
        if value.tag not in type.decoding.holds and not is_legacy_uuid(type, value.tag, value.data):
            return None
        for each in type.decoding.kinds:  # A use may have read it as its own kind.
            if value.tag is BsonType.ARRAY or each.type.kind is not Kind.LIST:
                self.add(each.type, value, name)
        view: Hashable
        if type.kind is Kind.STRUCT:
            self.structs.setdefault(name, []).append((type, value))
            members = ((fold(f.name), f.type, stored_at(value, f.path)) for f in type.fields)
            view = _struct_view((key, self.add(t, inner, key)) for key, t, inner in members)
        elif type.element:
            items = [
                (key.decode(errors="replace"), self.add(type.element, StoredValue(tag, data), name))
                for key, tag, data in elements.elements(value.data)
            ]
            for _, tag, _ in elements.elements(value.data):
                if tag in (BsonType.NULL, BsonType.UNDEFINED):  # SQL reads both as NULL.
                    self.values.setdefault(None, []).append((name, StoredValue(tag, b"")))
            view = tuple(items) if type.kind is Kind.MAP else tuple(item for _, item in items)
        else:
            view = _scalar_view(type, reference.scalar(type, value.tag, value.data, "replace"))
        if not any(_is_same_view(each.type, type, value) for each in type.decoding.kinds):
            self.values.setdefault(view, []).append((name, value))
        return view

    def with_view(self, view: Hashable, name: str) -> list[StoredValue]:
        """The stored values with this view, preferring those from a member called `name`."""
        found = self.values.get(view, [])
        if not found and self.has_any_object_id and re.fullmatch("[0-9a-f]{24}", str(view)):
            return [as_stored(ObjectId(str(view)))]
        return [value for key, value in found if key == name] or [value for _, value in found]


def _is_same_view(kind: Type, mixed: Type, value: StoredValue) -> bool:
    """Whether a value of a mixed field is the same text as that field and as its kind."""
    return kind.kind is mixed.kind is Kind.TEXT and value.tag in kind.decoding.holds


def _struct_view(members: Iterable[tuple[str, Hashable]]) -> Hashable:
    return frozenset(member for member in members if member[1] is not None)


def _scalar_view(type: Type, value: Any) -> Hashable:
    if isinstance(value, date):
        moment = value if isinstance(value, datetime) else datetime.combine(value, time())
        utc = moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment
        value = (utc - EPOCH) // MICROSECOND
    if value is None or type.kind is Kind.TEXT:
        return value  # type: ignore[no-any-return]
    return type.kind, repr(value) if isinstance(value, float) else value


def view_of(type: Type, value: Any) -> Hashable:
    """The view of a result value, comparable with those that `StoredValuePool.add` returns."""
    if value is None:
        return None
    if type.kind is Kind.STRUCT:
        return _struct_view((fold(f.name), view_of(f.type, value[f.name])) for f in type.fields)
    if type.element and type.kind is Kind.MAP:
        return tuple((key, view_of(type.element, item)) for key, item in value.items())
    if type.element:
        return tuple(view_of(type.element, item) for item in value)
    return _scalar_view(type, value)


class StoredValueMatcher:
    """Rebuilds one result value as BSON, reusing the stored values that match its parts."""

    def __init__(
        self,
        pools: Sequence[StoredValuePool] = (),
        reorders: bool = False,
        edits_structs: bool = False,
        is_final: bool = True,
    ) -> None:
        self._is_final = is_final  # If not, the value goes to a temporary table.
        self._pools = pools
        self._reorders = reorders
        self._edits_structs = edits_structs

    def restored(self, type: Type, shape: Shape, value: Any, name: str = "") -> StoredValue:
        if value is None:
            return NULL
        if type.kind is Kind.LIST and self._reorders:
            return self._build(type, shape, value, name)  # An equal view may hide another order.
        found = self._allowed_with_view(shape, view_of(type, value), name)
        if len(set(found)) > 1:
            raise _ambiguity(found)
        return found[0] if found else self._build(type, shape, value, name)

    def _allowed_with_view(self, shape: Shape, view: Hashable, name: str) -> list[StoredValue]:
        found = (value for pool in self._pools for value in pool.with_view(view, name))
        return [value for value in found if is_allowed(shape, value)]

    def _build(
        self, type: Type, shape: Shape, value: Any, name: str, position: ItemPosition | None = None
    ) -> StoredValue:
        """Build a value that matches no stored value as a whole."""
        if type.kind is Kind.STRUCT:
            return self._struct(type, shape, value, name, position)
        if type.element and type.kind is Kind.LIST:
            return as_stored(self._items(type.element, shape.items or Shape(), value, name))
        if inner := type.element:
            known = shape.values or shape.others or Shape()
            return as_stored({k: self.restored(inner, known, v, name) for k, v in value.items()})
        if not (self._is_final or shape.tags):
            return COMPUTED
        encode = encoder(type, shape)
        return as_stored(encode(value) if encode else value)

    def _items(self, type: Type, shape: Shape, items: list[Any], name: str) -> list[StoredValue]:
        views = [view_of(type, item) for item in items]
        counts, seen = Counter(views), Counter[Hashable]()
        queues = {view: self._queue(shape, view, name, count) for view, count in counts.items()}
        restored: list[Any] = []
        for item, view in zip(items, views, strict=True):
            known, seen[view] = queues[view][seen[view]], seen[view] + 1
            position = len(restored) - seen[None], len(items) - counts[None]
            if known is None:
                known = NULL if item is None else self._build(type, shape, item, name, position)
            restored.append(known)
        return restored

    def _queue(
        self, shape: Shape, view: Hashable, name: str, count: int
    ) -> list[StoredValue | None]:
        """The stored values for the `count` list items with this view, in order.

        None is a new item.
        """
        found: list[StoredValue | None] = [*self._allowed_with_view(shape, view, name)]
        if not found:
            return [None] * count
        if len(set(found)) == 1:
            return found[:1] * count
        if len(found) == count and not self._reorders:
            return found
        raise _ambiguity(filter(None, found))

    def _struct(
        self, type: Type, shape: Shape, value: Any, name: str, position: ItemPosition | None
    ) -> StoredValue:
        """Build a document. An edited one keeps its other members, and a new one omits NULLs."""
        old_type, old = self._edited(type, value, name, position) or (type, as_stored({}))
        members = {
            elements.key(key): StoredValue(t, data) for key, t, data in elements.elements(old.data)
        }
        for field in type.fields:
            key, item, before = field.path[0], value[field.name], old_type.field(field.name)
            key = before.path[0] if before else key
            own = StoredValuePool()
            if own.add(before.type if before else field.type, members.get(key)) != view_of(
                field.type, item
            ):
                members[key] = self.restored(field.type, shape.at([key]), item, fold(field.name))
        return as_stored(members)

    def _edited(
        self, type: Type, value: Any, name: str, position: ItemPosition | None
    ) -> tuple[Type, StoredValue] | None:
        """The stored document, with its type, from which struct_update made the value, if any."""
        known = [pair for pool in self._pools for pair in pool.structs.get(name, ())]
        if not (self._edits_structs and known):
            return None
        view = view_of(type, value)
        assert isinstance(view, frozenset)
        shared = [len(view & StoredValuePool().add(*pair)) for pair in known]  # type: ignore[operator]
        if position and not self._reorders and position[1] == len(known):
            return known[position[0]]
        best = list(
            dict.fromkeys(p for p, n in zip(known, shared, strict=True) if n == max(shared))
        )
        if len(best) > 1:
            raise AmbiguousValue("documents that the statement's edit could each have come from")
        return best[0]


def completed(old: StoredValue, type: Type, shape: Shape, value: Any) -> StoredValue:
    """The stored value with its COMPUTED parts taken from the SQL value."""
    if COMPUTED.data not in old.data:
        return old
    if old == COMPUTED:
        return StoredValueMatcher().restored(type, shape, value)
    if type.element and type.kind is Kind.LIST:
        pairs = zip(old.members.values(), value, strict=True)
        return as_stored([completed(o, type.element, shape.items or Shape(), v) for o, v in pairs])
    members = dict(old.members)
    for key, member in old.members.items():
        field = next((field for field in type.fields if field.path == (key,)), type.field(key))
        if inner := field.type if field else type.element:
            members[key] = completed(
                member, inner, shape.at([key]), value[field.name if field else key]
            )
    return as_stored(members)


def _ambiguity(values: Iterable[StoredValue]) -> AmbiguousValue:
    types = sorted({value.tag.alias for value in values})
    named = f"{'types' if len(types) > 1 else 'type'} {' and '.join(types)}"
    return AmbiguousValue(f"stored values of the {named} that SQL reads alike")
