"""CREATE MAPPING and DROP MAPPING."""

from mongosql.catalog.keys import primary_key
from mongosql.engine.call import Call
from mongosql.engine.duck import parse_type
from mongosql.engine.result import Result
from mongosql.errors import ProgrammingError, suggestion
from mongosql.inference.mapping import parse_mapping
from mongosql.sqltext import fold


def create(call: Call, temporary: bool = False) -> Result:
    names, replace = call.catalog.names, "REPLACE" in call.opening
    temporary = temporary or "TEMP" in call.opening
    if not temporary:
        call.require_writing()
    if_absent = call.words.take("IF NOT EXISTS")
    mapping = parse_mapping(call.words, parse_type)
    home = None if temporary else names.require_database()
    if created := bool(home) or replace or fold(mapping.name) not in names.temporary:
        located = names.ruled(names.mapped(mapping, home))
        if home and mapping.ownership and (mapping.server or located.place.database != home):
            raise ProgrammingError(
                "A mapping with ownerColumn must be stored in its collection's own database, where"
                " every connection finds it."
            )
        if mapping.key and mapping.columns:
            primary_key(located, call.catalog.table_at(located, call.control).row)
        if home:
            created = names.stored.put(home, mapping, replace)
        else:
            names.temporary[fold(mapping.name)] = mapping
    if not (created or if_absent):
        raise ProgrammingError(
            f'The mapping "{mapping.name}" exists; write CREATE OR REPLACE to change it.'
        )
    call.catalog.version += 1
    return Result()


def drop(call: Call) -> Result:
    """A temporary one, else a stored one. Its collection stays."""
    names = call.catalog.names
    if_present = call.words.take("IF EXISTS")
    name = call.words.name("the mapping's name")
    call.words.end()
    call.catalog.version += 1
    dropped = bool(names.temporary.pop(fold(name), None))
    if not dropped and "TEMPORARY" not in call.opening:
        call.require_writing()
        dropped = names.stored.drop(names.require_database(), name)
    if not (dropped or if_present):
        known = (mapping.name for mapping, _ in names.mappings(names.database).values())
        raise ProgrammingError(f'There is no mapping "{name}"{suggestion(name, known)}')
    return Result()
