"""DuckDB's parser, and what DuckDB knows about functions, types and constants."""

import contextlib
import functools
import json
import re
from typing import Any

import duckdb
from duckdb.sqltypes import DuckDBPyType

from mongosql import forks
from mongosql.errors import ProgrammingError
from mongosql.sql.syntax import FunctionKinds, Syntax, select
from mongosql.sql.tree_json import to_json


@functools.cache
def _parser_connection() -> duckdb.DuckDBPyConnection:
    """Returns a DuckDB without threads, for parsing. A forked child would wait for threads."""
    return duckdb.connect(
        config={"threads": 1, "async_threads": 0, "enable_external_access": False}
    )


_parser_lock = forks.lock()


def check_syntax(sql: str) -> None:
    with _parser_lock:
        _parser_connection().extract_statements(sql)


def parse_type(sql: str) -> DuckDBPyType:
    with _parser_lock, contextlib.suppress(duckdb.InvalidInputException):
        return _parser_connection().sqltype(sql)
    raise ProgrammingError(f"{sql!r} is not a type.")


def _rows(sql: str, *arguments: str) -> list[Any]:
    with _parser_lock:
        return _parser_connection().execute(sql, arguments).fetchall()


def evaluate(expression: str, *arguments: str) -> tuple[Any, ...] | None:
    """A row with the value of a constant expression, or None if DuckDB cannot compute it."""
    with _parser_lock, contextlib.suppress(duckdb.Error, OverflowError, ValueError):
        return _parser_connection().execute(f"SELECT {expression}", arguments).fetchone()
    return None


def serialize(sql: str) -> str:
    """The tree of a query as JSON, or the reason why it has none."""
    row = evaluate("json_serialize_sql(?, skip_null := true)", sql)
    return row[0] if row else "{}"


def deserialize(query: Syntax) -> str:
    tree = to_json({"error": False, "statements": [{"node": query}]})
    return str(_rows("SELECT json_deserialize_sql(?)", tree)[0][0])


def parse_expression(sql: str) -> Syntax | None:
    match json.loads(serialize(f"SELECT {sql}\n"), object_hook=_without_location):
        case {"statements": [{"node": {"select_list": [dict(item)]}}]} if not item.get("alias"):
            return item
    return None


def write_expression(expression: Syntax) -> str | None:
    with contextlib.suppress(duckdb.Error):
        return deserialize(select([expression])).removeprefix("SELECT ")
    return None


def _without_location(node: Syntax) -> Syntax:
    """Removes text offsets, so that two parses of the same expression compare equal."""
    node.pop("query_location", None)
    node.pop("query_location_length", None)
    return node


def milliseconds(moment: str) -> int | None:
    row = evaluate("epoch_ms(?::TIMESTAMP)", moment)
    return row[0] if row else None


@functools.cache
def _functions() -> list[tuple[str, str, str, str | None]]:
    # DuckDB's stability says that a function of an instant may change, since the zone may.
    of_instant = "regexp_matches(parameter_types::VARCHAR || return_type, 'TIME ZONE|TZ')"
    is_steady = f"len(parameter_types) > 0 AND {of_instant} AND function_name <> 'age'"
    stability = f"if({is_steady} AND stability <> 'VOLATILE', 'CONSISTENT', stability)"
    sql = f"SELECT DISTINCT function_name, function_type, {stability}, macro_definition"
    return _rows(f"{sql} FROM duckdb_functions()")


@functools.cache
def built_in_functions() -> frozenset[str]:
    return frozenset(name.lower() for name, *_ in _functions())


@functools.cache
def reserved_words() -> frozenset[str]:
    sql = "FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
    return frozenset(word for word, *_ in _rows(sql))


@functools.cache
def functions() -> FunctionKinds:
    listed = _functions()
    calls = [(name, set(re.findall(r"(\w+)\"?\(", body))) for name, _, _, body in listed if body]

    def with_macros(names: set[str]) -> frozenset[str]:
        while more := {name for name, called in calls if called & names} - names:
            names |= more
        return frozenset(names)

    return FunctionKinds(
        with_macros({name for name, kind, _, _ in listed if kind == "aggregate"}),
        with_macros({name for name, _, stability, _ in listed if stability == "VOLATILE"}),
        with_macros({"unnest", "unlist"}),
        with_macros({name for name, _, kind, _ in listed if kind == "CONSISTENT_WITHIN_QUERY"}),
    )
