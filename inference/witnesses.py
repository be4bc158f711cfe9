"""Tells cheaply whether a collection would still give the schema that an earlier sample gave.

A trait is a place in the documents together with a BSON type. A few documents of a sample, its
witnesses, show all the sample's traits. If they still do, and the newest documents show no other
trait, then no field has been removed, retyped or added, as far as a sample can tell.
"""

from collections.abc import Hashable, Iterable, Iterator

from mongosql.inference.sample import RUNS, newest, with_ids
from mongosql.inference.shape import MAX_DEPTH, Shape
from mongosql.scan.bson import elements
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType

MAX_WITNESSES = 200


class Witnesses:
    """The traits of a sample, and the documents that first showed each of them."""

    def __init__(self, shape: Shape, documents: list[bytes]) -> None:
        self._shape = shape
        self._sampled = set(documents)
        self._traits: set[Hashable] = set()
        self._documents: list[bytes] = []
        for document in documents:
            if new := self._traits_of([document]) - self._traits:
                self._traits |= new
                self._documents.append(document)

    def still_hold(self, reader: wire.CollectionReader, sample_size: int) -> bool:
        """Reads the witnesses and the newest documents of a stored collection again."""
        if len(self._documents) > MAX_WITNESSES:
            return False
        added = set(newest(reader, -(-sample_size // RUNS))) - self._sampled
        if not self._traits_of(added) <= self._traits:
            return False
        again = with_ids(reader, self._documents)
        return set(again) == set(self._documents) or self._traits_of(again) == self._traits

    def _traits_of(self, documents: Iterable[bytes]) -> set[Hashable]:
        return {
            trait for data in documents for trait in _traits(self._shape, BsonType.OBJECT, data)
        }


def _traits(shape: Shape, tag: BsonType, data: bytes, depth: int = 0) -> Iterator[Hashable]:
    if tag is not BsonType.NULL:
        yield id(shape), tag
    if tag not in (BsonType.OBJECT, BsonType.ARRAY) or depth >= MAX_DEPTH:
        return
    for key, inner, value in elements.elements(data):
        if tag is BsonType.ARRAY:
            member, key = shape.items, b""
        elif shape.values:
            member, key = shape.values, b""
        else:
            member = shape.members.get(elements.key(key))
        yield id(shape), key
        if member:
            yield from _traits(member, inner, value, depth + 1)
