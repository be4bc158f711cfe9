"""Counts the BSON types at each path of some documents, for the `profile` function."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from mongosql.inference.shape import DATA_KEY, MAX_FIELDS, MAX_MEMBERS, TooWide
from mongosql.scan.bson import elements as bson
from mongosql.scan.bson.compiled import Tally
from mongosql.scan.bson.text import as_text
from mongosql.schema import BsonType


class PathCounts(NamedTuple):
    """One row of the result of `profile`: the counts for one path."""

    path: str
    present: int  # Includes the nulls.
    missing: int | None  # Parent documents that lack the key. None for elements of arrays and maps.
    nulls: int
    types: dict[str, int]
    examples: dict[str, str | None]  # An `_id` for each type that at most half of the values have.


class TypeProfile:
    """How often each BSON type occurs at each path of some documents."""

    def __init__(self, arrays: Iterable[bytes | memoryview]) -> None:
        self._root = Tally()
        self._paths = 0
        for array in arrays:
            self._root.count(array, self._child, id_text)

    def _child(self, node: Tally, key: bytes) -> Tally:
        is_data = len(node.members) >= MAX_MEMBERS or DATA_KEY.fullmatch(bson.key(key))
        if is_data and node is not self._root:
            node.values = node.values or Tally()
            return node.values
        self._paths += 1
        if self._paths > MAX_FIELDS:
            raise TooWide(f"more than {MAX_FIELDS:,} different fields at all levels")
        return node.members.setdefault(key, Tally())

    def rows(self) -> Iterator[PathCounts]:
        return _rows_inside(self._root, "")


def _rows_inside(parent: Tally, path: str) -> Iterator[PathCounts]:
    prefix = f"{path}." if path else ""
    for key, node in parent.members.items():
        name = prefix + key.decode(errors="replace")
        yield from _rows(name, node, parent.counts[BsonType.OBJECT])
    if parent.values:
        yield from _rows(f"{prefix}*", parent.values, None)
    if parent.items:
        yield from _rows(f"{path}[]", parent.items, None)


def _rows(path: str, node: Tally, parents: int | None) -> Iterator[PathCounts]:
    present, types = node.counts.total(), Counter[str]()
    for tag, count in node.counts.most_common():
        if tag != BsonType.NULL:
            types[BsonType(tag).alias] += count
    examples = {
        BsonType(tag).alias: example
        for tag, example in node.examples.items()
        if tag != BsonType.NULL and node.counts[tag] * 2 <= (parents or present)
    }
    missing = None if parents is None else max(parents - present, 0)
    yield PathCounts(path, present, missing, node.counts[BsonType.NULL], dict(types), examples)
    yield from _rows_inside(node, path)


def id_text(document: bytes) -> str | None:
    """The document's `_id` as a VARCHAR column would show it."""
    found = bson.find(document, b"_id")
    return as_text(found.tag, found.value, "replace") if found else None
