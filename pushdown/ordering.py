"""The first rows in SQL's order, where NaN is the greatest number and NULL comes last or first."""

import math
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from mongosql import schema
from mongosql.pushdown import cost
from mongosql.pushdown.computed import Computation, Value, not_null
from mongosql.pushdown.conditions import COLLATION
from mongosql.pushdown.facts import Document, Index
from mongosql.pushdown.match import NAN
from mongosql.pushdown.names import name_of
from mongosql.pushdown.plan import FAULT, Walk
from mongosql.pushdown.planning import Draft, Planning
from mongosql.pushdown.projection import projection, select_list
from mongosql.pushdown.scopes import Scope, only
from mongosql.pushdown.terms import Column, Term, Unpushable, columns
from mongosql.pushdown.text import Node
from mongosql.schema import ANYTHING, Field, Kind, Tag, aliases
from mongosql.sqltext import fold

MAX_SORTED = 10_000  # More might not fit the memory that the server allows a sort.


class Key(NamedTuple):
    term: Term
    descending: bool
    nulls_first: bool


def push_top(planning: Planning, scope: Scope, draft: Draft, rows: int) -> None:
    if not planning.compute or draft.table.misfits_are_null:
        raise Unpushable("MongoDB may order some of the values otherwise")
    keys = [_key(planning, scope, item) for item in scope.select.args["order"].expressions]
    first = keys[0].term
    if isinstance(first, Column) and first.ref == draft.number:
        draft.walk = _walk(planning, draft, first, keys, rows)
    if draft.walk:
        draft.notes.append(f"the first {rows} rows are read along the index {draft.walk.index}")
    else:
        _sort(planning, draft, keys, rows)


def _key(planning: Planning, scope: Scope, item: Node) -> Key:
    if not only(item, "this", "desc", "nulls_first"):
        raise Unpushable("its order is not a plain one")
    term = planning.query.lowering(scope)(_selected(scope, item.this))
    if not any(columns(term)):
        raise Unpushable("it is not ordered by stored fields")
    return Key(term, bool(item.args.get("desc")), bool(item.args.get("nulls_first")))


def _selected(scope: Scope, node: Node) -> Node:
    """In ORDER BY a number is a position, and a name is first of all one of the select list."""
    items: list[Node] = scope.select.expressions
    spreading = [item for item in items if item.find(exp.Star, exp.Columns)]
    renames = any(not only(star, "except_") for i in spreading for star in i.find_all(exp.Star))
    if renames or any(item.find(exp.Columns) for item in spreading):
        raise Unpushable("its select list renames columns")
    if node.is_int and not spreading and 0 < int(node.name) <= len(items):
        return items[int(node.name) - 1].unalias()
    named = [name[0] for inner in node.walk() if (name := name_of(inner))]
    same = [item for item in items if fold(item.output_name) in map(fold, named)]
    bare = isinstance(node, exp.Column) and not node.table
    if bare and len(same) == 1 and not (spreading and same[0].alias):
        return same[0].unalias()
    shadowed = any(item.alias or name_of(item) != (item.output_name,) for item in same)
    if shadowed and not all(column.table for column in node.find_all(exp.Column)):
        raise Unpushable("a name in its order may mean an item of the select list")
    return node


def ordered_types(column: Column, collated: bool) -> frozenset[Tag]:
    """The BSON types that MongoDB puts in the same order as SQL does the column's values."""
    type = column.type
    if collated and Tag.STRING in type.holds:
        raise Unpushable(COLLATION)
    if type.name == "VARCHAR" and type.holds == {Tag.OBJECT_ID}:
        return type.holds
    tags = {
        "VARCHAR": {Tag.STRING},
        "DECIMAL": schema.INTEGERS | {Tag.DECIMAL},
        "DOUBLE": schema.DOUBLE.holds,
        "BOOLEAN": {Tag.BOOL},
        "DATE": set(),
    }.get(type.name, {Kind.INTEGER: schema.INTEGERS, Kind.TIMESTAMP: {Tag.DATE}}.get(type.kind))
    if column.among_others or type.skips or not type.holds & (tags or set()):
        raise Unpushable(f"MongoDB does not order {type.name} as SQL does")
    return type.holds & (tags or set())


def _walk(
    planning: Planning, draft: Draft, column: Column, keys: list[Key], rows: int
) -> Walk | None:
    tags = ordered_types(column, draft.collated)
    index = _index(draft, column.key)
    otherwise = draft.table.collated or draft.table.text_errors != "strict"
    if index is None or (otherwise and Tag.STRING in tags):
        return None
    if planning.mode == "auto":
        costs, filter = draft.costs, draft.filter
        prefix = {key: filter[key] for key in index.keys if key in filter}
        passing = max(costs.share(filter), 1e-9) / max(costs.share(prefix), 1e-9)
        if rows / passing * cost.FETCH > max(costs.estimate(draft.row, filter).seconds, 1e-3):
            return None
    numbers = bool(tags & schema.NUMBERS)
    regular: Document = {"$gte": -math.inf} if numbers else {"$type": aliases(tags)}
    tests = [regular, {"$eq": NAN}] if numbers else [regular]
    tests = tests[::-1] if keys[0].descending else tests
    tests = [{"$eq": None}, *tests] if keys[0].nulls_first else [*tests, {"$eq": None}]
    # An array is found by its elements, and asking for arrays would read every document.
    others = set(aliases(ANYTHING - {Tag.ARRAY, Tag.UNDEFINED}))
    others -= set(aliases(schema.NUMBERS if numbers else tags))
    return Walk(
        index.name,
        column,
        tuple({column.key: test} for test in tests),
        {column.key: regular},
        -1 if keys[0].descending else 1,
        rows,
        # Several longs can be one DOUBLE, but then any of them is as good as another.
        ties=len(keys) > 1,
        strangers={column.key: {"$type": sorted(others)}},
    )


def _index(draft: Draft, key: str) -> Index | None:
    """The best index whose keys before this one are all fixed by the filter."""
    fixed = {name for name, tests in draft.filter.items() if "$eq" in tests}
    usable = [
        index
        for index in draft.costs.indexes or ()
        if index.ordered and key in index.keys and fixed >= set(index.keys[: index.keys.index(key)])
    ]
    if draft.table.collated:
        usable = [index for index in usable if index.keys[0] == key]
    return max(usable, key=lambda index: index.keys.index(key), default=None)


def _sort(planning: Planning, draft: Draft, keys: list[Key], rows: int) -> None:
    if rows > MAX_SORTED:
        raise Unpushable("it keeps too many rows for MongoDB to sort in memory")
    computation = Computation(planning.constants, draft.table, draft.collated)
    added: Document = {}
    order = {FAULT: -1}
    for number, key in enumerate(keys):
        if any(column.ref != draft.number for column in columns(key.term)):
            raise Unpushable("its order depends on another table")
        value = ordered_value(computation, key.term, draft.collated)
        added[f"__rank{number}"] = _rank(value, key)
        added[f"__key{number}"] = {"$ifNull": [value.expression, None]}
        order |= {f"__rank{number}": 1, f"__key{number}": -1 if key.descending else 1}
    if len(order) > 32:
        raise Unpushable("it has more keys than MongoDB sorts by")
    added[FAULT] = computation.fault()
    kept = projection(draft.table, draft.row, planning.facts, planning.mode)
    first = {"$project": kept[0]["$project"] | added} if kept else {"$set": added}
    stages = [first, {"$sort": order}, {"$limit": rows}]
    if planning.mode == "auto" and (
        why := draft.costs.worth_computing(draft.row, draft.filter, stages)
    ):
        raise Unpushable(why)
    # The keys of the sort must not be taken for fields that the sample missed.
    draft.stages += [*stages, {"$unset": list(order)[1:]}] if draft.row.open else stages
    fields = (*draft.row.fields, Field(FAULT, (FAULT,), schema.BOOLEAN))
    draft.output = replace(draft.row, fields=fields), select_list(draft.row, True)
    draft.notes.append(f"MongoDB sorts and sends the first {rows} rows")


def ordered_value(computation: Computation, term: Term, collated: bool) -> Value:
    if isinstance(term, Column) and term.type.kind is not Kind.DOUBLE:
        return computation.stored(term, ordered_types(term, collated))
    value = computation.value(term)
    if collated and value.type.kind is Kind.TEXT:
        raise Unpushable(COLLATION)
    return value


def _rank(value: Value, key: Key) -> Document:
    """Puts NULL and NaN where SQL has them."""
    rank: object = 0
    if value.type.kind is Kind.DOUBLE:
        rank = {"$cond": [{"$eq": [value.expression, NAN]}, -1 if key.descending else 1, 0]}
    return {"$cond": [not_null(value), rank, -2 if key.nulls_first else 2]}
