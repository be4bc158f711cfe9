"""Builds new documents from pairs of a path and a value."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import bson
from bson.errors import InvalidDocument
from bson.raw_bson import RawBSONDocument

from mongosql.errors import DataError
from mongosql.inference.shape import Shape
from mongosql.lazy import cached_property
from mongosql.scan.bson import elements
from mongosql.schema import NUMBERS, BsonType, is_position

Path = tuple[str, ...]

MAX_POSITION = 100_000
MAX_BYTES = 16 * 2**20


class MemberKey(str):
    """A path key that names a document's member, even if it looks like an array position."""


@dataclass(frozen=True)
class StoredValue:
    """A BSON value as raw bytes, which are written back unchanged."""

    tag: BsonType
    data: bytes

    @cached_property
    def members(self) -> dict[str, "StoredValue"]:
        """The members of a document or array. If a key is repeated, its first value counts."""
        members: dict[str, StoredValue] = {}
        for key, tag, data in elements.elements(self.data):
            members.setdefault(elements.key(key), StoredValue(tag, data))
        return members


REMOVE = object()  # The value with which an update removes a field.
NULL = StoredValue(BsonType.NULL, b"")
MISSING = object()  # Stands for a NULL that was read from a missing field.


def stored_at(value: StoredValue | None, path: Path) -> StoredValue | None:
    for key in path:
        value = (
            value.members.get(key)
            if value and value.tag in (BsonType.OBJECT, BsonType.ARRAY)
            else None
        )
    return value


def as_stored(value: Any) -> StoredValue:
    """Encode any value that PyMongo can encode. The value may contain `StoredValue`s."""
    if isinstance(value, StoredValue):
        return value
    if not isinstance(value, dict | list):
        [(_, tag, data)] = elements.elements(bson.encode({"": value}))
        return StoredValue(tag, data)
    items = value.items() if isinstance(value, dict) else ((str(n), v) for n, v in enumerate(value))
    members = [(key.encode(errors="surrogateescape"), as_stored(item)) for key, item in items]
    if any(b"\0" in key for key, _ in members):
        raise DataError("A key in a document holds a NUL character, which BSON does not allow.")
    data = elements.as_document(elements.Element(k, item.tag, item.data) for k, item in members)
    return StoredValue(BsonType.OBJECT if isinstance(value, dict) else BsonType.ARRAY, data)


def encode(document: dict[str, Any]) -> bytes:
    """Encode a document that may contain `StoredValue`s."""
    try:
        return bson.encode(document)
    except InvalidDocument:
        return as_stored(document).data


def sendable(document: dict[str, Any]) -> Any:
    """Convert a document that may contain `StoredValue`s to a form that PyMongo can encode."""
    return RawBSONDocument(as_stored(document).data) if _has_stored(document) else document


def _has_stored(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_has_stored, value.values() if isinstance(value, dict) else value))
    return isinstance(value, StoredValue)


def is_allowed(shape: Shape, value: StoredValue) -> bool:
    """Whether the validator behind the shape accepts the value's types."""
    if value.tag is BsonType.NULL:
        return shape.nullable
    if value.tag not in shape.allowed:
        return False
    if value.tag is BsonType.ARRAY and shape.items and shape.items.has_validator_rule:
        return all(is_allowed(shape.items, item) for item in value.members.values())
    if value.tag is BsonType.OBJECT and shape.closed:
        return all(is_allowed(shape.at([key]), item) for key, item in value.members.items())
    return True


class Branch(dict[str, Any]):
    """An inner node of a tree of paths, as opposed to a leaf value that is itself a dict."""


def tree(values: Iterable[tuple[Path, Any]]) -> Branch:
    """Nest the values by the keys of their paths."""
    root = Branch()
    for path, value in values:
        branch: Any = root
        for key in path[:-1]:
            if branch.get(key) is None or branch[key] is REMOVE:
                branch[key] = Branch()
            if not isinstance(branch := branch[key], Branch):
                break
        if isinstance(branch, Branch) and branch.get(path[-1]) is None:
            branch[path[-1]] = value
        elif value is not None and value is not REMOVE:
            raise DataError(f'Two columns give a value to "{".".join(path)}" or to its parent.')
    return root


def is_array(branch: Branch) -> bool:
    """Whether every key of the branch is a position."""
    return all(
        is_position(key) and int(key) < MAX_POSITION and not isinstance(key, MemberKey)
        for key in branch
    )


def nest(values: Iterable[tuple[Path, Any]]) -> dict[str, Any]:
    """Build a document that has each value at its path."""

    def plain(value: Any) -> Any:
        if not isinstance(value, Branch):
            return value
        if is_array(value):
            return [plain(value.get(str(at))) for at in range(max(map(int, value)) + 1)]
        return {key: plain(inner) for key, inner in value.items()}

    return {key: plain(value) for key, value in tree(values).items()}


def comparable(value: StoredValue) -> Hashable:
    """A key that is equal exactly when MongoDB, without a collation, finds the values equal."""
    if value.tag in NUMBERS:
        is_double = value.tag is BsonType.DOUBLE
        number = (
            elements.double(value.data) if is_double else elements.number(value.tag, value.data)
        )
        return number if number == number else "NaN"
    if value.tag in (BsonType.OBJECT, BsonType.ARRAY):
        return value.tag, *((key, comparable(inner)) for key, inner in value.members.items())
    return value
