"""Has DuckDB compute and cast a statement's values before any of them is written."""

import itertools
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.errors import IntegrityError
from mongosql.schema import Kind
from mongosql.writes.encoding.encoders import accommodating, may_lose_data, storable, transport
from mongosql.writes.encoding.parameters import GivenParameters
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage import object_ids
from mongosql.writes.lineage.secrets import refuse_to_store
from mongosql.writes.lineage.stored_values import StoredValueKeeper, is_mixed
from mongosql.writes.lineage.traced_query import TracedResult

HELD_BYTES = 8 * 2**20  # Larger rows are converted twice, since Python's values are far larger.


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
    if any(column.in_collection for column in columns):
        refuse_to_store(traced.decrypted_fields)

    parameters = GivenParameters(context.sets)

    def fitted(at: int, column: TargetColumn) -> TargetColumn:
        if column.declared:
            return column
        stored = traced.stored_types(at)
        if stored and (column.type.kind is Kind.JSON or any(map(is_mixed, stored))):
            type = storable(types[at])
        else:
            type = accommodating(column.type, types[at], bool(stored))
        if column.in_collection:  # A later query will read its dates as instants.
            type = type.in_zone(context.settings.zone)
        type = type.with_legacy_uuids(column.legacy_uuids)
        parameters.check_lists(column.name, type, column.shape)
        ids = parameters.object_ids_for(type, column.shape)
        return replace(column, type=type, shown=column.type, object_ids=ids)

    marked = object_ids.marked(columns, traced.object_ids)
    columns = [fitted(at, column) for at, column in enumerate(marked)]
    given = [f"c{number}" for number in range(len(types))]
    values = [*given[: len(columns)], *(f"({column.default})" for column in defaults)]
    every = [*columns, *defaults]
    if defaults or any(
        not column.has_type(t) or column.type.sql != transport(column.type)
        for column, t in zip(columns, types, strict=False)
    ):
        casts = [
            f"{v}::{column.type.sql}::{transport(column.type)}"
            for v, column in zip(values, every, strict=True)
        ]
        sql = f"SELECT {', '.join(casts + given[len(columns) :])} FROM __given"
        rows = materialize(context.internal(), sql, {"__given": rows.frame()})
    return CastRows(
        every, rows, StoredValueKeeper(traced, every[: len(columns)]) if traced.lineage else None
    )


def check_not_null(cast_rows: CastRows) -> CastRows:
    for column, values in zip(cast_rows.columns, cast_rows.rows.table.columns, strict=False):
        if column.required and values.null_count:
            raise IntegrityError(f'The column "{column.name}" may not be NULL.')
    return cast_rows


def rows_of(
    context: StatementContext, parts: Sequence[CastRows]
) -> Iterator[tuple[list[TargetColumn], Sequence[Any]]]:
    for columns, rows, keeper in parts:
        for row in itertools.chain.from_iterable(rows.chunks(context.session, 10_000)):
            yield columns, keeper(row) if keeper else row


def checked_rows(context: StatementContext, part: CastRows) -> Iterable[Sequence[Any]]:
    """A value that cannot be kept as it is stored raises here, before any row is written."""
    if part.keeper and part.rows.table.nbytes <= HELD_BYTES:
        return [row for _, row in rows_of(context, [part])]
    if part.keeper:
        deque(rows_of(context, [part]), maxlen=0)
    return (row for _, row in rows_of(context, [part]))
