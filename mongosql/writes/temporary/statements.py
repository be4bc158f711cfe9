"""Statements on temporary tables. DuckDB runs them, and nothing is written to MongoDB."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from mongosql.engine.bind.expansion import expand
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope, StoredTable
from mongosql.engine.execute.query import materialize, run_query
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.engine.statements.dispatch import Handler
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.schema import Type
from mongosql.sql import query_tree, syntax
from mongosql.sql.duckdb_parser import check_syntax
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold, quote
from mongosql.sql.tokens import Words
from mongosql.sql.write_syntax import mentioned_names, parse_insert
from mongosql.writes.lineage.origins import origin_types

_ROWS = "__rows"  # The result of a statement's query, which the driver has run first.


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
    with _scope(context) as scope, session.temporary_tables.adding(name) as table:
        sql, count = f"CREATE OR REPLACE TABLE {table.sql} {columns}", -1
        origins: dict[int, list[Type]] = {}
        if words.take("AS"):
            query = words.text_until("a query", "WITH NO DATA", "WITH DATA")
            is_empty = words.take("WITH NO DATA", "WITH DATA") == "WITH NO DATA"
            query = f"FROM ({query}) LIMIT 0" if is_empty else query
            count, origins = _define_rows(context, scope, query)
            sql += f" AS FROM {_ROWS}"
        words.end()
        scope.execute(sql, {})
        created = session.temporary_tables.column_names(table)
        table.origins.update((created[at], types) for at, types in origins.items())
    session.catalog.invalidate()
    return Result(rowcount=count)


def or_else(handler: Handler) -> Handler:
    """A handler for statements on a temporary table, which leaves all others to `handler`."""

    def handle(context: StatementContext) -> Result:
        if not context.session.temporary_tables.were_used:
            return handler(context)
        words = context.words.copy()
        for filler in (("OR REPLACE", "OR IGNORE"), ("INTO", "FROM", "TABLE"), ("IF EXISTS",)):
            words.take(*filler)
        if words.sees("("):  # COPY of a query.
            return handler(context)
        if context.opening == "DROP TABLE":
            return _drop(context, words, handler)
        before, name = words.sql[: words.offset], words.dotted_name("a table")
        table = context.session.temporary_tables.get(name[0]) if len(name) == 1 else None
        if table is None or (context.opening == "COPY" and not _copies_from(words)):
            return handler(context)
        if context.opening == "COPY":
            context.require_external_access("COPY")
            with _scope(context) as scope:
                copied = scope.execute(f"COPY {table.sql} {words.rest}", context.parameters)
                return Result(rowcount=copied.fetchall()[0][0])
        if context.opening == "ALTER TABLE":
            return _alter(context, table, words)
        if context.opening == "SINK":
            raise NotSupportedError("A temporary table takes INSERT OR REPLACE in place of SINK.")
        return _write(context, f"{before}{table.sql} ", words.rest)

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
    else:
        before = session.temporary_tables.column_names(table)
        with _scope(context) as scope:
            scope.execute(f"ALTER TABLE {table.sql} {words.rest}", {})
        after = session.temporary_tables.column_names(table)
        for old in set(before) - set(after):
            types = table.origins.pop(old, [])
            table.origins.update(dict.fromkeys(set(after) - set(before), types))  # Its new name.
    return Result()


def _write(context: StatementContext, start: str, rest: str) -> Result:
    """`start` is the statement up to its table. All sets of parameters take effect, or none."""
    query = ""
    if context.opening == "INSERT" and (write := parse_insert(context)).query:
        query = f"{write.ctes}FROM ({write.query})" if write.ctes else write.query
        rest = rest.replace(write.query, f"SELECT * FROM {_ROWS} WHERE true", 1)
        start = start[len(write.ctes.rstrip()) :]
    check_syntax(start + rest)
    has_returning, total = "returning" in mentioned_names(rest), Result(rowcount=0)
    # DuckDB gives a tree for a write only inside a query.
    whole = query_tree.read(
        expand(context, Statement.of(f"WITH __write AS ({start}{rest}\n) SELECT 1")).sql
    )
    *views, last = whole["cte_map"]["map"]
    tree = last["value"]["query_node"]
    syntax.add_ctes(tree, views)
    sql = query_tree.write(tree).sql
    with _scope(context) as scope:
        _define_tables(context, scope, tree)
        scope.cursor.execute("BEGIN")
        for parameters in context.sets:
            context.cancel_scope.check()
            if query:
                _define_rows(context.using(parameters), scope, query)
            if has_returning:
                rows = scope.relation(sql, parameters)
                result_schema = ResultSchema(rows.columns, rows.types)
                result = MaterializedResult(result_schema, rows.to_arrow_table()).result()
            else:
                result = Result(rowcount=scope.execute(sql, parameters).fetchall()[0][0])
            total = total.followed_by(result)
        scope.cursor.execute("COMMIT")
    return total


def _define_rows(
    context: StatementContext, scope: DuckDBScope, query: str
) -> tuple[int, dict[int, list[Type]]]:
    """Runs the query. Returns its number of rows, and the stored types behind its columns."""
    rows, origins = run_query(
        context, Statement.of(query), lambda e: (e.materialize(), origin_types(e))
    )
    scope.define((_ROWS,), *rows.frame(distinct_names(rows.result_schema.names)))
    return len(rows.table), origins


def _define_tables(context: StatementContext, scope: DuckDBScope, tree: syntax.Syntax) -> None:
    """Gives DuckDB each other table that the statement reads. A collection is read whole."""
    ctes = {(cte["key"],) for node in syntax.nodes(tree) for cte in node.get("map", ())}
    tables = (node for node in syntax.nodes(tree) if node.get("type") == "BASE_TABLE")
    for name in set(map(syntax.name_of, tables)) - ctes:
        is_file = len(name) == 1 and "." in name[0] and not context.catalog.names.look_up(name)
        if len(name) == 1 and (frame := context.session.frames.get(fold(name[0]))):
            scope.define(name, *frame)
        elif not (is_file or name == (_ROWS,) or name[:2] == ("memory", "__temporary")):
            rows = materialize(context, f"FROM {'.'.join(map(quote, name))}")
            scope.define(name, *rows.frame(list(rows.result_schema.names)))


@contextlib.contextmanager
def _scope(context: StatementContext) -> Iterator[DuckDBScope]:
    with contextlib.closing(DuckDBScope(context.session.duck)) as scope:
        context.cancel_scope.on_stop(scope.interrupt)
        yield scope
