"""INSERT and SINK INTO."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Result
from mongosql.errors import ProgrammingError
from mongosql.sql.write_syntax import WriteStatement, mentioned_names, parse_insert
from mongosql.writes.dml import object_ids
from mongosql.writes.dml.new_rows import builder_for, insert_rows
from mongosql.writes.dml.perform import perform
from mongosql.writes.dml.shortcuts import RowInsert, may_take_shortcut
from mongosql.writes.dml.untyped import has_untyped, prepare_untyped
from mongosql.writes.dml.upsert import upsert
from mongosql.writes.dml.values import (
    CastRows,
    cast_to_columns,
    check_not_null,
    expression,
    for_each_set,
    own_type,
)
from mongosql.writes.encoding.encoders import holds_several_types
from mongosql.writes.encoding.plain_values import PlainRow
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.origins import TracedResult, trace
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentWriter


def insert(context: StatementContext) -> Result:
    write = parse_insert(context)
    if has_untyped(context):
        return _insert_untyped(context, write)
    target = WriteTarget(context, write.table)
    encode = _plain_row_encoder(context, write, target)
    if not (encode and (document := encode(context.parameters))):
        return insert_from(context, write, target=target)
    result = insert_documents(context, target, [document])
    if may_take_shortcut(context, target):
        context.offer_shortcut(lambda: RowInsert(context, write, target, encode))
    return result


def _plain_row_encoder(
    context: StatementContext, write: WriteStatement, target: WriteTarget
) -> Callable[[Mapping[str, Any]], bytes | None] | None:
    """For a single row without defaults: a function from plain parameters to its document."""
    is_single = len(write.rows) == len(context.sets) == 1
    if not is_single or write.conflict or write.returning or context.session.mode == "off":
        return None
    columns = _target_columns(target, write, write.rows[0])
    if _defaulted_columns(target, columns):
        return None
    values, build = PlainRow(columns, write.rows[0]), builder_for(target, columns)
    return lambda parameters: None if (row := values(parameters)) is None else build(row)


def _insert_untyped(context: StatementContext, write: WriteStatement) -> Result:
    context, target, columns = prepare_untyped(
        context, write, lambda t: _target_columns(t, write, write.rows[0])
    )
    return insert_from(context, write, None, target, columns)


def insert_from(
    context: StatementContext,
    write: WriteStatement,
    source: TracedResult | None = None,
    target: WriteTarget | None = None,
    columns: list[TargetColumn] | None = None,
) -> Result:
    """Run an INSERT. If given, `source`, `target` and `columns` override those in the statement."""

    def body(writer: DocumentWriter) -> None:
        target = writer.target
        given = (
            [(columns or _target_columns(target, write, source.result_schema.names), source)]
            if source
            else _source_rows(context, target, write, columns)
        )
        parts = [_with_defaults(context, target, filled, rows) for filled, rows in given]
        for part, (filled, _) in zip(parts, given, strict=True):
            if write.conflict:
                upsert(context, writer, write, write.conflict, part, len(filled))
        if not write.conflict:
            insert_rows(context, writer, parts)
            last = parts[-1]
            for column, values in zip(last.columns, last.rows.table.columns, strict=False):
                if column.declared and column.declared.identity and len(values):
                    writer.last_identity = values[-1].as_py()

    return perform(context, write, body, target)


def insert_documents(
    context: StatementContext, target: WriteTarget, documents: Iterable[bytes]
) -> Result:
    """Insert encoded documents unchanged, whatever the table's columns are."""
    return perform(
        context, WriteStatement("", (), ""), lambda writer: writer.insert(documents), target
    )


def _source_rows(
    context: StatementContext,
    target: WriteTarget,
    write: WriteStatement,
    chosen: list[TargetColumn] | None,
) -> list[tuple[list[TargetColumn], TracedResult]]:
    """Evaluate the VALUES or the query, giving batches of rows with the columns that they fill."""
    if write.query:
        query = f"{write.ctes}FROM ({write.query})" if write.ctes else write.query
        results = [trace(context.using(parameters), query) for parameters in context.sets]
        filled = [_target_columns(target, write, rows.result_schema.names) for rows in results]
        marked = (object_ids.mark_query(context, target, each, query) for each in filled)
        return list(zip(marked, results, strict=True))
    if len({len(row) for row in write.rows}) > 1:
        raise ProgrammingError("The rows after VALUES differ in length.")
    columns = chosen or _target_columns(target, write, write.rows[0])
    columns = object_ids.mark_values(context, target, columns, write.rows, write)
    reads = "from" in mentioned_names(" ".join(sql for row in write.rows for sql in row))
    if reads or any(
        holds_several_types(type)
        for column in columns
        if not column.declared
        for type in column.type.walk()
    ):
        # One SELECT per row keeps each value's type; VALUES would cast to a common type.
        selects = [
            f"{write.ctes}SELECT {', '.join(map(own_type, columns, row))}" for row in write.rows
        ]
        if reads or len(write.rows) > 1:
            return [
                (columns, trace(context.using(given), sql))
                for given in context.sets
                for sql in selects
            ]
    if len(write.rows) == 1:
        parts = for_each_set(context, columns, write.rows[0], write.ctes)
        return [(columns, TracedResult(rows)) for rows in parts]
    rows = ", ".join(f"({', '.join(map(expression, columns, row))})" for row in write.rows)
    sql = f"{write.ctes}VALUES {rows}"
    return [
        (columns, TracedResult(materialize(context.using(given), sql))) for given in context.sets
    ]


def _target_columns(
    target: WriteTarget, write: WriteStatement, given: Sequence[str]
) -> list[TargetColumn]:
    """The target columns that the given values are for."""
    if write.by_name and not write.rows:
        columns = [target.slot([name]) for name in given]
    elif write.columns is not None:
        columns = list(map(target.slot, write.columns))
    elif target.blank and not write.rows:
        columns = [target.slot([name]) for name in given]
    elif target.blank:
        raise ProgrammingError(
            f'"{target.name}" has no documents and no schema, so name its columns.'
        )
    else:
        columns = target.slots()
        if target.owner and len(columns) != len(given):
            raise ProgrammingError(f'"{target.name}" has owners, so name the columns to insert.')
        if len(columns) == len(given) + 1:  # MongoDB generates the _id.
            columns = [column for column in columns if column.path != ("_id",)]
    if len(columns) != len(given):
        raise ProgrammingError(f"There are {len(given)} values for {len(columns)} columns.")
    return target.distinct(columns)


def _defaulted_columns(target: WriteTarget, columns: list[TargetColumn]) -> list[TargetColumn]:
    """The table's other columns that have a default, are required or are an identity."""
    names, mapping = {column.name for column in columns}, target.resolved.mapping
    filled = {column.path[:end] for column in columns for end in range(1, len(column.path))}
    return [
        target.slot([declared.field.name])
        for declared in (mapping.columns if mapping else ())
        if declared.field.name not in names and declared.field.path not in filled
        if declared.default or declared.required or declared.identity
    ]


def _with_defaults(
    context: StatementContext,
    target: WriteTarget,
    columns: list[TargetColumn],
    source: TracedResult,
) -> CastRows:
    """Cast the rows, and add the defaults and identity values of the table's other columns."""
    others, mapping = _defaulted_columns(target, columns), target.resolved.mapping
    every, rows, keeper = cast_to_columns(context, columns, source, others)
    for at, column in enumerate(every):
        if (
            mapping
            and column.declared
            and column.declared.identity
            and target.resolved.home
            and len(rows.table)
        ):
            import pyarrow.compute as pc

            values = rows.table[at].combine_chunks()
            needed, greatest = values.null_count, pc.max(values).as_py() or 0
            last = context.catalog.names.stored.advance(
                target.resolved.home, mapping.name, greatest, needed
            )
            numbers = pa.array(range(last - needed + 1, last + 1), values.type)
            numbered = pc.replace_with_mask(values, values.is_null(), numbers)
            rows = MaterializedResult(
                rows.result_schema, rows.table.set_column(at, rows.table.field(at), numbered)
            )
    return check_not_null(CastRows(every, rows, keeper))
