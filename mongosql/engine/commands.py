"""Statements that show the catalog, or change something for this connection alone."""

from mongosql.catalog.keys import primary_key, table_indexes
from mongosql.catalog.names import Name
from mongosql.catalog.server import Server
from mongosql.engine.call import Call
from mongosql.engine.duck import parse_type
from mongosql.engine.result import Result, text_result
from mongosql.engine.select import prepare, select
from mongosql.errors import ProgrammingError
from mongosql.inference.mapping import Declared, parse_options
from mongosql.inference.shape import Learning
from mongosql.schema import Type
from mongosql.sqltext import fold


def _database(call: Call) -> str:
    words = call.words
    named = words.name("a database") if words.take("FROM", "IN") else None
    words.end()
    return named or call.catalog.names.require_database()


def show_databases(call: Call) -> Result:
    call.words.end()
    names = call.catalog.names.database_names()
    return text_result(["database_name"], [(name,) for name in names])


def show_tables(call: Call) -> Result:
    kinds = call.catalog.names.table_kinds(_database(call))
    return text_result(["name"], [(name,) for name in kinds])


def show_mappings(call: Call) -> Result:
    names = call.catalog.names
    listed = names.mappings(names.database if call.words.done else _database(call))
    rows = [
        (mapping.name, mapping.collection, "temporary" if temporary else "stored", mapping.sql())
        for _, (mapping, temporary) in sorted(listed.items())
    ]
    return text_result(["name", "collection", "kind", "sql"], rows)


def _tables(call: Call, *prepositions: str) -> list[Name]:
    """The table that the statement names, or else all."""
    words, names = call.words, call.catalog.names
    if words.done:
        return [(name,) for name in names.table_kinds(names.require_database())]
    words.take(*prepositions)
    name = tuple(words.dotted_name("a table"))
    words.end()
    return [name]


def show_indexes(call: Call) -> Result:
    rows = []
    for name in _tables(call, "FROM", "IN", "ON"):
        located = call.catalog.require(name)
        row = call.catalog.table_at(located, call.control).row
        for index in table_indexes(call.catalog.server(located.place), located, row):
            columns = ", ".join(key.name + " DESC" * key.descending for key in index.keys)
            rows.append((index.name, name[-1], columns, index.unique))
    return text_result(["name", "table_name", "columns", "is_unique"], rows, flags=["is_unique"])


def describe(call: Call) -> Result:
    """DuckDB describes a query. Of a table we also know the key, the defaults and NOT NULL."""
    words = call.words
    words.take("TABLE")
    name = () if words.sees("(", "SELECT", "FROM", "WITH") else tuple(words.dotted_name("a table"))
    own = name and words.done and fold(name[0]) not in call.context.frames
    located = call.catalog.names.locate(name) if own else None
    if located is None:
        return select(call, prepare(call.context, call.statement))
    row = call.catalog.table_at(located, call.control).row
    declared = {c.field.name: c for c in located.mapping.columns} if located.mapping else {}
    key = primary_key(located, row)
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
        for column in [declared.get(field.name) or Declared(field)]
    ]
    return text_result(["column_name", "column_type", "null", "key", "default", "extra"], rows)


def analyze(call: Call) -> Result:
    """A row for each column whose type is another than the connection had for it."""
    catalog, rows = call.catalog, list[tuple[str | None, ...]]()
    for name in _tables(call, "TABLE"):
        located = catalog.require(name)
        before = _column_types(catalog.table_at(located, call.control).row)
        catalog.forget(located.place)
        if learned := catalog.learned(catalog.table_at(located, call.control)):
            learned.analyze(
                catalog.channel(located.place, call.control, aside=True), Learning.EXACT
            )
            learned.keep()
        after = _column_types(catalog.table_at(located, call.control).row)
        changed = (column for column in after | before if before.get(column) != after.get(column))
        rows += [(name[-1], column, before.get(column), after.get(column)) for column in changed]
    return text_result(["table_name", "column_name", "old_type", "new_type"], rows)


def _column_types(row: Type) -> dict[str, str]:
    return {field.name: str(parse_type(field.type.sql)) for field in row.fields}


def configure(call: Call) -> Result:
    setting = None
    if call.opening in ("SET", "RESET"):
        call.words.take("GLOBAL", "SESSION", "LOCAL")
        setting = call.words.name("a setting")
    call.context.duck.configure(call.statement.sql, setting)
    return Result()


def create_data_connection(call: Call, trusted: bool = False) -> Result:
    words, servers = call.words, call.catalog.names.servers
    if not trusted:
        call.require_external_access("CREATE DATA CONNECTION")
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
    if name in servers and "REPLACE" not in call.opening:
        if if_absent:
            return Result()
        raise ProgrammingError(f'The data connection "{name}" exists; write CREATE OR REPLACE.')
    server = Server(options["connectionString"], {}, options.get("database"))
    call.catalog.disconnect(name)
    servers[name] = server
    return Result()


def drop_data_connection(call: Call) -> Result:
    if_present = call.words.take("IF EXISTS")
    name = fold(call.words.name("the data connection's name")) or '""'
    call.words.end()
    if not if_present:
        call.catalog.names.server(name)
    call.catalog.disconnect(name)
    return Result()


def control_transaction(call: Call) -> Result:
    call.words.take("TRANSACTION", "WORK")
    call.words.end()
    transaction = call.catalog.transaction
    {"COMMIT": transaction.commit, "ROLLBACK": transaction.rollback}.get(
        call.opening, transaction.begin
    )()
    return Result()
