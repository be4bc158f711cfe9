"""CREATE TABLE and DROP TABLE. They take effect at once, outside any transaction."""

from dataclasses import replace

from mongosql.catalog.names import Located, Name
from mongosql.catalog.server import CATALOG
from mongosql.engine.call import Call
from mongosql.engine.result import Result
from mongosql.engine.select import gather
from mongosql.errors import ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.inference.mapping import Declared, check_names
from mongosql.schema import Field, Place
from mongosql.sqltext import fold
from mongosql.writes.creating import create_table
from mongosql.writes.definitions import Definition
from mongosql.writes.encoding import storable
from mongosql.writes.insert import insert_from
from mongosql.writes.origins import Traced, trace
from mongosql.writes.owning import refuse_owned
from mongosql.writes.syntax import Write
from mongosql.writes.target import Target


def create(call: Call) -> Result:
    call.require_writing()
    words, names = call.words, call.catalog.names
    if_absent = words.take("IF NOT EXISTS")
    name = tuple(words.dotted_name("a table"))
    place = (
        Place(name[0], ".".join(name[1:]))
        if len(name) > 1
        else Place(names.require_database(), name[0])
    )
    if place.collection == CATALOG or place.collection.startswith("system."):
        raise ProgrammingError(f'The name "{place.collection}" is reserved.')
    existing = names.locate((place.database, place.collection))
    if existing and if_absent:
        return Result()
    if existing and "REPLACE" not in call.opening:
        raise ProgrammingError(f'The table "{".".join(name)}" exists already.')
    definition, source = _definition(call)
    check_names(place.collection, (column.field for column in definition.columns))
    definition.finish()
    for column in definition.columns:
        if column.default:
            gather(call, f"SELECT ({column.default})::{column.field.type.sql}")
    if existing:
        _check_droppable(name, existing)
        place = replace(
            place, database=existing.place.database, collection=existing.place.collection
        )
    call.catalog.transaction.settle("CREATE TABLE")

    def fill(target: Target) -> Result:
        return insert_from(call, Write("", name, name[-1]), source, target)

    return create_table(call, place, definition, fill if source else None, existing)


def _definition(call: Call) -> tuple[Definition, Traced | None]:
    words, definition = call.words, Definition()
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
    limit = " LIMIT 0" * (words.take("WITH NO DATA", "WITH DATA") == "WITH NO DATA")
    words.end()
    source = trace(call, f"FROM ({query}){limit}" if limit else query)
    heading = source.heading
    if len(given) > len(heading.names):
        raise ProgrammingError(f"There are {len(given)} names for {len(heading.names)} columns.")
    names = distinct_names([*given, *heading.names[len(given) :]])
    for at, (name, type) in enumerate(zip(names, heading.types, strict=True)):
        origins = source.origins.get(at, [])
        definition.columns.append(Declared(Field(name, (name,), storable(type))))
        definition.copied[name] = [origin.type for origin in origins]
    return definition, source


def drop(call: Call) -> Result:
    call.require_writing()
    words = call.words
    if_present = words.take("IF EXISTS")
    names = words.listed(lambda: tuple(words.dotted_name("a table")))
    words.take("CASCADE", "RESTRICT")
    words.end()
    locate = call.catalog.names.locate if if_present else call.catalog.require
    for name, located in [(name, locate(name)) for name in names]:
        if located:
            _drop(call, name, located)
    return Result()


def _check_droppable(name: Name, located: Located) -> None:
    place, mapping = located.place, located.mapping
    derived = place.server or place.pipeline or place.start
    if mapping and (fold(mapping.name) != fold(place.collection) or derived):
        raise ProgrammingError(f'"{".".join(name)}" is a mapping of {place}; use DROP MAPPING.')
    refuse_owned(place)


def _drop(call: Call, name: Name, located: Located) -> None:
    catalog, place, mapping = call.catalog, located.place, located.mapping
    _check_droppable(name, located)
    catalog.transaction.settle("DROP TABLE")
    catalog.server(place).client[place.database].drop_collection(place.collection)
    if mapping and located.home:
        catalog.names.stored.drop(located.home, mapping.name)
    elif mapping:
        del catalog.names.temporary[fold(mapping.name)]
    catalog.forget(place)
