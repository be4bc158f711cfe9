"""Rewrites an expression from its leaves up. A mixed value is passed on until a use reads it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from mongosql.engine.kinds import comparisons, functions
from mongosql.engine.kinds.places import Place, is_constant, joined
from mongosql.engine.kinds.values import NULL, Value, each_item, returned
from mongosql.kinds import JSON, STORED, ValueKind
from mongosql.schema import Kind
from mongosql.sql import syntax
from mongosql.sql.duckdb_parser import functions as known_functions
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold
from mongosql.sql.tree_json import to_json

_EXTRACTING = ("struct_extract", "list_extract", "list_element")
_TIMES = ("DATE", "DATETIME", "TIMESTAMP")
_HAS_MEMBER = "takes a member of the array itself; write unnest({0}) to reach its documents"


def rewritten(node: Syntax, place: Place) -> Value:
    if not place.scope.may_be_mixed(node):
        return Value(node)
    if place.keys and (key := place.keys.get(canonical(node, place))):
        return key
    node = node | {"alias": ""}
    use = [inner.get("query_location") for inner in syntax.descendants(node)]
    place = replace(place, use=f"{node['type']} {use} {syntax.name_of(node)}")
    rewrite = _BY_TYPE.get(node["type"]) or _BY_CLASS.get(node["class"], _other)
    return rewrite(node, place)


def condition(node: Syntax, place: Place, is_filter: bool = True) -> Syntax:
    place = replace(place, is_filter=is_filter)
    return comparisons.condition(rewritten(node, place), place)


def sort_keys(order: Syntax, value: Value, place: Place) -> list[Syntax]:
    """What takes the place of one key of ORDER BY."""
    place = place.at(order["expression"].get("query_location"))
    keys = [place.ordered(value)]
    if ValueKind.TIME in value.kinds and value.type.field(JSON):  # A BSON Timestamp has a counter.
        keys.append(filled("""($1 ->> '$."$timestamp".i')::BIGINT""", returned(value)))
    return [order | {"expression": key} for key in keys]


def with_numbers(clause: Syntax, keys: Sequence[str], place: Place) -> Syntax:
    """The clause with those of its parts rewritten that give a count or a distance."""
    return clause | {k: place.at(k).ordered(place.value(clause[k])) for k in keys if clause.get(k)}


def canonical(node: Syntax, place: Place) -> str:
    """The same text for the ways in which an expression can be written."""

    def plain(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(plain, part))
        if not isinstance(part, dict):
            return part
        if names := list(map(fold, part.get("column_names", ()))):
            is_needless = names[1:] and place.scope.owners(names[1]) == names[:1]
            return names[1:] if is_needless else names
        return {k: plain(v) for k, v in part.items() if k != "alias" and "location" not in k}

    return to_json(plain(node))


def _with_operands(node: Syntax, change: Callable[[Syntax], Syntax]) -> Syntax:
    def changed(part: Any) -> Any:
        if isinstance(part, list):
            return list(map(changed, part))
        if not isinstance(part, dict):
            return part
        return change(part) if "class" in part else {k: changed(v) for k, v in part.items()}

    return {key: changed(part) for key, part in node.items()}


def _other(node: Syntax, place: Place) -> Value:
    return Value(_with_operands(node, lambda operand: returned(place.value(operand))))


def _column(node: Syntax, place: Place) -> Value:
    names = syntax.name_of(node)
    for end in range(len(names) - 1, 0, -1):
        if key := place.keys.get(canonical(syntax.column(names[:end]), place)):
            return _members(key, names[end:], place)
    # DuckDB tries table.column before column.member, and an item's alias last.
    for end in (2, 1, 3):
        if end <= len(names) and (found := place.scope.find(syntax.column(names[:end]))):
            return _members(found, names[end:], place)
    aliases = dict(place.aliases)
    if item := aliases.pop(fold(names[0]), None):
        return _members(replace(place, aliases=aliases).value(item), names[1:], place)
    return Value(node)


def _members(value: Value, names: Sequence[str], place: Place) -> Value:
    for name in names:
        value = _member(value, name, place.at(name)) if value.is_mixed else value.member(name)
    return value


def _has(value: Value, name: str) -> bool:
    """Whether the value may be a document with the member."""
    document = value.reading(ValueKind.DOCUMENT.member) if value.is_mixed else value
    is_open = document.type.kind is Kind.MAP or document.type.name == "JSON"
    return is_open or bool(document.type.field(name))


def _member(mixed: Value, name: str, place: Place) -> Value:
    def own(value: Value) -> Value:
        document = place.read(value, ValueKind.DOCUMENT.member) if value.is_mixed else value
        return document.member(name)

    items = place.read(mixed, ValueKind.ARRAY.member)
    if items.type == NULL and not _has(mixed, name):
        return mixed.member(name)  # DuckDB's error starts the search for it.
    if items.type == NULL:
        return own(mixed)
    if not _has(Value(items.node, items.type.element or NULL), name):
        return mixed.member(name)
    in_items = each_item(items, lambda item: own(item).node)
    # It is always NULL. DuckDB would drop a call on a NULL that has no type, and the check with it.
    absent = filled("if($1 IS NULL, $2[1], NULL)", place.read(mixed, STORED).node, in_items)
    found = own(mixed) if _has(mixed, name) else place.typed(Value(absent))
    holds = filled("list_count($1) > 0", in_items)
    return found._replace(node=place.checked(found.node, mixed, _HAS_MEMBER, holds))


def _extracted(node: Syntax, place: Place) -> Value:
    operands = node.get("children") or [each["expression"] for each in node["arguments"]]
    container, *keys = map(place.value, operands)
    name = place.constant(keys[0].node) if keys[0].node["class"] == "CONSTANT" else None
    is_position = (
        any(key.is_mixed for key in keys) and place.typed(container).type.kind is Kind.LIST
    )
    if not (container.has_mixed or is_position):
        return _other(node, place)
    if isinstance(name, str) and container.type.kind is not Kind.MAP:
        return _members(container, [name], place)
    if container.is_mixed:
        is_text = not (place.has_arrays(container) or ValueKind.DOCUMENT in container.kinds)
        is_key = place.typed(keys[0]).type.kind is Kind.TEXT
        if is_text and ValueKind.TEXT in container.kinds[:1]:
            container = Value(place.as_text(container))
        elif is_key:
            container = place.read(container, ValueKind.DOCUMENT.member)
        else:
            container = place.as_list(container)
    parts = [container.node, *(place.at("key").ordered(key) for key in keys)]
    new = filled("a[1]") | {"type": node["type"], "children": parts}
    if node["type"] != "ARRAY_SLICE":
        return place.typed(Value(new | {"type": "ARRAY_EXTRACT"}, container.type.element or NULL))
    return Value(new, container.type)


def _conjunction(node: Syntax, place: Place) -> Value:
    """A mismatch in one operand does not count if the others decide the outcome."""
    operator = node["type"].removeprefix("CONJUNCTION_")
    tests, undecided, unfit = [], [], []
    for child in node["children"]:
        conditions: list[Syntax] = []
        test = condition(child, replace(place, unchecked=conditions), place.is_filter)
        tests.append(test)
        passing = (
            "$1 IS NOT TRUE" if operator == "OR" else "$1" if place.is_filter else "$1 IS NOT FALSE"
        )
        undecided.append(joined("OR", [filled(passing, test), *conditions]))
        unfit.append(conditions)
    if place.unchecked is not None:
        if any_unfit := [each for conditions in unfit for each in conditions]:
            place.unchecked.append(joined("AND", [*undecided, joined("OR", any_unfit)]))
        return Value(joined(operator, tests))

    def guarded(at: int, child: Syntax) -> Syntax:
        guards = (*place.guards, *undecided[:at], *undecided[at + 1 :])
        is_join = child["type"] == "COMPARE_EQUAL" and not any(
            map(is_constant, (child["left"], child["right"]))
        )
        if not unfit[at]:
            return tests[at]
        if is_join:  # With a guard, DuckDB could not join by hashing.
            guards = ()
        return condition(child, replace(place, guards=guards), place.is_filter)

    return Value(joined(operator, [guarded(*each) for each in enumerate(node["children"])]))


def _not(node: Syntax, place: Place) -> Value:
    return Value(node | {"children": [condition(node["children"][0], place, is_filter=False)]})


def _compared(node: Syntax, place: Place) -> Value:
    """An operand of a comparison. A row is compared by its parts."""
    if node.get("function_name") != "row":
        return place.value(node)
    return Value(_with_operands(node, lambda part: place.ordered(place.value(part))))


def _equality(node: Syntax, place: Place) -> Value:
    operands = node.get("children") or [node["left"], node["right"]]
    cast_to = operands[0].get("type_expr", {}).get("type_name")
    if (
        "DISTINCT" in node["type"]
        and cast_to == "BOOLEAN"
        and place.value(operands[0]["child"]).is_mixed
    ):
        operands = [operands[0]["child"], operands[1]]  # It is IS TRUE or IS FALSE.
    subject, *others = values = [_compared(operand, place) for operand in operands]
    if not any(value.is_mixed for value in values):
        nodes = list(map(returned, values))
        return Value(
            node
            | ({"children": nodes} if "children" in node else {"left": nodes[0], "right": nodes[1]})
        )
    is_negated = node["type"] in ("COMPARE_NOTEQUAL", "COMPARE_NOT_IN", "COMPARE_DISTINCT_FROM")
    is_filter = place.is_filter and node["type"] in ("COMPARE_EQUAL", "COMPARE_IN")
    test = comparisons.equals_any(subject, others, replace(place, is_filter=is_filter))
    if "DISTINCT" in node["type"]:
        test = filled("coalesce($1, $2 IS NULL AND $3 IS NULL)", test, *map(returned, values))
    return Value(filled("NOT $1", test) if is_negated else test)


def _range(node: Syntax, place: Place) -> Value:
    keys = [key for key in ("left", "right", "input", "lower", "upper") if key in node]
    values = [_compared(node[key], place) for key in keys]
    if not any(value.has_mixed for value in values):
        return Value(node | {key: value.node for key, value in zip(keys, values, strict=True)})
    return Value(node | dict(zip(keys, comparisons.in_range(values, place), strict=True)))


def _choice(node: Syntax, place: Place) -> Value:
    whens = node.get("case_checks", [])
    given = node.get("children") or [*(when["then_expr"] for when in whens), node["else_expr"]]
    values = comparisons.united(list(map(place.value, given)), place)
    results = [value.node for value in values]
    if whens:
        tests = [condition(when["when_expr"], place) for when in whens]
        checks = [{"when_expr": t, "then_expr": r} for t, r in zip(tests, results, strict=False)]
        new = node | {"case_checks": checks, "else_expr": results[-1]}
    else:
        new = node | {"children": results}
    return place.typed(Value(new)) if any(value.has_mixed for value in values) else Value(new)


def _cast(node: Syntax, place: Place) -> Value:
    value = place.value(node["child"])
    plain = node | {"child": returned(value)}
    to_time = node["type_expr"].get("type_name", "").upper().startswith(_TIMES)
    if not (to_time and ValueKind.TIME in value.kinds):
        return Value(plain)
    time = place.of_kind(value, ValueKind.TIME).node
    return Value(filled("if($1 IS NULL, $2, $3)", time, plain, node | {"child": time}))


def _collate(node: Syntax, place: Place) -> Value:
    value = place.value(node["child"])
    return Value(node | {"child": place.as_text(value) if value.is_mixed else returned(value)})


def _try(node: Syntax, place: Place) -> Value:
    return _other(node, replace(place, unchecked=[]))


def _subquery(node: Syntax, place: Place) -> Value:
    query = place.rewriting.query(node["subquery"]["node"], place.for_other_rows())
    new = node | {"subquery": node["subquery"] | {"node": query}}
    if node["subquery_type"] == "EXISTS":
        return Value(new)
    if node["subquery_type"] == "SCALAR":
        return place.scope.find(new) or Value(new)
    subject = _compared(node["child"], place)
    row = place.scope.row_of(query)
    rows = syntax.subquery(query) | {"alias": "__rows"}
    columns = [Value(syntax.column(("__rows", each.name)), each.type) for each in row.fields]

    def select(item: Syntax, where: Syntax) -> Syntax:
        return syntax.select([item], rows) | {"where_clause": where}

    if not any(value.has_mixed for value in (subject, *columns)):
        return Value(new | {"child": subject.node})
    if node["comparison_type"] == "COMPARE_EQUAL" and len(columns) == 1:
        return Value(comparisons.in_subquery(subject, columns[0], select, place))
    if columns[1:]:
        child = subject.node
        items = list(map(place.ordered, columns))
    else:
        child, *items = comparisons.in_range([subject, *columns], place)
    return Value(new | {"child": child, "subquery": {"node": syntax.select(items, rows)}})


def _call(node: Syntax, place: Place) -> Value:
    *receiver, function = syntax.name_of(node)
    if receiver and place.scope.may_be_mixed(column := syntax.column(tuple(receiver))):
        arguments = [{"name": "", "expression": column}, *node.get("arguments", ())]
        node = node | {"qualified_name": {"path": [function]}, "schema": "", "arguments": arguments}
    name = functions.name_of(node)
    operands = [a["expression"] for a in node.get("arguments", ())]
    if name in _EXTRACTING and len(operands) == 2:
        return _extracted(node, place)
    if name == "if":
        return _choice(filled("CASE WHEN $1 THEN $2 ELSE $3 END", *operands), place)
    if operands[1:] and operands[1].get("syntax_type") == "LAMBDA_KEYWORD":
        return functions.call_with_lambda(node, place)
    inside = replace(place, is_filter=False)
    if node["class"] == "WINDOW" or fold(function) in known_functions().aggregate:
        keys = place.keys if node["class"] == "WINDOW" else {}
        node, inside = _with_clauses(node, replace(place.for_other_rows(), keys=keys))
    values = list(map(inside.value, operands))
    if name == "struct_pack":  # A bare column names its member.
        own = [each.get("alias") or "".join(syntax.name_of(each)[-1:]) for each in operands]
        names = [a["name"] or name for a, name in zip(node["arguments"], own, strict=True)]
        node = node | {"arguments": [{"name": each} for each in names]}
        if names == ["filter", "result"]:  # It is how DuckDB reads [result FOR ... IF filter].
            values[1] = replace(inside, guards=(returned(values[0]),)).value(operands[1])
    if any(value.has_mixed for value in values):
        return functions.call_with(node, values, replace(inside, is_filter=place.is_filter))
    return Value(functions.with_arguments(node, [value.node for value in values]))


def _with_clauses(call: Syntax, place: Place) -> tuple[Syntax, Place]:
    """An aggregate or a window with its clauses rewritten, and the place of its arguments."""
    call = dict(call)
    orders = call.get("order_bys", {}).get("orders")
    sorts_distinct = bool(orders and call.get("distinct"))
    place = replace(place, bars_volatile=place.bars_volatile or sorts_distinct)
    for key in call.keys() & {"filter", "filter_expr"}:
        call[key] = condition(call[key], place)
        place = replace(place, guards=(call[key],))

    def sorted_by(orders: Sequence[Syntax], place: Place) -> list[Syntax]:
        values = [place.value(order["expression"]) for order in orders]
        pairs = zip(orders, values, strict=True)
        return [key for order, value in pairs for key in sort_keys(order, value, place)]

    if sorts_distinct:  # DuckDB needs the same expression as key and as argument.
        keys = [order["expression"] for order in orders]
        read = {canonical(key, place): Value(place.ordered(place.value(key))) for key in keys}
        place = replace(place, keys=read)
    if orders:
        call["order_bys"] = call["order_bys"] | {"orders": sorted_by(orders, place)}
    if call["class"] == "WINDOW":
        place = replace(place, bars_volatile=True)
        window = replace(place, guards=())
        call["arg_orders"] = sorted_by(call.get("arg_orders", ()), place)
        call["orders"] = sorted_by(call.get("orders", ()), window)
        if any(re.fullmatch("EXPR_.*_RANGE", call.get(end, "")) for end in ("start", "end")):
            del call["orders"][1:]  # Such a frame takes one key.
        call = with_numbers(call, ("start_expr", "end_expr"), window)
        call["partitions"] = [returned(window.value(key)) for key in call.get("partitions", ())]
    return call, place


_BY_TYPE: dict[str, Callable[[Syntax, Place], Value]] = {
    **dict.fromkeys(["ARRAY_EXTRACT", "STRUCT_EXTRACT", "ARRAY_SLICE"], _extracted),
    **dict.fromkeys(
        ["COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN"], _equality
    ),
    **dict.fromkeys(["COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM"], _equality),
    **dict.fromkeys(["CASE_EXPR", "OPERATOR_COALESCE", "ARRAY_CONSTRUCTOR"], _choice),
    "OPERATOR_NOT": _not,
    "OPERATOR_TRY": _try,
}
_BY_CLASS: dict[str, Callable[[Syntax, Place], Value]] = {
    "COLUMN_REF": _column,
    "POSITIONAL_REFERENCE": lambda node, place: place.scope.find(node) or Value(node),
    "CONJUNCTION": _conjunction,
    "COMPARISON": _range,
    "BETWEEN": _range,
    "CAST": _cast,
    "COLLATE": _collate,
    "SUBQUERY": _subquery,
    "FUNCTION": _call,
    "WINDOW": _call,
}
