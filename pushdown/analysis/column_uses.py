"""What a query does with one column or member, wherever its value flows.

This decides whether the query means the same if that value is read as text. In doubt, a use is
taken for one that would not.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from sqlglot import exp

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_names import name_of, picks_columns
from mongosql.pushdown.analysis.scopes import find_cte, table_name
from mongosql.schema import Steps
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold

MAX_STEPS = 100  # A recursive query may wrap a value again and again.
ANY_NAME = ""  # For a column whose name is not known.


class ColumnUse(Enum):
    """What a query does with the values of a column."""

    RETURNED = auto()  # Or counted, grouped, or tested for NULL.
    CAST = auto()
    TEXT = auto()  # In a way that has a meaning only for text, such as LIKE.
    EQUALITY = auto()
    COMPUTED = auto()
    ORDERED = auto()


def _function_names(*groups: str) -> frozenset[str]:
    return frozenset(" ".join(groups).replace("_", "").split())


# By the name of the function as it is written, or else of sqlglot's node, without underscores.
_PASSING = _function_names(
    "paren alias distinct filter ignorenulls respectnulls any all kwarg",
    "if case coalesce ifnull first last any_value arbitrary",
)
_LISTING = _function_names("array list array_agg list_value list_pack")
_KEEPING_ITEMS = _function_names(
    "list_filter array_filter filter list_concat list_distinct list_reverse"
)
_COUNTING = _function_names("count approx_count_distinct")
_FUNCTIONS = {
    ColumnUse.RETURNED: _function_names(
        *_COUNTING,
        "group rollup cube groupingsets grouping grouping_id",
        "typeof to_json json_type json_extract json_extract_string",
        "json_extract_scalar json_keys json_valid json_array_length",
    ),
    ColumnUse.CAST: _function_names("cast try_cast dpipe concat concat_ws string_agg group_concat"),
    ColumnUse.TEXT: _function_names(
        "like ilike similar_to glob regexp_like regexp_matches regexp_replace",
        "regexp_full_match regexp_extract lower upper trim ltrim rtrim length len replace",
        "substring substr left right starts_with ends_with split_part strptime try_strptime",
        "like_escape ilike_escape not_like_escape not_ilike_escape",
    ),
    ColumnUse.EQUALITY: _function_names(
        "eq neq nullsafeeq nullsafeneq in is nullif",
        "contains list_contains array_contains list_has array_has list_has_any",
        # Here the value is a condition, which is to say equal to TRUE.
        "where having qualify join not and or",
    ),
    ColumnUse.ORDERED: _function_names(
        "order ordered lt lte gt gte between min max greatest least arg_min arg_max",
        "min_by max_by median quantile quantile_cont quantile_disc approx_quantile",
        "reservoir_quantile list_sort array_sort list_reverse_sort list_grade_up list_min",
        "list_max",
    ),
}
_BY_NAME = {name: use for use, names in _FUNCTIONS.items() for name in names}
_PICKING = _function_names("arg_min arg_max min_by max_by")
_COUNTING_ITEMS = _function_names("len length array_length cardinality")


def uses(
    query: AnalyzedQuery,
    tables: Collection[Name],
    steps: Steps,
    result_names: Sequence[str] = (),
    is_only_text: Callable[[Node], bool] = lambda _: False,
) -> set[ColumnUse]:
    """The uses of the value that `steps` lead to in the tables of these names.

    `is_only_text` says whether a node is a string that the value's own type cannot hold.
    """
    flow = _ValueFlow(query, list(map(fold, result_names)), is_only_text)
    for node in query.root.find_all(exp.Table):
        if table_name(node) in tables and not find_cte(node):
            flow.source(node, tuple(step and fold(step) for step in steps), None)
    # In JSON, a member that is stored as null is a value, so it would be counted or grouped as one.
    groups = query.root.find(exp.Group, exp.Distinct, exp.SetOperation, exp.Window)
    flow.counts |= groups is not None
    return flow.found | ({ColumnUse.COMPUTED} if flow.takes_member and flow.counts else set())


@dataclass
class _ValueFlow:
    """Follows a value up the syntax tree. `steps` lead from a node's value to the one followed."""

    _query: AnalyzedQuery
    _result_names: list[str]  # Folded.
    _is_only_text: Callable[[Node], bool]
    _visited: set[tuple[int, Steps]] = field(default_factory=set)
    found: set[ColumnUse] = field(default_factory=set)
    takes_member: bool = False  # The query looks inside the value.
    counts: bool = False  # It counts values, or tests them for NULL.

    def source(self, node: Node, steps: Steps, position: int | None) -> None:
        """An item of FROM has the value in the column `steps[0]`."""
        node = node.parent if isinstance(node.parent, exp.Lateral) else node
        holder = node.find_ancestor(exp.Select, exp.Pivot)
        if not self._is_new(node, steps):
            return
        steps, alias = _renamed(node, steps, position), fold(node.alias_or_name)
        pivots = [holder] if isinstance(holder, exp.Pivot) else node.args.get("pivots") or []
        if holder is None or any(_mentions(pivot, node, steps[0]) for pivot in pivots):
            self.found.add(ColumnUse.COMPUTED)
            return
        if any(pivot.args.get("group") for pivot in pivots):
            return  # Else the columns that it does not mention are its groups.
        if isinstance(holder, exp.Pivot):
            self._result(holder, steps, None)
            return
        alias = fold(pivots[-1].alias) if pivots else alias
        for inner in holder.walk(prune=lambda n: n is node or n is holder.args.get("with_")):
            own = inner.find_ancestor(exp.Select) is holder
            if isinstance(inner, exp.Column):
                self._column(inner, node, alias, steps)
            elif isinstance(inner, exp.Columns | exp.PositionalColumn) and own:
                self._value(inner, steps[1:], ANY_NAME)
            elif isinstance(inner, exp.Star) and own and not isinstance(inner.parent, _NOT_STARS):
                self._star(inner, inner, steps)
            elif isinstance(inner, exp.Join) and own:
                using = [fold(name.name) for name in inner.args.get("using") or ()]
                if inner.method == "NATURAL" or any(steps[0] in (n, ANY_NAME) for n in using):
                    self.found.add(ColumnUse.EQUALITY)

    def _is_new(self, node: Node, steps: Steps) -> bool:
        if len(steps) > MAX_STEPS:
            self.found.add(ColumnUse.COMPUTED)
        new = len(steps) <= MAX_STEPS and (id(node), steps) not in self._visited
        self._visited.add((id(node), steps))
        return new

    def _column(self, column: exp.Column, source: Node, alias: str, steps: Steps) -> None:
        star = column.this if isinstance(column.this, exp.Star) else None
        parts = tuple(fold(part.name) for part in column.parts if part is not star)
        scope = self._query.scopes.of(column)
        owner = self._query.names.resolve(parts, scope) if scope and not star else None
        if _means_an_item(column) or self._query.text.parameter(column):
            return
        for start in range(min(len(parts), 2) + 1):
            if start and (parts[start - 1] != alias or (start == len(parts) and owner)):
                continue  # It is neither qualified by the source, nor the source's whole row.
            if not start and owner and owner[0].node is not source:
                continue
            if (rest := self._entered(steps, parts[start:])) is None:
                continue
            if star and rest:
                self._star(column, star, rest)
            else:
                self._value(column, rest, ANY_NAME if star else None)

    def _star(self, item: Node, star: Node, steps: Steps) -> None:
        left_out = [*(star.args.get("except_") or ()), *(star.args.get("replace") or ())]
        if not any(fold(other.alias_or_name) == steps[0] for other in left_out):
            self._value(item, steps[1:], ANY_NAME if star.args.get("rename") else steps[0])

    def _value(self, node: Node, steps: Steps, name: str | None = None) -> None:
        """The node's value holds the one followed. `name` is its column's, if a star gives it."""
        parent = node.parent
        if parent is None or not self._is_new(node, steps):
            return
        kind = self._kind(parent)
        is_subject = node.arg_key == "this"
        if isinstance(parent, exp.Select) and node.arg_key == "expressions":
            self._item(parent, node, steps, name)
        elif isinstance(parent, exp.Dot | exp.Bracket | exp.StructExtract) and is_subject:
            self._element(parent, steps)
        elif isinstance(parent, exp.Explode | exp.Unnest) and steps:
            self._unnested(parent, steps)
        elif isinstance(parent, exp.PropertyEQ) and isinstance(parent.parent, exp.Struct):
            self._value(parent.parent, (fold(parent.name), *steps))
        elif isinstance(parent, exp.Lambda) and parent.parent:
            if self._kind(parent.parent) in _KEEPING_ITEMS:
                self.found.add(ColumnUse.EQUALITY)
            else:
                self._value(parent.parent, (None, *steps))
        elif steps[:1] == (None,) and (kind in _KEEPING_ITEMS or _lambda_of(parent)):
            self._each_item(parent, steps[1:])
            if kind in _KEEPING_ITEMS:
                self._value(parent, steps)
        elif _is_grouping(node) or (steps and kind in _COUNTING_ITEMS) or _is_null_test(parent):
            self.found.add(ColumnUse.RETURNED)
            self.counts |= _is_null_test(parent)
        elif (isinstance(parent, exp.If | exp.Case) and is_subject) or _is_truth_test(parent):
            self.found.add(ColumnUse.EQUALITY)
        elif kind in _LISTING:
            self._value(parent, (None, *steps))
        elif kind in _PASSING or (is_subject and (kind in _PICKING or kind in ("order", "window"))):
            self._value(parent, steps)
        else:
            use = _BY_NAME.get(kind, ColumnUse.COMPUTED)
            self.counts |= kind in _COUNTING
            is_equated = use is ColumnUse.EQUALITY and not steps
            as_text = is_equated and any(map(self._is_only_text, parent.iter_expressions()))
            self.found.add(ColumnUse.TEXT if as_text else use)
            if kind == "nullif" and is_subject:
                self._value(parent, steps)

    def _entered(self, steps: Steps, names: Sequence[str]) -> Steps | None:
        """The steps that are left inside some members. None if the value lies elsewhere."""
        if any(
            step not in (name, None, ANY_NAME) for step, name in zip(steps, names, strict=False)
        ):
            return None
        self.takes_member |= len(names) > len(steps)
        return steps[len(names) :]

    def _member(self, node: Node, steps: Steps, names: Sequence[str]) -> None:
        if (rest := self._entered(steps, names)) is not None:
            self._value(node, rest)

    def _kind(self, node: Node) -> str:
        return self._query.text.function_name(node).replace("_", "")

    def _element(self, access: Node, steps: Steps) -> None:
        [key, *_] = access.expressions or [access.expression]
        if isinstance(key, exp.Slice) and steps[:1] == (None,):
            self._value(access, steps)
        elif isinstance(key, exp.Func) or not (steps or key.is_string or name_of(access)):
            # A method call, or a position, which JSON counts from 0.
            self.found.add(ColumnUse.COMPUTED)
        else:
            self._member(access, steps, [fold(key.name)])

    def _unnested(self, call: Node, steps: Steps) -> None:
        rest = steps[1:]
        if isinstance(call.parent, exp.From | exp.Join | exp.Lateral):
            self.source(call, (ANY_NAME, *rest), 0 if len(call.expressions) == 1 else None)
        elif steps[0] is not None:  # Each member of a STRUCT becomes a column.
            self._value(call, rest, steps[0])
        elif not call.expressions:
            self._value(call, rest)
        else:  # It may be recursive, and leave the value at any depth.
            for depth in range(len(rest) + 1):
                self._value(call, rest[depth:], ANY_NAME)

    def _each_item(self, call: Node, steps: Steps) -> None:
        """The parameter of the call's lambda stands for each item of a list."""
        function = _lambda_of(call)
        names = {fold(name.name) for name in function.expressions} if function else set()
        for name in function.this.find_all(exp.Identifier) if function else ():
            column = name.parent if isinstance(name.parent, exp.Column) else None
            parts = [fold(part.name) for part in (column.parts if column else [name])]
            is_member = isinstance(name.parent, exp.Dot) and name.arg_key != "this"
            if parts[0] in names and not is_member:
                self._member(column or name, steps, parts[1:])

    def _item(self, select: exp.Select, item: Node, steps: Steps, name: str | None) -> None:
        """An item of a select list holds the value."""
        counted = not any(other.is_star or other.find(exp.Columns) for other in select.expressions)
        position = item.index if counted and name is None else None
        name = fold(item.output_name) if name is None else name
        for column in select.find_all(exp.Column) if name else ():
            parts = [fold(part.name) for part in column.parts]
            stored = self._query.names.column(column, self._query.scopes.by_select[id(select)])
            refers = _means_an_item(column) or (item.alias and not stored)
            if parts[0] == name and refers and column.find_ancestor(exp.Select) is select:
                self._member(column, steps, parts[1:])
        self._result(select, (name, *steps), position)

    def _result(self, query: Node, steps: Steps, position: int | None) -> None:
        """The rows of a query have the value in the column `steps[0]`."""
        parent = query.parent
        if parent is None and position is None and self._result_names.count(steps[0] or "") == 1:
            position = self._result_names.index(steps[0] or "")
        if any(_orders_by(query, key, steps[0], position) for key in _order_keys(query)):
            self.found.add(ColumnUse.ORDERED)
        if parent is None:
            self.found.add(ColumnUse.RETURNED)
        elif isinstance(query, exp.Subquery) and isinstance(parent, _ITEM_HOLDERS):
            self.source(query, steps, position)
        elif isinstance(parent, exp.CTE):
            for node in self._query.root.find_all(exp.Table):
                if find_cte(node) is parent:
                    self.source(node, _renamed(parent, steps, position), position)
        elif isinstance(parent, exp.Union | exp.Subquery):
            if query.arg_key != "this" and not parent.args.get("by_name"):
                names = parent.named_selects
                known = position is not None and position < len(names) and "*" not in names
                steps = (fold(names[position or 0]) if known else ANY_NAME, *steps[1:])
            self._result(parent, steps, position)
        elif isinstance(parent, exp.SetOperation):
            self.found.add(ColumnUse.EQUALITY)
            self._result(parent, (ANY_NAME, *steps[1:]), position)
        elif not isinstance(parent, exp.Exists):
            self._value(query, steps[1:])


_NOT_STARS = (exp.Count, exp.Column, exp.Columns)
_ITEM_HOLDERS = (exp.From, exp.Join, exp.Lateral, exp.Pivot)


def _renamed(node: Node, steps: Steps, position: int | None) -> Steps:
    names = node.alias_column_names
    if not names or (position is not None and position >= len(names)):
        return steps
    return (ANY_NAME if position is None else fold(names[position]), *steps[1:])


def _mentions(pivot: Node, source: Node, name: str | None) -> bool:
    return name == ANY_NAME or any(
        picks_columns(node) or (isinstance(node, exp.Identifier) and fold(node.name) == name)
        for node in pivot.walk(prune=lambda inner: inner is source)
    )


def _means_an_item(column: exp.Column) -> bool:
    """In ORDER BY, a bare name is first of all an alias in the select list."""
    order = column.parent.parent if isinstance(column.parent, exp.Ordered) else None
    select = order.parent if order else None
    if column.table or not isinstance(select, exp.Select):
        return False
    return any(fold(item.alias) == fold(column.name) for item in select.expressions)


def _order_keys(query: Node) -> Iterator[Node]:
    order = query.args.get("order")
    return (item.this for item in (order.expressions if order else ()))


def _orders_by(query: Node, key: Node, name: str | None, position: int | None) -> bool:
    if key.is_int:
        return position in (None, int(key.name) - 1)
    if isinstance(key, exp.Column | exp.Var) and key.name.upper() == "ALL":
        return True
    # A SELECT's names are followed as mentions of its sources and its items.
    named = {fold(column.name) for column in key.find_all(exp.Column)}
    return not isinstance(query, exp.Select) and (name == ANY_NAME or name in named)


def _is_grouping(node: Node) -> bool:
    in_sets = isinstance(node.parent, exp.Tuple) and isinstance(
        node.parent.parent, exp.Group | exp.GroupingSets | exp.Rollup | exp.Cube | exp.Distinct
    )
    return in_sets or node.arg_key == "partition_by"


def _is_null_test(node: Node) -> bool:
    return isinstance(node, exp.Is) and isinstance(node.expression, exp.Null)


def _is_truth_test(node: Node) -> bool:
    """Whether it is the cast in `x IS TRUE`, as DuckDB reads and prints that test."""
    test = node.parent
    is_cast = isinstance(node, exp.Cast) and node.to.is_type("boolean")
    is_test = isinstance(test, exp.NullSafeEQ | exp.NullSafeNEQ)
    return bool(is_cast and is_test and test and isinstance(test.expression, exp.Boolean))


def _lambda_of(call: Node) -> exp.Lambda | None:
    return next((arg for arg in call.iter_expressions() if isinstance(arg, exp.Lambda)), None)
