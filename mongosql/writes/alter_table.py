"""ALTER TABLE. It takes effect at once, outside any transaction."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mongosql.engine.context import StatementContext
from mongosql.engine.query import materialize
from mongosql.engine.results.result import Result
from mongosql.errors import DataError, IntegrityError, NotSupportedError, ProgrammingError
from mongosql.inference.mapping import DeclaredColumn, TableMapping, check_names
from mongosql.schema import JSON, dotted
from mongosql.sqltext import fold
from mongosql.writes import documents
from mongosql.writes.definitions import TableDefinition, extended, reduced
from mongosql.writes.indexes import build_index
from mongosql.writes.ownership import refuse_owned
from mongosql.writes.target import WriteTarget
from mongosql.writes.target_column import TargetColumn
from mongosql.writes.values import cast_to_columns, expression, rows_of


def alter(context: StatementContext) -> Result:
    words = context.words
    if_present = words.take("IF EXISTS")
    name = tuple(words.dotted_name("a table"))
    if if_present and not context.catalog.names.locate(name):
        return Result()
    refuse_owned(context.catalog.require(name).source)
    target = WriteTarget(context, name)
    action = words.take("ADD", "DROP")
    if not action or words.sees("CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY"):
        raise NotSupportedError("ALTER TABLE can only ADD or DROP a column.")
    words.take("COLUMN")
    try:
        (_add_column if action == "ADD" else _drop_column)(context, target)
    finally:
        context.catalog.forget(target.source)
    return Result()


def _add_column(context: StatementContext, target: WriteTarget) -> None:
    if_absent, definition = context.words.take("IF NOT EXISTS"), TableDefinition()
    definition.read_column(context.words)
    context.words.end()
    [column], mapping = definition.columns, target.resolved.mapping
    field = column.field
    check_names(target.name, [field])
    if target.table().row.field(field.name):
        if if_absent:
            return
        raise ProgrammingError(f'"{target.name}" has a column "{field.name}" already.')
    if definition.primary or column.identity or (target.source.server and not mapping):
        raise NotSupportedError(
            "A column cannot be added as a key, or on another server without a mapping."
        )
    slot = TargetColumn(field.name, field.path, field.type, target.shape.at(field.path), column)
    [(slots, [default])] = rows_of(
        context,
        [
            cast_to_columns(
                context, [slot], materialize(context, f"SELECT {expression(slot, 'DEFAULT')}")
            )
        ],
    )
    context.catalog.transaction.settle("ALTER TABLE")
    lacking = {"$expr": {"$eq": [{"$type": documents.field_of("$$ROOT", field.name)}, "missing"]}}
    if column.required and default is None and target.collection.find_one(lacking):
        raise IntegrityError(f'The column "{field.name}" may not be NULL, so it needs a DEFAULT.')
    _revalidate(target, lambda schema: extended(schema, replace(column, required=False)))
    if default is not None:
        with context.cancel_scope.session(target.server.client) as session:
            target.collection.update_many(
                lacking, documents.update(list(slots[0].assigned(default))), session=session
            )
    _revalidate(target, lambda schema: extended(schema, column))
    for index, _ in definition.unique:
        build_index(context, target.collection, index, [(column, 1)], unique=True)
    mapping = mapping or TableMapping(
        target.source.collection, None, target.source.collection, infers=True, is_table=True
    )
    _remap(context, target, replace(mapping, columns=(*mapping.columns, column)))


def _drop_column(context: StatementContext, target: WriteTarget) -> None:
    if_present = context.words.take("IF EXISTS")
    name = context.words.name("a column")
    context.words.take("CASCADE", "RESTRICT")
    context.words.end()
    if if_present and not target.table().row.field(name):
        return
    slot, mapping = target.slot([name]), target.resolved.mapping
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
            context.catalog.transaction.settle("ALTER TABLE")
            target.collection.drop_index(index.name)
    context.catalog.transaction.settle("ALTER TABLE")
    if len(slot.path) == 1:
        _revalidate(target, lambda schema: reduced(schema, slot.path[0]))
    key = dotted(slot.path)
    removal = {"$unset": {key: ""}} if key else documents.update([(slot.path, documents.REMOVE)])
    with context.cancel_scope.session(target.server.client) as session:
        target.collection.update_many(
            {key: {"$exists": True}} if key else {}, removal, session=session
        )
    if mapping:
        kept = tuple(column for column in mapping.columns if column.field.name != slot.name)
        _remap(context, target, replace(mapping, columns=kept))


def infer_columns(
    context: StatementContext, target: WriteTarget, slots: list[TargetColumn]
) -> None:
    """Drop the declared types of some columns, so that their values give them types."""
    mapping, keys = target.resolved.mapping, {slot.path[0] for slot in slots}
    constrained = any(slot.required or slot.default != "NULL" for slot in slots)
    if not (mapping and mapping.is_table) or target.source.ownership or constrained:
        raise DataError(f'The mapping declares "{slots[0].name}" as text, and a value is no text.')

    def opened(schema: dict[str, Any]) -> dict[str, Any]:
        return schema | {"properties": schema["properties"] | {key: {} for key in keys}}

    context.catalog.transaction.settle("Giving a column its type")
    columns = tuple(
        # JSON is what a release that knows no such columns then reads them as.
        DeclaredColumn(replace(column.field, type=JSON), is_inferred=True)
        if column.field.path[0] in keys
        else column
        for column in mapping.columns
    )
    try:
        _revalidate(target, opened)
        _remap(context, target, replace(mapping, columns=columns))
    finally:
        context.catalog.forget(target.source)


def _revalidate(target: WriteTarget, change: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    validator = target.resolved.description.validator
    if "properties" in validator.get("$jsonSchema", ()):
        validator["$jsonSchema"] = change(validator["$jsonSchema"])
        target.collection.database.command("collMod", target.collection.name, validator=validator)


def _remap(context: StatementContext, target: WriteTarget, mapping: TableMapping) -> None:
    names, resolved = context.catalog.names, target.resolved
    if resolved.mapping and not resolved.home:
        names.temporary[fold(mapping.name)] = mapping
    else:
        names.stored.put(resolved.home or target.source.database, mapping, replace=True)
