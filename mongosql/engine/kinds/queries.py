"""Rewrites a query's CTEs, set operations and FROM clauses, through which mixed values pass."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import duckdb

from mongosql import schema
from mongosql.engine.kinds import comparisons
from mongosql.engine.kinds.expressions import condition
from mongosql.engine.kinds.pivots import pivoted
from mongosql.engine.kinds.places import Place, joined
from mongosql.engine.kinds.selects import SelectRewriter
from mongosql.engine.kinds.values import Value, converted, returned, without_kinds
from mongosql.errors import NotSupportedError
from mongosql.schema import Type
from mongosql.sql import query_tree, syntax
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold

Relations = list[tuple[str, Type]]
_NO_ROW = schema.struct([])


def as_result(query: Syntax, place: Place) -> Syntax:
    """The whole query, with its columns as the caller gets them."""
    new = rewritten_query(query, place, is_result=True)
    try:
        row = place.scope.describe(new)
    except duckdb.Error:
        return new  # Binding it reports the error.
    return converted(new, row, lambda _, value: returned(value))


def rewritten_query(query: Syntax, outer: Place, is_result: bool = False) -> Syntax:
    place = Place(outer.rewriting, outer.scope, unchecked=outer.unchecked)
    ctes: list[Syntax] = []
    for entry in query["cte_map"].get("map", ()):
        inner = rewritten_query(entry["value"]["query_node"], place)
        ctes.append(entry | {"value": entry["value"] | {"query_node": inner}})
        place = replace(place, scope=outer.scope.with_ctes(ctes))
    body: Syntax = query | {"cte_map": {"map": []}}
    if query["type"] == "SELECT_NODE":
        source = _From(place)
        table = source.rewritten(query["from_table"], None)
        body = source.without_using(body) | {"from_table": table}
        inside = replace(place, scope=place.scope.with_from(table, source.relations))
        body = SelectRewriter(body, inside, is_result).rewritten()
    else:
        body = _set_operation(body, place, is_result)
    return body | {"cte_map": {"map": ctes}}


def _row_of(query: Syntax, place: Place) -> Type:
    try:
        return place.scope.row_of(query)
    except duckdb.BinderException:
        if place.rewriting.has_pivot:  # Its columns come from data, which the tables here lack.
            return _NO_ROW
        raise


def _set_operation(query: Syntax, place: Place, is_result: bool) -> Syntax:
    if name := query.get("cte_name"):
        left = rewritten_query(query["left"], place)
        earlier = place.scope.with_ctes([syntax.cte(name, left, tuple(query.get("aliases", ())))])
        place = replace(place, scope=earlier)
        branches = [left, rewritten_query(query["right"], place)]
    else:
        branches = [rewritten_query(branch, place) for branch in query["children"]]
    rows = [_row_of(branch, place) for branch in branches]
    is_mixed = any(Value({}, row).has_mixed for row in rows)
    operator = query.get("setop_type", "UNION")
    if is_mixed:
        branches = _united(branches, rows, operator == "UNION_BY_NAME", place)
    if is_mixed and not operator.startswith("UNION"):
        bare = (
            converted(b, place.scope.row_of(b), lambda _, v: without_kinds(v)) for b in branches
        )
        branches = list(bare)
    operands = {"left": branches[0], "right": branches[1]} if name else {"children": branches}
    query = query | operands
    if not is_mixed or query.get("union_all") or query.get("key_targets"):
        return query
    modifiers = query.get("modifiers", [])
    if operator.startswith("UNION") and not query.get("setop_all"):
        modifiers = [{"type": "DISTINCT_MODIFIER", "distinct_on_targets": []}, *modifiers]
    united: Syntax = query | {"modifiers": []}
    if name:  # The recursion takes values for distinct if they are stored differently.
        united = syntax.select_all(syntax.table((name,)))
        syntax.add_ctes(united, [syntax.cte(name, query, tuple(query.get("aliases", ())))])
    table = syntax.subquery(united) | {"alias": "__united"}
    select = syntax.select_all(table) | {"modifiers": modifiers}
    relations = [("__united", place.scope.row_of(syntax.select_all(table)))]
    inside = replace(place, scope=place.scope.with_from(table, relations))
    return SelectRewriter(select, inside, is_result).rewritten()


def _united(
    branches: Sequence[Syntax], rows: Sequence[Type], by_name: bool, place: Place
) -> list[Syntax]:
    def branch_with(own: Syntax, row: Type) -> Syntax:
        def column(at: int, value: Value) -> Syntax:
            name = row.fields[at].name
            fields = [r.field(name) if by_name else r.fields[at : at + 1][0] for r in rows]
            others = [Value(value.node, field.type) for field in fields if field]
            return comparisons.united([value, *others], place)[0].node

        return converted(own, row, column)

    if not by_name and len({len(row.fields) for row in rows}) > 1:
        return list(branches)  # DuckDB refuses that.
    return list(map(branch_with, branches, rows))


class _From:
    """Rewrites the FROM clause of one SELECT, and collects its relations."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self.relations: Relations = []
        self._using: dict[str, list[str]] = {}  # A column's owners. The first stands for all.

    def _beside(self, table: Syntax | None) -> Place:
        if table is None:
            return self._place
        return replace(self._place, scope=self._place.scope.with_from(table, list(self.relations)))

    def rewritten(self, table: Syntax, earlier: Syntax | None) -> Syntax:
        """`earlier` is all that comes before the table in the clause."""
        if table["type"] == "EMPTY":
            return table
        if table["type"] == "JOIN":
            return self._join(table, earlier)
        place = self._beside(earlier)
        new = self._item(table, place)
        name = table.get("alias") or (syntax.name_of(table.get("function", table)) or ("",))[-1]
        self.relations.append((fold(name), _row_of(syntax.select_all(new), place)))
        return new

    def _item(self, table: Syntax, place: Place) -> Syntax:
        match table["type"]:
            case "SUBQUERY":
                query = rewritten_query(table["subquery"]["node"], place)
                return table | {"subquery": table["subquery"] | {"node": query}}
            case "EXPRESSION_LIST":
                columns = zip(*(map(place.value, row) for row in table["values"]), strict=False)
                united = ([v.node for v in comparisons.united(c, place)] for c in columns)
                return table | {"values": list(map(list, zip(*united, strict=True)))}
            case "TABLE_FUNCTION":
                return table | {"function": self._table_function(table["function"], place)}
            case "SHOW_REF" if "query" in table:
                return table | {"query": as_result(table["query"], place)}
            case "PIVOT":
                source = _From(place)
                table = table | {"source": source.rewritten(table["source"], None)}
                is_mixed = any(Value({}, row).has_mixed for _, row in source.relations)
                return pivoted(table, source.relations[0][0], place) if is_mixed else table
        return table

    def _table_function(self, call: Syntax, place: Place) -> Syntax:
        def argument(node: Syntax) -> Syntax:
            value = place.value(node)
            if fold(call["function_name"]) == "unnest":
                return (place.as_list(value) if value.is_mixed else value).node
            return returned(value) if "json" in call["function_name"] else place.ordered(value)

        arguments = [
            a | {"expression": argument(a["expression"])} for a in call.get("arguments", ())
        ]
        return call | {"arguments": arguments}

    def _join(self, join: Syntax, earlier: Syntax | None) -> Syntax:
        start = len(self.relations)
        left = self.rewritten(join["left"], earlier)
        middle = len(self.relations)
        right = self.rewritten(join["right"], _crossed(earlier, left))
        new = join | {"left": left, "right": right}
        new |= self._as_condition(join, self.relations[start:middle], self.relations[middle:])
        if test := new.get("condition"):
            new["condition"] = condition(
                test, self._beside(_crossed(earlier, _crossed(left, right)))
            )
        if join["join_type"] in ("SEMI", "ANTI"):
            del self.relations[middle:]
        return new

    def _as_condition(self, join: Syntax, left: Relations, right: Relations) -> Syntax:
        """ON in place of USING, if a key is mixed."""

        def owner(name: str, side: Relations) -> tuple[str, Value] | None:
            found = ((alias, field) for alias, row in side if (field := row.field(name)))
            return next(((a, Value(syntax.column((a, name)), f.type)) for a, f in found), None)

        names = join.get("using_columns", [])
        if join["ref_type"] == "NATURAL":
            names = [f.name for _, row in right for f in row.fields if owner(f.name, left)]
        pairs = [
            (name, a, b) for name in names if (a := owner(name, left)) and (b := owner(name, right))
        ]
        if not any(a[1].has_mixed or b[1].has_mixed for _, a, b in pairs):
            return {}
        if join["join_type"] == "FULL" or not all(a[0] and b[0] for _, a, b in pairs):
            raise NotSupportedError(
                "A key of this join holds values of several kinds; write its condition with ON."
            )
        for name, (first, _), (second, _) in pairs:
            owners = self._using.setdefault(fold(name), [first])
            if join["join_type"] not in ("SEMI", "ANTI"):
                owners.insert(0 if join["join_type"] == "RIGHT" else len(owners), second)
        tests = [filled("$1 = $2", a[1].node, b[1].node) for _, a, b in pairs]
        if join["ref_type"] == "ASOF":
            tests[-1] |= {"type": "COMPARE_GREATERTHANOREQUALTO"}
        kind = "REGULAR" if join["ref_type"] == "NATURAL" else join["ref_type"]
        return {"using_columns": [], "ref_type": kind, "condition": joined("AND", tests)}

    def without_using(self, select: Syntax) -> Syntax:
        """The SELECT with each key of a former USING as one column, as it was."""
        if not self._using:
            return select
        select = query_tree.copied(select | {"from_table": {"type": "EMPTY"}})
        aliases = {fold(item.get("alias", "")) for item in select["select_list"]}
        for part in syntax.children(select):
            for node in syntax.nodes(part, in_subqueries=False):
                name = fold(node.get("column_names", [""])[0])
                if name in self._using and name not in aliases:
                    syntax.rename(node, (self._using[name][0], *syntax.name_of(node)))
        for star in select["select_list"]:
            if star["class"] == "STAR" and not star.get("relation_name"):
                star["qualified_exclude_list"] = [
                    *star.get("qualified_exclude_list", ()),
                    *(
                        {"catalog": "", "schema": "", "table": owner, "column": name}
                        for name, owners in self._using.items()
                        for owner in owners[1:]
                    ),
                ]
        return select


def _crossed(left: Syntax | None, right: Syntax) -> Syntax:
    if left is None:
        return right
    product: Syntax = query_tree.read("FROM a, b")["from_table"]
    return product | {"left": left, "right": right}
