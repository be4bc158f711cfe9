"""The reference decoder, in plain Python. It defines what the compiled decoder must return."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Context, Decimal
from typing import NamedTuple

import pyarrow as pa

from mongosql import uuids
from mongosql.scan.bson import elements as bson
from mongosql.scan.bson.casts import cast, microseconds
from mongosql.scan.bson.layout import DecodeResult, KeyRoute, LayoutNode, RowLayout
from mongosql.scan.bson.text import as_json, as_text
from mongosql.schema import (
    INTEGERS,
    MAX_PRECISION,
    BsonType,
    Kind,
    Steps,
    Type,
)

MAX_CULPRITS = 200
_EXACT = Context(prec=MAX_PRECISION)

Keys = tuple[bytes, ...]


class TypeMismatch(NamedTuple):
    """A value that does not fit its column."""

    path: Keys  # The keys that lead to the value, with positions for arrays.
    tag: BsonType
    expected: Type | None  # None for an array where the path needs a document.
    steps: Steps  # The steps from the row's type to `expected`.


@dataclass
class DecodeFindings:
    """The type mismatches and unknown keys that were found while decoding one document."""

    mismatches: list[TypeMismatch] = field(default_factory=list)
    nulled: int = 0  # Mismatches that `Decoding.nulls` expects, which are only counted.
    new_keys: list[tuple[KeyRoute, Keys]] = field(default_factory=list)


def decode(
    layout: RowLayout, array: bytes | memoryview, lists_irregular: bool = False
) -> Iterator[DecodeResult]:
    """Decode a BSON array of documents."""
    items = bson.elements(bytes(array))
    while chunk := list(itertools.islice(items, layout.max_rows)):
        rows, count, nulled, culprits, novel = [], 0, 0, [], []
        reported: set[tuple[int, bytes]] = set()
        irregular: dict[int, bytes] = {}
        for at, (_, tag, document) in enumerate(chunk):
            if tag is not BsonType.OBJECT:
                raise bson.corrupt("a batch holds something other than documents")
            row, found = read(layout, document)
            if lists_irregular and (found.mismatches or found.nulled or found.new_keys):
                irregular[at] = document
            rows.append(row)
            count, nulled = count + len(found.mismatches), nulled + found.nulled
            if found.mismatches:
                culprits.append(document)
            before = len(reported)
            for route, path in found.new_keys:
                if len(reported) < MAX_CULPRITS:
                    reported.add((id(route), path[-1]))
            if len(reported) > before:
                novel.append(document)
        batch = pa.RecordBatch.from_struct_array(pa.array(rows, pa.struct(layout.schema)))
        yield DecodeResult(batch, count, culprits[:MAX_CULPRITS], nulled, novel, irregular)


def read(layout: RowLayout, document: bytes) -> tuple[object, DecodeFindings]:
    """Decode one document to a tuple, and report what did not fit."""
    decoder = _DocumentDecoder(layout.text_errors)
    return decoder.value(layout.root, BsonType.OBJECT, document, ()), decoder.found


class _DocumentDecoder:
    """Decodes the values of one document and collects its findings."""

    def __init__(self, text_errors: str) -> None:
        self._errors = text_errors
        self.found = DecodeFindings()

    def value(self, node: LayoutNode, tag: BsonType, data: bytes, path: Keys) -> object:
        type = node.type
        if tag is BsonType.NULL and tag not in type.decoding.holds:
            return None
        try:
            if tag in type.decoding.holds:
                value = self._decode_allowed(node, tag, data, path)
            elif is_legacy_uuid(type, tag, data):
                value = scalar(type, tag, data, self._errors)
            else:
                value = _cast(type, tag, data) if type.decoding.casts else None
                if value is None and tag in type.decoding.skips:
                    return None
        except bson.InvalidText:
            value = None
        if value is None and tag in type.decoding.nulls:
            self.found.nulled += 1
        elif value is None:
            self.found.mismatches.append(TypeMismatch(path, tag, type, node.steps))
        return value

    def _decode_allowed(self, node: LayoutNode, tag: BsonType, data: bytes, path: Keys) -> object:
        if node.type.kind is Kind.STRUCT:
            members: list[object] = [None] * len(node.children)
            for index in node.route.fields:
                members[index] = self.value(node.children[index], tag, data, path)
            if tag is BsonType.OBJECT:  # The readings of a mixed field take any value.
                self._follow(node, node.route, data, members, path)
            return tuple(members)
        if node.type.element is None:
            return scalar(node.type, tag, data, self._errors)
        is_map = node.type.kind is Kind.MAP
        if not is_map and tag is not BsonType.ARRAY:
            return [self.value(node.children[0], tag, data, path)]
        keys = [bson.utf8(key, self._errors) for key, _, _ in bson.elements(data)] if is_map else []
        items = [
            self.value(node.children[0], inner, item, (*path, key))
            for key, inner, item in bson.elements(data)
        ]
        return list(zip(keys, items, strict=True)) if is_map else items

    def _follow(
        self, node: LayoutNode, route: KeyRoute, document: bytes, members: list[object], path: Keys
    ) -> None:
        # If a key is repeated, its first value counts, as in MongoDB's filters.
        pending = dict(route.deeper)
        for key, tag, data in bson.elements(document):
            here, step = (*path, key), pending.pop(key, None)
            if step is None:
                if route.open and key not in route.deeper:
                    self.found.new_keys.append((route, here))
                continue
            for index in step.fields:
                members[index] = self.value(node.children[index], tag, data, here)
            if not (step.deeper or step.open):
                continue
            if tag is BsonType.ARRAY and step.refuses_arrays:
                self.found.mismatches.append(TypeMismatch(here, tag, None, node.steps))
            elif tag in (BsonType.OBJECT, BsonType.ARRAY):
                self._follow(node, step, data, members, here)
            elif step.open and not step.fields and tag is not BsonType.NULL:
                self.found.new_keys.append((route, here))


def is_legacy_uuid(type: Type, tag: BsonType, data: bytes) -> bool:
    """Whether the value is binary of subtype 3 that the type reads as a UUID."""
    reads = bool(type.decoding.legacy_uuids) and BsonType.UUID in type.decoding.holds
    return reads and tag is BsonType.BINARY and uuids.is_legacy(data)


def scalar(type: Type, tag: BsonType, data: bytes, errors: str) -> object:
    """Decode a scalar. Return None for a number that the type cannot hold exactly."""
    match type.kind:
        case Kind.TEXT if tag is BsonType.BINARY:
            return str(uuids.read_legacy(data, type.decoding.legacy_uuids))
        case Kind.TEXT:
            return as_text(tag, data, errors)
        case Kind.JSON:
            return as_json(tag, data, errors)
        case Kind.BOOLEAN:
            return bson.boolean(data)
        case Kind.TIMESTAMP:
            return microseconds(type, tag, data)
        case Kind.STORED:
            return bytes([tag]) + data
        case Kind.BLOB:
            return bson.binary(data)
        case Kind.DOUBLE if tag in INTEGERS:
            whole = bson.integer(data)
            return float(whole) if float(whole) == whole and _is_within(type, whole) else None
        case Kind.DOUBLE:
            return bson.double(data) if tag is BsonType.DOUBLE else float(bson.number(tag, data))
    return _exact(type, bson.number(tag, data))


def _cast(type: Type, tag: BsonType, data: bytes) -> object:
    value = cast(type, tag, data)
    if isinstance(value, Decimal):
        return float(value) if type.kind is Kind.DOUBLE else _exact(type, value)
    return value


def _exact(type: Type, number: Decimal) -> int | Decimal | None:
    if type.kind is Kind.DECIMAL:
        return _scaled(number, type.precision, type.scale)
    whole = _scaled(number, MAX_PRECISION, 0)
    return int(whole) if whole is not None and _is_within(type, int(whole)) else None


def _is_within(type: Type, whole: int) -> bool:
    return type.bounds[0] <= whole <= type.bounds[1]


def _scaled(number: Decimal, precision: int, scale: int) -> Decimal | None:
    if not number.is_finite():
        return None
    before, after = bson.digits(number)
    if after > scale or before > precision - scale:
        return None
    return number.quantize(Decimal(1).scaleb(-scale), context=_EXACT)
