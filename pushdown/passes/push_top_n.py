"""Pushes ORDER BY with LIMIT, as an index scan or as a sort on the server.

Both follow SQL's order, in which NaN is the greatest number and NULL comes first or last.
"""

import contextlib
import math
from dataclasses import replace
from typing import NamedTuple

from sqlglot import exp

from mongosql import schema
from mongosql.pushdown.analysis.column_names import name_of
from mongosql.pushdown.analysis.expressions import ColumnRef, Expr, Unpushable, columns
from mongosql.pushdown.analysis.scopes import SelectScope, has_only
from mongosql.pushdown.cost import model
from mongosql.pushdown.mql.expression_translator import ExpressionTranslator
from mongosql.pushdown.mql.match import NAN
from mongosql.pushdown.mql.ordering import ordered_types, ordered_value
from mongosql.pushdown.mql.values import MqlValue, not_null
from mongosql.pushdown.passes.bound_top_n import bound_top_n
from mongosql.pushdown.plan import FAULT, FirstRows, IndexTopN, select_list
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.pushdown.projection import projection
from mongosql.pushdown.statistics import Document, IndexInfo
from mongosql.schema import ANYTHING, BsonType, Field, Kind, aliases
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold

FEW = 300  # documents
MAX_SORTED = 10_000  # More might not fit the memory that the server allows a sort.


class SortKey(NamedTuple):
    """One item of ORDER BY."""

    expr: Expr
    descending: bool
    nulls_first: bool


def push_top_n(state: PlannerState, scope: SelectScope, builder: ScanBuilder, rows: int) -> None:
    if not state.compute or builder.table.mismatches_are_null:
        raise Unpushable("MongoDB may order some of the values otherwise")
    if not builder.capabilities.has("$sort"):
        raise Unpushable("the server has no cursors in a transaction")
    keys = [_key(state, scope, item) for item in scope.select.args["order"].expressions]
    column = keys[0].expr
    if isinstance(column, ColumnRef) and column.ref == builder.number and not column.element:
        builder.top_n = _index_top_n(state, builder, column, keys, rows)
        builder.order = FirstRows(column, rows)
        if builder.top_n:
            index = builder.top_n.index
            builder.notes.append(f"the first {rows} rows are read along the index {index}")
            return
        if state.mode == "auto" and 0 < builder.passing <= FEW and not state.builders[1:]:
            raise Unpushable("so few documents are sent sooner than they are sorted")
        is_large = builder.passing > model.SMALL if state.mode == "auto" else state.builders[1:]
        if is_large and scope is state.query.top and not keys[0].nulls_first:
            with contextlib.suppress(Unpushable):
                bound_top_n(state, builder, column, keys[0].descending, rows)
                state.needed_rows = state.row_count(scope, scope.select.args["limit"])
                return
    _sort(state, builder, keys, rows)


def is_ordered_by(state: PlannerState, scope: SelectScope, builder: ScanBuilder) -> bool:
    """Whether the first key of ORDER BY reads only this table."""
    first = _key(state, scope, scope.select.args["order"].expressions[0])
    return all(column.ref == builder.number for column in columns(first.expr))


def _key(state: PlannerState, scope: SelectScope, item: Node) -> SortKey:
    if not has_only(item, "this", "desc", "nulls_first"):
        raise Unpushable("its order is not a plain one")
    expr = state.query.expr_builder(scope)(selected(scope, item.this))
    if not any(columns(expr)):
        raise Unpushable("it is not ordered by stored fields")
    return SortKey(expr, bool(item.args.get("desc")), bool(item.args.get("nulls_first")))


def selected(scope: SelectScope, node: Node) -> Node:
    """In ORDER BY a number is a position, and a name is first of all one of the select list."""
    items: list[Node] = scope.select.expressions
    spreading = [item for item in items if item.find(exp.Star, exp.Columns)]
    renames = any(not has_only(star, "except_") for i in spreading for star in i.find_all(exp.Star))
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


def _index_top_n(
    state: PlannerState, builder: ScanBuilder, column: ColumnRef, keys: list[SortKey], rows: int
) -> IndexTopN | None:
    tags = ordered_types(column, builder.collated)
    index = _index(builder, column.key)
    otherwise = builder.table.collated or builder.table.text_errors != "strict"
    if index is None or (otherwise and BsonType.STRING in tags):
        return None
    builder.require({}, {"hint": index.name})
    if state.mode == "auto":
        costs, filter = builder.costs, builder.filter
        prefix = {key: filter[key] for key in index.keys if key in filter}
        passing = max(costs.selectivity(filter), 1e-9) / max(costs.selectivity(prefix), 1e-9)
        if rows / passing * model.FETCH > max(costs.estimate(builder.row, filter).seconds, 1e-3):
            return None
    numbers = bool(tags & schema.NUMBERS)
    regular: Document = {"$gte": -math.inf} if numbers else {"$type": aliases(tags)}
    tests = [regular, {"$eq": NAN}] if numbers else [regular]
    tests = tests[::-1] if keys[0].descending else tests
    tests = [{"$eq": None}, *tests] if keys[0].nulls_first else [*tests, {"$eq": None}]
    # An array is found by its elements, and asking for arrays would read every document.
    others = set(aliases(ANYTHING - {BsonType.ARRAY, BsonType.UNDEFINED}))
    others -= set(aliases(schema.NUMBERS if numbers else tags))
    parts = tuple({column.key: test} for test in tests)
    sample = state.stats.sample(builder.table)
    at = tests.index(regular)
    empty = (part for part in parts[at + 1 :] if not sample.passing(part))
    return IndexTopN(
        index.name,
        column,
        parts,
        {column.key: regular},
        -1 if keys[0].descending else 1,
        rows,
        # Several longs can be one DOUBLE, but then any of them is as good as another.
        ties=len(keys) > 1,
        mismatch_filter={column.key: {"$type": sorted(others)}},
        unexpected=(*parts[:at], *empty),
        sorts_alike=_sorts_alike(builder, column, keys),
    )


def _sorts_alike(builder: ScanBuilder, column: ColumnRef, keys: list[SortKey]) -> bool:
    """Whether MongoDB's order has no value of the column's kind behind those of its own type.

    There NaN comes before numbers, a string before an ObjectId, and a date before a Timestamp.
    """
    [key, *others] = keys
    decoding = column.type.decoding
    if others or key.nulls_first or column.path[1:] or builder.table.casts or decoding.casts:
        return False
    if key.descending:
        return decoding.holds in ({BsonType.DATE}, {BsonType.STRING})
    return decoding.holds <= schema.NUMBERS or decoding.holds == {BsonType.OBJECT_ID}


def _index(builder: ScanBuilder, key: str) -> IndexInfo | None:
    """The best index whose keys before this one are all fixed by the filter."""
    fixed = {name for name, tests in builder.filter.items() if "$eq" in tests}
    usable = [
        index
        for index in builder.costs.indexes or ()
        if index.ordered and key in index.keys and fixed >= set(index.keys[: index.keys.index(key)])
    ]
    if builder.table.collated:
        usable = [index for index in usable if index.keys[0] == key]
    return max(usable, key=lambda index: index.keys.index(key), default=None)


def _sort(state: PlannerState, builder: ScanBuilder, keys: list[SortKey], rows: int) -> None:
    if rows > MAX_SORTED:
        raise Unpushable("it keeps too many rows for MongoDB to sort in memory")
    translator = ExpressionTranslator(
        state.constants, builder.table, builder.collated, only_reads=True
    )
    added: Document = {}
    order = {FAULT: -1}
    for number, key in enumerate(keys):
        if any(column.ref != builder.number for column in columns(key.expr)):
            raise Unpushable("its order depends on another table")
        value = ordered_value(translator, key.expr)
        # MongoDB sorts NULL below all values, and NaN below all other numbers.
        if key.nulls_first == key.descending or value.type.kind is Kind.DOUBLE:
            added[f"__rank{number}"] = _rank(value, key)
            order[f"__rank{number}"] = 1
        added[f"__key{number}"] = {"$ifNull": [value.expression, None]}
        order[f"__key{number}"] = -1 if key.descending else 1
    if len(order) > 32:
        raise Unpushable("it has more keys than MongoDB sorts by")
    added[FAULT] = translator.fault()
    kept = projection(builder.table, builder.row, state.stats, state.mode)
    first = {"$project": kept[0]["$project"] | added} if kept else {"$addFields": added}
    stages = [first, {"$sort": order}, {"$limit": rows}]
    builder.require(stages)
    state.weigh(builder, stages)
    # The keys of the sort must not be taken for fields that the sample missed.
    without_keys = {"$project": dict.fromkeys(list(order)[1:], 0)}
    builder.stages += [*stages, without_keys] if builder.row.decoding.open else [*stages, *kept[1:]]
    fields = (*builder.row.fields, Field(FAULT, (FAULT,), schema.BOOLEAN))
    builder.output = replace(builder.row, fields=fields), select_list(builder.row, True)
    builder.notes.append(f"MongoDB sorts and sends the first {rows} rows")


def _rank(value: MqlValue, key: SortKey) -> Document:
    """Puts NULL and NaN where SQL has them."""
    rank: object = 0
    if value.type.kind is Kind.DOUBLE:
        rank = {"$cond": [{"$eq": [value.expression, NAN]}, -1 if key.descending else 1, 0]}
    return {"$cond": [not_null(value), rank, -2 if key.nulls_first else 2]}
