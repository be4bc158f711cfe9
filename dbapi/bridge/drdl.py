"""Reads and writes DRDL, the YAML files in which MongoDB's BI Connector describes tables."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import yaml
from bson import json_util

from mongosql import errors
from mongosql.inference.columns import distinct_names
from mongosql.inference.declared import column_type
from mongosql.inference.mapping import DeclaredColumn, TableMapping, check_names, parse_pipeline
from mongosql.inference.relational import Names, array_of, leaves
from mongosql.schema import NUMBERS, BsonType, Field, Kind, Type, dotted
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.text import fold

T = TypeVar("T")

Schema = dict[str, dict[str, TableMapping]]  # For each database, its tables by folded name.

DECIMAL = "DECIMAL(38, 10)"  # The scale changes with the data.
_TYPES = {
    **dict.fromkeys(["varchar", "string", "objectid", "uuid"], "VARCHAR"),
    **dict.fromkeys(["int", "int32", "int64", "uint", "uint64"], "BIGINT"),
    **dict.fromkeys(["numeric", "float", "float64"], "DOUBLE"),
    **dict.fromkeys(["decimal", "decimal128"], DECIMAL),
    "boolean": "BOOLEAN",
    "date": "DATE",
    "timestamp": "TIMESTAMP",
    "numeric[]": "JSON",
}
_WRITTEN = {
    Kind.BOOLEAN: ("bool", "boolean"),
    Kind.INTEGER: ("int64", "int"),
    Kind.DOUBLE: ("float64", "float"),
    Kind.DECIMAL: ("bson.Decimal128", "decimal"),
    Kind.TIMESTAMP: ("date", "timestamp"),
    Kind.TEXT: ("string", "varchar"),
}


def read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise errors.InterfaceError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:  # Its text would quote a line, which may hold a password.
        mark = getattr(error, "problem_mark", None)
        why = getattr(error, "problem", "it is not UTF-8")
        raise errors.InterfaceError(
            f"{path} is not YAML{f' at line {mark.line + 1}' if mark else ''}: {why}."
        ) from None


def read_schema(paths: Iterable[str], must_exist: bool) -> Schema:
    """A folder stands for its .drdl files. Without `must_exist`, a missing collection is empty."""
    schema: Schema = {}
    for given in map(Path, paths):
        for path in sorted(given.glob("*.drdl")) if given.is_dir() else [given]:
            try:
                for database in _member(read_yaml(path), "schema", list, "The file"):
                    name = _member(database, "db", str, "An entry of schema")
                    tables = schema.setdefault(name, {})
                    for table in _member(database, "tables", list, f'The database "{name}"', []):
                        mapping = _mapping(name, table, must_exist)
                        if tables.setdefault(fold(mapping.name), mapping) is not mapping:
                            raise errors.ProgrammingError(
                                f'The table "{mapping.name}" is there twice.'
                            )
            except errors.DatabaseError as error:
                raise errors.InterfaceError(f"In {path}: {error}") from None
    if not schema:
        raise errors.InterfaceError("The schema has no database.")
    return schema


def _member(entry: object, key: str, kind: type[T], owner: str, default: T | None = None) -> T:
    """Old files have their keys in lower case."""
    members = {str(k).lower(): v for k, v in entry.items()} if isinstance(entry, dict) else {}
    found = members.get(key.lower())
    if kind is str and type(found) is int:
        found = str(found)
    if not isinstance(found := default if found is None else found, kind):
        raise errors.ProgrammingError(
            f"{owner} needs {key}, as {'a list' if kind is list else 'text'}."
        )
    return found


def _mapping(database: str, table: object, must_exist: bool) -> TableMapping:
    name = _member(table, "table", str, f'A table of "{database}"')
    owner = f'The table "{name}"'
    fields = [_field(column, name) for column in _member(table, "columns", list, owner)]
    if not fields:
        raise errors.ProgrammingError(f"{owner} has no columns.")
    check_names(name, fields)
    options = {"onMismatch": "cast", "checkExistence": str(must_exist).lower()}
    if stages := _member(table, "pipeline", list, owner, []):
        try:
            options["pipeline"] = json_util.dumps(stages)
        except TypeError as error:
            raise errors.ProgrammingError(
                f"{owner} has a pipeline that is not JSON: {error}."
            ) from None
        parse_pipeline(options["pipeline"])
    columns = tuple(DeclaredColumn(f, is_inferred=f.type.kind is Kind.DECIMAL) for f in fields)
    collection = _member(table, "collection", str, owner, name)
    return TableMapping(name, database, collection, columns, options)


def _field(column: object, table: str) -> Field:
    path = _member(column, "Name", str, f'A column of "{table}"')
    owner = f'The column "{path}" of "{table}"'
    if _member(column, "MongoType", str, owner, "").lower() == "mongo.filter":
        raise errors.NotSupportedError(
            f"{owner} is a custom filter; use WHERE or the table's pipeline instead."
        )
    if (type := _TYPES.get((written := _member(column, "SqlType", str, owner)).lower())) is None:
        raise errors.ProgrammingError(
            f'{owner} has the SqlType "{written}", which is none of {", ".join(_TYPES)}.'
        )
    name = _member(column, "SqlName", str, owner, "") or path
    declared = column_type(parse_type(type))
    if type == DECIMAL:  # A number that does not fit is not odd: the limit of 38 digits is ours.
        declared = declared.with_decoding(refuses=NUMBERS)
    return Field(name, tuple(path.split(".")), declared)


class Sampled(NamedTuple):
    """A collection's row type, and the paths that have a geospatial index."""

    row: Type
    geospatial: list[Names]


def as_drdl(databases: Mapping[str, Mapping[str, Sampled]], left_out: list[str]) -> str:
    """The file for some collections' row types. `left_out` gets the fields that it lacks."""
    schema = []
    for database, rows in databases.items():
        tables = [
            table
            for name, sampled in rows.items()
            for table in _tables(name, sampled, left_out)
            if table["columns"]
        ]
        # A collection's own table has the first claim to a name.
        _make_distinct(sorted(tables, key=lambda table: bool(table["pipeline"])), "table")
        schema.append({"db": database, "tables": tables})
    return yaml.safe_dump({"schema": schema}, sort_keys=False, allow_unicode=True)


def _make_distinct(entries: list[dict[str, Any]], key: str) -> None:
    for entry, name in zip(entries, distinct_names([each[key] for each in entries]), strict=True):
        entry[key] = name


def _tables(collection: str, sampled: Sampled, left_out: list[str]) -> Iterator[dict[str, Any]]:
    """The collection's table, and one for each array, as the bridge shows them without a file."""

    def column(path: tuple[str, ...], type: Type) -> dict[str, str] | None:
        if (name := dotted(path)) and array_of(type):
            is_point = any(path[: len(each)] == each for each in sampled.geospatial)
            point = {
                "Name": name,
                "MongoType": "geo.2darray",
                "SqlName": name,
                "SqlType": "numeric[]",
            }
            return point if is_point else None
        if not name or type.kind not in _WRITTEN:
            left_out.append(".".join((collection, *path)))
            return None
        stored, sql = (
            ("bson.ObjectId", "objectid")
            if type.decoding.holds == {BsonType.OBJECT_ID}
            else _WRITTEN[type.kind]
        )
        return {"Name": name, "MongoType": stored, "SqlName": name, "SqlType": sql}

    def walk(
        type: Type, path: tuple[str, ...], keys: list[Any], stages: list[Any], depth: int
    ) -> Iterator[dict[str, Any]]:
        fields = [Field("", path + field.path, field.type) for _, field in leaves(type)]
        own = [column(field.path, field.type) for field in fields]
        if type.kind is not Kind.LIST:  # An array of arrays is one table.
            columns = [dict(each) for each in (*keys, *own) if each]
            _make_distinct(columns, "SqlName")
            name = "_".join((collection, *path))
            yield {
                "table": name,
                "collection": collection,
                "pipeline": json_util.loads(json_util.dumps(stages)),
                "columns": columns,
            }
        keys = keys or [each for each in own if each and each["Name"].partition(".")[0] == "_id"]
        for field in fields:
            if (array := array_of(field.type)) and array.element and (key := dotted(field.path)):
                level = depth + 1 if field.path == path else 0
                index = f"{key}_idx{f'_{level}' if level else ''}"
                position = {"Name": index, "MongoType": "int", "SqlName": index, "SqlType": "int"}
                unwind = {"$unwind": {"path": f"${key}", "includeArrayIndex": index}}
                yield from walk(
                    array.element, field.path, [*keys, position], [*stages, unwind], level
                )

    return walk(sampled.row, (), [], [], 0)
