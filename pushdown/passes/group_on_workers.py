"""Moves partial aggregation to a cluster's workers, if the grouping was not pushed to MongoDB.

A worker's DuckDB filters and groups one range. Each group carries one of its rows, on which the
user's key expressions give the group's key again, so only WHERE and aggregate calls are replaced.
"""

from sqlglot import exp

from mongosql.pushdown.aggregation import Aggregation
from mongosql.pushdown.analysis.column_names import name_of
from mongosql.pushdown.analysis.expressions import ColumnRef, Unpushable
from mongosql.pushdown.analysis.scopes import has_only
from mongosql.pushdown.plan import PART, select_list
from mongosql.pushdown.planner_state import PlannerState
from mongosql.sql.edits import Edit, Span
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import quote

# The functions that workers apply in place of each, and how their results are combined.
_MEAN = ("sum", "count"), "sum({0})::DOUBLE / sum({1})"
_PARTS = {
    "count": (("count",), "coalesce(sum({0}), 0)::BIGINT"),
    "avg": _MEAN,
    "mean": _MEAN,
    **{name: ((name,), f"{name}({{0}})") for name in ("sum", "min", "max", "bool_and", "bool_or")},
}


def group_on_workers(state: PlannerState) -> None:
    for scope in state.query.scopes:
        ref = scope.sole_ref
        if ref is None or not (scope.has("distinct") or state.query.names.is_aggregation(scope)):
            continue
        builder = state.builders[ref]
        if builder.is_filter_only and state.stats.runs_on_workers(builder.table):
            with builder.trying("the workers do not group"):
                _WorkerGrouping(state, scope, builder).apply()


class _WorkerGrouping(Aggregation):
    """Builds the SQL that each worker runs on its range, and the edits that combine the results."""

    def apply(self) -> None:
        self._check_shape()
        self._check_portable()
        self._keys = self._key_nodes()
        self._partials: list[str] = []
        for call in self._calls():
            self._add_call(call)
        builder = self._builder
        names = [quote(field.name) for field in builder.row.fields]
        row = f"unnest(first(struct_pack({', '.join(f'{n} := {n}' for n in names)})))"
        partials = (f"{sql} AS {PART}{number}" for number, sql in enumerate(self._partials))
        alias = quote(builder.source.node.alias_or_name)
        sql = f"SELECT {', '.join([row, *partials])} FROM {PART} AS {alias}"
        if where := self._scope.select.args.get("where"):
            self._columns_in(where.this)
            sql += f" WHERE {self._text.of(where.this)}"
            self._edits.append(Edit(self._span(where.this), "TRUE"))
        if keys := [key for key in self._keys if self._columns_in(key) and self._span(key)]:
            sql += f" GROUP BY {', '.join(map(self._text.of, keys))}"
        builder.reduction = f"{sql} HAVING count(*) > 0"
        builder.output = builder.row, select_list(builder.row)
        self._state.edits += self._edits

    def _check_portable(self) -> None:
        where = self._scope.select.args.get("where")
        for node in [*self._nodes(), *(where.walk() if where else ())]:
            if self._names.is_volatile(node) or self._names.is_momentary(node):
                raise Unpushable(f"{self._text.of(node)} would differ between them")
            if isinstance(node, exp.Query | exp.Collate | exp.Columns | exp.PositionalColumn):
                raise Unpushable("it has a subquery, a collation or a choice of columns")

    def _add_call(self, node: Node) -> None:
        call = node.this if isinstance(node, exp.Filter) else node
        name, text = self._text.function_name(call), self._text.of(node)
        if name not in _PARTS or not (
            has_only(call, "this", "big_int") and text.lower().startswith(name)
        ):
            raise Unpushable(f"{name} is not made of partial results")
        if isinstance(call.this, exp.Distinct):
            test = [node.expression.this] if isinstance(node, exp.Filter) else []
            self._keys += [*call.this.expressions, *test]
            return
        self._columns_in(node)
        functions, combination = _PARTS[name]
        columns = [f"{PART}{len(self._partials) + number}" for number in range(len(functions))]
        self._partials += [function + text[len(name) :] for function in functions]
        self._edits.append(Edit(self._span(node), f"({combination.format(*columns)})"))

    def _span(self, node: Node) -> Span:
        if (span := self._text.span(node)) is None:
            raise Unpushable("a part of it cannot be found in the query's text")
        return span

    def _columns_in(self, node: Node) -> list[ColumnRef]:
        mentions = [n for n in node.walk(prune=lambda n: bool(name_of(n))) if name_of(n)]
        found = [self._to_expr(n) for n in mentions if not self._text.parameter(n.unnest())]
        own = [c for c in found if isinstance(c, ColumnRef) and c.ref == self._builder.number]
        if len(own) < len(found) or _hides_names(node):
            raise Unpushable(f"{self._text.of(node)} is not made of stored fields")
        return own


def _hides_names(node: Node) -> bool:
    """sqlglot takes some columns for other things, such as the subject of a method call."""
    parts = node.walk(prune=lambda inner: bool(name_of(inner)))
    return any(
        isinstance(part, exp.Identifier | exp.Lambda | exp.Dot) and not name_of(part)
        for part in parts
    )
