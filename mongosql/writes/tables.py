"""CREATE TABLE, ALTER TABLE and DROP TABLE. They take effect at once, outside any transaction."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pymongo.errors import CollectionInvalid

from mongosql.catalog.names import Located, Name
from mongosql.catalog.server import CATALOG
from mongosql.engine.call import Call
from mongosql.engine.result import Heading, Result
from mongosql.engine.run import Run
from mongosql.engine.select import Gathered, attempt, gather, prepare
from mongosql.engine.statements import Statement
from mongosql.errors import IntegrityError, NotSupportedError, ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.inference.mapping import Declared, Mapping, check_names
from mongosql.pushdown.plan import Plan
from mongosql.schema import Field, Place, Type, dotted
from mongosql.sqltext import fold
from mongosql.writes import documents
from mongosql.writes.definitions import Definition, extended, reduced
from mongosql.writes.encoding import storable
from mongosql.writes.indexes import build_index
from mongosql.writes.insert import insert_from
from mongosql.writes.syntax import Write
from mongosql.writes.target import Slot, Target
from mongosql.writes.values import conform, expression, rows_of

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
    _refuse_owned(place)
    catalog.transaction.settle("DROP TABLE")
    catalog.server(place).client[place.database].drop_collection(place.collection)
    if mapping and located.home:
        catalog.names.stored.drop(located.home, mapping.name)
    elif mapping:
        del catalog.names.temporary[fold(mapping.name)]
    catalog.forget(place)


def _refuse_owned(place: Place) -> None:
    if place.ownership:
        raise ProgrammingError(
            f"The documents of {place} have owners, so it cannot be dropped or altered; first drop"
            " the mapping that has ownerColumn."
        )


def alter(call: Call) -> Result:
    words = call.words
    if_present = words.take("IF EXISTS")
    name = tuple(words.dotted_name("a table"))
    if if_present and not call.catalog.names.locate(name):
        return Result()
    _refuse_owned(call.catalog.require(name).place)
    target = Target(call, name)
    action = words.take("ADD", "DROP")
    if not action or words.sees("CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY"):
        raise NotSupportedError("ALTER TABLE can only ADD or DROP a column.")
    words.take("COLUMN")
    try:
        (_add_column if action == "ADD" else _drop_column)(call, target)
    finally:
        call.catalog.forget(target.place)
    return Result()


def _add_column(call: Call, target: Target) -> None:
    if_absent, definition = call.words.take("IF NOT EXISTS"), Definition()
    definition.read_column(call.words)
    call.words.end()
    [column], mapping = definition.columns, target.located.mapping
    field = column.field
    check_names(target.name, [field])
    if target.table().row.field(field.name):
        if if_absent:
            return
        raise ProgrammingError(f'"{target.name}" has a column "{field.name}" already.')
    if definition.primary or column.identity or (target.place.server and not mapping):
        raise NotSupportedError(
            "A column cannot be added as a key, or on another server without a mapping."
        )
    slot = Slot(field.name, field.path, field.type, target.shape.at(field.path), column)
    [(slots, [default])] = rows_of(
        call, [conform(call, [slot], gather(call, f"SELECT {expression(slot, 'DEFAULT')}"))]
    )
    call.catalog.transaction.settle("ALTER TABLE")
    lacking = {"$expr": {"$eq": [{"$type": documents.field_of("$$ROOT", field.name)}, "missing"]}}
    if column.required and default is None and target.collection.find_one(lacking):
        raise IntegrityError(f'The column "{field.name}" may not be NULL, so it needs a DEFAULT.')
    _revalidate(target, lambda schema: extended(schema, replace(column, required=False)))
    if default is not None:
        with call.control.session(target.server.client) as session:
            target.collection.update_many(
                lacking, documents.update(list(slots[0].assigned(default))), session=session
            )
    _revalidate(target, lambda schema: extended(schema, column))
    for index, _ in definition.unique:
        build_index(call, target.collection, index, [(column, 1)], unique=True)
    mapping = mapping or Mapping(
        target.place.collection, None, target.place.collection, infers=True, is_table=True
    )
    _remap(call, target, replace(mapping, columns=(*mapping.columns, column)))


def _drop_column(call: Call, target: Target) -> None:
    if_present = call.words.take("IF EXISTS")
    name = call.words.name("a column")
    call.words.take("CASCADE", "RESTRICT")
    call.words.end()
    if if_present and not target.table().row.field(name):
        return
    slot, mapping = target.slot([name]), target.located.mapping
    if slot.path == ("_id",) or slot.name in (field.name for field in target.key):
        raise ProgrammingError(f'The column "{slot.name}" is a key, and cannot be dropped.')
    if len(target.table().row.fields) == 1:
        raise ProgrammingError("A table must keep one column.")
    for index in target.indexes:
        if any(key.column and key.column.name == slot.name for key in index.keys):
            if len(index.keys) > 1:
                raise ProgrammingError(
                    f'The index "{index.name}" needs "{slot.name}"; drop it first.'
                )
            call.catalog.transaction.settle("ALTER TABLE")
            target.collection.drop_index(index.name)
    call.catalog.transaction.settle("ALTER TABLE")
    if len(slot.path) == 1:
        _revalidate(target, lambda schema: reduced(schema, slot.path[0]))
    key = dotted(slot.path)
    removal = {"$unset": {key: ""}} if key else documents.update([(slot.path, documents.REMOVE)])
    with call.control.session(target.server.client) as session:
        target.collection.update_many(
            {key: {"$exists": True}} if key else {}, removal, session=session
        )
    if mapping:
        kept = tuple(column for column in mapping.columns if column.field.name != slot.name)
        _remap(call, target, replace(mapping, columns=kept))


def _revalidate(target: Target, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    validator = target.located.description.validator
    if "properties" in validator.get("$jsonSchema", ()):
        validator["$jsonSchema"] = change(validator["$jsonSchema"])
        target.collection.database.command("collMod", target.collection.name, validator=validator)


def _remap(call: Call, target: Target, mapping: Mapping) -> None:
    names, located = call.catalog.names, target.located
    if located.mapping and not located.home:
        names.temporary[fold(mapping.name)] = mapping
    else:
        names.stored.put(located.home or target.place.database, mapping, replace=True)
