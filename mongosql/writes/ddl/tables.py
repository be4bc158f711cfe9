"""CREATE TABLE and DROP TABLE. They take effect at once, outside any transaction."""

from dataclasses import replace

from mongosql.catalog.names import ResolvedName
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.result import Result
from mongosql.errors import ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.inference.mapping import DeclaredColumn, check_names
from mongosql.scan.client.retry import unthrottled
from mongosql.schema import Field, TableSource
from mongosql.sql.names import Name
from mongosql.sql.text import fold
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.ddl.definitions import TableDefinition
from mongosql.writes.ddl.new_table import check_unreserved, create_table
from mongosql.writes.dml import object_ids
from mongosql.writes.dml.insert import insert_from
from mongosql.writes.encoding.encoders import storable
from mongosql.writes.lineage.origins import TracedResult, trace
from mongosql.writes.send.ownership import refuse_owned
from mongosql.writes.send.target import WriteTarget


def create(context: StatementContext) -> Result:
    context.require_writing()
    words, names = context.words, context.catalog.names
    if_absent = words.take("IF NOT EXISTS")
    name = tuple(words.dotted_name("a table"))
    place = (
        TableSource(name[0], ".".join(name[1:]))
        if len(name) > 1
        else TableSource(names.require_database(), name[0])
    )
    check_unreserved(place.collection)
    existing = names.locate((place.database, place.collection))
    if existing and if_absent:
        return Result()
    if existing and "REPLACE" not in context.opening:
        raise ProgrammingError(f'The table "{".".join(name)}" exists already.')
    definition, source = _definition(context)
    check_names(place.collection, (column.field for column in definition.columns))
    definition.finish()
    for column in definition.columns:
        if column.default:
            materialize(context, f"SELECT ({column.default})::{column.field.type.sql}")
    if existing:
        _check_droppable(name, existing)
        place = replace(
            place, database=existing.source.database, collection=existing.source.collection
        )
    context.catalog.transaction.end_before("CREATE TABLE")

    def fill(target: WriteTarget) -> Result:
        return insert_from(context, WriteStatement("", name, name[-1]), source, target)

    return create_table(context, place, definition, fill if source else None, existing)


def _definition(context: StatementContext) -> tuple[TableDefinition, TracedResult | None]:
    words, definition = context.words, TableDefinition()
    ahead = words.copy()
    if not ahead.sees("AS"):
        ahead.text_until("columns or AS", "AS")
    if not ahead.sees("AS"):
        words.bracketed(lambda: definition.read_element(words))
        words.end()
        return definition, None
    given = words.bracketed(lambda: words.name("a column")) if words.sees("(") else []
    words.expect("AS")
    query = words.text_until("a query", "WITH NO DATA", "WITH DATA")
    is_empty = words.take("WITH NO DATA", "WITH DATA") == "WITH NO DATA"
    words.end()
    source = trace(context, f"FROM ({query}) LIMIT 0" if is_empty else query)
    result_schema = source.result_schema
    if len(given) > len(result_schema.names):
        raise ProgrammingError(
            f"There are {len(given)} names for {len(result_schema.names)} columns."
        )
    names = distinct_names([*given, *result_schema.names[len(given) :]])
    written = object_ids.copied_types(context, query)
    for at, (name, type) in enumerate(zip(names, result_schema.types, strict=True)):
        origins = source.origins.get(at, [])
        definition.columns.append(DeclaredColumn(Field(name, (name,), storable(type))))
        definition.copied[name] = [origin.type for origin in origins] + written.get(at, [])
    return definition, source


def drop(context: StatementContext) -> Result:
    context.require_writing()
    words = context.words
    if_present = words.take("IF EXISTS")
    names = words.listed(lambda: tuple(words.dotted_name("a table")))
    words.take("CASCADE", "RESTRICT")
    words.end()
    locate = context.catalog.names.locate if if_present else context.catalog.require
    for name, resolved in [(name, locate(name)) for name in names]:
        if resolved:
            drop_table(context, name, resolved)
    return Result()


def _check_droppable(name: Name, resolved: ResolvedName) -> None:
    source, mapping = resolved.source, resolved.mapping
    derived = source.server or source.pipeline or (mapping and mapping.is_stream)
    if mapping and (fold(mapping.name) != fold(source.collection) or derived):
        raise ProgrammingError(f'"{".".join(name)}" is a mapping of {source}; use DROP MAPPING.')
    refuse_owned(source)


def drop_table(context: StatementContext, name: Name, resolved: ResolvedName) -> None:
    catalog, source, mapping = context.catalog, resolved.source, resolved.mapping
    _check_droppable(name, resolved)
    catalog.transaction.end_before("DROP TABLE")
    unthrottled(catalog.server(source).client[source.database][source.collection].drop)
    if mapping and resolved.home:
        catalog.names.stored.drop(resolved.home, mapping.name)
    elif mapping:
        del catalog.names.temporary[fold(mapping.name)]
    catalog.invalidate(source)
