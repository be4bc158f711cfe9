"""Keeps what a query's text decides beyond its values, while expressions in it are replaced."""

from mongosql.sql import query_tree, syntax
from mongosql.sql.syntax import Syntax, name_of
from mongosql.sql.text import fold
from mongosql.sql.tree_json import to_json

_LITERALS = ("CONSTANT", "PARAMETER", "COLLATE")


class SelectGuard:
    """Notes the names of a query's columns, and its keys that are calls, before they change.

    DuckDB names a column after its expression. In ORDER BY, DISTINCT ON and GROUP BY, it takes a
    number for a column's position, and in the first two it takes a name for a column's alias.
    """

    def __init__(self, query: Syntax) -> None:
        self._items: list[Syntax] = query.get("select_list", [])
        self._unnamed = [(item, to_json(item)) for item in self._items if not item.get("alias")]
        sort_keys = []
        for modifier in query.get("modifiers", ()):
            sort_keys += [order["expression"] for order in modifier.get("orders", ())]
            sort_keys += modifier.get("distinct_on_targets", ())
        self._sort_keys = _calls(sort_keys)
        self._group_keys = _calls(query.get("group_expressions", []))

    def restore(self) -> None:
        for item, before in self._unnamed:
            if to_json(item) != before and not _has_star(item):
                item["alias"] = query_tree.column_name(before)
        for key in self._sort_keys:
            if _is_literal(key) or self._is_alias(key):
                _disguise(key)
        for key in filter(_is_literal, self._group_keys):
            _disguise(key)

    def _is_alias(self, key: Syntax) -> bool:
        name = name_of(key)
        return key["class"] == "COLUMN_REF" and any(
            (fold(item.get("alias", "")),) == tuple(map(fold, name)) and name_of(item) != name
            for item in self._items
        )


def _calls(keys: list[Syntax]) -> list[Syntax]:
    keys = [key["child"] if key["class"] == "COLLATE" else key for key in keys]
    return [key for key in keys if key["class"] == "FUNCTION" and not key["is_operator"]]


def _has_star(item: Syntax) -> bool:
    """Whether the item stands for several columns, which keep their own names."""
    return any(node.get("class") == "STAR" for node in syntax.nodes(item, in_subqueries=False))


def _is_literal(key: Syntax) -> bool:
    parts = syntax.descendants(key)
    return all(part["class"] in _LITERALS or part.get("is_operator") for part in parts)


def _disguise(key: Syntax) -> None:
    """Turns the key into an expression with the same value."""
    syntax.replace(key, {"class": "OPERATOR", "type": "OPERATOR_COALESCE", "children": [dict(key)]})
