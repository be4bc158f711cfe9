"""Which BSON types lie at each path of some documents, and how often."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from mongosql.inference.shape import DATA_KEY, MAX_FIELDS, MAX_MEMBERS, TooWide
from mongosql.scan import elements as bson
from mongosql.scan.text import as_text
from mongosql.schema import BsonType, Steps, is_position

_CONTAINERS = (BsonType.OBJECT, BsonType.ARRAY)


class PathCounts(NamedTuple):
    """A row of `profile`."""

    path: str
    present: int  # Nulls among them.
    missing: int | None  # Parents without it. None for the elements of arrays and maps.
    nulls: int
    types: dict[str, int]
    examples: dict[str, str | None]  # An `_id` for each type that at most half of the values have.


@dataclass(slots=True)
class _PathStatistics:
    counts: Counter[BsonType] = field(default_factory=Counter)
    examples: dict[BsonType, str | None] = field(default_factory=dict)
    members: dict[bytes, _PathStatistics] = field(default_factory=dict)
    items: _PathStatistics | None = None  # of arrays
    values: _PathStatistics | None = None  # under keys that are data, such as ids


class TypeProfile:
    def __init__(self, documents: Iterable[bytes]) -> None:
        self._root = _PathStatistics()
        self._paths = 0
        for document in documents:
            self._document = document
            self._count(self._root, BsonType.OBJECT, document)

    def _count(self, place: _PathStatistics, tag: BsonType, data: bytes) -> None:
        place.counts[tag] += 1
        if tag not in place.examples:
            place.examples[tag] = id_text(self._document)
        if tag in _CONTAINERS:
            for key, inner, value in bson.elements(data):
                known = place.members.get(key) if tag is BsonType.OBJECT else place.items
                self._count(known or self._inside(place, tag, key), inner, value)

    def _inside(self, place: _PathStatistics, tag: BsonType, key: bytes) -> _PathStatistics:
        if tag is BsonType.ARRAY:
            place.items = _PathStatistics()
            return place.items
        is_data = len(place.members) >= MAX_MEMBERS or DATA_KEY.fullmatch(bson.key(key))
        if is_data and place is not self._root:
            place.values = place.values or _PathStatistics()
            return place.values
        self._paths += 1
        if self._paths > MAX_FIELDS:
            raise TooWide(f"more than {MAX_FIELDS:,} different fields at all levels")
        return place.members.setdefault(key, _PathStatistics())

    def rows(self) -> Iterator[PathCounts]:
        return _rows_inside(self._root, "")

    def rarest(self, keys: Steps) -> tuple[BsonType, str | None] | None:
        """The type that is rarest at a path, and the `_id` of a document that has it there."""
        place = self._root
        for key in keys:
            named = place.members.get(key.encode(errors="surrogateescape")) if key else None
            inner = named or (place.items if key is None or is_position(key) else None)
            place = inner or place.values or _PathStatistics()
        tags = [tag for tag, _ in place.counts.most_common() if tag is not BsonType.NULL]
        return (tags[-1], place.examples[tags[-1]]) if tags else None


def _rows_inside(parent: _PathStatistics, path: str) -> Iterator[PathCounts]:
    prefix, documents = f"{path}." if path else "", parent.counts[BsonType.OBJECT]
    inside: list[tuple[str, _PathStatistics | None, int | None]] = [
        *(
            (prefix + key.decode(errors="replace"), p, documents)
            for key, p in parent.members.items()
        ),
        (f"{prefix}*", parent.values, None),
        (f"{path}[]", parent.items, None),
    ]
    for name, place, parents in inside:
        if place:
            yield _row(name, place, parents)
            yield from _rows_inside(place, name)


def _row(path: str, place: _PathStatistics, parents: int | None) -> PathCounts:
    present, types = place.counts.total(), Counter[str]()
    for tag, count in place.counts.most_common():
        if tag is not BsonType.NULL:
            types[tag.alias] += count
    examples = {
        tag.alias: example
        for tag, example in place.examples.items()
        if tag is not BsonType.NULL and place.counts[tag] * 2 <= (parents or present)
    }
    missing = None if parents is None else max(parents - present, 0)
    return PathCounts(path, present, missing, place.counts[BsonType.NULL], dict(types), examples)


def id_text(document: bytes) -> str | None:
    """As a VARCHAR column would read it."""
    found = bson.find(document, b"_id")
    return as_text(found.tag, found.value, "replace") if found else None
