"""INSERT and SINK INTO."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.engine.context import StatementContext
from mongosql.engine.query import materialize
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Result
from mongosql.errors import ProgrammingError
from mongosql.writes.encoders import takes_any
from mongosql.writes.new_rows import insert_rows
from mongosql.writes.origins import TracedResult, trace
from mongosql.writes.syntax import WriteStatement, mentioned_names, parse_insert
from mongosql.writes.target import WriteTarget
from mongosql.writes.target_column import TargetColumn
from mongosql.writes.untyped import has_untyped, prepare_untyped
from mongosql.writes.upsert import upsert
from mongosql.writes.values import (
    CastRows,
    cast_to_columns,
    check_not_null,
    expression,
    for_each_set,
    own_type,
)
from mongosql.writes.writer import DocumentWriter, perform


def insert(context: StatementContext) -> Result:
    write = parse_insert(context)
    return (
        insert_from(context, write) if not has_untyped(context) else _insert_untyped(context, write)
    )


def _insert_untyped(context: StatementContext, write: WriteStatement) -> Result:
    context, target, slots = prepare_untyped(
        context, write, lambda t: _slots(t, write, write.rows[0])
    )
    return insert_from(context, write, None, target, slots)


def insert_from(
    context: StatementContext,
    write: WriteStatement,
    source: TracedResult | None = None,
    target: WriteTarget | None = None,
    columns: list[TargetColumn] | None = None,
) -> Result:
    """`source`, `target` and `columns` take the place of those that the statement names."""

    def body(writer: DocumentWriter) -> None:
        target = writer.target
        given = (
            [(columns or _slots(target, write, source.result_schema.names), source)]
            if source
            else _given(context, target, write, columns)
        )
        parts = [_completed(context, target, slots, rows) for slots, rows in given]
        for part, (slots, _) in zip(parts, given, strict=True):
            if write.conflict:
                upsert(context, writer, write, write.conflict, part, len(slots))
        if not write.conflict:
            insert_rows(context, writer, parts)
            last = parts[-1]
            for slot, column in zip(last.slots, last.rows.table.columns, strict=False):
                if slot.declared and slot.declared.identity and len(column):
                    writer.last_identity = column[-1].as_py()

    return perform(context, write, body, target)


def insert_documents(
    context: StatementContext, target: WriteTarget, documents: Iterable[bytes]
) -> Result:
    """As they are, whatever the table's columns."""
    return perform(
        context, WriteStatement("", (), ""), lambda writer: writer.insert(documents), target
    )


def _given(
    context: StatementContext,
    target: WriteTarget,
    write: WriteStatement,
    columns: list[TargetColumn] | None,
) -> list[tuple[list[TargetColumn], TracedResult]]:
    if write.query:
        query = f"{write.ctes}FROM ({write.query})" if write.ctes else write.query
        results = [trace(context.using(parameters), query) for parameters in context.sets]
        return [(_slots(target, write, rows.result_schema.names), rows) for rows in results]
    if len({len(row) for row in write.rows}) > 1:
        raise ProgrammingError("The rows after VALUES differ in length.")
    slots = columns or _slots(target, write, write.rows[0])
    reads = "from" in mentioned_names(" ".join(sql for row in write.rows for sql in row))
    if reads or any(takes_any(type) for s in slots if not s.declared for type in s.type.walk()):
        # Each value keeps its own type, which a list of rows would give up for a common one.
        selects = [
            f"{write.ctes}SELECT {', '.join(map(own_type, slots, row))}" for row in write.rows
        ]
        if reads or len(write.rows) > 1:
            return [
                (slots, trace(context.using(given), sql))
                for given in context.sets
                for sql in selects
            ]
    if len(write.rows) == 1:
        parts = for_each_set(context, slots, write.rows[0], write.ctes)
        return [(slots, TracedResult(rows)) for rows in parts]
    rows = ", ".join(f"({', '.join(map(expression, slots, row))})" for row in write.rows)
    sql = f"{write.ctes}VALUES {rows}"
    return [(slots, TracedResult(materialize(context.using(given), sql))) for given in context.sets]


def _slots(target: WriteTarget, write: WriteStatement, given: Sequence[str]) -> list[TargetColumn]:
    """The columns that the given values are for."""
    if write.by_name and not write.rows:
        slots = [target.slot([name]) for name in given]
    elif write.columns is not None:
        slots = list(map(target.slot, write.columns))
    elif target.blank and not write.rows:
        slots = [target.slot([name]) for name in given]
    elif target.blank:
        raise ProgrammingError(
            f'"{target.name}" has no documents and no schema, so name its columns.'
        )
    else:
        slots = target.slots()
        if target.owner and len(slots) != len(given):
            raise ProgrammingError(f'"{target.name}" has owners, so name the columns to insert.')
        if len(slots) == len(given) + 1:  # MongoDB makes up an _id.
            slots = [slot for slot in slots if slot.path != ("_id",)]
    if len(slots) != len(given):
        raise ProgrammingError(f"There are {len(given)} values for {len(slots)} columns.")
    return target.distinct(slots)


def _completed(
    context: StatementContext, target: WriteTarget, slots: list[TargetColumn], source: TracedResult
) -> CastRows:
    """With the defaults of the other columns."""
    names, mapping = {slot.name for slot in slots}, target.resolved.mapping
    filled = {slot.path[:end] for slot in slots for end in range(1, len(slot.path))}
    others = [
        target.slot([column.field.name])
        for column in (mapping.columns if mapping else ())
        if column.field.name not in names and column.field.path not in filled
        if column.default or column.required or column.identity
    ]
    every, rows, mover = cast_to_columns(context, slots, source, others)
    for at, slot in enumerate(every):
        if (
            mapping
            and slot.declared
            and slot.declared.identity
            and target.resolved.home
            and len(rows.table)
        ):
            column = rows.table[at].combine_chunks()
            needed, greatest = column.null_count, pc.max(column).as_py() or 0
            last = context.catalog.names.stored.advance(
                target.resolved.home, mapping.name, greatest, needed
            )
            numbers = pa.array(range(last - needed + 1, last + 1), column.type)
            numbered = pc.replace_with_mask(column, column.is_null(), numbers)
            rows = MaterializedResult(
                rows.result_schema, rows.table.set_column(at, rows.table.field(at), numbered)
            )
    return check_not_null(CastRows(every, rows, mover))
