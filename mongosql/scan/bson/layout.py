"""Row layouts: the routing from BSON keys to columns, computed once for the decoders."""

from __future__ import annotations

import array
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import NamedTuple

import pyarrow as pa

from mongosql.schema import BsonType, Casts, Kind, Steps, Type, cached_by_type, is_position, is_utf8

# A batch of many small documents under a wide schema is mostly NULLs, far larger than its BSON.
MAX_CELLS = 4_000_000

_ARROW = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.INTEGER: pa.int64(),
    Kind.DOUBLE: pa.float64(),
    Kind.TIMESTAMP: pa.timestamp("us"),
    Kind.TEXT: pa.string(),
    Kind.JSON: pa.string(),
    Kind.BLOB: pa.binary(),
    Kind.STORED: pa.binary(),
}


def arrow_type(type: Type) -> pa.DataType:
    """The type that values are decoded to. DuckDB casts it where the SQL type is another."""
    if type.kind is Kind.STRUCT:
        return pa.struct([(f.name, arrow_type(f.type)) for f in type.fields])
    if type.kind is Kind.DECIMAL:
        return pa.decimal128(type.precision, type.scale)
    if type.is_instant:
        return pa.timestamp("us", type.zone)
    if type.element is None:
        return _ARROW[type.kind]
    if type.kind is Kind.LIST:
        return pa.list_(pa.field("l", arrow_type(type.element)))
    return pa.map_(pa.string(), arrow_type(type.element))


@dataclass
class KeyRoute:
    """A node in a trie of keys: the STRUCT fields that take a key's value, and the keys below."""

    fields: list[int] = field(default_factory=list)
    deeper: dict[bytes, KeyRoute] = field(default_factory=dict)
    refuses_arrays: bool = False  # A deeper key needs a document here, so an array is a mismatch.
    open: bool = False  # An unknown key at this level is reported as a new field.

    def towards(self, key: str) -> KeyRoute:
        return self.deeper.setdefault(key.encode(errors="surrogateescape"), KeyRoute())


@dataclass(frozen=True)
class LayoutNode:
    """A type, the nodes of its members or elements, and the routes from keys to its members."""

    type: Type
    children: tuple[LayoutNode, ...]
    route: KeyRoute
    steps: Steps

    @classmethod
    def of(cls, type: Type, text_errors: str, steps: Steps = ()) -> LayoutNode:
        root = KeyRoute()
        children = [cls.of(type.element, text_errors, (*steps, None))] if type.element else []
        for index, member in enumerate(type.fields):
            route, inner = root, member.type
            for key in member.path:
                route.refuses_arrays |= not (
                    is_position(key) or BsonType.ARRAY in inner.decoding.skips
                )
                route = route.towards(key)
            route.fields.append(index)
            if text_errors == "strict" and not all(map(is_utf8, member.path)):
                nothing = frozenset[BsonType]()
                inner = inner.with_decoding(holds=nothing, unseen=nothing, casts=Casts.NONE)
            children.append(cls.of(inner, text_errors, (*steps, member.name)))
        for path in type.decoding.open:
            functools.reduce(KeyRoute.towards, path, root).open = True
        return cls(type, tuple(children), root, steps)


class RowLayout:
    """A row type prepared for the decoders. `text_errors` is as in bytes.decode."""

    def __init__(self, row: Type, text_errors: str = "strict") -> None:
        self.root = LayoutNode.of(row, text_errors)
        self.text_errors = text_errors
        self.schema = pa.schema(arrow_type(row))
        self.max_rows = max(MAX_CELLS // sum(1 for _ in row.walk()), 1)


layout_of = cached_by_type(RowLayout)  # No decoder changes its layout.


class DecodeResult(NamedTuple):
    """A decoded batch, with NULL for each type mismatch, and a report of what was left out."""

    batch: pa.RecordBatch
    mismatches: int
    culprits: list[bytes]  # Some of the documents that had a mismatch.
    nulled: int  # Further mismatches that are only counted, since `Decoding.nulls` expects them.
    novel: list[bytes]  # Example documents for the first keys that the schema lacks.
    # If the decoder was asked for them: every document with any of these findings, by its row.
    irregular: Mapping[int, bytes] = MappingProxyType({})

    @property
    def is_whole(self) -> bool:
        return not (self.mismatches or self.nulled or self.novel)


def nested_column(batch: pa.RecordBatch, names: tuple[str, ...]) -> pa.Array:
    """Returns a column of the batch, or the member of a STRUCT column that the names lead to."""
    array = batch.column(names[0])
    for name in names[1:]:
        array = array.flatten()[array.type.get_field_index(name)]  # With the parent's NULLs.
    return array


def list_items(array: pa.Array) -> pa.Array:
    """The items of a list or map array, from its first offset to its last."""
    start = array.offsets[0].as_py() if len(array) else 0
    end = array.offsets[-1].as_py() if len(array) else 0
    return array.values.slice(start, end - start)


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    """Unlike `from_pylist`, this does not make pyarrow import pandas."""
    return pa.RecordBatch.from_arrays([pa.nulls(0, type) for type in schema.types], schema=schema)


def position_array(positions: Sequence[int | None]) -> pa.Array:
    """For `take`. It is made from buffers, since `pa.array` would import pandas."""
    values = pa.py_buffer(array.array("q", [at or 0 for at in positions]))
    valid = sum(1 << row for row, at in enumerate(positions) if at is not None)
    bits = pa.py_buffer(valid.to_bytes(len(positions) // 8 + 1, "little"))
    return pa.Array.from_buffers(pa.int64(), len(positions), [bits, values])
