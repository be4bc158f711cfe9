"""Rewrites the clauses of one SELECT, after its FROM."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from mongosql.engine.kinds.expressions import canonical, condition, sort_keys, with_numbers
from mongosql.engine.kinds.places import Place, joined
from mongosql.engine.kinds.values import Value, returned
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.kinds import ValueKind
from mongosql.schema import Kind
from mongosql.sql import query_tree, syntax
from mongosql.sql.duckdb_parser import evaluate, functions
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold
from mongosql.sql.tree_json import to_json


class Output(NamedTuple):
    """A column of the result, and its expression as it was written."""

    name: str
    node: Syntax


def _starred(star: Syntax, place: Place) -> list[Output]:
    """The columns that a star or COLUMNS(...) stands for."""
    scope = place.scope
    table = star.get("relation_name")
    if table and place.value(syntax.column((table,))).is_mixed:
        raise ProgrammingError(f'"{table}" holds values of several kinds, so it takes no star.')
    replaced = {fold(each["key"]): each["value"] for each in star.get("replace_list", ())}
    renamed = {fold(each["key"]["column"]): each["value"] for each in star.get("rename_list", ())}
    plain = star | {"alias": "", "replace_list": [], "rename_list": []}
    assert scope.outer
    row = scope.outer.row_of(syntax.select([plain], scope.from_table))
    outputs = []
    seen = list[str]()
    for field in row.fields:
        # A table gives a second column of one name a suffix.
        name = field.name if scope.owners(field.name) or table else field.name.rpartition("_")[0]
        owners = [table] if table else scope.owners(name)[seen.count(name) :]
        is_shared = not scope.find(syntax.column((name,)))
        column = syntax.column((*owners[:1], name) if table or is_shared else (name,))
        seen.append(name)
        outputs.append(Output(renamed.get(fold(name), name), replaced.get(fold(name), column)))
    return outputs


def _for_each_column(node: Syntax, place: Place) -> list[Output]:
    """The expression once for each column of the COLUMNS(...) in it, if any of those is mixed."""
    own = syntax.nodes(node, in_subqueries=False)
    stars = [inner for inner in own if inner.get("class") == "STAR" and inner.get("columns")]
    if node["class"] == "STAR" or not (stars and place.scope.mixed_names):
        return []
    columns = _starred(stars[0], place)
    if not any(place.scope.may_be_mixed(column.node) for column in columns):
        return []

    if any(inner.get("type") == "OPERATOR_UNPACK" for inner in syntax.nodes(node)):
        return [Output(_name(node), _unpacked(node, columns))]
    return [Output(node.get("alias") or name, _with_column(node, each)) for name, each in columns]


def _with_column(node: Syntax, column: Syntax) -> Syntax:
    new = query_tree.copied(node)
    for inner in list(syntax.nodes(new, in_subqueries=False)):
        if inner.get("class") == "STAR" and inner.get("columns"):
            syntax.replace(inner, column)
    return new


def _unpacked(part: Any, columns: Sequence[Output]) -> Any:
    """With an operand for each column in place of `*COLUMNS(...)`."""
    if isinstance(part, dict):
        return {key: _unpacked(inner, columns) for key, inner in part.items()}
    if not isinstance(part, list):
        return part
    items = []
    for item in part:
        operand = item.get("expression", item) if isinstance(item, dict) else {}
        if operand.get("type") == "OPERATOR_UNPACK":
            spread = (_with_column(operand["children"][0], column) for _, column in columns)
            items += [each if operand is item else item | {"expression": each} for each in spread]
        else:
            items.append(_unpacked(item, columns))
    return items


def _unnested(item: Syntax, place: Place) -> list[Output]:
    """A column for each leaf of a recursive unnest, which must not take the readings apart."""
    is_unnest = item.get("function_name") in ("unnest", "unlist")
    options = {fold(each["name"]): each["expression"] for each in item.get("arguments", ())[1:]}
    if not (is_unnest and options and place.scope.may_be_mixed(item)):
        return []
    numbers = {name: _as_integer(option, place) for name, option in options.items()}
    depth = 1
    for option, number in numbers.items():  # The later of the two options wins.
        if option == "max_depth":
            depth = number
        elif option == "recursive" and number:
            depth = sys.maxsize

    def leaves(name: str, node: Syntax, depth: int, in_struct: bool) -> Iterator[Output]:
        value = place.value(node)
        is_list = value.type.kind is Kind.LIST or (node is first and ValueKind.ARRAY in value.kinds)
        if depth and is_list and not in_struct:
            yield from leaves(name, filled("unnest($1)", node), depth - 1, False)
        elif depth and value.type.fields and not value.is_mixed:
            for field in value.type.fields:
                member = Value(node).member(field.name).node
                parent = f"{name}." if in_struct and numbers.get("keep_parent_names") else ""
                yield from leaves(parent + field.name, member, depth - 1, True)
        else:
            yield Output(name, node)

    first = item["arguments"][0]["expression"]
    return list(leaves(_name(item), first, depth, False)) if place.value(first).has_mixed else []


def _as_integer(option: Syntax, place: Place) -> int:
    """The value of an option of unnest, which DuckDB has already accepted as a constant."""
    row = evaluate(query_tree.expression_sql(filled("CAST($1 AS BIGINT)", option)))
    value = row[0] if row else place.constant(option)
    if not isinstance(value, int):
        raise NotSupportedError(
            "An option of unnest on a field of several kinds must be a constant or one parameter."
        )
    return value


def _name(item: Syntax) -> str:
    return item.get("alias") or query_tree.column_name(to_json(item))


def _has_aggregate(node: Syntax) -> bool:
    return any(
        inner.get("class") == "WINDOW" or inner.get("function_name") in functions().aggregate
        for inner in syntax.nodes(node, in_subqueries=False)
    )


class SelectRewriter:
    """Rewrites one SELECT. With `is_result`, its plain items are as the caller gets them."""

    def __init__(self, select: Syntax, place: Place, is_result: bool) -> None:
        self._select = select
        self._is_result = is_result
        self._items: list[Syntax] = []
        for item in select["select_list"]:
            expanded = _for_each_column(item, place) or _unnested(item, place)
            self._items += [node | {"alias": name} for name, node in expanded] or [item]
        aliases = {fold(item["alias"]): item for item in self._items if item.get("alias")}
        mixed = {name for name, item in aliases.items() if place.scope.may_be_mixed(item)}
        names = place.scope.mixed_names | (aliases.keys() if mixed else set())
        self._rows = replace(place, scope=replace(place.scope, mixed_names=names), aliases=aliases)
        self._groups = self._rows  # The place of what comes after GROUP BY.

    def rewritten(self) -> Syntax:
        select = self._select | self._grouping()
        if where := select.get("where_clause"):
            tests = [each.node for each in _for_each_column(where, self._rows)] or [where]
            select["where_clause"] = condition(joined("AND", tests), self._rows)
        for clause in select.keys() & {"having", "qualify"}:
            select[clause] = condition(select[clause], self._groups)
        select["select_list"] = list(map(self._item, self._items))
        select["modifiers"] = list(map(self._modifier, select.get("modifiers", ())))
        return select

    def _outputs(self) -> list[Output]:
        def of(item: Syntax) -> list[Output]:
            is_star = item["class"] == "STAR"
            return _starred(item, self._rows) if is_star else [Output(_name(item), item)]

        return [output for item in self._items for output in of(item)]

    def _resolved(self, key: Syntax, prefers_alias: bool) -> Syntax:
        """What a key of GROUP BY, ORDER BY or DISTINCT ON means, if that may be mixed."""
        literal = key.get("literal", {})
        name = ".".join(map(fold, key.get("column_names", ())))
        item = None
        if literal.get("kind") == "INTEGER" or key["class"] == "POSITIONAL_REFERENCE":
            if any(map(self._rows.scope.may_be_mixed, self._items)):
                numbered = dict(enumerate(self._outputs(), 1))
                item = numbered.get(int(key.get("index") or literal["text"]), Output("", key)).node
        elif name in self._rows.aliases and (prefers_alias or not self._rows.scope.find(key)):
            item = self._rows.aliases[name]
        elif prefers_alias and name in self._rows.scope.mixed_names:
            item = next((node for own, node in self._outputs() if fold(own) == name), None)
        return item if item and self._rows.scope.may_be_mixed(item) else key

    def _key(self, key: Syntax, place: Place, prefers_alias: bool = True) -> Value:
        """The key as it was written, unless it leads to a mixed value."""
        resolved = self._resolved(key, prefers_alias)
        is_alias = (
            prefers_alias and ".".join(map(fold, key.get("column_names", ()))) in place.aliases
        )
        if resolved is key and (is_alias or key["class"] == "POSITIONAL_REFERENCE"):
            return Value(key)
        value = place.value(resolved)
        return value if value.has_mixed or resolved is key else Value(key)

    def _grouping(self) -> Syntax:
        """Rows are grouped by the returned form of a mixed value, and keep one value's readings."""
        select = self._select
        rows = self._rows
        keys = select.get("group_expressions", [])
        clauses = {}
        if not rows.scope.mixed_names:
            return {}
        if select["aggregate_handling"] == "FORCE_AGGREGATES":
            numbered = enumerate(self._outputs(), 1)
            keys = [filled(str(at)) for at, (_, node) in numbered if not _has_aggregate(node)]
            if not any(self._key(key, rows).has_mixed for key in keys):
                return {}
            clauses = {
                "aggregate_handling": "STANDARD_HANDLING",
                "group_sets": [[*range(len(keys))]],
            }
        if not keys:
            return {}
        found = {}
        grouped = []
        new = []
        for key in keys:
            resolved = self._resolved(key, prefers_alias=False)
            value = rows.value(resolved)
            new.append(returned(value))
            grouped += [new[-1]] if resolved["class"] != "CONSTANT" else []
            if value.has_mixed:
                any_value = "CASE WHEN grouping($1) = 0 THEN any_value($2) END"
                value = value._replace(node=filled(any_value, new[-1], value.node))
            found[canonical(resolved, rows)] = value
        self._groups = replace(rows, scope=rows.scope.with_groups(grouped), keys=found)
        return clauses | {"group_expressions": new}

    def _item(self, item: Syntax) -> Syntax:
        place = self._groups
        if not place.scope.may_be_mixed(item):
            return item
        if item["class"] == "STAR":
            return self._star(item)
        value = place.value(item)
        is_plain = self._is_result and item.get("function_name") not in functions().unnesting
        node = returned(value) if is_plain else value.node
        is_same = canonical(node, place) == canonical(item, place)
        return item if is_same else node | {"alias": _name(item)}

    def _star(self, star: Syntax) -> Syntax:
        place = self._groups
        replaced = {e["key"]: e["value"] for e in star.get("replace_list", ())}
        if place.keys or star.get("relation_name"):
            mixed = (each for each in _starred(star, place) if place.value(each.node).has_mixed)
            replaced = dict(mixed) | replaced if place.keys else replaced
        new = [{"key": name, "value": place.value(node).node} for name, node in replaced.items()]
        return star | {"replace_list": new}

    def _modifier(self, modifier: Syntax) -> Syntax:
        place = self._groups
        if not any(map(place.scope.may_be_mixed, [modifier, *self._items])):
            return modifier
        if modifier["type"] == "ORDER_MODIFIER":
            orders = [key for order in modifier["orders"] for key in self._order(order)]
            return modifier | {"orders": orders}
        if modifier["type"] != "DISTINCT_MODIFIER":
            return with_numbers(modifier, ("limit", "offset"), place)
        given = modifier.get("distinct_on_targets")
        values = [self._key(key, place) for key in given or self._positions()]
        if not (given or any(value.has_mixed for value in values)):
            return modifier
        return modifier | {"distinct_on_targets": list(map(returned, values))}

    def _positions(self) -> list[Syntax]:
        return [filled(str(at)) for at in range(1, len(self._outputs()) + 1)]

    def _order(self, order: Syntax) -> list[Syntax]:
        key = order["expression"]
        place = self._groups
        is_all = key["class"] == "STAR" and not key.get("expr")
        values = [self._key(each, place) for each in (self._positions() if is_all else [key])]
        if is_all and not any(value.has_mixed for value in values):
            return [order]
        return [new for value in values for new in sort_keys(order, value, place)]
