"""What a client of the bridge may do, since its SQL is not trusted."""

import json
from typing import Any

from mongosql.catalog.policy import OpenCursor, Policy
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.errors import ProgrammingError

SPILL_FACTOR = 10  # A client may spill so many times its memory limit.

_WRITES = ("INSERT", "SINK", "UPDATE", "DELETE", "TRUNCATE")
_STATEMENTS = {"", *_WRITES, "EXPLAIN", "EXPLAIN ANALYZE", "DESCRIBE"}
_TABLE_FUNCTIONS = ("unnest", "range", "generate_series")
# They bind other SQL, or tell of this machine.
_FORBIDDEN = ("json_serialize_plan", "current_setting", "getenv", "write_log")


def bridge_policy(settings: BridgeSettings) -> Policy:
    """Only queries and writes, on the databases that are served."""
    return Policy(
        databases=settings.databases,
        namespaces=settings.namespaces,
        confines=False,
        declared=settings.schema,
        flattens_rows=True,
        follows_streams=False,
        spill_limit=settings.memory_limit * SPILL_FACTOR,
        check_statement=_check_statement,
        check_query=_check_query,
        check_table_function=_check_table_function,
    )


def _check_statement(opening: str) -> None:
    if opening not in _STATEMENTS:
        raise ProgrammingError(f"{opening} is not allowed through the bridge.")


def _check_query(open_cursor: OpenCursor, sql: str) -> None:
    """The functions that it calls are taken from DuckDB's own parse."""
    with open_cursor() as cursor:
        [(tree,)] = cursor.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    json.loads(tree, object_hook=_checked)


def _check_table_function(name: str) -> None:
    """`profile`, for one, would show the fields that a mapping leaves out."""
    if name != "read_collections":
        raise ProgrammingError(f"The function {name} is not allowed through the bridge.")


def _checked(node: dict[str, Any]) -> str:
    """Its parent gets only the name of the function that it calls, if any."""
    if node.get("error"):
        raise ProgrammingError("This kind of query is not allowed through the bridge.")
    is_table = node.get("type") == "TABLE_FUNCTION"
    name: str = node["function"] if is_table else node.get("function_name", "").lower()
    if name in _FORBIDDEN or (is_table and name not in _TABLE_FUNCTIONS):
        raise ProgrammingError(f"The function {name} is not allowed through the bridge.")
    return name
