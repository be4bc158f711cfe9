"""ALTER TABLE, which takes effect at once, outside any transaction."""

from dataclasses import replace

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.result import Result
from mongosql.errors import DataError, IntegrityError, NotSupportedError, ProgrammingError
from mongosql.inference.mapping import DeclaredColumn, TableMapping, check_names
from mongosql.schema import JSON
from mongosql.writes.ddl.alter_column import alter_column
from mongosql.writes.ddl.catalog_steps import save_entry
from mongosql.writes.ddl.collection_steps import change_validator
from mongosql.writes.ddl.definitions import TableDefinition, extended, with_rule
from mongosql.writes.ddl.dependents import Dependents
from mongosql.writes.ddl.documents import Documents
from mongosql.writes.ddl.field_rename import mentions
from mongosql.writes.ddl.indexes import drop_index, indexes_of, new_index
from mongosql.writes.ddl.rename_column import rename_column
from mongosql.writes.ddl.rename_table import rename_table
from mongosql.writes.ddl.runner import Step, run
from mongosql.writes.dml.values import cast_to_columns, expression, rows_of
from mongosql.writes.encoding import updates
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.send.ownership import refuse_owned
from mongosql.writes.send.target import WriteTarget


def alter(context: StatementContext) -> Result:
    words = context.words
    if_present = words.take("IF EXISTS")
    name = tuple(words.dotted_name("a table"))
    if if_present and not context.catalog.names.locate(name):
        return Result()
    source = context.catalog.require(name).source
    refuse_owned(source)
    is_rename = words.sees("RENAME")
    if is_rename and source.server:
        raise NotSupportedError(
            "A rename cannot go through a data connection; connect to that server."
        )
    # The steps start from today's validator and mapping. A rename also needs today's fields.
    context.catalog.invalidate(*([source] if is_rename else []))
    target = WriteTarget(context, name)
    if words.take("RENAME TO"):
        return rename_table(context, target)
    actions = {"ADD": _add, "DROP": _drop, "ALTER": alter_column, "RENAME": rename_column}
    action = words.take(*actions)
    if not action or words.sees("CONSTRAINT", "PRIMARY KEY", "UNIQUE", "FOREIGN KEY"):
        raise NotSupportedError(
            "ALTER TABLE can only ADD, DROP, ALTER or RENAME a column, or RENAME the table."
        )
    words.take("COLUMN")
    return run(context, actions[action](context, target), source)


def _add(context: StatementContext, target: WriteTarget) -> list[Step]:
    if_absent = context.words.take("IF NOT EXISTS")
    definition = TableDefinition()
    definition.read_column(context.words)
    context.words.end()
    [declared] = definition.columns
    mapping = target.resolved.mapping
    field = declared.field
    check_names(target.name, [field])
    if target.table().row.field(field.name):
        if if_absent:
            return []
        raise ProgrammingError(f'"{target.name}" has a column "{field.name}" already.')
    if definition.primary or declared.identity or (target.source.server and not mapping):
        raise NotSupportedError(
            "A column cannot be added as a key, or on another server without a mapping."
        )
    default = _default_of(context, target, declared)
    documents = Documents(context, target)
    lacking = updates.exists(field.path, False)
    if declared.required and not default and documents.find(lacking, {"$limit": 1}):
        raise IntegrityError(f'The column "{field.name}" may not be NULL, so it needs a DEFAULT.')
    if definition.unique and default and len(documents.find(lacking, {"$limit": 2})) > 1:
        raise IntegrityError(f'Several rows cannot have the DEFAULT of the UNIQUE "{field.name}".')
    # The validator requires the field only once every document has it.
    validator = target.resolved.description.validator
    optional = extended(validator, replace(declared, required=False))
    steps = change_validator(target.collection, validator, optional)
    if default:
        steps.append(documents.fill(field.name, default))
    steps += change_validator(target.collection, optional, extended(validator, declared))
    for name, _ in definition.unique:
        existing = [index.name for index in indexes_of(target)]
        steps.append(new_index(context, target.collection, name, [(declared, 1)], True, existing))
    home = target.resolved.home if mapping else target.source.database
    collection = target.source.collection
    mapping = mapping or TableMapping(collection, None, collection, infers=True, is_table=True)
    mapping = replace(mapping, columns=(*mapping.columns, declared))
    return [*steps, save_entry(context.catalog.names, mapping, home)]


def _default_of(
    context: StatementContext, target: WriteTarget, declared: DeclaredColumn
) -> updates.Values:
    """What an update sets to give a new column its default. That is nothing for NULL."""
    field = declared.field
    column = TargetColumn(field.name, field.path, field.type, target.shape.at(field.path), declared)
    selected = materialize(context, f"SELECT {expression(column, 'DEFAULT')}")
    [([cast], [default])] = rows_of(context, [cast_to_columns(context, [column], selected)])
    return [] if default is None else list(cast.assigned(default))


def _drop(context: StatementContext, target: WriteTarget) -> list[Step]:
    if_present = context.words.take("IF EXISTS")
    name = context.words.name("a column")
    context.words.take("CASCADE", "RESTRICT")
    context.words.end()
    if if_present and not target.table().row.field(name):
        return []
    column = target.column([name])
    if column.path == ("_id",) or column.name in (field.name for field in target.key):
        raise ProgrammingError(f'The column "{column.name}" is a key, and cannot be dropped.')
    if len(target.table().row.fields) == 1:
        raise ProgrammingError("A table must keep one column.")
    field = ".".join(column.path)
    steps = []
    for index in indexes_of(target):
        inside = [f"{key}.".startswith(f"{field}.") for key in index.specification["key"]]
        if all(inside):
            steps.append(drop_index(target, index))
        elif any(inside) or mentions(index.specification.get("partialFilterExpression"), field):
            raise ProgrammingError(
                f'The index "{index.name}" needs "{column.name}"; drop it first.'
            )
    steps += _without_column(context, target, column)
    validator = target.resolved.description.validator
    reduced = with_rule(validator, field, None) if len(column.path) == 1 else validator
    steps += change_validator(target.collection, validator, reduced)
    return steps + Documents(context, target).remove(column.path, reduced)


def _without_column(
    context: StatementContext, target: WriteTarget, column: TargetColumn
) -> list[Step]:
    """Take the column out of the table's own mapping. Nothing else may read its field."""
    names = context.catalog.names
    own = target.resolved.mapping
    dependents = Dependents(names, target.source)
    dependents.check_field_unused(".".join(column.path))
    for mapping, home in dependents.mappings:
        paths = {each.field.path[: len(column.path)] for each in mapping.columns}
        if column.path in paths and (mapping, home) != (own, target.resolved.home):
            raise ProgrammingError(
                f'The mapping "{mapping.name}" needs "{column.name}"; drop it first.'
            )
    if not own:
        return []
    kept = tuple(
        each
        for each in own.columns
        if (each.field.path[0] if each.is_member else each.field.name) != column.name
    )
    return [save_entry(names, replace(own, columns=kept), target.resolved.home)]


def infer_columns(
    context: StatementContext, target: WriteTarget, columns: list[TargetColumn]
) -> None:
    """Drop the declared types of some columns, so that their values give them types."""
    mapping = target.resolved.mapping
    keys = {column.path[0] for column in columns}
    constrained = any(column.required or column.default != "NULL" for column in columns)
    if not (mapping and mapping.is_table) or target.source.ownership or constrained:
        raise DataError(
            f'The mapping declares "{columns[0].name}" as text, and a value is no text.'
        )
    validator = opened = target.resolved.description.validator
    for key in keys:
        opened = with_rule(opened, key, {})
    remapped = tuple(
        # An older release, which does not know `is_inferred`, reads the column as JSON.
        DeclaredColumn(replace(declared.field, type=JSON), is_inferred=True)
        if declared.field.path[0] in keys
        else declared
        for declared in mapping.columns
    )
    steps = change_validator(target.collection, validator, opened)
    changed = replace(mapping, columns=remapped)
    steps.append(save_entry(context.catalog.names, changed, target.resolved.home))
    run(replace(context, opening="Giving a column its type"), steps, target.source)
