"""INSERT and SINK INTO."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa

from mongosql.engine.context.prepared import PreparedPlan
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import bind
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Result
from mongosql.errors import ProgrammingError
from mongosql.schema import Kind
from mongosql.sql.write_syntax import WriteStatement, parse_insert
from mongosql.writes.dml import constants
from mongosql.writes.dml.new_rows import builder_for, insert_rows
from mongosql.writes.dml.perform import perform
from mongosql.writes.dml.prepared_write import Encode, PreparedInsert, may_prepare
from mongosql.writes.dml.read_set import ReadSet
from mongosql.writes.dml.upsert import upsert
from mongosql.writes.dml.upsert_as_update import prepared_upsert
from mongosql.writes.dml.values import (
    CastRows,
    cast_to_columns,
    check_not_null,
    own_type,
)
from mongosql.writes.encoding.encoders import holds_several_types
from mongosql.writes.encoding.plain_values import PlainRow
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.traced_query import TracedResult, run_traced
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentWriter

MAX_PLAIN_ROWS = 100


def insert(context: StatementContext) -> Result:
    write = parse_insert(context.opening, context.words)
    target = WriteTarget(context, write.table)
    encode = _plain_encoder(context, write, target)
    if not (encode and (documents := encode(context.parameters))):
        return insert_from(context, write, target=target)
    if write.conflict:
        result = insert_from(context, write, target=target)
    else:
        result = perform(context, write, lambda writer: writer.insert(documents), target)

    def prepared() -> PreparedPlan | None:
        if not write.conflict:
            return PreparedInsert(context, write, target, encode)
        columns = target_columns(target, write, write.rows[0])
        return prepared_upsert(context, write, target, columns, encode)

    if may_prepare(context, target):
        context.prepare(prepared)
    return result


def _plain_encoder(
    context: StatementContext, write: WriteStatement, target: WriteTarget
) -> Encode | None:
    """For a few rows without defaults: a function from plain parameters to their documents."""
    is_small = 0 < len(write.rows) <= (1 if write.conflict else MAX_PLAIN_ROWS)
    if not is_small or context.sets[1:] or context.session.mode == "off":
        return None
    if len(set(map(len, write.rows))) > 1:
        return None
    columns = target_columns(target, write, write.rows[0])
    # DuckDB gives the values of a column one type, which changes the scale of decimals.
    has_decimals = any(t.kind is Kind.DECIMAL for column in columns for t in column.type.walk())
    if _defaulted_columns(target, columns) or (has_decimals and write.rows[1:]):
        return None
    readers = [PlainRow(columns, row) for row in write.rows]
    build = builder_for(target, columns, makes_id=bool(write.returning))

    def encode(parameters: Mapping[str, Any]) -> list[bytes] | None:
        rows = [row for read in readers if (row := read(parameters)) is not None]
        return list(map(build, rows)) if len(rows) == len(readers) else None

    return encode


def insert_from(
    context: StatementContext,
    write: WriteStatement,
    source: TracedResult | None = None,
    target: WriteTarget | None = None,
    columns: list[TargetColumn] | None = None,
) -> Result:
    """Run an INSERT. If given, `source`, `target` and `columns` override those in the statement."""
    context = context.at_one_time()

    def read(target: WriteTarget, reads: ReadSet) -> list[tuple[CastRows, int]]:
        """Batches of rows, each with the number of its columns that the statement gives."""
        if source:
            names = source.result_schema.names
            given = [(columns or target_columns(target, write, names), source)]
        else:
            given = _source_rows(context, target, reads, write, columns)
        return [(with_defaults(context, target, own, rows), len(own)) for own, rows in given]

    def body(writer: DocumentWriter) -> None:
        reads = ReadSet(writer.target)
        batches = read(writer.target, reads)
        if conflict := write.conflict:
            updates = conflict.replaces or conflict.assignments
            if updates and reads.mentions and not context.catalog.transaction.shared:
                with reads.recording():  # The new rows may be computed from those they replace.
                    for part, given in batches:
                        upsert(context, writer, reads, write, conflict, part, given)
                batches = read(writer.target, reads)
            for part, given in batches:
                upsert(context, writer, reads, write, conflict, part, given)
            return
        insert_rows(context, writer, [part for part, _ in batches])
        last, _ = batches[-1]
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
    reads: ReadSet,
    write: WriteStatement,
    chosen: list[TargetColumn] | None,
) -> list[tuple[list[TargetColumn], TracedResult]]:
    """Evaluate the VALUES or the query, giving batches of rows with the columns that they fill."""

    def traced(queries: Sequence[str]) -> Iterator[TracedResult]:
        for parameters, sql in itertools.product(context.sets, queries):
            bound = bind(context.using(parameters), sql)
            reads.add(bound)
            yield run_traced(context.using(parameters), bound)

    if write.query:
        results = traced([write.source])
        return [(target_columns(target, write, r.result_schema.names), r) for r in results]
    if len({len(row) for row in write.rows}) > 1:
        raise ProgrammingError("The rows after VALUES differ in length.")
    columns = chosen or target_columns(target, write, write.rows[0])
    inferred = (type for column in columns if not column.declared for type in column.type.walk())
    # One SELECT for each row keeps each value's type. VALUES would cast to a common type.
    is_apart = len(write.rows) > 1 and any(map(holds_several_types, inferred))
    if not is_apart and (found := constants.evaluate(context, columns, write.rows, write.ctes)):
        marked, batches = found
        return [(marked, TracedResult(rows)) for rows in batches]
    selects = [write.select_row(list(map(own_type, columns, row))) for row in write.rows]
    return [(columns, rows) for rows in traced(selects)]


def target_columns(
    target: WriteTarget, write: WriteStatement, given: Sequence[str]
) -> list[TargetColumn]:
    """The target columns that the given values are for."""
    if write.by_name and not write.rows:
        columns = [target.column([name]) for name in given]
    elif write.columns is not None:
        columns = list(map(target.column, write.columns))
    elif target.blank and not write.rows:
        columns = [target.column([name]) for name in given]
    elif target.blank:
        raise ProgrammingError(
            f'"{target.name}" has no documents and no schema, so name its columns.'
        )
    else:
        columns = target.columns()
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
        target.column([declared.field.name])
        for declared in (mapping.columns if mapping else ())
        if declared.field.name not in names and declared.field.path not in filled
        if declared.default or declared.required or declared.identity
    ]


def with_defaults(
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
