"""The entries that documents have in a unique index, which decide whether they conflict.

MongoDB itself applies the index's partial filter and its collation.
"""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mongosql.pushdown.mql.match import NEVER
from mongosql.pushdown.statistics import Document
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType
from mongosql.writes.encoding.documents import NULL, StoredValue, comparable, sendable
from mongosql.writes.send.target import WriteTarget

_EMPTY_ARRAY = StoredValue(BsonType.UNDEFINED, b"")  # MongoDB indexes an empty array as undefined.
_COLLATED = (BsonType.STRING, BsonType.OBJECT, BsonType.ARRAY)

Entry = tuple[StoredValue, ...]  # A value for each key of the index.
Paths = Mapping[int, Sequence[str]]  # The remaining path of some index keys, by key number.


class IndexEntries:
    """The entries in one unique index of new documents and of their possible conflicts."""

    def __init__(
        self,
        target: WriteTarget,
        index: Mapping[str, Any],
        documents: Sequence[bytes],
    ) -> None:
        self._target = target
        self._keys = list(index["key"])
        self._filter = index.get("partialFilterExpression", {})
        # A document without `_id` gets a fresh one, so it cannot conflict on `_id`.
        self._sparse = bool(index.get("sparse")) or self._keys == ["_id"]
        self._collation = index.get("collation")
        collation = self._collation or (target.table().collated and {"locale": "simple"})
        self._options = {"collation": collation} if collation else {}
        new = [StoredValue(BsonType.OBJECT, document) for document in documents]
        indexed = self._passing_filter(new)
        entries = [self._entries(d) if at in indexed else [] for at, d in enumerate(new)]
        stored = [(d.members["_id"], self._entries(d)) for d in self._candidates(entries)]
        classes = self._classes([*entries, *(found for _, found in stored)])

        def equated(entry: Entry) -> Hashable:
            return tuple(
                classes[value] if value in classes else comparable(value) for value in entry
            )

        self.of_new = [list(map(equated, found)) for found in entries]
        self._ids_by_entry = {equated(entry): id for id, found in stored for entry in found}

    def conflicting_id(self, number: int) -> StoredValue | None:
        """The `_id` of a stored document that conflicts with a new one."""
        return next(filter(None, map(self._ids_by_entry.get, self.of_new[number])), None)

    def _entries(self, document: StoredValue) -> list[Entry]:
        found = _at_paths(document, {n: key.split(".") for n, key in enumerate(self._keys)})
        return [
            tuple(values[n] or NULL for n in range(len(self._keys)))
            for values in found
            if any(values.values()) or not self._sparse
        ]

    def _passing_filter(self, documents: Sequence[StoredValue]) -> set[int]:
        if not self._filter:
            return set(range(len(documents)))
        tested = set(_top_fields(self._filter))
        given = [
            {"__number": at, **{k: v for k, v in document.members.items() if k in tested}}
            for at, document in enumerate(documents)
        ]
        stages = [{"$match": self._filter}, {"$project": {"__number": 1}}]
        return {found["__number"] for found in self._evaluate(given, stages)}

    def _candidates(self, entries: Sequence[list[Entry]]) -> Iterator[StoredValue]:
        """Stored documents in the index that have, for each key, a value of some new entry."""
        columns = list(zip(*itertools.chain.from_iterable(entries), strict=True))
        if not columns or self._target.blank:
            return
        tests = [_among(key, set(values)) for key, values in zip(self._keys, columns, strict=True)]
        stages: list[Document] = [
            {"$match": {"$and": [*tests, self._filter]}},
            {"$project": dict.fromkeys((key.partition(".")[0] for key in self._keys), 1)},
        ]
        request = wire.AggregateRequest(stages, self._options)
        reader = self._target.reader(aside=False)
        yield from (
            StoredValue(BsonType.OBJECT, document) for document in reader.documents(request)
        )

    def _classes(self, entries: Sequence[list[Entry]]) -> dict[StoredValue, Hashable]:
        """Map each value that contains text to its equivalence class under the collation."""
        every = (value for found in entries for entry in found for value in entry)
        values = list({value for value in every if value.tag in _COLLATED and self._collation})
        given = [{"number": at, "value": value} for at, value in enumerate(values)]
        groups = self._evaluate(given, [{"$group": {"_id": "$value", "n": {"$push": "$number"}}}])
        return {values[at]: ("class", group["n"][0]) for group in groups for at in group["n"]}

    def _evaluate(self, documents: list[Document], stages: Sequence[Any]) -> list[Document]:
        """Run stages over documents that are not stored."""
        if not documents:
            return []
        given: list[Document] = [
            {"$match": NEVER.filter},
            {"$facet": {"none": [{"$limit": 1}]}},  # It makes one document out of none.
            {"$project": {"given": sendable({"$literal": documents})}},
            {"$unwind": "$given"},
            {"$replaceRoot": {"newRoot": "$given"}},
        ]
        reader = replace(self._target.reader(), prefix=(), shared=None)
        request = wire.AggregateRequest([*given, *stages], self._options)
        return list(map(wire.as_values, reader.documents(request)))


def _among(key: str, values: set[StoredValue]) -> Document:
    """A filter for a key being one of the values.

    Regular expressions and documents get an `$eq` each, since `$in` would treat them as operators.
    """
    apart = {
        value
        for value in values
        if value.tag in (BsonType.OBJECT, BsonType.REGEX, BsonType.UNDEFINED)
    }
    tests: list[Document] = [
        {"$in": list(values - apart)},
        *({"$eq": [] if v == _EMPTY_ARRAY else v} for v in apart),
    ]
    return {"$or": [{key: sendable(test)} for test in tests]}


def _top_fields(filter: Mapping[str, Any]) -> Iterator[str]:
    for key, test in filter.items():
        if key.startswith("$"):
            yield from (field for part in test for field in _top_fields(part))
        else:
            yield key.partition(".")[0]


def _at_paths(value: StoredValue | None, paths: Paths) -> list[dict[int, StoredValue | None]]:
    """The values at the paths, once for each item of an array on the way. None means missing."""
    members = value.members if value and value.tag is BsonType.OBJECT else {}
    choices = [[{n: value for n, path in paths.items() if not path}]]
    for key in {path[0] for path in paths.values() if path}:
        rest, inner = {n: p[1:] for n, p in paths.items() if p and p[0] == key}, members.get(key)
        is_array = inner and inner.tag is BsonType.ARRAY
        items = [*inner.members.values()] or [_EMPTY_ARRAY] if inner and is_array else [inner]
        choices.append([found for item in items for found in _at_paths(item, rest)])
    return [
        {n: value for part in parts for n, value in part.items()}
        for parts in itertools.product(*choices)
    ]
