"""DuckDB's syntax tree as plain JSON. The planner uses this module, and may not import DuckDB.

Every expression has a `class`. DuckDB ignores members that it does not know, so code that edits a
tree may leave notes in it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from mongosql.sql.names import Name
from mongosql.sql.text import fold

Syntax = dict[str, Any]  # A node of the tree: a query, an item of FROM, an expression or a clause.


class ExpressionParser(Protocol):
    """The module `duckdb_parser`. It returns None for input that DuckDB rejects."""

    def parse_expression(self, sql: str) -> Syntax | None: ...

    def write_expression(self, expression: Syntax) -> str | None:
        """The expression as SQL, which is also the name that it gives a column."""


@dataclass(frozen=True)
class FunctionKinds:
    """The names of DuckDB's functions and macros that are not pure scalar functions."""

    aggregate: frozenset[str]
    volatile: frozenset[str]
    unnesting: frozenset[str]
    momentary: frozenset[str]  # Such as now(): the same within a query, but not between two.


def children(node: Syntax) -> list[Syntax]:
    found = []
    values = list(node.values())
    for value in values:
        if type(value) is dict:
            found.append(value)
        elif type(value) is list:
            values += value
    return found


def nodes(root: Syntax, in_subqueries: bool = True) -> Iterator[Syntax]:
    """The node and all those inside it."""
    pending = [root]
    while pending:
        node = pending.pop()
        yield node
        if in_subqueries or "cte_map" not in node:
            pending += children(node)


def with_ctes_in_scope(query: Syntax) -> list[tuple[Syntax, frozenset[str]]]:
    """The parts of a query, each with the folded names of the query's CTEs that it can read."""
    parts = []
    names = frozenset[str]()
    for entry in query["cte_map"]["map"]:
        parts.append((entry, names))
        names |= {fold(entry["key"])}
    for part in children(query):
        if "cte_name" in query and part is query["right"]:  # The step of a recursive CTE.
            parts.append((part, names | {fold(query["cte_name"])}))
        elif part is not query["cte_map"]:
            parts.append((part, names))
    return parts


def descendants(syntax: Syntax) -> Iterator[Syntax]:
    """The expression and all those inside it."""
    return (node for node in nodes(syntax) if "class" in node)


def name_of(node: Syntax) -> Name:
    """The parts of the name of a column, a function or a table. Other nodes have none."""
    return tuple(node.get("column_names") or node.get("qualified_name", {}).get("path", ()))


def rename(node: Syntax, name: Name) -> None:
    if "column_names" in node:
        node["column_names"] = list(name)
    else:
        node["qualified_name"] = {"path": list(name)}


def replace(node: Syntax, new: Syntax) -> None:
    """Turns the node into another one, which keeps the node's aliases and its TABLESAMPLE."""
    kept = {key: node[key] for key in ("alias", "column_name_alias", "sample") if key in node}
    node.clear()
    node.update(new | {"alias": ""} | kept)


def add_ctes(query: Syntax, ctes: list[Syntax]) -> None:
    """Puts CTEs before those of the query itself."""
    query["cte_map"]["map"][:0] = ctes


def cte(name: str, query: Syntax, columns: Name = ()) -> Syntax:
    value = {"query_node": query, "aliases": [*columns], "materialized": "CTE_MATERIALIZE_DEFAULT"}
    return {"key": name, "value": value}


def column(name: Name) -> Syntax:
    return {"class": "COLUMN_REF", "type": "COLUMN_REF", "column_names": list(name)}


def call(function: str, argument: Syntax) -> Syntax:
    return {
        "class": "FUNCTION",
        "type": "FUNCTION",
        "qualified_name": {"path": [function]},
        "order_bys": {"type": "ORDER_MODIFIER"},
        "arguments": [{"name": "", "expression": argument}],
    }


def table(name: Name) -> Syntax:
    return {"type": "BASE_TABLE", "qualified_name": {"path": list(name)}}


def subquery(query: Syntax) -> Syntax:
    """The query as an item of FROM."""
    return {"type": "SUBQUERY", "subquery": {"node": query}}


def select(items: list[Syntax], source: Syntax | None = None) -> Syntax:
    return {
        "type": "SELECT_NODE",
        "cte_map": {"map": []},
        "select_list": items,
        "from_table": source or {"type": "EMPTY"},
        "aggregate_handling": "STANDARD_HANDLING",
    }


def select_all(source: Syntax) -> Syntax:
    return select([{"class": "STAR", "type": "STAR"}], source)
