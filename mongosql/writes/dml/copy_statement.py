"""COPY to and from files, which DuckDB reads and writes."""

from mongosql import schema
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.engine.duckdb.spill import collect
from mongosql.engine.execute.query import run_query
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.errors import ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.schema import Field
from mongosql.sql.names import Name
from mongosql.sql.statements import Statement
from mongosql.sql.text import quote
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.insert import insert_from
from mongosql.writes.lineage.secrets import decrypted_fields, refuse_to_store
from mongosql.writes.lineage.traced_query import TracedResult
from mongosql.writes.send.target import WriteTarget


def copy(context: StatementContext) -> Result:
    context.require_external_access("COPY")
    words = context.words
    if words.take("("):
        query = words.text_until("a query", ")")
        words.expect(") TO")
        return _export(context, query)
    name = tuple(words.dotted_name("a table"))
    columns = words.bracketed(lambda: words.name("a column")) if words.sees("(") else []
    if words.expect("TO", "FROM") == "FROM":
        return _import(context, name, columns)
    chosen = ", ".join(map(quote, columns)) or "*"
    return _export(context, f"SELECT {chosen} FROM {'.'.join(map(quote, name))}")


def _run(context: StatementContext, duckdb_scope: DuckDBScope, direction: str) -> None:
    rest = Statement.of(
        f"COPY __rows {direction} {context.words.rest or context.words.fail('a file')}"
    )
    duckdb_scope.cursor.execute(rest.sql, rest.used(context.parameters))


def _export(context: StatementContext, query: str) -> Result:
    """Write a query's rows to a file.

    The query finishes first, so a failure leaves no partial file.
    """
    bound, rows = run_query(
        context, Statement.of(query), lambda executor: (executor.bound, executor.materialize())
    )
    refuse_to_store(decrypted_fields(context, bound.as_written, None))
    with context.duckdb_scope() as duckdb_scope:
        duckdb_scope.define(("__rows",), rows.frame(distinct_names(rows.result_schema.names)))
        _run(context, duckdb_scope, "TO")
    return Result(rowcount=rows.table.num_rows)


def _import(context: StatementContext, name: Name, names: list[str]) -> Result:
    target = WriteTarget(context, name)
    if target.blank:
        raise ProgrammingError(
            f"\"{target.name}\" has no documents and no schema; write INSERT INTO ... FROM 'file'."
        )
    columns = [target.column([column_name]) for column_name in names] or target.columns()
    # Numbers for an inferred column are read with all their digits, and may widen it.
    types = [
        _WIDER.get(column.type.kind, column.type) if not column.declared else column.type
        for column in columns
    ]
    with context.duckdb_scope() as duckdb_scope:
        fields = [
            Field(column.name, column.path, type)
            for column, type in zip(columns, types, strict=True)
        ]
        duckdb_scope.declare(("__rows",), schema.struct(fields))
        _run(context, duckdb_scope, "FROM")
        relation = duckdb_scope.cursor.table("__rows")
        reader = relation.to_arrow_reader()
        table = collect(iter(reader), reader.schema, context.session.duck)
        rows = MaterializedResult(ResultSchema(relation.columns, relation.types), table)
    return insert_from(
        context, WriteStatement("", name, name[-1], by_name=True), TracedResult(rows)
    )


_WIDER = {schema.Kind.INTEGER: schema.decimal(38, 18), schema.Kind.DECIMAL: schema.VARCHAR}
