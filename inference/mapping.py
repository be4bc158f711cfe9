"""Parses CREATE MAPPING, which declares a table over a collection."""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from bson import json_util

from mongosql import schema
from mongosql.errors import ProgrammingError, suggestion
from mongosql.inference.declared import (
    EPOCH_UNITS,
    column_type,
    epoch_unit,
    reading_timestamps,
    with_declared,
    with_epoch,
    with_inferred_types,
    with_member,
)
from mongosql.inference.events import OPTIONAL_COLUMNS, WHOLE_DATABASE, parse_position
from mongosql.inference.flatten import STEPS
from mongosql.scan.cursors.wire import EXTENDED_JSON, JSON_FAULTS
from mongosql.schema import BsonType, Field, Ownership, Type, dotted
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.text import fold, literal, quote
from mongosql.sql.tokens import Words

# Reserved fields in documents that have an owner.
READERS, TRANSACTION = "_readers", "_transaction"

_CHOICES = {
    "visibility": ("all", "own"),
    "checkExistence": ("true", "false"),
    "flatten": tuple(STEPS),
    "onMismatch": ("error", "null", "cast", "cast,null"),
}
_POSITIONS = ("startAt", "stopAt")
_OPTIONS = ("idColumn", "ownerColumn", "pipeline", *_POSITIONS, *_CHOICES)
_WRITING_STAGES = ("$out", "$merge")
_NOT_FOR_STREAMS = {"pipeline", "flatten", "ownerColumn", "visibility"}


@dataclass(frozen=True)
class DeclaredColumn:
    """A column as CREATE MAPPING or CREATE TABLE declares it."""

    field: Field
    required: bool = False
    default: str | None = None  # SQL
    identity: bool = False  # Its default is the next number of a counter.
    is_inferred: bool = False  # Only its name is declared, and its values give it a type.
    is_member: bool = False  # It is no column, but the member at its path inside a column.

    @property
    def column_name(self) -> str:
        """The name of the column that it is, or that it lies in."""
        return self.field.path[0] if self.is_member else self.field.name


@dataclass(frozen=True)
class TableMapping:
    """The definition of a table: its collection, its declared columns and its options."""

    name: str
    database: str | None
    collection: str
    columns: tuple[DeclaredColumn, ...] = ()
    options: dict[str, str] = field(default_factory=dict)
    server: str = ""
    infers: bool = False  # The validator or a sample adds columns to the declared ones.
    is_table: bool = False  # CREATE TABLE made the mapping, so it lasts as long as its collection.
    is_stream: bool = False

    @property
    def needs_sample(self) -> bool:
        return self.infers or any(column.is_inferred for column in self.columns)

    @property
    def optional_columns(self) -> frozenset[str]:
        """The names of the inferred columns that the table has only if a query names them."""
        if not self.is_stream or "stopAt" in self.options:
            return frozenset()
        return OPTIONAL_COLUMNS - {each.column_name for each in self.columns}

    @property
    def flatten(self) -> frozenset[BsonType]:
        steps = self.options.get("flatten", "").split(",")
        return frozenset().union(*(STEPS.get(step, ()) for step in steps))

    @property
    def key(self) -> list[str]:
        """The column names in the option `idColumn`."""
        given = self.options.get("idColumn", "")
        whole = any(fold(column.field.name) == fold(given) for column in self.columns)
        return [given] if whole else [name.strip() for name in given.split(",") if name.strip()]

    @property
    def ownership(self) -> Ownership | None:
        name, hidden = self.options.get("ownerColumn"), self.options.get("visibility") == "own"
        if name is None:
            if hidden:
                raise ProgrammingError("The visibility 'own' needs the option ownerColumn.")
            return None
        paths = {fold(column.field.name): column.field.path for column in self.columns}
        path = paths.get(fold(name), (name,))
        if len(path) > 1 or not dotted(path) or path[0] in ("_id", READERS, TRANSACTION):
            raise ProgrammingError(
                f'The ownerColumn "{name}" must be a field of its own at the top of the document.'
            )
        return Ownership(path[0], hidden)

    def sql(self) -> str:
        """The CREATE MAPPING statement that recreates this mapping."""
        external = ".".join(map(quote, filter(None, [self.database, self.collection])))
        listed = [_column_sql(column) for column in self.columns]
        columns = ", ".join(["*", *listed] if self.infers and listed else listed)
        options = ", ".join(
            f"{literal(key)} = {literal(value)}" for key, value in self.options.items()
        )
        clauses = [
            f"CREATE MAPPING {quote(self.name)} EXTERNAL NAME {external}",
            f"({columns})" if columns else "",
            f"DATA CONNECTION {quote(self.server)}" if self.server else "",
            "OBJECT TYPE ChangeStream" if self.is_stream else "",
            f"OPTIONS ({options})" if options else "",
        ]
        return " ".join(filter(None, clauses))


def mapped_row(
    mapping: TableMapping, inferred: Type, casts: bool, legacy_uuids: int, zone: str
) -> Type:
    """The row type that a mapping's declarations make of the inferred one."""

    def as_read(field: Field) -> Field:
        type = field.type if mapping.is_table else reading_timestamps(field.type)
        type = type.with_legacy_uuids(legacy_uuids).in_zone(zone, as_instants=False)
        return replace(field, type=type.casting() if casts else type)

    row = schema.struct(as_read(each.field) for each in mapping.columns if not each.is_member)
    if mapping.infers:
        row = with_declared(inferred, row)
    else:
        paths = {each.field.path for each in mapping.columns if each.is_inferred}
        row = with_inferred_types(row, inferred, paths)
    for member in (as_read(each.field) for each in mapping.columns if each.is_member):
        row = with_member(row, member.path, member.type)
    if mapping.infers:
        return row
    names = [each.column_name for each in mapping.columns]
    return schema.struct(filter(None, map(row.field, dict.fromkeys(map(fold, names)))))


def _column_sql(column: DeclaredColumn) -> str:
    name = column.field.name
    path = column.field.path
    type = column.field.type
    declared = f"{type.sql} EPOCH {unit}" if (unit := epoch_unit(type)) else type.sql
    if column.is_member:
        return f"{'.'.join(map(quote, path))} {declared}"
    external = "" if path == (name,) else f" EXTERNAL NAME {quote('.'.join(path))}"
    return f"{quote(name)} {declared}{external}"


def parse_mapping(words: Words) -> TableMapping:
    """Parse the rest of a CREATE MAPPING statement, starting at the mapping's name."""
    name = words.name("the mapping's name")
    external = _external_name(words) if words.take("EXTERNAL NAME") else [name]
    if not all([name, *external]):
        raise ProgrammingError("The name of a mapping, a database or a collection cannot be empty.")
    database = external.pop(0) if len(external) > 1 else None
    listed = words.bracketed(lambda: _column(words)) if words.sees("(") else [None]
    columns, infers = [column for column in listed if column], None in listed
    server = fold(words.name("a data connection")) if words.take("DATA CONNECTION") else ""
    if words.take("TYPE"):
        words.expect("MONGO", "MONGODB")
    kind = words.expect("COLLECTION", "CHANGESTREAM") if words.take("OBJECT TYPE") else ""
    is_stream = kind == "CHANGESTREAM"
    options = {key: _checked(key, value) for key, value in parse_options(words, _OPTIONS).items()}
    words.end()
    for key in options.keys() & (_NOT_FOR_STREAMS if is_stream else _POSITIONS):
        raise ProgrammingError(
            f"The option {key} is {'not' if is_stream else 'only'} for OBJECT TYPE ChangeStream."
        )
    declared = tuple(_declared(*column, flattens="flatten" in options) for column in columns)
    check_names(name, (column.field for column in declared))
    collection = ".".join(external)
    return TableMapping(
        name, database, collection, declared, options, server, infers, False, is_stream
    )


def _external_name(words: Words) -> list[str]:
    parts: list[str] = []
    while not parts or words.take("."):
        parts.append(words.take(WHOLE_DATABASE) or words.name("a collection"))
    return parts


def check_names(table: str, fields: Iterable[Field]) -> None:
    seen = set()
    for name in (column.name for column in fields):
        if not name:
            raise ProgrammingError("A column's name cannot be empty.")
        if fold(name) in seen:
            raise ProgrammingError(f'"{table}" has two columns "{name}".')
        seen.add(fold(name))


def _column(words: Words) -> tuple[list[str], tuple[str, ...], Type] | None:
    """Parse a column's names, path and type. Return None for `*`, meaning the inferred columns."""
    if words.take("*"):
        return None
    names = [words.name("a column's name")]
    while words.take(".", "[ ] ."):
        names.append(words.name("a member's name"))
    ends = ",", ")", "EXTERNAL NAME", "EPOCH"
    declared = column_type(parse_type(words.text_until(f'a type for "{names[-1]}"', *ends)))
    unit = words.expect(*EPOCH_UNITS) if words.take("EPOCH") else None
    path = ".".join(words.dotted_name()).split(".") if words.take("EXTERNAL NAME") else []
    if path and names[1:]:
        raise ProgrammingError(f'"{".".join(names)}" is a path, so it takes no EXTERNAL NAME.')
    return names, tuple(path), with_epoch(declared, unit)


def _declared(
    names: list[str], path: tuple[str, ...], type: Type, flattens: bool
) -> DeclaredColumn:
    name = ".".join(names)
    field = Field(name, path or tuple(name.split(".") if flattens else names), type)
    return DeclaredColumn(field, is_member=len(names) > 1 and not flattens)


def parse_options(words: Words, known: Collection[str]) -> dict[str, str]:
    """Parse an OPTIONS clause, if there is one."""

    def option() -> tuple[str, str]:
        given = words.name("an option's name")
        key = next((name for name in known if fold(name) == fold(given)), None)
        if key is None:
            shown = given if given.isalnum() else "..."  # A misplaced URI may hold a password.
            raise ProgrammingError(f'There is no option "{shown}"{suggestion(given, known)}')
        words.expect("=")
        return key, words.name("the option's value")

    return dict(words.bracketed(option)) if words.take("OPTIONS") else {}


def _checked(key: str, value: str) -> str:
    """An option's value as it is stored."""
    if key == "pipeline":
        parse_pipeline(value)
    elif key in _POSITIONS:
        parse_position(value, key)
    elif choices := _CHOICES.get(key):
        chosen = [fold(part).strip() for part in value.split(",")]
        is_list = key == "flatten" and set(chosen) <= set(choices)
        if not (is_list or ",".join(chosen) in choices):
            listed = ", ".join(map(literal, choices))
            raise ProgrammingError(f"The option {key} takes one of {listed}.")
        return ",".join(chosen)
    return value


def parse_pipeline(text: str) -> list[dict[str, Any]]:
    try:
        stages = json.loads(text, object_hook=_extended_value)
    except json.JSONDecodeError as error:
        raise ProgrammingError(
            f"The pipeline is not Extended JSON: {error}. Unlike MongoDB's shell, JSON needs double"
            ' quotes around each name and string, and {"$oid": ...} or {"$date": ...} in place of'
            " ObjectId(...) or ISODate(...)."
        ) from error
    except JSON_FAULTS as error:
        raise ProgrammingError(f"The pipeline is not Extended JSON: {error!r}.") from error
    if not (isinstance(stages, list) and all(isinstance(s, dict) and len(s) == 1 for s in stages)):
        raise ProgrammingError("The pipeline must be a list of stages.")
    # MongoDB allows writing stages only at the top level, so nested pipelines need no check.
    if writing := [name for stage in stages for name in stage if name in _WRITING_STAGES]:
        raise ProgrammingError(f"A table's pipeline may not write, as {writing[0]} does.")
    return stages


def _extended_value(members: dict[str, Any]) -> Any:
    """PyMongo would read {$regex: ..., $ne: ...} as a pattern, and drop the other test."""
    is_test = "$regex" in members and members.keys() - {"$regex", "$options"}
    return members if is_test else json_util.object_hook(members, EXTENDED_JSON)
