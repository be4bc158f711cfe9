"""CREATE and DROP of views and macros. They take effect at once, outside any transaction."""

import contextlib
from dataclasses import replace

import duckdb

from mongosql.catalog.names import ResolvedName, spelled_as_in
from mongosql.engine.bind.read_pipeline import UnusableArguments
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import result_schema_of
from mongosql.engine.results.result import Result
from mongosql.errors import ProgrammingError, suggestion
from mongosql.sql.definition_syntax import bodies
from mongosql.sql.definitions import Definition, DefinitionKind, definition_key
from mongosql.sql.names import Name
from mongosql.sql.table_functions import READ_PIPELINE, TABLE_FUNCTIONS
from mongosql.sql.text import fold, quote
from mongosql.sql.tokens import Words, tokenize
from mongosql.writes.ddl.catalog_steps import drop_entry, save_entry
from mongosql.writes.ddl.new_table import check_unreserved
from mongosql.writes.ddl.runner import NameTaken, run
from mongosql.writes.ddl.tables import drop_tables

# A bracket after one of these words is SQL's own syntax, or a function of the driver's.
_NOT_FOR_MACROS = {
    *TABLE_FUNCTIONS,
    *(READ_PIPELINE, "read_collections", "cube", "rollup", "sets", "grouping", "exclude", "rename"),
    *("over", "by", "between", "exists", "values", "row", "conflict", "key", "coalesce", "if"),
    *("ifnull", "columns", "unpack", "try", "try_cast", "extract", "overlay", "grouping_id"),
    *("reservoir", "bernoulli", "system", "repeatable", "sample", "like", "ilike", "set"),
    *("decimal", "numeric", "varchar", "char", "struct", "timestamp", "interval"),
}


def _kind(context: StatementContext) -> DefinitionKind:
    return "view" if context.opening.endswith("VIEW") else "macro"


def create(context: StatementContext) -> Result:
    is_temporary = "TEMP" in context.opening
    may_replace = "REPLACE" in context.opening
    names = context.catalog.names
    if not is_temporary:
        context.require_writing()
    # The text is saved as it was typed, without the rewrites that a query gets.
    words = Words(context.statement.typed, tokenize(context.statement.typed))
    words.expect(context.opening)
    if_absent, name = words.take("IF NOT EXISTS"), tuple(words.dotted_name("a name"))
    if len(name) > 2 - is_temporary or not all(name):
        form = "one name, without a database" if is_temporary else "a name, or database.name"
        raise ProgrammingError(f"{context.opening} takes {form}.")
    database = names.database if is_temporary else _database(context, name)
    new = Definition(
        _kind(context), name[-1], words.rest or words.fail("AS"), database, is_temporary
    )
    if holder := _holder_of_name(context, new):
        if if_absent:
            return Result()
        if holder != new.kind or not may_replace:
            advice = "; write CREATE OR REPLACE to change it" if holder == new.kind else ""
            raise ProgrammingError(f'The {holder} "{new.name}" exists already{advice}.')
    _check(replace(context, new_definition=new), new)
    with contextlib.suppress(*([NameTaken] if if_absent else [])):
        run(context, [save_entry(names, new, new.home, may_replace)], commits=False)
    return Result()


def _database(context: StatementContext, name: Name) -> str:
    names = context.catalog.names
    return spelled_as_in(names.database_names(), name[0]) if name[1:] else names.require_database()


def _holder_of_name(context: StatementContext, new: Definition) -> str | None:
    """What kind of thing has the name now. A temporary view may hide a stored table or view."""
    names, key = context.catalog.names, new.key
    if new.kind == "macro" and _is_built_in(context, new.name):
        return "built-in function or keyword"
    if not new.home:
        is_table = key in context.session.frames or key in names.temporary
        return "table" if is_table else new.kind if key in names.temporary_definitions else None
    check_unreserved(new.name)
    if key in names.definitions(new.home):
        return new.kind
    if new.kind == "view" and names.look_up((new.home, new.name)):
        return "table"
    return None


def _is_built_in(context: StatementContext, name: str) -> bool:
    query = (
        "FROM duckdb_functions() SELECT 1 WHERE lower(function_name) = $1 UNION ALL FROM"
        " duckdb_keywords() SELECT 1 WHERE keyword_name = $1 AND keyword_category = 'reserved'"
    )
    with context.session.duck.cursor() as cursor:
        return fold(name) in _NOT_FOR_MACROS or bool(cursor.execute(query, [fold(name)]).fetchall())


def _check(context: StatementContext, new: Definition) -> None:
    """Binds a use of the definition, which finds cycles and unknown names."""
    sql = ".".join(map(quote, [new.home, new.name] if new.home else [new.name]))
    for body in bodies(new):
        call = f"{sql}({', '.join('NULL' for _ in body.parameters)})"
        if new.kind == "view":
            if len(body.columns) > len(result_schema_of(context, f"FROM {sql}").names):
                raise ProgrammingError(f'The view "{new.name}" has more names than columns.')
            continue
        # A macro may be wrong only for NULL, which stands in for each argument.
        with contextlib.suppress(duckdb.BinderException, duckdb.DataError, UnusableArguments):
            query = f"FROM {call}" if body.is_query else f"SELECT {call} FROM (SELECT 1 AS __row)"
            result_schema_of(context, query)


def drop(context: StatementContext) -> Result:
    """Drops a temporary view or macro, or else the stored one of that name."""
    words, kind = context.words, _kind(context)
    words.take("TABLE")  # As in DROP MACRO TABLE.
    if_present = words.take("IF EXISTS")
    listed = words.listed(lambda: tuple(words.dotted_name(f"a {kind}")))
    words.take("CASCADE", "RESTRICT")
    words.end()
    names = context.catalog.names
    steps = []
    native_views = {}
    for name in listed:
        found = _find(context, kind, name, bool(if_present))
        if isinstance(found, Definition):
            if found.home:
                context.require_writing()
            steps.append(drop_entry(names, found, found.home))
        elif found:
            context.require_writing()
            native_views[name] = found
    steps += drop_tables(context, native_views)
    sources = [view.source for view in native_views.values()]
    return run(context, steps, *sources, commits=bool(native_views))


def _find(
    context: StatementContext, kind: DefinitionKind, name: Name, may_be_absent: bool
) -> Definition | ResolvedName | None:
    """A view of MongoDB's own counts as a view too."""
    names, key, text = context.catalog.names, definition_key(kind, name[-1]), ".".join(name)
    known = names.definitions(_database(context, name) if len(name) > 1 else names.database)
    known |= names.temporary_definitions if len(name) == 1 else {}
    if key in known:
        return known[key]
    if kind == "view" and (resolved := names.locate(name)):
        if resolved.description.kind != "view":
            raise ProgrammingError(f'"{text}" is a table; use DROP TABLE.')
        return resolved
    if may_be_absent:
        return None
    others = (each.name for each in known.values() if each.kind == kind)
    raise ProgrammingError(f'There is no {kind} "{text}"{suggestion(text, others)}')
