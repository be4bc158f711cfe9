"""Replaces the current time in a query with a constant, so that all its parts see one time."""

from collections.abc import Set

from mongosql.sql import query_tree, syntax
from mongosql.sql.select_guard import SelectGuard
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold, literal

# The keywords and functions that read the clock, by the casts that give their values.
_READINGS = {
    "": ("now", "current_timestamp", "get_current_timestamp", "transaction_timestamp"),
    "::DATE": ("today", "current_date"),
    "::TIMESTAMP": ("localtimestamp", "current_localtimestamp"),
    "::TIMESTAMP::TIME": ("localtime", "current_localtime"),
    "::TIMETZ": ("current_time", "get_current_time"),
}
_CASTS = {name: cast for cast, names in _READINGS.items() for name in names}
_KEYWORDS = {"current_timestamp", "current_date", "current_time", "localtimestamp", "localtime"}


def at_time(statement: Statement, instant: str, columns: Set[str]) -> Statement:
    """`columns` has the folded names of the tables' columns, which come before keywords."""
    if not any(fold(token.text) in _CASTS for token in statement.tokens):
        return statement
    tree = query_tree.read(statement.sql)
    guards = [SelectGuard(node) for node in syntax.nodes(tree) if "cte_map" in node]
    aliases = {fold(node.get("alias", "")) for node in syntax.descendants(tree)}
    keywords = _KEYWORDS - columns - aliases
    for node in list(syntax.descendants(tree)):
        name = fold(".".join(syntax.name_of(node)))
        is_call = node["class"] == "FUNCTION" and not node.get("arguments")
        if name in (_CASTS if is_call else keywords):
            constant = f"{literal(instant)}::TIMESTAMPTZ{_CASTS[name]}"
            syntax.replace(node, query_tree.read_expression(constant))
    for guard in guards:
        guard.restore()
    return query_tree.write(tree)
