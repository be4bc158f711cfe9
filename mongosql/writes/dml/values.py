"""Has DuckDB compute and cast a statement's values before any of them is written."""

import contextlib
import itertools
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.errors import IntegrityError
from mongosql.schema import Kind
from mongosql.sql.edits import Edit, Span, edited
from mongosql.sql.statements import Statement
from mongosql.sql.text import quote
from mongosql.writes.encoding.encoders import accommodating, may_lose_data, storable, transport
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.origins import TracedResult
from mongosql.writes.lineage.stored_values import StoredValueKeeper, is_mixed

_ALIKE_IN_ARROW = (str, int, bool, float, bytes, date, datetime, uuid.UUID)


class CastRows(NamedTuple):
    """Rows whose leading values are cast to the types of their target columns."""

    columns: list[TargetColumn]
    rows: MaterializedResult
    # Set if some values may have been moved from stored documents.
    keeper: StoredValueKeeper | None = None


def own_type(column: TargetColumn, sql: str) -> str:
    """SQL for a column's value in its own type, which `cast_to_columns` casts later."""
    return f"({column.default if sql.upper() == 'DEFAULT' else sql})"


def expression(column: TargetColumn, sql: str) -> str:
    """SQL for a column's value with its own cast, since VALUES would first find a common type."""
    keeps_own_type = not column.declared and may_lose_data(column.type)
    return (
        own_type(column, sql)
        if keeps_own_type
        else f"CAST({own_type(column, sql)} AS {column.type.sql})"
    )


def cast_to_columns(
    context: StatementContext,
    columns: Sequence[TargetColumn],
    source: MaterializedResult | TracedResult,
    defaults: Sequence[TargetColumn] = (),
) -> CastRows:
    """Cast the leading values of each row to the target columns, and add the `defaults`.

    Any further values in `source` are kept at the end.
    """
    traced = source if isinstance(source, TracedResult) else TracedResult(source)
    rows, types = traced.rows, traced.rows.result_schema.types

    def fitted(at: int, column: TargetColumn) -> TargetColumn:
        if column.declared:
            return column
        mixed = any(is_mixed(origin.type) for origin in traced.origins.get(at, ()))
        type = storable(types[at]) if mixed else accommodating(column.type, types[at])
        return replace(column, type=type.with_legacy_uuids(column.legacy_uuids))

    columns = [fitted(at, column) for at, column in enumerate(columns)]
    given = [f"c{number}" for number in range(len(types))]
    values = [*given[: len(columns)], *(f"({column.default})" for column in defaults)]
    every = [*columns, *defaults]
    if defaults or any(
        str(t) != column.type.sql or column.type.sql != transport(column.type)
        for column, t in zip(columns, types, strict=False)
    ):
        casts = [
            f"{v}::{column.type.sql}::{transport(column.type)}"
            for v, column in zip(values, every, strict=True)
        ]
        sql = f"SELECT {', '.join(casts + given[len(columns) :])} FROM __given"
        rows = materialize(context.internal(), sql, {"__given": rows.frame()})
    return CastRows(
        every, rows, StoredValueKeeper(traced, every[: len(columns)]) if traced.origins else None
    )


def check_not_null(cast_rows: CastRows) -> CastRows:
    for column, values in zip(cast_rows.columns, cast_rows.rows.table.columns, strict=False):
        if column.required and values.null_count:
            raise IntegrityError(f'The column "{column.name}" may not be NULL.')
    return cast_rows


def for_each_set(
    context: StatementContext, columns: Sequence[TargetColumn], texts: Sequence[str], ctes: str = ""
) -> Iterator[MaterializedResult]:
    """Evaluate the expressions for each parameter set, in one query where that is equivalent."""
    select = f"{ctes}SELECT {', '.join(map(expression, columns, texts)) or 'NULL'}"
    statement = Statement.of(select)
    frame = _as_frame(context, columns, texts) if len(context.sets) > 1 and not ctes else None
    if frame and not any(
        token.text.upper() in ("SELECT", "FROM") for token in statement.tokens[1:]
    ):
        edits = [
            Edit(Span(at, at + 1 + len(name)), quote(f"${name}"))
            for at, name in statement.parameters.items()
        ]
        # DuckDB casts a string less freely in a column than as a parameter.
        with contextlib.suppress(duckdb.BinderException):
            yield materialize(context, f"{edited(select, edits)} FROM __sets", {"__sets": frame})
            return
    for parameters in context.sets:
        yield materialize(context.using(parameters), select)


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


def rows_of(
    context: StatementContext, parts: Sequence[CastRows]
) -> Iterator[tuple[list[TargetColumn], Sequence[Any]]]:
    for columns, rows, keeper in parts:
        for row in itertools.chain.from_iterable(rows.chunks(context.session, 10_000)):
            yield columns, keeper(row) if keeper else row
