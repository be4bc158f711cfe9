"""A statement's values for columns, computed and cast by DuckDB before any is written."""

import contextlib
import itertools
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import date, datetime
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from mongosql.engine.context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.prepare.statements import Statement
from mongosql.engine.query import materialize
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.errors import IntegrityError
from mongosql.pushdown.analysis.parsed_sql import Edit, Span, edited
from mongosql.schema import Kind
from mongosql.sqltext import quote
from mongosql.writes.encoders import accommodating, is_provisional, storable, transport
from mongosql.writes.origins import TracedResult
from mongosql.writes.stored_values import StoredValueKeeper, is_mixed
from mongosql.writes.target_column import TargetColumn

_ALIKE_IN_ARROW = (str, int, bool, float, bytes, date, datetime, uuid.UUID)


class CastRows(NamedTuple):
    """Rows whose first columns are for the slots, and have their types."""

    slots: list[TargetColumn]
    rows: MaterializedResult
    mover: StoredValueKeeper | None = None  # Set if some of their values may be stored ones.


def own_type(slot: TargetColumn, sql: str) -> str:
    """The value for a slot, which `conform` has yet to cast."""
    return f"({slot.default if sql.upper() == 'DEFAULT' else sql})"


def expression(slot: TargetColumn, sql: str) -> str:
    """Cast by itself, since a list of values would first be given a common type."""
    provisional = not slot.declared and is_provisional(slot.type)
    return own_type(slot, sql) if provisional else f"CAST({own_type(slot, sql)} AS {slot.type.sql})"


def cast_to_columns(
    context: StatementContext,
    slots: Sequence[TargetColumn],
    source: MaterializedResult | TracedResult,
    defaults: Sequence[TargetColumn] = (),
) -> CastRows:
    """`source` has a column for each slot, and then any others."""
    traced = source if isinstance(source, TracedResult) else TracedResult(source)
    rows, types = traced.rows, traced.rows.result_schema.types

    def fitted(at: int, slot: TargetColumn) -> TargetColumn:
        if slot.declared:
            return slot
        mixed = any(is_mixed(origin.type) for origin in traced.origins.get(at, ()))
        type = storable(types[at]) if mixed else accommodating(slot.type, types[at])
        return replace(slot, type=type.with_legacy_uuids(slot.legacy_uuids))

    slots = [fitted(at, slot) for at, slot in enumerate(slots)]
    given = [f"c{number}" for number in range(len(types))]
    values = [*given[: len(slots)], *(f"({slot.default})" for slot in defaults)]
    every = [*slots, *defaults]
    if defaults or any(
        str(t) != s.type.sql or s.type.sql != transport(s.type)
        for s, t in zip(slots, types, strict=False)
    ):
        casts = [
            f"{v}::{s.type.sql}::{transport(s.type)}" for v, s in zip(values, every, strict=True)
        ]
        sql = f"SELECT {', '.join(casts + given[len(slots) :])} FROM __given"
        rows = materialize(context, sql, {"__given": rows.frame()})
    return CastRows(
        every, rows, StoredValueKeeper(traced, every[: len(slots)]) if traced.origins else None
    )


def check_not_null(conformed: CastRows) -> CastRows:
    for slot, column in zip(conformed.slots, conformed.rows.table.columns, strict=False):
        if slot.required and column.null_count:
            raise IntegrityError(f'The column "{slot.name}" may not be NULL.')
    return conformed


def for_each_set(
    context: StatementContext, slots: Sequence[TargetColumn], texts: Sequence[str], ctes: str = ""
) -> Iterator[MaterializedResult]:
    """A row of the expressions' values for each set of parameters, at once where that is exact."""
    select = f"{ctes}SELECT {', '.join(map(expression, slots, texts)) or 'NULL'}"
    statement = Statement.of(select)
    frame = _as_frame(context, slots, texts) if len(context.sets) > 1 and not ctes else None
    if frame and not any(
        token.text.upper() in ("SELECT", "FROM") for token in statement.tokens[1:]
    ):
        edits = [
            Edit(Span(at, at + 1 + len(name)), quote(f"${name}"))
            for at, name in statement.parameters.items()
        ]
        with contextlib.suppress(
            duckdb.BinderException
        ):  # A string is cast less freely as a column.
            yield materialize(context, f"{edited(select, edits)} FROM __sets", {"__sets": frame})
            return
    for parameters in context.sets:
        yield materialize(context.using(parameters), select)


def _as_frame(
    context: StatementContext, slots: Sequence[TargetColumn], texts: Sequence[str]
) -> Frame | None:
    # Arrow gives a column's values one type, which would show in their text.
    textual = {
        name
        for slot, text in zip(slots, texts, strict=True)
        if slot.type.kind is Kind.TEXT or {Kind.JSON, Kind.MAP} & {t.kind for t in slot.type.walk()}
        for name in Statement.of(text).parameters.values()
    }
    columns: dict[str, Any] = {"__set": pa.nulls(len(context.sets), pa.int8())}
    for name in context.parameters:
        values = [parameters[name] for parameters in context.sets]
        kinds = set(map(type, values)) - {type(None)}
        mixed = len(kinds) > 1 and kinds != {int, float}
        if mixed or (name in textual and (len(kinds) > 1 or not kinds <= set(_ALIKE_IN_ARROW))):
            return None
        try:
            columns[f"${name}"] = pa.array(values)
        except (pa.ArrowException, OverflowError, TypeError):
            return None
    return Frame(pa.table(columns))


def rows_of(
    context: StatementContext, parts: Sequence[CastRows]
) -> Iterator[tuple[list[TargetColumn], Sequence[Any]]]:
    for slots, rows, mover in parts:
        for row in itertools.chain.from_iterable(rows.chunks(context.session, 10_000)):
            yield slots, mover(row) if mover else row
