"""ALTER TABLE ... ALTER COLUMN, which changes a column's declaration and no stored value."""

from collections.abc import Iterator
from dataclasses import replace

from mongosql.catalog.stored import checked_default
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import materialize
from mongosql.errors import DataError, IntegrityError, NotSupportedError, ProgrammingError
from mongosql.inference.declared import column_type
from mongosql.inference.mapping import DeclaredColumn, TableMapping
from mongosql.pushdown.statistics import Document
from mongosql.schema import INT64, Kind
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.text import quote
from mongosql.sql.tokens import Words
from mongosql.writes.ddl.catalog_steps import save_entry
from mongosql.writes.ddl.collection_steps import change_validator
from mongosql.writes.ddl.definitions import with_rule
from mongosql.writes.ddl.indexes import drop_index, indexes_of, new_index
from mongosql.writes.ddl.runner import Step
from mongosql.writes.send.target import WriteTarget

_BOUNDS = ("minimum", "maximum")
_PLAIN_INDEX = {"v", "ns", "key", "name", "unique"}


def alter_column(context: StatementContext, target: WriteTarget) -> list[Step]:
    column = target.column([context.words.name("a column")])
    mapping = target.resolved.mapping
    if not (mapping and mapping.is_table and (old := column.declared)):
        raise NotSupportedError(
            f'"{column.name}" cannot be altered, since no CREATE TABLE or ADD COLUMN has declared'
            " it. CREATE MAPPING can give it a type."
        )
    new = _read_change(context.words, old)
    context.words.end()
    if new == old:
        return []
    if old.required and not new.required and column.name in (field.name for field in target.key):
        raise ProgrammingError(f'The column "{column.name}" is a key, and cannot allow NULL.')
    table = f"{quote(target.source.database)}.{quote(mapping.name)}"
    _check_values(context.internal(), table, old, new)
    changed = replace(mapping, columns=tuple(new if c == old else c for c in mapping.columns))
    validator = target.resolved.description.validator
    steps: list[Step] = []
    if old.required and not new.required:
        steps += _allow_null_keys(context, target, changed, column.name)
    steps += change_validator(target.collection, validator, _changed_validator(validator, new))
    return [*steps, save_entry(context.catalog.names, changed, target.resolved.home)]


def _read_change(words: Words, old: DeclaredColumn) -> DeclaredColumn:
    change = words.expect(
        "SET NOT NULL", "DROP NOT NULL", "SET DEFAULT", "DROP DEFAULT", "SET DATA TYPE", "TYPE"
    )
    if change.endswith("NULL"):  # MongoDB generates an `_id` that is left out.
        return replace(old, required=change == "SET NOT NULL" and old.field.name != "_id")
    if change == "DROP DEFAULT":
        return replace(old, default=None)
    if change == "SET DEFAULT":
        return replace(old, default=checked_default(words.text_until("a default")))
    type, was = column_type(parse_type(words.text_until("a type", "USING"))), old.field.type
    is_resized = type.kind is was.kind and type.kind in (Kind.INTEGER, Kind.DECIMAL)
    if words.sees("USING") or not (is_resized or type.sql == was.sql):
        raise NotSupportedError(
            f'Changing "{old.field.name}" from {was.sql} to {type.sql} would rewrite its values.'
            " Add a new column, fill it with UPDATE, drop the old column and rename the new one."
        )
    return old if type.sql == was.sql else replace(old, field=replace(old.field, type=type))


def _check_values(
    context: StatementContext, table: str, old: DeclaredColumn, new: DeclaredColumn
) -> None:
    """Refuse a declaration that its default or a stored value does not satisfy."""
    name, type = quote(new.field.name), new.field.type.sql

    def is_found(condition: str) -> bool:
        return bool(len(materialize(context, f"SELECT 1 FROM {table} {condition} LIMIT 1").table))

    if new.default:
        materialize(context, f"SELECT ({new.default})::{type}")
    if new.required and not old.required and is_found(f"WHERE {name} IS NULL"):
        raise IntegrityError(f"The column {name} has NULLs, so it cannot become NOT NULL.")
    differs = f"WHERE TRY_CAST({name} AS {type}) IS DISTINCT FROM {name}"
    if type != old.field.type.sql and is_found(differs):
        raise DataError(f"The column {name} has a value that does not fit {type}.")


def _changed_validator(validator: Document, column: DeclaredColumn) -> Document:
    """The column's rule is edited, since it may allow more BSON types than a new rule would."""
    [key] = column.field.path
    rule = validator.get("$jsonSchema", {}).get("properties", {}).get(key)
    if rule is None:
        return validator
    type = column.field.type
    if type.kind is Kind.INTEGER:
        rule = {keyword: value for keyword, value in rule.items() if keyword not in _BOUNDS}
        if type.bounds != INT64:
            rule["minimum"], rule["maximum"] = type.bounds
    if key != "_id" and (types := rule.get("bsonType")):
        types = [t for t in ([types] if isinstance(types, str) else types) if t != "null"]
        rule = rule | {"bsonType": types if column.required else [*types, "null"]}
    return with_rule(validator, key, rule, column.required)


def _allow_null_keys(
    context: StatementContext, target: WriteTarget, mapping: TableMapping, name: str
) -> Iterator[Step]:
    """Rebuild the column's unique indexes, which would take a second NULL for a duplicate."""
    declared = {column.field.name: column for column in mapping.columns}
    for index in indexes_of(target):
        names = {key.name for key in index.keys}
        options = set(index.specification) - _PLAIN_INDEX
        if index.leaves_out_only_nulls:
            options.discard("partialFilterExpression")
        if index.unique and name in names and names <= set(declared) and not options:
            parts = [(declared[key.name], -1 if key.descending else 1) for key in index.keys]
            yield drop_index(target, index)
            yield new_index(context, target.collection, index.name, parts)
