"""Finds where `ObjectId(...)`, which is text to DuckDB, arrives in a query's result.

The query is bound again with JSON in place of each ObjectId. JSON mixes with text, and wins
wherever a value is only passed on, so the types that change show where ObjectIds arrive. A write
then treats those fields as if they held ObjectIds already.
"""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from mongosql.engine.bind.binder import BoundQuery, GivenTables
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import bind
from mongosql.inference.shape import Shape
from mongosql.schema import BsonType
from mongosql.sql.bson_literals import with_object_ids_as
from mongosql.sql.text import fold
from mongosql.writes.encoding.target_column import TargetColumn

PROBE = "CAST(NULL AS JSON)"


def in_query(
    context: StatementContext, bound: BoundQuery, given: GivenTables | None = None
) -> dict[int, Shape]:
    """By its position, a shape with the ObjectIds of each column that has any."""
    if not (probe := with_object_ids_as(bound.sql, PROBE)):
        return {}
    probed = bind(context, probe, given).result_schema.types
    shapes = enumerate(map(_difference, bound.result_schema.types, probed))
    return {at: shape for at, shape in shapes if _has_any(shape)}


def marked(columns: Sequence[TargetColumn], shapes: Mapping[int, Shape]) -> list[TargetColumn]:
    return [
        replace(column, shape=merged(column.shape, shapes[at]), gets_object_ids=True)
        if at in shapes
        else column
        for at, column in enumerate(columns)
    ]


def _difference(real: Any, probed: Any) -> Shape:
    if str(real) == str(probed) or real.id != probed.id:
        return Shape()
    if real.id not in ("struct", "list", "array", "map"):
        return Shape({BsonType.OBJECT_ID})
    pairs = zip(real.children, probed.children, strict=True)
    inner = {name: _difference(a, b) for (name, a), (_, b) in pairs if not isinstance(a, int)}
    if real.id == "struct":
        return Shape(members=inner)
    return Shape(values=inner["value"]) if real.id == "map" else Shape(items=inner["child"])


def _has_any(object_ids: Shape) -> bool:
    return any(inner.tags for inner in object_ids.walk())


def merged(shape: Shape, object_ids: Shape) -> Shape:
    """A field whose validator wants text keeps getting text."""
    if not _has_any(object_ids):
        return shape
    if object_ids.tags:
        is_allowed = BsonType.OBJECT_ID in shape.allowed
        return replace(shape, tags={BsonType.OBJECT_ID}) if is_allowed else shape
    if object_ids.items:
        return replace(shape, items=merged(shape.items or Shape(), object_ids.items))
    if object_ids.values:
        values = shape.values or shape.others or Shape()
        return replace(shape, values=merged(values, object_ids.values))
    keys = {fold(key): key for key in shape.members}
    members = dict(shape.members)
    for name, inner in object_ids.members.items():
        key = keys.get(fold(name), name)
        members[key] = merged(shape.at([key]), inner)
    if shape.values:  # A STRUCT is written to a MAP.
        values = functools.reduce(merged, object_ids.members.values(), shape.values)
        return replace(shape, values=values)
    return replace(shape, members=members)
