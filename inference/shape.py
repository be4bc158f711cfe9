"""Shapes, which accumulate the BSON types seen at each path of a collection's documents."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from mongosql import uuids
from mongosql.scan.bson import elements as bson
from mongosql.scan.bson.decoder import by_key
from mongosql.schema import (
    ANYTHING,
    EXACT_IN_DOUBLE,
    INTEGERS,
    MAX_PRECISION,
    NUMBERS,
    BsonType,
    is_position,
)

# Arrow's C interface refuses types nested 64 deep, and a MAP takes two levels. Deeper is JSON.
MAX_DEPTH = 28
MAX_MEMBERS = 2_000  # A nested document with more is a MAP.
MAX_COLUMNS = 10_000
MAX_FIELDS = 50_000
UNCHECKED_BYTES = 2**20
# After this many scalars of one type, the rest of an array is left to the scan to check.
ENOUGH_ITEMS = 33

DATA_KEY = re.compile(
    r"-?\d+(\.\d+)*"  # numbers, versions and IPv4 addresses
    r"|[0-9a-f]{24,}|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"  # ids and hashes
    r"|\d{4}[-/]\d\d([-/]\d\d([T ].*)?)?"  # dates
    r"|[^@\s]+@[^@\s]+",
    re.IGNORECASE,
)


class TooWide(Exception):
    """The documents have too many distinct fields. The message names the limit."""


@dataclass(slots=True)
class Shape:
    """What is known about the values at one path: their types, digits and members."""

    tags: set[BsonType] = field(default_factory=set)
    members: dict[str, Shape] = field(default_factory=dict)
    items: Shape | None = None  # of an array
    values: Shape | None = None  # of a document whose keys are data, in place of `members`
    seen: int = 0
    whole_digits: int = 0
    scale: int = 0
    large: bool = False  # An integer was too large for a double.
    sampled: dict[BsonType, int] = field(default_factory=dict)  # How often each type was sampled.
    has_standard_uuids: bool = False
    legacy_uuids: int = 0  # As in `Type`. If set, binaries of subtype 3 count as BsonType.UUID.
    # The fields below come from a validator, and observing values does not change them.
    allowed: frozenset[BsonType] = ANYTHING
    closed: bool = False
    nullable: bool = True
    others: Shape | None = None  # The shape of the members that the validator does not name.

    def learn(self, documents: Iterable[bytes], is_sample: bool = False) -> None:
        """Observe documents. In a sample, a long array is not read to its end."""
        for part in _in_parts(documents):
            self.observe(BsonType.OBJECT, part, 0, is_sample)
            if self._field_count() > MAX_FIELDS:
                self._finish()
        self._finish()

    def walk(self) -> Iterator[Shape]:
        yield self
        for inner in filter(None, (self.items, self.values, *self.members.values())):
            yield from inner.walk()

    def _finish(self) -> None:
        for member in self.members.values():
            member.collapse_maps()
        if self._field_count() > MAX_FIELDS:
            raise TooWide(f"more than {MAX_FIELDS:,} different fields at all levels")

    def _field_count(self) -> int:
        return sum(len(shape.members) for shape in self.walk())

    @property
    def has_validator_rule(self) -> bool:
        """Whether a validator constrains the values."""
        return self.closed or self.allowed != ANYTHING

    @property
    def is_double(self) -> bool:
        return self.tags <= INTEGERS | {BsonType.DOUBLE} and not self.large

    @property
    def is_number(self) -> bool:
        """Whether a single numeric SQL type holds all the values exactly."""
        decimal = self.tags <= NUMBERS and self.whole_digits + self.scale <= MAX_PRECISION
        return decimal or self.is_double or self.tags <= INTEGERS

    def observe(self, tag: BsonType, values: list[bytes], depth: int, is_sample: bool) -> None:
        """Takes in values of one type. What lies inside them is taken in by path, not by value."""
        if self.legacy_uuids and tag is BsonType.BINARY:
            if legacy := list(filter(uuids.is_legacy, values)):
                self._count(BsonType.UUID, len(legacy), is_sample)
            values = [value for value in values if not uuids.is_legacy(value)]
        self.has_standard_uuids |= tag is BsonType.UUID
        if not (values and self._count(tag, len(values), is_sample)):
            return
        if tag in NUMBERS:
            self._observe_numbers(tag, set(values))
        elif depth >= MAX_DEPTH:
            return
        elif tag is BsonType.OBJECT:
            most = 0 if depth else MAX_COLUMNS + 1
            for (key, inner), found in by_key(values, False, most).items():
                if member := self.values or self._member(bson.key(key)):
                    member.observe(BsonType(inner), found, depth + 1, is_sample)
                if not depth and len(self.members) > MAX_COLUMNS:
                    raise TooWide(f"more than {MAX_COLUMNS:,} different fields")
                if depth and len(self.members) > MAX_MEMBERS and not self.closed:
                    self.collapse_maps()
        elif tag is BsonType.ARRAY:
            items = self.items = self.items or self._child()
            for (_, inner), found in by_key(values, True, ENOUGH_ITEMS * is_sample).items():
                items.observe(BsonType(inner), found, depth + 1, is_sample)

    def _count(self, tag: BsonType, count: int, is_sample: bool) -> bool:
        """False if a validator forbids the type."""
        self.seen += count
        if tag in self.allowed:
            self.tags.add(tag)
            self.sampled[tag] = self.sampled.get(tag, 0) + count * is_sample
        return tag in self.allowed

    def _member(self, key: str) -> Shape | None:
        if key not in self.members and not self.closed:
            self.members[key] = self._child()
        return self.members.get(key)

    def _child(self) -> Shape:
        return Shape(legacy_uuids=self.legacy_uuids)

    def _observe_numbers(self, tag: BsonType, values: set[bytes]) -> None:
        if tag in INTEGERS:
            size = max(map(abs, map(bson.integer, values)))
            self.whole_digits = max(self.whole_digits, len(str(size)))
            self.large |= size > EXACT_IN_DOUBLE
            return
        for data in values:
            if tag is BsonType.DOUBLE and self._has_digits_for(*struct.unpack("<d", data)):
                continue
            number = bson.number(tag, data)
            before, after = bson.digits(number) if number.is_finite() else (MAX_PRECISION + 1, 0)
            self.whole_digits = max(self.whole_digits, before)
            self.scale = max(self.scale, after)

    def _has_digits_for(self, number: float) -> bool:
        """It is several times quicker than counting the digits, and may be false in doubt."""
        return (
            abs(number) < 10 ** min(self.whole_digits, 15) and round(number, self.scale) == number
        )

    def collapse_maps(self) -> None:
        """Turn this shape and those below it into MAPs where the keys are data, such as ids."""
        if self.members and not self.closed and (self.values or self._keys_are_data()):
            self.values = self.values or self._child()
            for member in self.members.values():
                self.values.merge(member)
            self.members = {}
        for inner in (self.items, self.values, *self.members.values()):
            if inner:
                inner.collapse_maps()

    def _keys_are_data(self) -> bool:
        count, members = len(self.members), self.members.values()
        if count > MAX_MEMBERS or all(map(DATA_KEY.fullmatch, self.members)):
            return True
        # A collection of several kinds of events also has many keys, and few in each document.
        # Unlike a map's, its keys repeat and their types differ.
        sparse = sum(member.seen for member in members) < 0.2 * count * self.seen
        seen_once = sum(member.seen == 1 for member in members)
        alike = len({frozenset(member.tags) for member in members if member.tags}) == 1
        return sparse and ((count > 50 and seen_once > count / 2) or (count > 200 and alike))

    def at(self, path: Iterable[str]) -> Shape:
        """What is known of the values at a path."""
        shape = self
        for key in path:
            position = shape.items if is_position(key) else None
            shape = shape.members.get(key) or shape.values or position or shape.others or Shape()
        return shape

    def merge(self, other: Shape) -> None:
        self.tags |= other.tags
        self.large |= other.large
        self.has_standard_uuids |= other.has_standard_uuids
        for tag, count in other.sampled.items():
            self.sampled[tag] = self.sampled.get(tag, 0) + count
        self.seen += other.seen
        self.whole_digits = max(self.whole_digits, other.whole_digits)
        self.scale = max(self.scale, other.scale)
        for key, member in other.members.items():
            self.members.setdefault(key, self._child()).merge(member)
        if other.items:
            self.items = self.items or self._child()
            self.items.merge(other.items)
        if other.values:
            self.values = self.values or self._child()
            self.values.merge(other.values)


def _in_parts(documents: Iterable[bytes]) -> Iterator[list[bytes]]:
    """The number of fields is checked after each."""
    part: list[bytes] = []
    size = 0
    for document in documents:
        part.append(document)
        size += len(document)
        if size > UNCHECKED_BYTES:
            yield part
            part = []
            size = 0
    yield part
