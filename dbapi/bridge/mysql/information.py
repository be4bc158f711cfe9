"""MySQL's information_schema, with all the tables that mysql-mimic lists. Most are empty."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import pyarrow as pa
from mysql_mimic.constants import INFO_SCHEMA

from mongosql.dbapi.bridge.columns import MAX_TEXT, TEXT, mysql_type
from mongosql.dbapi.bridge.mysql.variables import CHARSET, COLLATION
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.relations import PRIMARY, Relation
from mongosql.dbapi.bridge.session import INFORMATION, BridgeSession

Row = dict[str, Any]

ENGINE = "MongoDB"


def table(session: BridgeSession, name: str) -> pa.Table:
    if name not in INFO_SCHEMA[INFORMATION]:
        raise MysqlError(ErrorCode.UNKNOWN_TABLE, f"Table '{INFORMATION}.{name}' doesn't exist.")
    if name in _OF_RELATIONS:
        databases = session.settings.databases
        rows = describe(name, (r for database in databases for r in session.relations(database)))
    else:
        rows = _of_server(session).get(name, [])
    types = {"INT": pa.int64(), "TEXT": pa.string()}
    schema = pa.schema((c, types[type]) for c, type in INFO_SCHEMA[INFORMATION][name].items())
    return pa.Table.from_pylist(rows, schema).rename_columns([c.upper() for c in schema.names])


def _of_server(session: BridgeSession) -> dict[str, list[Row]]:
    defaults = {"default_character_set_name": CHARSET, "default_collation_name": COLLATION}
    charset = {"character_set_name": CHARSET}
    return {
        "schemata": [
            {"catalog_name": "def", "schema_name": name, **defaults}
            for name in (INFORMATION, *session.settings.databases)
        ],
        "character_sets": [charset | {"default_collate_name": COLLATION, "maxlen": 4}],
        "collations": [charset | {"collation_name": COLLATION, "id": "309", "is_default": "Yes"}],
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
    yield {"table_type": kind, "engine": ENGINE, "table_collation": COLLATION, "table_comment": ""}


def _columns(relation: Relation) -> Iterator[Row]:
    for position, field in enumerate(relation.row.fields, 1):
        type, is_key = mysql_type(field.type.sql), field.name in relation.key
        text = {"character_set_name": CHARSET, "collation_name": COLLATION}
        text |= {"character_maximum_length": MAX_TEXT, "character_octet_length": type.length}  # type: ignore[dict-item]
        yield {
            "column_name": field.name,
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
            **(text if type == TEXT else {}),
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
