"""CREATE MAPPING and DROP MAPPING."""

import contextlib

from mongosql.catalog.keys import primary_key
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.errors import ProgrammingError, suggestion
from mongosql.inference.mapping import TableMapping, parse_mapping
from mongosql.sql.text import fold
from mongosql.writes.ddl.catalog_steps import change_stored, drop_entry, save_entry
from mongosql.writes.ddl.runner import NameTaken, run


def create(context: StatementContext, temporary: bool = False) -> Result:
    names = context.catalog.names
    is_from_file = temporary  # Such a mapping of a hidden collection is hidden, and no error.
    temporary = temporary or "TEMP" in context.opening
    if not temporary:
        context.require_writing()
    if_absent = context.words.take("IF NOT EXISTS")
    mapping = parse_mapping(context.words)
    home = None if temporary else names.require_database()
    if not is_from_file:
        names.check_served(names.source_of(mapping, home))
    with contextlib.suppress(*([NameTaken] if if_absent else [])):
        step = save_entry(names, mapping, home, replace="REPLACE" in context.opening)
        _check(context, mapping, home)
        run(context, [step], commits=False)
    return Result()


def _check(context: StatementContext, mapping: TableMapping, home: str | None) -> None:
    names = context.catalog.names
    resolved = names.with_ownership(names.mapped(mapping, home))
    if home and mapping.ownership and (mapping.server or resolved.source.database != home):
        raise ProgrammingError(
            "A mapping with ownerColumn must be stored in its collection's own database, where"
            " every connection finds it."
        )
    if mapping.key and mapping.columns:
        primary_key(resolved, context.catalog.table_at(resolved, context.cancel_scope).row)


def drop(context: StatementContext) -> Result:
    """Drop a temporary mapping, or else a stored mapping of that name. The collection stays."""
    names = context.catalog.names
    if_present = context.words.take("IF EXISTS")
    name = context.words.name("the mapping's name")
    context.words.end()

    def check(is_found: bool) -> None:
        if not (is_found or if_present):
            known = (mapping.name for mapping, _ in names.mappings(names.database).values())
            raise ProgrammingError(f'There is no mapping "{name}"{suggestion(name, known)}')

    if fold(name) in names.temporary or "TEMPORARY" in context.opening:
        mapping = names.temporary.get(fold(name))
        check(mapping is not None)
        return run(context, [drop_entry(names, mapping, None)] if mapping else [], commits=False)
    context.require_writing()
    home = names.require_database()
    # Only the deletion tells whether there is one, since a damaged mapping cannot be read.
    step = change_stored(names, home, fold(name), lambda: check(names.stored.drop(home, name)))
    return run(context, [step], commits=False)
