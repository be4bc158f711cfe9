"""ALTER TABLE. It takes effect at once, outside any transaction."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mongosql.engine.call import Call
from mongosql.engine.result import Result
from mongosql.engine.select import gather
from mongosql.errors import DataError, IntegrityError, NotSupportedError, ProgrammingError
from mongosql.inference.mapping import Declared, Mapping, check_names
from mongosql.schema import JSON, dotted
from mongosql.sqltext import fold
from mongosql.writes import documents
from mongosql.writes.definitions import Definition, extended, reduced
from mongosql.writes.indexes import build_index
from mongosql.writes.owning import refuse_owned
from mongosql.writes.slot import Slot
from mongosql.writes.target import Target
from mongosql.writes.values import conform, expression, rows_of


def alter(call: Call) -> Result:
    words = call.words
    if_present = words.take("IF EXISTS")
    name = tuple(words.dotted_name("a table"))
    if if_present and not call.catalog.names.locate(name):
        return Result()
    refuse_owned(call.catalog.require(name).place)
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


def infer_columns(call: Call, target: Target, slots: list[Slot]) -> None:
    """Drop the declared types of some columns, so that their values give them types."""
    mapping, keys = target.located.mapping, {slot.path[0] for slot in slots}
    constrained = any(slot.required or slot.default != "NULL" for slot in slots)
    if not (mapping and mapping.is_table) or target.place.ownership or constrained:
        raise DataError(f'The mapping declares "{slots[0].name}" as text, and a value is no text.')

    def opened(schema: dict[str, Any]) -> dict[str, Any]:
        return schema | {"properties": schema["properties"] | {key: {} for key in keys}}

    call.catalog.transaction.settle("Giving a column its type")
    columns = tuple(
        # JSON is what a release that knows no such columns then reads them as.
        Declared(replace(column.field, type=JSON), is_inferred=True)
        if column.field.path[0] in keys
        else column
        for column in mapping.columns
    )
    try:
        _revalidate(target, opened)
        _remap(call, target, replace(mapping, columns=columns))
    finally:
        call.catalog.forget(target.place)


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
