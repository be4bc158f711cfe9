"""CREATE MAPPING and DROP MAPPING."""

from mongosql.catalog.keys import primary_key
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.errors import ProgrammingError, suggestion
from mongosql.inference.mapping import parse_mapping
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.text import fold


def create(context: StatementContext, temporary: bool = False) -> Result:
    names, replace = context.catalog.names, "REPLACE" in context.opening
    temporary = temporary or "TEMP" in context.opening
    if not temporary:
        context.require_writing()
    if_absent = context.words.take("IF NOT EXISTS")
    mapping = parse_mapping(context.words, parse_type)
    home = None if temporary else names.require_database()
    if created := bool(home) or replace or fold(mapping.name) not in names.temporary:
        resolved = names.with_ownership(names.mapped(mapping, home))
        if home and mapping.ownership and (mapping.server or resolved.source.database != home):
            raise ProgrammingError(
                "A mapping with ownerColumn must be stored in its collection's own database, where"
                " every connection finds it."
            )
        if mapping.key and mapping.columns:
            primary_key(resolved, context.catalog.table_at(resolved, context.cancel_scope).row)
        if home:
            created = names.stored.put(home, mapping, replace)
        else:
            names.temporary[fold(mapping.name)] = mapping
    if not (created or if_absent):
        raise ProgrammingError(
            f'The mapping "{mapping.name}" exists; write CREATE OR REPLACE to change it.'
        )
    context.catalog.invalidate()
    return Result()


def drop(context: StatementContext) -> Result:
    """Drop a temporary mapping, or else a stored mapping of that name. The collection stays."""
    names = context.catalog.names
    if_present = context.words.take("IF EXISTS")
    name = context.words.name("the mapping's name")
    context.words.end()
    context.catalog.invalidate()
    dropped = bool(names.temporary.pop(fold(name), None))
    if not dropped and "TEMPORARY" not in context.opening:
        context.require_writing()
        dropped = names.stored.drop(names.require_database(), name)
    if not (dropped or if_present):
        known = (mapping.name for mapping, _ in names.mappings(names.database).values())
        raise ProgrammingError(f'There is no mapping "{name}"{suggestion(name, known)}')
    return Result()
