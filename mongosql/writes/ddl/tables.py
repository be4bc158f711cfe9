"""CREATE TABLE and DROP TABLE. They take effect at once, outside any transaction."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import replace

from mongosql.catalog.names import ResolvedName
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.inference.mapping import DeclaredColumn, check_names
from mongosql.scan.client.refusals import Refusal
from mongosql.schema import Field, TableSource, Type
from mongosql.sql.names import Name
from mongosql.sql.text import fold
from mongosql.sql.write_syntax import WriteStatement, read_query_of_table
from mongosql.writes.ddl import collection_steps as collections
from mongosql.writes.ddl.catalog_steps import drop_entry
from mongosql.writes.ddl.definitions import TableDefinition
from mongosql.writes.ddl.new_table import Fill, check_unreserved, create_table
from mongosql.writes.ddl.runner import Step, run
from mongosql.writes.ddl.server_copy import NotCopied, server_copy
from mongosql.writes.dml.insert import insert_from
from mongosql.writes.encoding.encoders import storable
from mongosql.writes.lineage.traced_query import trace
from mongosql.writes.send.ownership import refuse_owned


def create(context: StatementContext) -> Result:
    context.require_writing()
    words = context.words
    names = context.catalog.names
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
    if existing and existing.description.encrypted_fields:
        raise NotSupportedError(
            f'"{".".join(name)}" has encrypted fields, and its replacement would not. Change its'
            " rows instead, or drop it first."
        )
    if existing:
        _check_droppable(name, existing)
        place = TableSource(existing.source.database, existing.source.collection)

    def build(definition: TableDefinition, fill: Fill | None) -> Result:
        check_names(place.collection, (column.field for column in definition.columns))
        definition.finish()
        for column in definition.columns:
            if column.default:
                materialize(context, f"SELECT ({column.default})::{column.field.type.sql}")
        return create_table(context, place, definition, fill, existing)

    ahead = words.copy()
    if not ahead.sees("AS"):
        ahead.text_until("columns or AS", "AS")
    if not ahead.sees("AS"):
        definition = TableDefinition()
        words.bracketed(lambda: definition.read_element(words))
        words.end()
        return build(definition, None)
    given = words.bracketed(lambda: words.name("a column")) if words.sees("(") else []
    words.expect("AS")
    query = read_query_of_table(words)
    if not given and (copy := server_copy(context, query)):
        copied = [[field.type] for field in copy.table.row.fields]
        with contextlib.suppress(NotCopied):
            return build(_of_query(copy.result_schema, [], copied), copy.fill)
    source = trace(context, query)
    copied = list(map(source.stored_types, range(len(source.result_schema.names))))
    fill = functools.partial(insert_from, context, WriteStatement("", name, name[-1]), source)
    return build(_of_query(source.result_schema, given, copied), fill)


def _of_query(
    result_schema: ResultSchema, given: list[str], copied: list[list[Type]]
) -> TableDefinition:
    """`copied` has the types of the stored values that each column may get."""
    definition = TableDefinition()
    if len(given) > len(result_schema.names):
        raise ProgrammingError(
            f"There are {len(given)} names for {len(result_schema.names)} columns."
        )
    names = distinct_names([*given, *result_schema.names[len(given) :]])
    for name, type, stored in zip(names, result_schema.types, copied, strict=True):
        definition.columns.append(DeclaredColumn(Field(name, (name,), storable(type))))
        definition.copied[name] = stored
    return definition


def drop(context: StatementContext) -> Result:
    context.require_writing()
    words = context.words
    if_present = words.take("IF EXISTS")
    names = words.listed(lambda: tuple(words.dotted_name("a table")))
    words.take("CASCADE", "RESTRICT")
    words.end()
    locate = context.catalog.names.locate if if_present else context.catalog.require
    tables = {name: resolved for name in names if (resolved := locate(name))}
    sources = [resolved.source for resolved in tables.values()]
    try:
        return run(context, drop_tables(context, tables), *sources)
    except Refusal:  # The server has shown that it cannot rename, so the steps are now others.
        return run(context, drop_tables(context, tables), *sources)


def _check_droppable(name: Name, resolved: ResolvedName) -> None:
    source, mapping = resolved.source, resolved.mapping
    derived = source.server or source.pipeline or (mapping and mapping.is_stream)
    if mapping and (fold(mapping.name) != fold(source.collection) or derived):
        raise ProgrammingError(f'"{".".join(name)}" is a mapping of {source}; use DROP MAPPING.')
    refuse_owned(source)


def drop_tables(context: StatementContext, tables: Mapping[Name, ResolvedName]) -> list[Step]:
    """Only one drop can be the last step. So the other collections are first renamed."""
    for name, resolved in tables.items():
        _check_droppable(name, resolved)
    distinct = {str(resolved.source): resolved for resolved in tables.values()}
    steps = []
    for resolved in sorted(distinct.values(), key=lambda each: _can_rename(context, each)):
        source = resolved.source
        collection = context.catalog.server(source).client[source.database][source.collection]
        if resolved.mapping:
            steps.append(drop_entry(context.catalog.names, resolved.mapping, resolved.home))
        if _can_rename(context, resolved) and not all(step.undo for step in steps):
            aside = collection.database[collections.temporary_name("old")]
            cleanup = collections.drop_collection(aside, resolved.description)
            steps.append(collections.rename_collection(collection, aside.name))
            steps.append(replace(cleanup, is_cleanup=True))
        else:
            steps.append(collections.drop_collection(collection, resolved.description))
    return steps


def _can_rename(context: StatementContext, resolved: ResolvedName) -> bool:
    description = resolved.description
    is_plain = description.kind == "collection" and not description.name.startswith("system.")
    return (
        is_plain
        and description.identity is not None
        and not description.encrypted_fields
        and context.catalog.server(resolved.source).capabilities.has(collections.RENAME)
    )
