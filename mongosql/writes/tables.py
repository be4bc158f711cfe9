"""CREATE TABLE and DROP TABLE. They take effect at once, outside any transaction."""

from typing import Any

from pymongo.errors import CollectionInvalid

from mongosql.catalog.names import Located, Name
from mongosql.catalog.server import CATALOG
from mongosql.engine.call import Call
from mongosql.engine.result import Heading, Result
from mongosql.engine.run import Run
from mongosql.engine.select import Gathered, attempt, gather, prepare
from mongosql.engine.statements import Statement
from mongosql.errors import ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.inference.mapping import Declared, Mapping, check_names
from mongosql.pushdown.plan import Plan
from mongosql.schema import Field, Place, Type
from mongosql.sqltext import fold
from mongosql.writes.definitions import Definition, extended
from mongosql.writes.encoding import storable
from mongosql.writes.indexes import build_index
from mongosql.writes.insert import insert_from
from mongosql.writes.syntax import Write

PRIMARY = "primary_key"  # The name of its index.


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
    call.catalog.transaction.settle("CREATE TABLE")
    if existing:
        _drop(call, name, existing)
    return _build(call, place, definition, source)


def _definition(call: Call) -> tuple[Definition, Gathered | None]:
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
    prepared = prepare(call.context, Statement.of(f"FROM ({query}){limit}" if limit else query))
    source = gather(call, prepared)

    def stored_types(run: Run, plan: Plan, heading: Heading) -> list[Type | None]:
        return [run.query.stored_type(name) if run.query else None for name in heading.names]

    stored = attempt(call, prepared, stored_types, planned=False)
    if len(given) > len(stored):
        raise ProgrammingError(f"There are {len(given)} names for {len(stored)} columns.")
    names = distinct_names([*given, *source.heading.names[len(given) :]])
    for name, type, known in zip(names, source.heading.types, stored, strict=True):
        own = storable(type)
        definition.columns.append(
            Declared(Field(name, (name,), known if known and known.sql == own.sql else own))
        )
    return definition, source


def _build(call: Call, place: Place, definition: Definition, source: Gathered | None) -> Result:
    catalog, schema = call.catalog, dict[str, Any](bsonType="object")
    for column in definition.columns:
        schema = extended(schema, column)
    database = catalog.server(place).client[place.database]
    try:
        collection = database.create_collection(place.collection, validator={"$jsonSchema": schema})
    except CollectionInvalid:
        raise ProgrammingError(f'The table "{place}" exists already.') from None
    options = {"idColumn": ",".join(definition.primary)} if definition.primary else {}
    mapping = Mapping(
        place.collection, None, place.collection, tuple(definition.columns), options, is_table=True
    )
    try:
        keys = [(PRIMARY, definition.primary)] * bool(definition.primary) + definition.unique
        for index, columns in keys:
            parts = [(definition.column(column), 1) for column in columns]
            if columns != ["_id"]:
                build_index(call, collection, index, parts, unique=True)
        catalog.names.stored.drop(place.database, mapping.name)  # Its counter starts again.
        catalog.names.stored.put(place.database, mapping, replace=True)
        catalog.forget(place)
        if source is None:
            return Result()
        with catalog.transaction.suspended():
            write = Write("", (place.database, place.collection), place.collection)
            return insert_from(call, write, source)
    except BaseException:
        collection.drop()
        catalog.names.stored.drop(place.database, mapping.name)
        call.execution.written = None
        raise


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


def _drop(call: Call, name: Name, located: Located) -> None:
    catalog, place, mapping = call.catalog, located.place, located.mapping
    derived = place.server or place.pipeline or place.start
    if mapping and (fold(mapping.name) != fold(place.collection) or derived):
        raise ProgrammingError(f'"{".".join(name)}" is a mapping of {place}; use DROP MAPPING.')
    refuse_owned(place)
    catalog.transaction.settle("DROP TABLE")
    catalog.server(place).client[place.database].drop_collection(place.collection)
    if mapping and located.home:
        catalog.names.stored.drop(located.home, mapping.name)
    elif mapping:
        del catalog.names.temporary[fold(mapping.name)]
    catalog.forget(place)


def refuse_owned(place: Place) -> None:
    if place.ownership:
        raise ProgrammingError(
            f"The documents of {place} have owners, so it cannot be dropped or altered; first drop"
            " the mapping that has ownerColumn."
        )
