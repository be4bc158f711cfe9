"""All that is known about the values at one place in a collection's documents."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from mongosql.scan import elements as bson
from mongosql.schema import ANYTHING, INTEGERS, MAX_PRECISION, NUMBERS, Tag, is_position

# Arrow's C interface refuses types nested 64 deep, and a MAP takes two levels. Deeper is JSON.
MAX_DEPTH = 28
MAX_MEMBERS = 2_000  # A nested document with more is a MAP.
MAX_COLUMNS = 10_000
MAX_FIELDS = 50_000
UNCHECKED_BYTES = 2**20
# After this many scalars of one type, the rest of an array is left to the scan to check.
ENOUGH_ITEMS = 32

_DATA_KEY = re.compile(
    r"-?\d+(\.\d+)*"  # numbers, versions and IPv4 addresses
    r"|[0-9a-f]{24,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # ids and hashes
    r"|\d{4}[-/]\d\d([-/]\d\d([T ].*)?)?"  # dates
    r"|[^@\s]+@[^@\s]+",
    re.IGNORECASE,
)


class TooWide(Exception):
    """Its text says what the documents have."""


@dataclass(slots=True)
class Shape:
    tags: set[Tag] = field(default_factory=set)
    members: dict[str, Shape] = field(default_factory=dict)
    items: Shape | None = None  # of an array
    values: Shape | None = None  # of a document whose keys are data, in place of `members`
    seen: int = 0
    size: int = 0
    whole_digits: int = 0
    scale: int = 0
    # What a validator has settled. Observing changes only the rest.
    allowed: frozenset[Tag] = ANYTHING
    closed: bool = False
    nullable: bool = True

    def learn(self, documents: Iterable[bytes], thorough: bool = True) -> None:
        size = 0
        for document in documents:
            self.observe(Tag.OBJECT, document, 0, thorough)
            if (size := size + len(document)) > UNCHECKED_BYTES and self._fields() > MAX_FIELDS:
                self._settle()
            size %= UNCHECKED_BYTES
        self._settle()

    def _settle(self) -> None:
        for member in self.members.values():
            member._find_maps()
        if self._fields() > MAX_FIELDS:
            raise TooWide(f"more than {MAX_FIELDS:,} different fields at all levels")

    def _fields(self) -> int:
        inner = filter(None, (self.items, self.values, *self.members.values()))
        return len(self.members) + sum(shape._fields() for shape in inner)

    def observe(self, tag: Tag, data: bytes, depth: int, thorough: bool) -> None:
        self.seen += 1
        self.size += len(data)
        if tag not in self.allowed:
            return
        self.tags.add(tag)
        if tag in NUMBERS:
            self._observe_number(tag, data)
        elif depth >= MAX_DEPTH:
            return
        elif tag is Tag.OBJECT:
            for key, inner, value in bson.elements(data):
                if member := self.values or self._member(bson.utf8(key)):
                    member.observe(inner, value, depth + 1, thorough)
                if not depth and len(self.members) > MAX_COLUMNS:
                    raise TooWide(f"more than {MAX_COLUMNS:,} different fields")
                if depth and len(self.members) > MAX_MEMBERS and not self.closed:
                    self._find_maps()
        elif tag is Tag.ARRAY:
            items = self.items = self.items or Shape()
            for index, (_, inner, value) in enumerate(bson.elements(data)):
                items.observe(inner, value, depth + 1, thorough)
                plain = len(items.tags) == 1 and inner not in (Tag.OBJECT, Tag.ARRAY, Tag.NULL)
                if index >= ENOUGH_ITEMS and plain and not thorough:
                    break

    def _member(self, key: str) -> Shape | None:
        if key not in self.members and not self.closed:
            self.members[key] = Shape()
        return self.members.get(key)

    def _observe_number(self, tag: Tag, data: bytes) -> None:
        if tag in INTEGERS:
            before, after = len(str(abs(bson.integer(data)))), 0
        else:
            number = bson.number(tag, data)
            before, after = bson.digits(number) if number.is_finite() else (MAX_PRECISION + 1, 0)
        self.whole_digits = max(self.whole_digits, before)
        self.scale = max(self.scale, after)

    def _find_maps(self) -> None:
        if self.members and not self.closed and (self.values or self._keys_are_data()):
            self.values = self.values or Shape()
            for member in self.members.values():
                self.values.merge(member)
            self.members = {}
        for inner in (self.items, self.values, *self.members.values()):
            if inner:
                inner._find_maps()

    def _keys_are_data(self) -> bool:
        count, members = len(self.members), self.members.values()
        if count > MAX_MEMBERS or all(map(_DATA_KEY.fullmatch, self.members)):
            return True
        # Many keys that each document has few of are also how events of several kinds look. There
        # the keys repeat and their types differ.
        sparse = sum(member.seen for member in members) < 0.2 * count * self.seen
        seen_once = sum(member.seen == 1 for member in members)
        alike = len({frozenset(member.tags) for member in members if member.tags}) == 1
        return sparse and ((count > 50 and seen_once > count / 2) or (count > 200 and alike))

    def at(self, path: Iterable[str]) -> Shape:
        """What is known of the values at a path."""
        shape = self
        for key in path:
            position = shape.items if is_position(key) else None
            shape = shape.members.get(key) or shape.values or position or Shape()
        return shape

    def merge(self, other: Shape) -> None:
        self.tags |= other.tags
        self.seen += other.seen
        self.size += other.size
        self.whole_digits = max(self.whole_digits, other.whole_digits)
        self.scale = max(self.scale, other.scale)
        for key, member in other.members.items():
            self.members.setdefault(key, Shape()).merge(member)
        if other.items:
            self.items = self.items or Shape()
            self.items.merge(other.items)
        if other.values:
            self.values = self.values or Shape()
            self.values.merge(other.values)
