"""Evaluates the values of a write that read no table, for all sets of parameters."""

import contextlib
import uuid
from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

import duckdb
import pyarrow as pa

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import bind, materialize, run_query
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.schema import Kind
from mongosql.sql.bson_literals import MARK, with_object_ids_as
from mongosql.sql.edits import Edit, Span, edited
from mongosql.sql.literals import literal_value
from mongosql.sql.statements import Statement
from mongosql.sql.text import quote
from mongosql.writes.dml.values import expression, own_type
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage import object_ids

_ALIKE_IN_ARROW = (str, int, bool, float, bytes, date, datetime, uuid.UUID)


def evaluate(
    context: StatementContext,
    columns: Sequence[TargetColumn],
    rows: Sequence[Sequence[str]],
    ctes: str = "",
) -> tuple[list[TargetColumn], list[MaterializedResult]] | None:
    """The columns with their ObjectIds marked, and the rows. None if some value reads a table."""
    listed = [", ".join(map(expression, columns, row)) or "NULL" for row in rows]
    sql = f"{ctes}SELECT {listed[0]}" if len(rows) == 1 else f"{ctes}VALUES ({'), ('.join(listed)})"

    def execute(executor: Executor) -> tuple[str, MaterializedResult] | None:
        bound = executor.bound
        return None if bound.tables or bound.native else (bound.sql, executor.materialize())

    statement = Statement.of(sql)
    if not (first := run_query(context, statement, execute, planned=False)):
        return None
    expanded, result = first
    marked = _marked(context, columns, rows, ctes) if MARK in expanded else list(columns)
    is_batched = len(context.sets) > 1 and len(rows) == 1 and not ctes
    if is_batched and (frame := _as_frame(context, columns, rows[0])):
        edits = [
            Edit(Span(at, at + 1 + len(name)), quote(f"${name}"))
            for at, name in statement.parameters.items()
        ]
        # DuckDB casts a string less freely in a column than as a parameter.
        with contextlib.suppress(duckdb.BinderException):
            query = f"{edited(sql, edits)} FROM __sets"
            return marked, [materialize(context, query, {"__sets": frame})]
    others = [materialize(context.using(parameters), sql) for parameters in context.sets[1:]]
    return marked, [result, *others]


def _marked(
    context: StatementContext,
    columns: Sequence[TargetColumn],
    rows: Sequence[Sequence[str]],
    ctes: str,
) -> list[TargetColumn]:
    cells = {
        # Cells that differ only in their ObjectIds are bound once.
        (at, with_object_ids_as(sql, object_ids.PROBE) or sql): own_type(columns[at], sql)
        for row in rows
        for at, sql in enumerate(row)
        if literal_value(sql) is None
    }
    bound = bind(context, f"{ctes}SELECT {', '.join(cells.values()) or 'NULL'}")
    positions = [at for at, _ in cells]
    marked = list(columns)
    for number, shape in object_ids.in_query(context, bound).items():
        marked = object_ids.marked(marked, {positions[number]: shape})
    return marked


def _as_frame(
    context: StatementContext, columns: Sequence[TargetColumn], texts: Sequence[str]
) -> Frame | None:
    # Arrow gives a column's values one type, which would show in their text.
    textual = {
        name
        for column, text in zip(columns, texts, strict=True)
        if column.type.kind is Kind.TEXT
        or {Kind.JSON, Kind.MAP} & {t.kind for t in column.type.walk()}
        for name in Statement.of(text).parameters.values()
    }
    arrays: dict[str, Any] = {"__set": pa.nulls(len(context.sets), pa.int8())}
    for name in context.parameters:
        values = [parameters[name] for parameters in context.sets]
        kinds = set(map(type, values)) - {type(None)}
        mixed = len(kinds) > 1 and kinds != {int, float}
        if mixed or (name in textual and (len(kinds) > 1 or not kinds <= set(_ALIKE_IN_ARROW))):
            return None
        try:
            arrays[f"${name}"] = pa.array(values)
        except (pa.ArrowException, OverflowError, TypeError):
            return None
    return Frame(pa.table(arrays))
