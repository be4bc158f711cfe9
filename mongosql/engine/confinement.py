"""What a query may call if its author is not trusted, judged by DuckDB's own parse of it."""

import json
from typing import Any

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.errors import ProgrammingError

_TABLE_FUNCTIONS = ("unnest", "range", "generate_series")
# They bind other SQL, or tell of this machine.
_FORBIDDEN = ("json_serialize_plan", "current_setting", "getenv", "write_log")


def check_functions(duck: EmbeddedDuckDB, sql: str) -> None:
    with duck.cursor() as cursor:
        [(tree,)] = cursor.execute("SELECT json_serialize_sql(?)", [sql]).fetchall()
    json.loads(tree, object_hook=_checked)


def _checked(node: dict[str, Any]) -> str:
    """Its parent gets only the name of the function that it calls, if any."""
    if node.get("error"):
        raise ProgrammingError("This kind of query is not allowed through the bridge.")
    is_table = node.get("type") == "TABLE_FUNCTION"
    name: str = node["function"] if is_table else node.get("function_name", "").lower()
    if name in _FORBIDDEN or (is_table and name not in _TABLE_FUNCTIONS):
        raise ProgrammingError(f"The function {name} is not allowed through the bridge.")
    return name
