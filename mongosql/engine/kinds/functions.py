"""Calls whose arguments are or contain mixed fields. DuckDB tells which kinds a function takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from mongosql import schema
from mongosql.engine.kinds import comparisons
from mongosql.engine.kinds.places import Place
from mongosql.engine.kinds.values import NULL, Value, each_item, mapped, returned, without_kinds
from mongosql.kinds import ITEMS, ValueKind
from mongosql.schema import Kind
from mongosql.sql import syntax
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold


def _names(*groups: str) -> frozenset[str]:
    return frozenset(" ".join(groups).split())


# They take the value as it is returned. So do all with "json" in their names.
_RETURNING = _names("count approx_count_distinct typeof hash entropy ->>")
_BY_KEY = _names(
    "arg_min arg_max argmin argmax min_by max_by",
    "arg_min_null arg_max_null arg_min_nulls_last arg_max_nulls_last",
)
# They return values of their first argument, or parts of it, without looking at them.
_PICKING = _BY_KEY | _names(
    "any_value arbitrary first last list array_agg first_value last_value nth_value"
)
_OF_CONTAINERS = _names(
    "unnest unlist flatten len length list_length list_reverse list_slice list_select list_where",
    "list_first list_last list_any_value list_count list_pop_back list_pop_front cardinality",
    "generate_subscripts map_keys map_values map_entries map_extract map_contains element_at",
)
_PACKING = _names("struct_pack struct_insert struct_update row")
_UNITING = _names("list_value list_pack list_concat list_cat")
# They take values with equal text as one.
_MERGING = _names("mode approx_top_k list_distinct list_unique list_mode")
_KEEPING = _PICKING | _OF_CONTAINERS | _PACKING | _UNITING | _MERGING | {"lag", "lead"}
# They only move values, but need one type for all arguments, and so take text.
_AS_TEXT = _names("list_intersect list_resize map_concat switch")
# In DuckDB 2.0 they give a NULL STRUCT whose members are not NULL.
_PADDING = _names("list_select list_zip")
# They accept text, but give another result for a value's spelling than for the value.
_OF_ONE_KIND = _BY_KEY | _names(
    "min max greatest least median quantile quantile_disc quantile_cont approx_quantile",
    "reservoir_quantile histogram histogram_exact hex to_hex bin to_binary",
    "list_min list_max list_median list_sort list_reverse_sort list_grade_up list_aggregate",
    "list_aggr",
)
_OF_LISTS = ("list_", "unnest", "unlist", "flatten", "generate_subscripts", "&&", "@>", "<@")
_WITH_LAMBDA = {"list_apply": "list_transform", "apply": "list_transform", "filter": "list_filter"}
_CONTAINS = _names("contains list_contains list_has")
_PATTERNS = _names("~~ ~~* ~~~ like_escape ilike_escape regexp_matches regexp_full_match")
_NEGATED = {"!~~": "~~", "!~~*": "~~*", "not_like_escape": "like_escape"}
_NEGATED["not_ilike_escape"] = "ilike_escape"
_APPENDING = {"list_append": 1, "list_push_back": 1, "list_push_front": 1, "list_prepend": 0}


def name_of(call: Syntax) -> str:
    """With one name for a function that has several."""
    name = fold(call["function_name"])
    name = name if name == "array_agg" else name.replace("array_", "list_", 1)
    return _WITH_LAMBDA.get(name, name)


def with_arguments(call: Syntax, nodes: Sequence[Syntax]) -> Syntax:
    pairs = zip(call.get("arguments", ()), nodes, strict=True)
    return call | {"arguments": [argument | {"expression": node} for argument, node in pairs]}


def call_with_lambda(call: Syntax, place: Place) -> Value:
    [first, function, *rest] = (argument["expression"] for argument in call["arguments"])
    items = place.value(first)
    items = place.as_list(items) if items.is_mixed else items
    is_filter = name_of(call) == "list_filter"
    if not (is_filter or name_of(call) == "list_transform"):
        items = Value(place.ordered(items))

    def enclosed(body: Syntax) -> Syntax:
        parameters = function | {"expr": body}
        return filled("list_transform($1, $2)[1]", items.node, parameters)

    names = [syntax.name_of(n)[0] for n in syntax.nodes(function["lhs"]) if "column_names" in n]
    scope = place.scope.inside(enclosed, names=names)
    inside = replace(place.for_other_rows(), scope=scope, is_filter=is_filter)
    body = place.rewriting.expression(function["expr"], inside)
    node = comparisons.condition(body, inside) if is_filter else body.node
    others = [place.at("initial").ordered(place.value(each)) for each in rest]
    new = with_arguments(call, [items.node, function | {"expr": node}, *others])
    return (
        Value(new, items.type if is_filter else schema.list_of(body.type))
        if (items if is_filter else body).has_mixed
        else Value(new)
    )


def call_with(call: Syntax, values: Sequence[Value], place: Place) -> Value:
    """The call with these arguments, of which some have mixed values."""
    name = name_of(call)
    first = values[0]
    if name in _PATTERNS | _NEGATED.keys() and first.is_mixed:
        return Value(_pattern(call, values, place))
    if name == "nullif":
        equal = comparisons.equals_any(first, values[1:], replace(place, is_filter=True))
        return first._replace(node=filled("CASE WHEN $1 THEN NULL ELSE $2 END", equal, first.node))
    if name in _CONTAINS and len(values) == 2:
        is_list = name != "contains" or place.has_arrays(first)
        items = place.as_list(first) if first.is_mixed and is_list else place.typed(first)
        if items.type.element and first.is_mixed and not values[1].is_mixed:
            items = _comparable(first, items, place.typed(values[1]))
        if items.type.kind is Kind.LIST:
            return Value(comparisons.contains(items, values[1], place))
    if name in _APPENDING:
        item = place.typed(values[_APPENDING[name]])
        lists = list(values)
        lists[_APPENDING[name]] = Value(filled("[$1]", item.node), schema.list_of(item.type))
        lists = lists[::-1] if name == "list_push_front" else lists
        return call_with(filled("list_concat(a, b)"), lists, place)
    new = with_arguments(call, _arguments(call, values, place))
    if name in ("unnest", "unlist"):  # That of a STRUCT has no one type.
        items = place.typed(Value(new["arguments"][0]["expression"]))
        return Value(new, items.type.element or items.type)
    result = place.typed(Value(new)) if name in _KEEPING else place.scope.find(new) or Value(new)
    if name in _PADDING:
        node = mapped(result, lambda mixed: filled("if($1 IS NULL, NULL, $1)", mixed.node))
        return result._replace(node=node)
    return result


def _comparable(mixed: Value, items: Value, wanted: Value) -> Value:
    """The list reading in a form in which DuckDB can look for a value of any kind."""
    element = Value(items.node, items.type.element or NULL)
    is_alike = ValueKind.of_type(element.type) is ValueKind.of_type(wanted.type)
    if is_alike or element.is_mixed or wanted.type == NULL:
        return items
    if mixed.type.field(ITEMS):
        return mixed.items()
    return Value(filled("if($1 IS NULL, NULL, [])", items.node), schema.list_of(wanted.type))


def _pattern(call: Syntax, values: Sequence[Value], place: Place) -> Syntax:
    others = [mapped(value, place.at("pattern").as_text) for value in values[1:]]
    if positive := _NEGATED.get(name_of(call)):
        call = call | {"function_name": positive, "qualified_name": {"path": [positive]}}
        place = replace(place, is_filter=False)
    test = comparisons.matches(values[0], lambda text: with_arguments(call, [text, *others]), place)
    return filled("NOT $1", test) if positive else test


def _arguments(call: Syntax, values: Sequence[Value], place: Place) -> list[Syntax]:
    name = name_of(call)
    if name in _RETURNING or "json" in name or (name == "histogram" and len(values) == 1):
        return list(map(returned, values))
    if name in _PACKING:
        return [value.node for value in values]
    if name in _UNITING:
        is_concat = name not in ("list_value", "list_pack")
        values = [place.as_list(v) if v.is_mixed and is_concat else v for v in values]
        return [value.node for value in comparisons.united(values, place)]
    if name in ("lag", "lead"):
        value, *default = comparisons.united(values[::2], place)
        return [value.node, *map(place.ordered, values[1:2]), *(each.node for each in default)]
    unknown = [filled("NULL") if value.has_mixed else value.node for value in values]

    def argument(at: int, value: Value) -> Syntax:
        def takes(node: Syntax) -> Value | None:
            return place.scope.find(with_arguments(call, [*unknown[:at], node, *unknown[at + 1 :]]))

        return _argument(call, at, value, takes, place.at(at)) if value.has_mixed else value.node

    return [argument(at, value) for at, value in enumerate(values)]


def _argument(
    call: Syntax, at: int, value: Value, takes: Callable[[Syntax], Value | None], place: Place
) -> Syntax:
    """`takes` binds the call with an expression as this argument, or gives None if it cannot."""
    name = name_of(call)
    if name in _PICKING and not at:
        return without_kinds(value) if call.get("distinct") else value.node
    with_length = [kind for kind in value.kinds if kind in (ValueKind.ARRAY, ValueKind.TEXT)]
    prefers_list = name.startswith(_OF_LISTS) or with_length[:1] == [ValueKind.ARRAY]
    if (
        value.is_mixed
        and prefers_list
        and (name.startswith(_OF_LISTS) or name in ("len", "length", "||"))
    ):
        is_list = not at or takes(filled("NULL::VARCHAR[]")) or takes(filled("NULL::DOUBLE[]"))
        value = place.as_list(value) if is_list else value
    if name == "flatten" and Value({}, value.type.element or NULL).is_mixed:
        return each_item(value, lambda item: place.as_list(item).node)
    if name in _MERGING:
        return without_kinds(value)
    if not value.is_mixed and ((name in _OF_CONTAINERS and not at) or not value.has_mixed):
        return value.node
    if name not in _OF_ONE_KIND | _AS_TEXT and (result := takes(value.node)) and result.has_mixed:
        return value.node  # The function only moves it.
    leaf = value if value.is_mixed else Value(value.node, value.type.element or value.type)
    if not leaf.is_mixed or value.type.kind is Kind.MAP:
        return place.ordered(value) if name in _OF_ONE_KIND else returned(value)

    def takes_kind(kind: ValueKind) -> bool:
        return bool(takes(mapped(value, lambda mixed: returned(place.of_kind(mixed, kind)))))

    if name not in _OF_ONE_KIND and takes_kind(ValueKind.TEXT):
        return mapped(value, place.as_text)
    absent = (kind for kind in _USUAL if kind not in leaf.kinds and takes_kind(kind))
    candidates = list(filter(takes_kind, leaf.kinds)) or list(absent)[:1]
    if not candidates:
        return returned(value)
    return mapped(value, lambda mixed: place.as_one_of(mixed, candidates))


_USUAL = (ValueKind.NUMBER, ValueKind.TIME, ValueKind.BOOLEAN, ValueKind.TEXT)
