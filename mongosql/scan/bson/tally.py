"""Counts the BSON types at each path of documents. It defines the results of _tally.pyx."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable

from mongosql.scan.bson.elements import elements
from mongosql.schema import BsonType


class Tally:
    """The type counts at one path, and the tallies of the paths below it."""

    def __init__(self) -> None:
        self.counts = Counter[int]()
        self.examples: dict[int, str | None] = {}  # The `_id` of the first document with each type.
        self.members: dict[bytes, Tally] = {}
        self.items: Tally | None = None  # of arrays
        self.values: Tally | None = None  # under keys that are data, such as ids

    def count(
        self,
        array: bytes | memoryview,
        child: Callable[[Tally, bytes], Tally],
        name: Callable[[bytes], str | None],
    ) -> None:
        """Count a BSON array of documents.

        `child` gives the tally for a key that is no member, and `name` an example's `_id`.
        """

        def visit(node: Tally, tag: BsonType, data: bytes, document: bytes) -> None:
            node.counts[tag] += 1
            if tag not in node.examples:
                node.examples[tag] = name(document)
            if tag is BsonType.OBJECT:
                for key, inner, value in elements(data):
                    visit(node.members.get(key) or child(node, key), inner, value, document)
            elif tag is BsonType.ARRAY:
                for _, inner, value in elements(data):
                    node.items = node.items or Tally()
                    visit(node.items, inner, value, document)

        for _, tag, document in elements(bytes(array)):
            visit(self, tag, document, document)
