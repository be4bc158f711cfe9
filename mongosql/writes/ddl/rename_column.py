"""ALTER TABLE ... RENAME COLUMN, which renames a field in the documents and wherever it is used."""

import contextlib
import functools
from dataclasses import replace

from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure

from mongosql.capabilities import UPDATE_PIPELINES, features_of
from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import NotSupportedError, OperationalError, ProgrammingError
from mongosql.inference import search
from mongosql.inference.mapping import TableMapping, parse_pipeline
from mongosql.inference.profile import id_text
from mongosql.pushdown.statistics import Document
from mongosql.scan.client.refusals import Refusal
from mongosql.scan.client.retry import retried, unthrottled
from mongosql.scan.cursors import wire
from mongosql.schema import Field, dotted
from mongosql.sql.text import fold
from mongosql.writes.ddl.dependents import KeptMapping, mappings_of, pipelines_on
from mongosql.writes.ddl.field_rename import FieldRename
from mongosql.writes.ddl.undo import (
    UndoLog,
    change_validator,
    create_index,
    drop_index,
    note_new_index,
)
from mongosql.writes.encoding import updates
from mongosql.writes.send.target import WriteTarget


def rename_column(context: StatementContext, target: WriteTarget) -> None:
    words, mapping = context.words, target.resolved.mapping
    old = words.name("a column")
    if words.sees("."):
        raise NotSupportedError("Only a column can be renamed, and not a field inside one.")
    words.expect("TO")
    name = words.name("the column's new name")
    words.end()
    if not target.blank:
        target.slot([old])  # It looks for a field that the sample has missed.
    if not (column := target.table().row.field(old)):
        raise ProgrammingError(f'"{target.name}" has no column "{old}".')
    if name == column.name:
        return
    _check_free(context, target, column, name)
    declared = [each.field.name for each in mapping.columns] if mapping else []
    if mapping and column.name in declared and not (mapping.is_table and len(column.path) == 1):
        changed = _with_column_name(mapping, column, name)
        context.catalog.transaction.end_before("ALTER TABLE")
        KeptMapping(changed, target.resolved.home).save(context.catalog.names)
    else:
        _rename_field(context, target, column, name)
    context.catalog.invalidate()


def _check_free(context: StatementContext, target: WriteTarget, column: Field, name: str) -> None:
    if not name:
        raise ProgrammingError("A column's name cannot be empty.")
    if fold(name) == fold(column.name):
        return
    table = target.table()
    if table.inferred and not table.row.field(name):
        reader = context.catalog.open_reader(target.source, context.cancel_scope, aside=True)
        context.catalog.widen(table, search.with_field(reader, table.row, name, nested=False))
    if target.table().row.field(name):
        raise ProgrammingError(f'"{target.name}" has a column "{name}" already.')


def _with_column_name(mapping: TableMapping, column: Field, name: str) -> TableMapping:
    """The mapping, in which the column has the name, also as a part of the key."""
    columns = (
        replace(each, field=replace(each.field, name=name, path=column.path))
        if each.field.name == column.name
        else each
        for each in mapping.columns
    )
    changed = replace(mapping, columns=tuple(columns))
    key = [name if fold(part) == fold(column.name) else part for part in mapping.key]
    if key != mapping.key:
        changed = replace(changed, options=mapping.options | {"idColumn": ",".join(key)})
        if changed.key != key:
            raise NotSupportedError(f'A column of the key cannot be named "{name}".')
    return changed


def _rename_field(context: StatementContext, target: WriteTarget, column: Field, name: str) -> None:
    """Work out every change first, so that a refusal leaves the table and the transaction alone."""
    rename = FieldRename(column.path[0], name)
    _check_movable(target, column, rename)
    mappings = _changed_mappings(context, target, column, rename)
    validator = _changed_validator(target, rename)
    indexes = _changed_indexes(target, rename)
    reader = context.catalog.open_reader(target.source, context.cancel_scope, aside=True)
    stages: list[wire.Stage] = [{"$match": updates.exists((name,), True)}, {"$limit": 1}]
    for document in list(reader.documents(wire.AggregateRequest(stages))):
        raise ProgrammingError(
            f'The document with _id {id_text(document)} has a field "{name}" already, which the'
            " rename would overwrite."
        )
    context.catalog.transaction.end_before("ALTER TABLE")
    with UndoLog() as undo, context.cancel_scope.session(target.server.client) as session:
        # A unique index would take the documents that have lost the field for duplicates.
        for index, _ in indexes:
            drop_index(target, index, undo)
        back = FieldRename(rename.new, rename.old)
        undo.add(f'$rename the field "{back.old}" to "{back.new}"', lambda: _move(target, back))
        # In each direction, the documents move under the validator that they are to satisfy.
        change_validator(target, validator, undo)
        _move(target, rename, session)
        for _, index in indexes:
            note_new_index(target, index["name"], undo)
            create_index(target, index, session)
        if _has_match(target, updates.exists((rename.old,), True), session):
            raise OperationalError(
                f'Another client has written the field "{rename.old}" while it was being renamed.'
            )
        for kept, changed in mappings:
            kept.change(context.catalog.names, changed, undo)
        context.cancel_scope.check()


def _check_movable(target: WriteTarget, column: Field, rename: FieldRename) -> None:
    description = target.resolved.description
    obstacles = {
        "every document keeps its _id": "_id" in (rename.old, rename.new),
        "it is a field inside another": len(column.path) > 1,
        "MongoDB cannot index a name with a dot or a leading $": not dotted((rename.new,)),
        "MongoDB cannot rename the fields of a time series": description.kind != "collection",
        "its collection has encrypted fields": "encryptedFields" in (description.options or {}),
        "this user may not see the collection's validator": description.options is None,
        "it is in the shard key": any(rename.path(key) != key for key in _shard_key(target)),
    }
    for reason in filter(obstacles.get, obstacles):
        raise NotSupportedError(
            f'"{column.name}" cannot be renamed to "{rename.new}", because {reason}. CREATE MAPPING'
            " can give a column another name than its field."
        )


def _shard_key(target: WriteTarget) -> list[str]:
    """Its fields, if this user may see them. Otherwise the server refuses, and that is undone."""
    name = target.collection.full_name
    find = target.server.client.config.collections.find_one
    with contextlib.suppress(OperationFailure):
        if target.server.is_sharded and (found := retried(lambda: find({"_id": name}))):
            return list(found["key"])
    return []


def _changed_mappings(
    context: StatementContext, target: WriteTarget, column: Field, rename: FieldRename
) -> list[tuple[KeptMapping, TableMapping]]:
    """Each mapping of the collection, with what it becomes."""
    names, changes = context.catalog.names, []
    pipelines = list(pipelines_on(names, target.source))
    for kept in mappings_of(names, target.source):
        mapping, changed = kept.mapping, kept.mapping
        if mapping.is_stream or "pipeline" in mapping.options:
            paths = [list(each.field.path) for each in mapping.columns]
            stages = parse_pipeline(mapping.options.get("pipeline", "[]"))
            pipelines.append((f'The mapping "{mapping.name}"', [paths, stages]))
            continue
        # A column that CREATE MAPPING has declared keeps its name. Any other is named by its field.
        is_declared = any(each.field.name == column.name for each in mapping.columns)
        if mapping.is_table or not is_declared:
            changed = _with_column_name(mapping, column, rename.new)
        changes.append((kept, rename.mapping(changed)))
    for reader, definition in pipelines:
        if rename.is_mentioned(definition):
            raise ProgrammingError(f'{reader} needs the field "{rename.old}"; drop it first.')
    return changes


def _changed_validator(target: WriteTarget, rename: FieldRename) -> Document:
    validator = target.resolved.description.validator
    try:
        if FieldRename(rename.new, rename.old).filter(validator) != validator:
            raise ProgrammingError(f'The validator has a rule for a field "{rename.new}" already.')
        return rename.filter(validator)
    except ValueError as keyword:
        raise NotSupportedError(
            f"The collection's validator uses {keyword}, in which the field cannot be renamed;"
            " change the validator first."
        ) from None


def _changed_indexes(target: WriteTarget, rename: FieldRename) -> list[tuple[Document, Document]]:
    """The indexes that name the field, each with what it becomes."""
    listed = target.server.indexes(target.source.database, target.source.collection)
    if listed is None:
        raise OperationalError(f'The server does not list the indexes of "{target.name}".')
    changes, taken = [], {index["name"] for index in listed}
    for index in listed:
        if FieldRename(rename.new, rename.old).index(index) != index:
            raise ProgrammingError(
                f'The index "{index["name"]}" is on a field "{rename.new}" already; drop it first.'
            )
        if (changed := rename.index(index)) != index:
            name = index["name"] if changed["name"] in taken else changed["name"]
            changes.append((index, changed | {"name": name}))
    return changes


def _collation(target: WriteTarget) -> Document | None:
    """Under the collection's own collation, another key might count as equal to a field's."""
    return {"locale": "simple"} if target.resolved.description.collated else None


def _has_match(target: WriteTarget, filter: Document, session: ClientSession | None) -> bool:
    find = functools.partial(target.collection.find_one, filter, {"_id": True}, session=session)
    return unthrottled(lambda: find(collation=_collation(target))) is not None


def _move(target: WriteTarget, rename: FieldRename, session: ClientSession | None = None) -> None:
    """Rename the field in every document. It overwrites no value, and can be repeated."""
    filter = {"$and": [updates.exists((rename.old,), True), updates.exists((rename.new,), False)]}
    if not _has_match(target, filter, session):
        return
    send = functools.partial(
        target.collection.update_many, filter, collation=_collation(target), session=session
    )
    pipeline = updates.renaming(rename.old, rename.new)
    try:
        with target.server.client.tracker.using(lambda: {UPDATE_PIPELINES, *features_of(pipeline)}):
            unthrottled(lambda: send(pipeline))
    except Refusal:
        if not dotted((rename.old, rename.new)):
            raise
        unthrottled(lambda: send({"$rename": {rename.old: rename.new}}))
