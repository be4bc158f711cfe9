"""ALTER TABLE ... RENAME COLUMN, which renames a field in the documents and wherever it is used."""

from dataclasses import replace

from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference import search
from mongosql.inference.mapping import TableMapping
from mongosql.inference.profile import id_text
from mongosql.pushdown.statistics import Document
from mongosql.schema import Field, dotted
from mongosql.sql.text import fold
from mongosql.writes.ddl.catalog_steps import save_entry
from mongosql.writes.ddl.collection_steps import change_validator
from mongosql.writes.ddl.dependents import Dependents
from mongosql.writes.ddl.documents import Documents
from mongosql.writes.ddl.field_rename import FieldRename
from mongosql.writes.ddl.indexes import create_index, drop_index, indexes_of, specification_of
from mongosql.writes.ddl.runner import Step
from mongosql.writes.encoding import updates
from mongosql.writes.send.target import WriteTarget


def rename_column(context: StatementContext, target: WriteTarget) -> list[Step]:
    words = context.words
    mapping = target.resolved.mapping
    old = words.name("a column")
    if words.sees("."):
        raise NotSupportedError("Only a column can be renamed, and not a field inside one.")
    words.expect("TO")
    name = words.name("the column's new name")
    words.end()
    if not target.blank:
        target.column([old])  # It looks for a field that the sample has missed.
    if not (column := target.table().row.field(old)):
        raise ProgrammingError(f'"{target.name}" has no column "{old}".')
    if name == column.name:
        return []
    _check_free(context, target, column, name)
    declared = [each.field.name for each in mapping.columns] if mapping else []
    if mapping and column.name in declared and not (mapping.is_table and len(column.path) == 1):
        changed = _with_column_name(mapping, column, name)
        return [save_entry(context.catalog.names, changed, target.resolved.home)]
    return _rename_field(context, target, column, name)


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


def _rename_field(
    context: StatementContext, target: WriteTarget, column: Field, name: str
) -> list[Step]:
    rename = FieldRename(column.path[0], name)
    _check_movable(target, column, rename)
    mappings = _change_mappings(context, target, column, rename)
    before = target.resolved.description.validator
    validator = change_validator(target.collection, before, _changed_validator(before, rename))
    dropped, created = _change_indexes(context, target, rename)
    documents = Documents(context, target)
    for document in documents.find(updates.exists((name,), True), {"$limit": 1}):
        raise ProgrammingError(
            f'The document with _id {id_text(document)} has a field "{name}" already, which the'
            " rename would overwrite."
        )
    # A unique index would take the documents that have lost the field for duplicates.
    return [*dropped, *documents.rename(rename.old, name, validator, created), *mappings]


def _check_movable(target: WriteTarget, column: Field, rename: FieldRename) -> None:
    description = target.resolved.description
    # If this user may not see the shard key, the server refuses, and that is undone.
    shard_key = target.server.shard_pattern(target.source.database, target.source.collection)
    obstacles = {
        "every document keeps its _id": "_id" in (rename.old, rename.new),
        "it is a field inside another": len(column.path) > 1,
        "MongoDB cannot index a name with a dot or a leading $": not dotted((rename.new,)),
        "MongoDB cannot rename the fields of a time series": description.kind != "collection",
        "its collection has encrypted fields": description.encrypted_fields,
        "this user may not see the collection's validator": description.options is None,
        "it is in the shard key": any(rename.path(key) != key for key in shard_key),
    }
    for reason in filter(obstacles.get, obstacles):
        raise NotSupportedError(
            f'"{column.name}" cannot be renamed to "{rename.new}", because {reason}. CREATE MAPPING'
            " can give a column another name than its field."
        )


def _change_mappings(
    context: StatementContext, target: WriteTarget, column: Field, rename: FieldRename
) -> list[Step]:
    dependents = Dependents(context.catalog.names, target.source)
    dependents.check_field_unused(rename.old)
    steps = []
    for mapping, home in dependents.mappings:
        changed = rename.mapping(mapping)
        # A column that CREATE MAPPING has declared keeps its name. Any other is named by its field.
        if mapping.is_table or all(each.field.name != column.name for each in mapping.columns):
            changed = rename.mapping(_with_column_name(mapping, column, rename.new))
        if changed != mapping and not mapping.is_stream:
            steps.append(save_entry(context.catalog.names, changed, home))
    return steps


def _changed_validator(validator: Document, rename: FieldRename) -> Document:
    try:
        if FieldRename(rename.new, rename.old).filter(validator) != validator:
            raise ProgrammingError(f'The validator has a rule for a field "{rename.new}" already.')
        return rename.filter(validator)
    except ValueError as keyword:
        raise NotSupportedError(
            f"The collection's validator uses {keyword}, in which the field cannot be renamed;"
            " change the validator first."
        ) from None


def _change_indexes(
    context: StatementContext, target: WriteTarget, rename: FieldRename
) -> tuple[list[Step], list[Step]]:
    """The steps that drop the indexes that name the field, and those that create them anew."""
    dropped = []
    created = []
    for index in indexes_of(target):
        old = specification_of(target, index)
        if FieldRename(rename.new, rename.old).index(old) != old:
            raise ProgrammingError(
                f'The index "{index.name}" is on a field "{rename.new}" already; drop it first.'
            )
        if (new := rename.index(old)) != old:
            if any(other.name == new["name"] for other in target.indexes):
                new["name"] = index.name
            dropped.append(drop_index(target, index))
            created.append(create_index(context, target.collection, new))
    return dropped, created
