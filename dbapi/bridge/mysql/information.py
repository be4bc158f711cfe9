"""MySQL's information_schema. Most of its tables are empty."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from cachetools import LRUCache
from mysql_mimic.constants import INFO_SCHEMA
from sqlglot.dialects.mysql import MySQL

from mongosql.dbapi.bridge.columns import STORED_TEXT
from mongosql.dbapi.bridge.mysql.variables import CHARSET, COLLATION
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.relations import PRIMARY, Relation
from mongosql.dbapi.bridge.session import INFORMATION, BridgeSession

Row = dict[str, Any]

ENGINE = "MongoDB"
# Drivers look these ids up. Each row has a name, an id, and the most bytes of a character.
COLLATIONS = [
    ("binary", 63, 1),
    ("ascii_general_ci", 11, 1),
    ("latin1_swedish_ci", 8, 1),
    ("utf8mb3_general_ci", 33, 3),
    ("utf8mb4_0900_ai_ci", 255, 4),
    ("utf8mb4_0900_bin", 309, 4),
    ("utf8mb4_bin", 46, 4),
    ("utf8mb4_general_ci", 45, 4),
    ("utf8mb4_unicode_ci", 224, 4),
]
_ENGINE = {"engine": ENGINE, "support": "DEFAULT", "comment": ""}
_ENGINE |= {"transactions": "YES", "xa": "NO", "savepoints": "NO"}
_TABLES = INFO_SCHEMA[INFORMATION] | {
    "keywords": {"word": "TEXT", "reserved": "INT"},
    "engines": dict.fromkeys(_ENGINE, "TEXT"),
}
_NUMBERS = {"id", "sortlen", "cardinality", "table_rows", "data_length", "index_length", "sub_part"}


def table(session: BridgeSession, name: str) -> pa.Table:
    if name not in _TABLES:
        raise MysqlError(ErrorCode.UNKNOWN_TABLE, f"Table '{INFORMATION}.{name}' doesn't exist.")
    if name not in _OF_RELATIONS:
        return _as_table(name, of_server(session).get(name, []))
    listed = [session.relations(database) for database in session.settings.databases]
    key = name, *map(id, listed)  # A shared list stays the same object until it changes.
    if key not in _built:
        _built[key] = listed, _as_table(name, describe(name, itertools.chain(*listed)))
    return _built[key][1]


_built: LRUCache[object, tuple[object, pa.Table]] = LRUCache(20)


def _as_table(name: str, rows: list[Row]) -> pa.Table:
    schema = pa.schema(
        (column, pa.int64() if type == "INT" or column in _NUMBERS else pa.string())
        for column, type in _TABLES[name].items()
    )
    return pa.Table.from_pylist(rows, schema).rename_columns([c.upper() for c in schema.names])


def of_server(session: BridgeSession) -> dict[str, list[Row]]:
    """The rows of the tables that describe no relation."""
    defaults = {"default_character_set_name": CHARSET, "default_collation_name": COLLATION}
    charsets = {
        charset: {
            "character_set_name": charset,
            "default_collate_name": name,
            "description": charset,
            "maxlen": length,
        }
        for name, _, length in reversed(COLLATIONS)
        for charset in [name.partition("_")[0]]
    }
    return {
        "schemata": [
            {"catalog_name": "def", "schema_name": name, **defaults}
            for name in sorted([INFORMATION, *session.settings.databases])
        ],
        "character_sets": list(charsets.values()),
        "collations": [
            {
                "collation_name": name,
                "character_set_name": charset,
                "id": number,
                "is_default": "Yes" * (charsets[charset]["default_collate_name"] == name),
                "is_compiled": "Yes",
                "sortlen": int("_ai_" not in name),
                "pad_attribute": "NO PAD" if name == "binary" or "0900" in name else "PAD SPACE",
            }
            for name, number, _ in COLLATIONS
            for charset in [name.partition("_")[0]]
        ],
        "keywords": [
            {"word": word.upper(), "reserved": 1}
            for word in sorted(MySQL().generator().RESERVED_KEYWORDS)
        ],
        "engines": [_ENGINE],
    }


def describe(name: str, relations: Iterable[Relation]) -> list[Row]:
    """The rows of the information_schema table `name` that describe the relations."""
    return [
        dict.fromkeys(["table_catalog", "constraint_catalog"], "def")
        | dict.fromkeys(["table_schema", "constraint_schema", "index_schema"], relation.database)
        | {"table_name": relation.name, **row}
        for relation in relations
        for row in _OF_RELATIONS[name](relation)
    ]


def _tables(relation: Relation) -> Iterator[Row]:
    kind = "VIEW" if relation.is_view else "BASE TABLE"
    sizes = dict.fromkeys(["data_length", "index_length"], 0)  # mysql_fdw crashes on NULL.
    row = {"table_type": kind, "engine": ENGINE, "table_collation": COLLATION, "table_comment": ""}
    yield row | sizes


def _columns(relation: Relation) -> Iterator[Row]:
    for position, (name, type) in enumerate(relation.types.items(), 1):
        is_key = name in relation.primary_key
        length = type.length // 4
        text = {
            "character_set_name": CHARSET,
            "collation_name": COLLATION,
            "character_maximum_length": length,
            "character_octet_length": length if type == STORED_TEXT else type.length,
        }
        yield {
            "column_name": name,
            "ordinal_position": position,
            "is_nullable": "NO" if is_key else "YES",
            "data_type": type.name,
            "column_type": type.sql,
            "numeric_precision": type.precision,
            "numeric_scale": type.decimals if type.precision and type.name != "double" else None,
            "datetime_precision": type.decimals if "time" in type.name else None,
            "column_key": "PRI" if is_key else "",
            "privileges": "select",
            **dict.fromkeys(["extra", "column_comment", "generation_expression"], ""),
            **(text if type.is_text and type.name != "json" else {}),
        }


def _statistics(relation: Relation) -> Iterator[Row]:
    for index in relation.indexes:
        for position, column in enumerate(index.columns, 1):
            yield {
                "non_unique": int(not index.unique),
                "index_name": index.name,
                "seq_in_index": position,
                "column_name": column,
                "nullable": "" if index.name == PRIMARY else "YES",
                "index_type": "BTREE",
                "collation": "A",
                "cardinality": 0,  # MySQL ODBC crashes on NULL.
                "is_visible": "YES",
                **dict.fromkeys(["comment", "index_comment"], ""),
            }


def _references(relation: Relation) -> Iterator[Row]:
    """A child table's link to its parent, from which tools suggest the join."""
    if relation.parent:
        yield {
            "constraint_name": f"{relation.name}_parent",
            "referenced_table_schema": relation.database,
            "referenced_table_name": relation.parent.name,
            "unique_constraint_schema": relation.database,
            "unique_constraint_name": PRIMARY,
            **dict.fromkeys(["update_rule", "delete_rule"], "CASCADE"),
        }


def _constraints(relation: Relation) -> Iterator[Row]:
    for index in relation.indexes:
        if index.unique:
            kind = "PRIMARY KEY" if index.name == PRIMARY else "UNIQUE"
            yield {"constraint_name": index.name, "constraint_type": kind}
    yield from (row | {"constraint_type": "FOREIGN KEY"} for row in _references(relation))


def _key_columns(relation: Relation) -> Iterator[Row]:
    keys = [({"constraint_name": i.name}, i.columns) for i in relation.indexes if i.unique]
    for row, columns in keys + [(row, relation.parent_key) for row in _references(relation)]:
        for position, column in enumerate(columns, 1):
            referenced = column if "referenced_table_name" in row else None
            yield row | {
                "column_name": column,
                "ordinal_position": position,
                "referenced_column_name": referenced,
                "position_in_unique_constraint": position if referenced else None,
            }


_OF_RELATIONS: dict[str, Callable[[Relation], Iterable[Row]]] = {
    "tables": _tables,
    "views": lambda relation: [{"is_updatable": "NO"}] if relation.is_view else [],
    "columns": _columns,
    "statistics": _statistics,
    "table_constraints": _constraints,
    "key_column_usage": _key_columns,
    "referential_constraints": _references,
}
