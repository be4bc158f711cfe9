"""Finds the fields to which a statement writes `ObjectId(...)`, which is text to DuckDB.

The values are bound again with JSON in place of each ObjectId. JSON mixes with text, and wins
wherever a value is only passed on, so the types that change show where ObjectIds arrive. The
statement then treats those fields as if they held ObjectIds already.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from mongosql.engine.bind.binder import GivenTables
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import run_query
from mongosql.inference.shape import Shape
from mongosql.schema import VARCHAR, BsonType, Type
from mongosql.sql.bson_literals import with_object_ids_as
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.send.target import WriteTarget

_PROBE = "CAST(NULL AS JSON)"


def in_query(context: StatementContext, sql: str, given: GivenTables | None = None) -> list[Shape]:
    """For each column of a query, a shape with its ObjectIds. Empty if the query has none."""
    if not (probe := with_object_ids_as(sql, _PROBE)):
        return []

    def types(text: str) -> Sequence[Any]:
        return run_query(
            context, Statement.of(text), lambda run: run.bound.result_schema.types, given, False
        )

    return list(map(_difference, types(sql), types(probe)))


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


def mark_query(
    context: StatementContext, target: WriteTarget, columns: Sequence[TargetColumn], sql: str
) -> list[TargetColumn]:
    """The columns for the rows of a query."""
    return _marked(target, columns, enumerate(in_query(context, sql)))


def mark_values(
    context: StatementContext,
    target: WriteTarget,
    columns: Sequence[TargetColumn],
    rows: Sequence[Sequence[str]],
    write: WriteStatement,
    rest: str = "",
    given: GivenTables | None = None,
) -> list[TargetColumn]:
    """The columns for rows of expressions. `rest` is the FROM clause that they may read."""
    is_indirect = with_object_ids_as(f"{write.ctes} {write.others}", _PROBE) is not None
    cells = {
        (at, probe): sql  # Cells that differ only in their ObjectIds are bound once.
        for row in rows
        for at, sql in enumerate(row)
        if (probe := with_object_ids_as(sql, _PROBE) or (is_indirect and sql))
        and sql.upper() != "DEFAULT"
    }
    query = f"{write.ctes}SELECT {', '.join(f'({sql})' for sql in cells.values())} {rest}"
    shapes = in_query(context, query, given) if cells else []
    return _marked(target, columns, zip((at for at, _ in cells), shapes, strict=True))


def _marked(
    target: WriteTarget, columns: Sequence[TargetColumn], shapes: Iterable[tuple[int, Shape]]
) -> list[TargetColumn]:
    found = list(columns)
    for at, object_ids in shapes:
        if _has_any(object_ids):
            shape = _merged(found[at].shape, object_ids)
            found[at] = replace(found[at], shape=shape, gets_object_ids=True)
            target.written_shapes[found[at].path] = shape  # For ON CONFLICT.
    return found


def _has_any(object_ids: Shape) -> bool:
    return any(inner.tags for inner in object_ids.walk())


def _merged(shape: Shape, object_ids: Shape) -> Shape:
    """A field whose validator wants text keeps getting text."""
    if not _has_any(object_ids):
        return shape
    if object_ids.tags:
        is_allowed = BsonType.OBJECT_ID in shape.allowed
        return replace(shape, tags={BsonType.OBJECT_ID}) if is_allowed else shape
    if object_ids.items:
        return replace(shape, items=_merged(shape.items or Shape(), object_ids.items))
    if object_ids.values:
        values = shape.values or shape.others or Shape()
        return replace(shape, values=_merged(values, object_ids.values))
    keys = {fold(key): key for key in shape.members}
    members = dict(shape.members)
    for name, inner in object_ids.members.items():
        key = keys.get(fold(name), name)
        members[key] = _merged(shape.at([key]), inner)
    if shape.values:  # A STRUCT is written to a MAP.
        values = functools.reduce(_merged, object_ids.members.values(), shape.values)
        return replace(shape, values=values)
    return replace(shape, members=members)


def copied_types(context: StatementContext, sql: str) -> dict[int, list[Type]]:
    """What the validator of a table that is made from a query must also allow, by position."""
    shapes = enumerate(in_query(context, sql))
    return {at: [VARCHAR.holding({BsonType.OBJECT_ID})] for at, shape in shapes if _has_any(shape)}
