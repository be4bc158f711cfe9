"""ALTER TABLE, which takes effect at once, outside any transaction."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.result import Result
from mongosql.errors import DataError, IntegrityError, NotSupportedError, ProgrammingError
from mongosql.inference.mapping import DeclaredColumn, TableMapping, check_names
from mongosql.pushdown.statistics import Document
from mongosql.scan.client.retry import unthrottled
from mongosql.schema import JSON
from mongosql.writes.ddl.alter_column import alter_column
from mongosql.writes.ddl.definitions import TableDefinition, extended, reduced
from mongosql.writes.ddl.dependents import KeptMapping
from mongosql.writes.ddl.indexes import build_index
from mongosql.writes.ddl.rename_column import rename_column
from mongosql.writes.ddl.rename_table import rename_table
from mongosql.writes.dml.values import cast_to_columns, expression, rows_of
from mongosql.writes.encoding import documents, updates
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.send.ownership import refuse_owned
from mongosql.writes.send.target import WriteTarget


def alter(context: StatementContext) -> Result:
    words = context.words
    if_present = words.take("IF EXISTS")
    name = tuple(words.dotted_name("a table"))
    if if_present and not context.catalog.names.locate(name):
        return Result()
    refuse_owned(context.catalog.require(name).source)
    target = WriteTarget(context, name)
    actions = {
        "ADD": _add_column,
        "DROP": _drop_column,
        "ALTER": alter_column,
        "RENAME TO": rename_table,
        "RENAME": rename_column,
    }
    action = words.take(*actions)
    if not action or words.sees("CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY"):
        raise NotSupportedError(
            "ALTER TABLE can only ADD, DROP, ALTER or RENAME a column, or RENAME the table."
        )
    if action.startswith("RENAME"):
        if target.source.server:
            raise NotSupportedError(
                "A rename cannot go through a data connection; connect to that server."
            )
        context.catalog.invalidate(target.source)  # An old sample may have fields that are gone.
        target = WriteTarget(context, name)
    if action != "RENAME TO":
        words.take("COLUMN")
    try:
        actions[action](context, target)
    finally:
        context.catalog.invalidate(target.source)
    return Result()


def _add_column(context: StatementContext, target: WriteTarget) -> None:
    if_absent, definition = context.words.take("IF NOT EXISTS"), TableDefinition()
    definition.read_column(context.words)
    context.words.end()
    [declared], mapping = definition.columns, target.resolved.mapping
    field = declared.field
    check_names(target.name, [field])
    if target.table().row.field(field.name):
        if if_absent:
            return
        raise ProgrammingError(f'"{target.name}" has a column "{field.name}" already.')
    if definition.primary or declared.identity or (target.source.server and not mapping):
        raise NotSupportedError(
            "A column cannot be added as a key, or on another server without a mapping."
        )
    column = TargetColumn(field.name, field.path, field.type, target.shape.at(field.path), declared)
    [(cast_columns, [default])] = rows_of(
        context,
        [
            cast_to_columns(
                context, [column], materialize(context, f"SELECT {expression(column, 'DEFAULT')}")
            )
        ],
    )
    context.catalog.transaction.end_before("ALTER TABLE")
    lacking = updates.exists((field.name,), False)
    if (
        declared.required
        and default is None
        and unthrottled(lambda: target.collection.find_one(lacking))
    ):
        raise IntegrityError(f'The column "{field.name}" may not be NULL, so it needs a DEFAULT.')
    _change_validator(target, lambda schema: extended(schema, replace(declared, required=False)))
    if default is not None:
        _update_all(context, target, lacking, list(cast_columns[0].assigned(default)))
    _change_validator(target, lambda schema: extended(schema, declared))
    for index, _ in definition.unique:
        build_index(context, target.collection, index, [(declared, 1)], unique=True)
    mapping = mapping or TableMapping(
        target.source.collection, None, target.source.collection, infers=True, is_table=True
    )
    _save_mapping(context, target, replace(mapping, columns=(*mapping.columns, declared)))


def _drop_column(context: StatementContext, target: WriteTarget) -> None:
    if_present = context.words.take("IF EXISTS")
    name = context.words.name("a column")
    context.words.take("CASCADE", "RESTRICT")
    context.words.end()
    if if_present and not target.table().row.field(name):
        return
    column, mapping = target.slot([name]), target.resolved.mapping
    if column.path == ("_id",) or column.name in (field.name for field in target.key):
        raise ProgrammingError(f'The column "{column.name}" is a key, and cannot be dropped.')
    if len(target.table().row.fields) == 1:
        raise ProgrammingError("A table must keep one column.")
    for index in target.indexes:
        if any(key.column and key.column.name == column.name for key in index.keys):
            if len(index.keys) > 1:
                raise ProgrammingError(
                    f'The index "{index.name}" needs "{column.name}"; drop it first.'
                )
            context.catalog.transaction.end_before("ALTER TABLE")
            unthrottled(functools.partial(target.collection.drop_index, index.name))
    context.catalog.transaction.end_before("ALTER TABLE")
    if len(column.path) == 1:
        _change_validator(target, lambda schema: reduced(schema, column.path[0]))
    _update_all(
        context, target, updates.exists(column.path, True), [(column.path, documents.REMOVE)]
    )
    if mapping:
        kept = tuple(declared for declared in mapping.columns if declared.field.name != column.name)
        _save_mapping(context, target, replace(mapping, columns=kept))


def _update_all(
    context: StatementContext, target: WriteTarget, filter: Document, values: updates.Values
) -> None:
    """Fill or remove a field. The filter leaves out what is done, so the update can be repeated."""
    if values[0][1] is documents.REMOVE and len(values) == 1:
        update = updates.with_operators(values) or updates.as_pipeline(values)
    else:
        update, _ = updates.for_document(values, {}) or (updates.as_pipeline(values), {})
    with context.cancel_scope.session(target.server.client) as session:
        unthrottled(lambda: target.collection.update_many(filter, update, session=session))


def infer_columns(
    context: StatementContext, target: WriteTarget, columns: list[TargetColumn]
) -> None:
    """Drop the declared types of some columns, so that their values give them types."""
    mapping, keys = target.resolved.mapping, {column.path[0] for column in columns}
    constrained = any(column.required or column.default != "NULL" for column in columns)
    if not (mapping and mapping.is_table) or target.source.ownership or constrained:
        raise DataError(
            f'The mapping declares "{columns[0].name}" as text, and a value is no text.'
        )

    def opened(schema: dict[str, Any]) -> dict[str, Any]:
        return schema | {"properties": schema["properties"] | {key: {} for key in keys}}

    context.catalog.transaction.end_before("Giving a column its type")
    remapped = tuple(
        # An older release, which does not know `is_inferred`, reads the column as JSON.
        DeclaredColumn(replace(declared.field, type=JSON), is_inferred=True)
        if declared.field.path[0] in keys
        else declared
        for declared in mapping.columns
    )
    try:
        _change_validator(target, opened)
        _save_mapping(context, target, replace(mapping, columns=remapped))
    finally:
        context.catalog.invalidate(target.source)


def _change_validator(
    target: WriteTarget, change: Callable[[dict[str, Any]], dict[str, Any]]
) -> None:
    validator = target.resolved.description.validator
    if "properties" in validator.get("$jsonSchema", ()):
        validator["$jsonSchema"] = change(validator["$jsonSchema"])
        target.set_validator(validator)


def _save_mapping(context: StatementContext, target: WriteTarget, mapping: TableMapping) -> None:
    home = target.resolved.home if target.resolved.mapping else target.source.database
    KeptMapping(mapping, home).save(context.catalog.names)
