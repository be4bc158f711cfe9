"""What a decoder needs to know about a row type, worked out once."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from mongosql.schema import Kind, Tag, Type, is_position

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
}


def arrow_type(type: Type) -> pa.DataType:
    """The type that values are decoded to. DuckDB casts it where the SQL type is another."""
    if type.kind is Kind.STRUCT:
        return pa.struct([(f.name, arrow_type(f.type)) for f in type.fields])
    if type.kind is Kind.DECIMAL:
        return pa.decimal128(type.precision, type.scale)
    if type.element is None:
        return _ARROW[type.kind]
    if type.kind is Kind.LIST:
        return pa.list_(pa.field("l", arrow_type(type.element)))
    return pa.map_(pa.string(), arrow_type(type.element))


@dataclass
class Route:
    """Where the value at a key goes: into these fields of the STRUCT, and on to deeper keys."""

    fields: list[int] = field(default_factory=list)
    deeper: dict[bytes, Route] = field(default_factory=dict)
    refuses_arrays: bool = False  # A deeper key needs a document here, so an array is a misfit.


@dataclass(frozen=True)
class Node:
    """A type with its routes."""

    type: Type
    children: tuple[Node, ...]
    route: Route

    @classmethod
    def of(cls, type: Type) -> Node:
        root = Route()
        for index, member in enumerate(type.fields):
            route = root
            for key in member.path:
                route.refuses_arrays |= not (is_position(key) or Tag.ARRAY in member.type.skips)
                route = route.deeper.setdefault(key.encode(), Route())
            route.fields.append(index)
        inner = [type.element] if type.element else [member.type for member in type.fields]
        return cls(type, tuple(map(cls.of, inner)), root)


class Layout:
    def __init__(self, row: Type) -> None:
        self.root = Node.of(row)
        self.schema = pa.schema(arrow_type(row))
        self.max_rows = max(MAX_CELLS // sum(1 for _ in row.walk()), 1)


class Decoded(NamedTuple):
    """Rows in which each misfit is NULL, how many there were, and some documents that held them."""

    batch: pa.RecordBatch
    misfits: int
    culprits: list[bytes]
