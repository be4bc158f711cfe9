"""Statements on temporary tables. DuckDB runs them, and nothing is written to MongoDB."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import duckdb

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import StoredColumn, StoredTable
from mongosql.engine.results.result import Result
from mongosql.engine.statements.dispatch import Handler
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.sql.bson_literals import MARK
from mongosql.sql.merge_syntax import parse_merge
from mongosql.sql.names import Name
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold, quote
from mongosql.sql.tokens import Words
from mongosql.sql.write_syntax import parse_change, parse_insert, read_query_of_table
from mongosql.writes.dml.stored_columns import with_arrays
from mongosql.writes.lineage.traced_query import trace
from mongosql.writes.temporary.changes import (
    ROWS,
    TableChange,
    as_materialized,
    hidden_name,
    kept_values,
)

_NOT_FOR_DUCKDB = (duckdb.CatalogException, duckdb.BinderException, duckdb.ParserException)


def create(context: StatementContext) -> Result:
    words, session, names = context.words, context.session, context.catalog.names
    if_absent, (name, *more) = words.take("IF NOT EXISTS"), words.dotted_name("a table")
    if more or not name:
        raise ProgrammingError("A temporary table takes one name, without a database.")
    if fold(name) in {*session.frames, *names.temporary, *names.temporary_definitions}:
        if if_absent:
            return Result()
        if "REPLACE" not in context.opening or fold(name) not in session.frames:
            raise ProgrammingError(f'The temporary table or view "{name}" exists already.')
    start = words.offset
    if words.sees("("):
        words.text_until("columns", "AS")
    columns = words.sql[start : words.offset]
    tables = session.temporary_tables
    table = tables.new(name)
    sql = f"CREATE OR REPLACE TABLE {table.sql} {columns}"
    stored: dict[int, StoredColumn] = {}
    count = -1
    with context.duckdb_scope() as scope:
        if words.take("AS"):
            traced = trace(context, read_query_of_table(words))
            given = distinct_names(traced.result_schema.names)
            arrays = kept_values(context, traced, range(len(given)))
            stored = {at: StoredColumn(hidden_name(), array.type) for at, array in arrays.items()}
            hidden = {stored[at].name: array.values for at, array in arrays.items()}
            rows = traced.rows.select(range(len(given)))
            scope.define((ROWS,), with_arrays(rows.frame(given), hidden))
            sql += f" AS FROM {ROWS}"
            count = len(rows.table)
        words.end()
        scope.execute(sql, {})
    created = tables.column_names(table)
    tables.register(table, {(created[at],): column for at, column in stored.items()})
    session.catalog.invalidate()
    return Result(rowcount=count)


def unless_temporary(handler: Handler) -> Handler:
    """A handler for statements on a temporary table, which leaves all others to `handler`."""

    def handle(context: StatementContext) -> Result:
        tables = context.session.temporary_tables
        if not tables.were_used:
            return handler(context)
        words = context.words.copy()
        for filler in (("OR REPLACE", "OR IGNORE"), ("INTO", "FROM", "TABLE"), ("IF EXISTS",)):
            words.take(*filler)
        if words.sees("("):  # COPY of a query.
            return handler(context)
        if context.opening == "DROP TABLE":
            return _drop(context, words, handler)
        before, name = words.sql[: words.offset], words.dotted_name("a table")
        table = tables.get(name[0]) if len(name) == 1 else None
        if table is None or (context.opening == "COPY" and not _copies_from(words)):
            return handler(context)
        if context.opening == "COPY":
            context.require_external_access("COPY")
            listed = "" if words.sees("(") else f"({', '.join(map(quote, tables.writable(table)))})"
            with context.duckdb_scope() as scope:
                sql = f"COPY {table.sql} {listed} {words.rest}"
                copied = scope.execute(sql, context.parameters)
                return Result(rowcount=copied.fetchall()[0][0])
        if context.opening == "ALTER TABLE":
            return _alter(context, table, words)
        if context.opening == "SINK":
            raise NotSupportedError("A temporary table takes INSERT OR REPLACE in place of SINK.")
        return _write(context, table, f"{before}{table.sql} {words.rest}")

    return handle


def _copies_from(words: Words) -> bool:
    ahead = words.copy()
    if ahead.sees("("):
        ahead.text_until("columns", "FROM", "TO")
    return bool(ahead.sees("FROM"))


def _drop(context: StatementContext, words: Words, drop_others: Handler) -> Result:
    tables, start = context.session.temporary_tables, words.sql[: words.offset]
    names = words.listed(lambda: words.dotted_name("a table"))
    words.take("CASCADE", "RESTRICT")
    words.end()
    temporary = [name for name in names if len(name) == 1 and tables.get(name[0])]
    if others := [".".join(map(quote, name)) for name in names if name not in temporary]:
        rest = Statement.of(start + ", ".join(others)).words()
        rest.expect(context.opening)
        drop_others(replace(context, words=rest))
    for [name] in temporary:
        tables.drop(name)
    return Result()


def _alter(context: StatementContext, table: StoredTable, words: Words) -> Result:
    session, names = context.session, context.catalog.names
    if words.take("RENAME TO"):
        name = words.name("the new name")
        words.end()
        taken = {*session.frames, *names.temporary, *names.temporary_definitions}
        if fold(name) in taken - {fold(table.name)}:
            raise ProgrammingError(f'The temporary table or view "{name}" exists already.')
        session.temporary_tables.rename(table, name)
        session.catalog.invalidate()
        return Result()
    tables = session.temporary_tables
    before = {str(name): type for name, type, *_ in tables.columns(table)}
    stored = dict(tables.frame(table).stored)
    sql = f"ALTER TABLE {table.sql} {words.rest}"
    action = words.take("ALTER", "DROP")
    words.take("COLUMN")
    words.take("IF EXISTS")
    altered = fold(words.name("a column")) if action else None
    if action == "DROP" and words.done and [altered] == list(map(fold, before)):
        raise ProgrammingError("A table must keep one column.")
    with context.duckdb_scope() as scope:
        scope.execute(sql, {})
    after = {str(name): type for name, type, *_ in tables.columns(table)}
    if len(after) == len(before):
        new_names = dict(zip(before, after, strict=True))
    else:
        new_names = {name: name for name in before if name in after}
    is_rewritten = bool(words.sees("TYPE", "SET DATA TYPE", "USING"))
    kept: dict[Name, StoredColumn] = {
        (new,): stored[old,]
        for old, new in new_names.items()
        if (old,) in stored and before[old] == after[new]
        if not (is_rewritten and fold(old) == altered)
    }
    tables.register(table, kept)
    with context.duckdb_scope() as scope:
        for column in set(stored.values()) - set(kept.values()):
            with contextlib.suppress(duckdb.CatalogException):  # A later column has an index.
                scope.execute(f"ALTER TABLE {table.sql} DROP {column.name}", {})
    return Result()


def _write(context: StatementContext, table: StoredTable, sql: str) -> Result:
    """`sql` is the statement with the table's name in DuckDB. All its runs take effect, or none."""
    if not (context.session.temporary_tables.frame(table).stored or MARK in sql):
        # DuckDB fails if the statement needs another table or a macro, or assigns to an element.
        with contextlib.suppress(*_NOT_FOR_DUCKDB):
            return _run_in_duckdb(context, sql)
    merge = parse_merge(context.opening, context.words) if context.opening == "MERGE" else None
    parse = parse_insert if context.opening == "INSERT" else parse_change
    write = merge.write if merge else parse(context.opening, context.words)
    context = context.at_one_time()
    total = Result(rowcount=0)
    with _restored_on_failure(context, table) if context.sets[1:] else contextlib.nullcontext():
        for parameters in context.sets:
            change = TableChange(context.using(parameters), table, write)
            total = total.followed_by(change.merge(merge) if merge else change.run())
        context.session.check_rows(total.held_rows)
    return total


def _run_in_duckdb(context: StatementContext, sql: str) -> Result:
    has_returning = any(token.text.upper() == "RETURNING" for token in context.statement.tokens)
    total = Result(rowcount=0)
    with context.duckdb_scope() as scope:
        scope.cursor.execute("BEGIN")
        for parameters in context.sets:
            context.cancel_scope.check()
            if has_returning:
                result = as_materialized(scope, sql, parameters).result()
            else:
                result = Result(rowcount=scope.execute(sql, parameters).fetchall()[0][0])
            total = total.followed_by(result)
        context.session.check_rows(total.held_rows)
        scope.cursor.execute("COMMIT")
    return total


@contextlib.contextmanager
def _restored_on_failure(context: StatementContext, table: StoredTable) -> Iterator[None]:
    """Each run of an executemany must commit, so that the query of the next run sees its rows."""
    tables = context.session.temporary_tables
    hidden = [column.name for column in tables.frame(table).stored.values()]
    columns = ", ".join([*map(quote, tables.writable(table)), *hidden])
    with context.session.duck.cursor() as cursor:
        cursor.execute(f"CREATE TEMP TABLE backup AS SELECT {columns} FROM {table.sql}")
        try:
            yield
        except BaseException:
            cursor.execute(f"DELETE FROM {table.sql}")
            cursor.execute(f"INSERT INTO {table.sql} ({columns}) FROM backup")
            raise
