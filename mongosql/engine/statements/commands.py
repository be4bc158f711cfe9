"""Statements that show the catalog, or change something for this connection alone."""

from mongosql.catalog.keys import primary_key, table_indexes
from mongosql.catalog.names import ResolvedName
from mongosql.catalog.server import Server
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import parse_query
from mongosql.engine.results.result import Result, text_result
from mongosql.engine.sources.listings import temporary_tables
from mongosql.engine.statements import nested_columns
from mongosql.engine.statements.select import select
from mongosql.errors import ProgrammingError
from mongosql.inference.mapping import DeclaredColumn, parse_options
from mongosql.schema import Type
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.names import Name
from mongosql.sql.text import fold

_DESCRIPTION = ["column_name", "column_type", "null", "key", "default", "extra"]


def _database(context: StatementContext) -> str:
    words = context.words
    named = words.name("a database") if words.take("FROM", "IN") else None
    words.end()
    return named or context.catalog.names.require_database()


def show_databases(context: StatementContext) -> Result:
    context.words.end()
    names = context.catalog.names.database_names()
    return text_result(["database_name"], [(name,) for name in names])


def show_tables(context: StatementContext) -> Result:
    names = context.catalog.names
    temporary = [table.name for table in temporary_tables(context)] if context.words.done else []
    is_listed = names.database or not temporary
    stored = names.table_kinds(_database(context)) if is_listed else {}
    return text_result(["name"], [(name,) for name in sorted({*stored, *temporary})])


def show_definitions(context: StatementContext) -> Result:
    """SHOW VIEWS and SHOW MACROS."""
    names, kind = context.catalog.names, "view" if context.opening == "SHOW VIEWS" else "macro"
    temporary = names.temporary_definitions if context.words.done else {}
    stored = names.definitions(names.database if context.words.done else _database(context))
    rows = [
        (each.name, "temporary" if each.is_temporary else "stored", each.sql())
        for each in [*temporary.values(), *stored.values()]
        if each.kind == kind
    ]
    return text_result(["name", "kind", "sql"], sorted(rows))


def use(context: StatementContext) -> Result:
    name = context.words.name("a database")
    context.words.end()
    context.catalog.names.use(name)
    context.catalog.invalidate()
    return Result()


def show_mappings(context: StatementContext) -> Result:
    names = context.catalog.names
    listed = names.mappings(names.database if context.words.done else _database(context))
    rows = [
        (mapping.name, mapping.collection, "temporary" if temporary else "stored", mapping.sql())
        for _, (mapping, temporary) in sorted(listed.items())
    ]
    return text_result(["name", "collection", "kind", "sql"], rows)


def _tables(context: StatementContext, *prepositions: str) -> list[Name]:
    """Returns the table that the statement names, or all tables if it names none."""
    words, names = context.words, context.catalog.names
    if words.done:
        views = names.definitions(database := names.require_database())
        return [(name,) for name in names.table_kinds(database) if fold(name) not in views]
    words.take(*prepositions)
    name = tuple(words.dotted_name("a table"))
    words.end()
    return [name]


def show_indexes(context: StatementContext) -> Result:
    rows = []
    for name in _tables(context, "FROM", "IN", "ON"):
        resolved = context.catalog.require(name)
        row = context.catalog.table_at(resolved, context.cancel_scope).row
        for index in table_indexes(context.catalog.server(resolved.source), resolved, row):
            columns = ", ".join(
                f"{key.name} DESC" if key.descending else key.name for key in index.keys
            )
            rows.append((index.name, name[-1], columns, index.unique))
    return text_result(["name", "table_name", "columns", "is_unique"], rows, flags=["is_unique"])


def describe(context: StatementContext) -> Result:
    """Runs DESCRIBE. For a table it also reports the key, the defaults and NOT NULL."""
    words = context.words
    if nested_columns.is_asked(words):
        return nested_columns.describe(context)
    words.take("TABLE")
    name = () if words.sees("(", "SELECT", "FROM", "WITH") else tuple(words.dotted_name("a table"))
    own = name and words.done and fold(name[0]) not in context.session.frames
    resolved = context.catalog.names.look_up(name) if own else None
    tables = context.session.temporary_tables
    if len(name) == 1 and words.done and (temporary := tables.get(name[0])):
        return text_result(_DESCRIPTION, tables.columns(temporary))
    if not isinstance(resolved, ResolvedName):
        return select(context, parse_query(context.session, context.statement))
    row = context.catalog.table_at(resolved, context.cancel_scope).row
    declared = {c.field.name: c for c in resolved.mapping.columns} if resolved.mapping else {}
    key = primary_key(resolved, row)
    rows = [
        (
            field.name,
            str(parse_type(field.type.sql)),
            "NO" if column.required else "YES",
            "PRI" if field in key else None,
            column.default,
            "identity" if column.identity else None,
        )
        for field in row.fields
        for column in [declared.get(field.name) or DeclaredColumn(field)]
    ]
    return text_result(_DESCRIPTION, rows)


def analyze(context: StatementContext) -> Result:
    """Runs ANALYZE, and returns a row for each column whose type has changed."""
    catalog, rows = context.catalog, list[tuple[str | None, ...]]()
    for name in _tables(context, "TABLE"):
        resolved = catalog.require(name)
        before = _column_types(catalog.table_at(resolved, context.cancel_scope).row)
        catalog.invalidate(resolved.source)
        if inferred_schema := catalog.inferred_schema(
            catalog.table_at(resolved, context.cancel_scope)
        ):
            inferred_schema.analyze(
                catalog.open_reader(resolved.source, context.cancel_scope, aside=True),
            )
            inferred_schema.keep()
        after = _column_types(catalog.table_at(resolved, context.cancel_scope).row)
        changed = (column for column in after | before if before.get(column) != after.get(column))
        rows += [(name[-1], column, before.get(column), after.get(column)) for column in changed]
    return text_result(["table_name", "column_name", "old_type", "new_type"], rows)


def _column_types(row: Type) -> dict[str, str]:
    return {field.name: str(parse_type(field.type.sql)) for field in row.fields}


def set_up(context: StatementContext) -> Result:
    """Runs INSTALL, LOAD, CREATE SECRET or DROP SECRET."""
    context.require_external_access(context.opening)
    if_absent = bool(context.words.sees("IF NOT EXISTS"))
    context.session.duck.set_up(context.statement.sql, if_absent)
    return Result()


def create_data_connection(context: StatementContext, trusted: bool = False) -> Result:
    words, servers = context.words, context.catalog.names.servers
    if not trusted:
        context.require_external_access("CREATE DATA CONNECTION")
    if_absent = words.take("IF NOT EXISTS")
    name = fold(words.name("the data connection's name"))
    if not name.isidentifier():
        raise ProgrammingError("A data connection's name is made of letters, digits and _.")
    if words.take("TYPE"):
        words.expect("MONGO", "MONGODB")
    words.take("SHARED", "NOT SHARED")
    options = parse_options(words, ("connectionString", "database"))
    words.end()
    if "connectionString" not in options:
        raise ProgrammingError("A data connection needs OPTIONS ('connectionString' = '...').")
    if name in servers and "REPLACE" not in context.opening:
        if if_absent:
            return Result()
        raise ProgrammingError(f'The data connection "{name}" exists; write CREATE OR REPLACE.')
    server = Server(options["connectionString"], {}, options.get("database"))
    context.catalog.disconnect(name)
    servers[name] = server
    return Result()


def drop_data_connection(context: StatementContext) -> Result:
    if_present = context.words.take("IF EXISTS")
    name = fold(context.words.name("the data connection's name")) or '""'
    context.words.end()
    if not if_present:
        context.catalog.names.server(name)
    context.catalog.disconnect(name)
    return Result()


def control_transaction(context: StatementContext) -> Result:
    context.words.take("TRANSACTION", "WORK")
    context.words.end()
    transaction = context.catalog.transaction
    {"COMMIT": transaction.commit, "ROLLBACK": transaction.rollback}.get(
        context.opening, transaction.begin
    )()
    return Result()
