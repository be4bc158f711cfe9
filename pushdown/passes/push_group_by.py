"""Groups a table's documents in MongoDB, below the joins and subqueries on their way to GROUP BY.

The keys determine all that the query reads of the table, apart from the aggregate calls that
MongoDB computes in part. Each group then stands in for its documents as one row. So the user's SQL
stays as written, except for those calls, and parts of a collection can be grouped apart.
"""

from dataclasses import replace

from sqlglot import exp

from mongosql import schema
from mongosql.capabilities import WHOLE_PIPELINES
from mongosql.pushdown.aggregation import Aggregation
from mongosql.pushdown.analysis.column_names import (
    is_named,
    is_plain_star,
    name_of,
    picks_columns,
    qualifier_of,
)
from mongosql.pushdown.analysis.expressions import (
    ColumnRef,
    Element,
    Expr,
    FunctionCall,
    Reach,
    Unpushable,
    columns,
    walk,
)
from mongosql.pushdown.analysis.from_items import NOT_FOUND
from mongosql.pushdown.analysis.inputs import Inputs, Term
from mongosql.pushdown.analysis.routes import Route, routes_to
from mongosql.pushdown.analysis.scopes import FromItem, SelectScope, has_only
from mongosql.pushdown.cost.model import SMALL
from mongosql.pushdown.mql.accumulators import Accumulators
from mongosql.pushdown.mql.expression_translator import ExpressionTranslator
from mongosql.pushdown.mql.group_keys import GroupKeys
from mongosql.pushdown.mql.match import Match, all_of, any_of
from mongosql.pushdown.passes.join_order import JoinEstimator
from mongosql.pushdown.passes.push_filters import tests_of_elements
from mongosql.pushdown.plan import FAULT
from mongosql.pushdown.planner_state import PlannerState, SharedScan
from mongosql.pushdown.statistics import Document
from mongosql.schema import Field
from mongosql.sql.edits import Edit, insertion
from mongosql.sql.parsed_sql import Node, split_conjuncts
from mongosql.sql.text import quote

MAX_REPEATED = 10**7  # documents whose groups DuckDB may turn into rows again

# The aggregates for which it does not matter in what order the rows come, or also how often.
_IGNORE_REPEATS = ("min", "max", "bool_and", "bool_or", "bit_and", "bit_or")
_IGNORE_ORDER = (
    *("count", "sum", "avg", "mean", "count_if", "countif", "median", "histogram", "corr"),
    *("quantile", "quantile_cont", "quantile_disc", "stddev", "stddev_pop", "stddev_samp"),
    *("variance", "var_pop", "var_samp", *_IGNORE_REPEATS),
)


def push_group_by(state: PlannerState) -> None:
    names = state.query.names
    for scope in state.query.scopes:
        if not (scope.has("distinct") or names.is_aggregation(scope)):
            continue
        for route, passing in _candidates(state, scope):
            with state.builders[route.ref].trying("DuckDB groups"):
                _ServerGrouping(state, scope, route).push(passing)
                break


def _candidates(state: PlannerState, scope: SelectScope) -> list[tuple[Route, float]]:
    """The tables that may be worth grouping, each with its documents, the most first."""
    found = []
    for route in routes_to(scope, state.query.names):
        builder = state.builders[route.ref]
        if not (builder.table.traits.runs_pipelines and builder.is_filter_only):
            continue
        passing = builder.passing
        if state.mode == "auto" and not state.sole_builder(scope):
            if passing > SMALL and state.builders[1:]:  # Join keys may narrow it.
                others = [other for other in state.builders if other is not builder]
                share = JoinEstimator(state).of(SharedScan([builder]), others).selectivity
                passing = builder.costs.documents * share
            if passing <= SMALL or not builder.costs.may_gain_by_computing(builder.row, passing):
                continue
        found.append((route, passing))
    return sorted(found, key=lambda pair: -pair[1])


class _ServerGrouping(Aggregation):
    """Builds the stages for one table, and the edits that make DuckDB combine its groups."""

    def __init__(self, state: PlannerState, scope: SelectScope, route: Route) -> None:
        builder = state.builders[route.ref]
        super().__init__(state, scope, builder)
        self._route = route
        self._inputs = Inputs(state.query, route)
        self._others: list[Term] = []  # What multiplies or drops rows on the way.
        self._unwound = self._find_unnests()
        self._keys = GroupKeys(self._inputs, route.ref, state.constants, self._new_translator)
        self._accumulators = Accumulators(self._keys.translator, route.ref)
        self._element_filter = self._filter_elements()
        self._totals: dict[int, str] = {}
        self._repeats = False  # DuckDB makes a row of each document again.

    def _new_translator(self) -> ExpressionTranslator:
        table = self._builder.table
        collated = self._builder.collated
        return ExpressionTranslator(
            self._state.constants, table, collated, self._unwound, only_reads=True
        )

    def _find_unnests(self) -> list[Element]:
        """The table's arrays that the route unnests, the outer ones first."""
        found: list[ColumnRef] = []
        for scope, own in zip(self._route.scopes, self._route.sources, strict=True):
            for source in (source for source in scope.sources if source is not own):
                item = self._names.unnested(source) if source.unnested else None
                if not (isinstance(item, ColumnRef) and item.ref == self._route.ref):
                    self._others += self._lateral_terms(source)
                elif scope.reach.get(source) is not Reach.FULL or _is_numbered(source):
                    raise Unpushable("its UNNEST counts the elements, or keeps an empty array")
                else:
                    found.append(item)
            calls = self._names.unnesting_nodes(scope) if scope is not self._scope else []
            listed = self._names.unnested_item(scope, calls[0]) if len(calls) == 1 else None
            if listed and listed.ref == self._route.ref:
                found.append(listed)
            else:
                self._others += [Term(each, scope) for each in calls]
        if found and not self._route.is_inner:
            raise Unpushable("an outer join may keep a row that has no element")
        return [item.element for item in found if item.element]

    def _filter_elements(self) -> Document:
        """A filter for the unwound elements. DuckDB tests those that pass it again."""
        state = self._state
        builder = self._builder
        matches = [
            replace(state.filter_translator(builder), element=element).match(
                state.query.conditions[c]
            )
            for element, conjuncts in tests_of_elements(state, builder).items()
            if element in self._unwound and not element.item.type.decoding.skips
            for c in conjuncts
        ]
        return builder.other_types.widen(all_of(matches).filter)

    def _lateral_terms(self, source: FromItem) -> list[Term]:
        if source.ref is not None:
            return []
        parts = (part for part in source.node.iter_expressions() if part.arg_key != "joins")
        return [Term(part, source.scope, self._names.visible_before(source)) for part in parts]

    def push(self, passing: float) -> None:
        self._check_shape()
        inner = (node for scope in self._route.scopes for node in scope.select.walk())
        if any(map(self._names.is_volatile, inner)):
            raise Unpushable("it has a function that needs every row")
        calls = self._calls()
        for key in self._key_nodes():
            self._keys.cover(Term(key, self._scope))
        for call in calls:
            self._add_call(call)
        has_filter_values = self._cover_the_route()
        self._check_uses(calls)
        if self._repeats and passing > MAX_REPEATED:
            raise Unpushable("an aggregate needs too many of its rows")
        count = self._accumulators.add("count", [], None)[1] if self._repeats else None
        stages = self._stages(passing)
        self._pass_partials_on()
        self._builder.output = self._output(count)
        self._builder.stages += stages
        self._builder.notes.append("MongoDB groups, and DuckDB combines its groups")
        self._state.edits += self._edits
        self._state.totals |= self._totals
        self._state.has_filter_values |= has_filter_values or bool(self._element_filter)

    def _stages(self, passing: float) -> list[Document]:
        builder = self._builder
        keys = self._keys
        group = {"_id": keys.keys or None, **keys.firsts, **self._accumulators.fields}
        if fault := keys.translator.fault():
            group[FAULT] = {"$max": fault}
        stages: list[Document] = [{"$unwind": f"${each.array.key}"} for each in self._unwound]
        if self._element_filter:
            stages.append({"$match": self._element_filter})
        stages.append({"$group": group})
        builder.require(stages)
        # A bare count moves nothing, and the server has quick ways to it.
        if keys.keys or self._unwound or self._accumulators.does_more_than_count:
            self._state.weigh(builder, stages, passing)
        if builder.capabilities.has(WHOLE_PIPELINES) and (having := self._having()):
            stages.append({"$match": any_of([having, Match({FAULT: {"$eq": True}})]).filter})
            builder.divisible = False
        return stages

    def _output(self, count: ColumnRef | None) -> tuple[schema.Type, str]:
        """With a count, each group is repeated. Only its first row has the partial results."""
        fields, select = self._keys.columns(self._builder.row, self._unwound)
        partials = self._accumulators.partials
        for field in partials:
            value = f"{quote(field.name)}::{field.type.sql}"
            select.append(f"{f'unnest([{value}])' if count else value} AS {quote(field.name)}")
        if count:
            select.append(f"unnest(range({quote(count.key)})) AS __repeat")
        fault = Field(FAULT, (FAULT,), schema.BOOLEAN)
        return schema.struct([*fields, *partials, fault]), ", ".join(select)

    def _add_call(self, node: Node) -> None:
        call = node.this if isinstance(node, exp.Filter) else node
        name = self._text.function_name(call)
        is_distinct = isinstance(call.this, exp.Distinct)
        try:
            if is_distinct:
                raise Unpushable(f"{name} is DuckDB's")
            self._add_partial(name, call, node)
        except Unpushable:
            if name not in _IGNORE_ORDER:
                raise
            is_single = len(list(call.iter_expressions())) == 1  # max(x, 2) lists two values.
            self._repeats |= not (is_distinct or (name in _IGNORE_REPEATS and is_single))
            self._same_groups = False
            for part in self._inputs.parts(Term(node, self._scope)):
                assert isinstance(part, Term)
                self._keys.cover(part)

    def _add_partial(self, name: str, call: Node, node: Node) -> None:
        span = self._text.span(node)
        operands = list(call.iter_expressions())
        is_plain = has_only(call, "this", "expression", "big_int") and not isinstance(
            call.this, str
        )
        if span is None or not is_plain:
            raise Unpushable(f"{name} is DuckDB's")
        arguments = [self._own_expr(each) for each in operands if not is_plain_star(each)]
        test = self._own_expr(node.expression.this) if isinstance(node, exp.Filter) else None
        is_strict = arguments and all(isinstance(each, ColumnRef) for each in arguments)
        if not (self._route.is_inner or (is_strict and not test)):
            raise Unpushable("an outer join adds rows of NULLs")
        Accumulators(self._new_translator(), self._route.ref).add(name, arguments, test)
        sql, total = self._accumulators.add(name, arguments, test)
        self._edits.append(Edit(span, f"({sql})"))
        if total:
            self._to_expr.known.append((self._text.syntax(node), total))
            self._totals[id(node)] = total.key

    def _own_expr(self, node: Node) -> Expr:
        expr = self._to_expr(node)
        if any(column.ref != self._builder.number for column in columns(expr)):
            raise Unpushable("an aggregate depends on another table")
        return expr

    def _cover_the_route(self) -> bool:
        """Adds keys for the joins and for DuckDB's filters. Returns whether it computes any."""
        state = self._state
        builder = self._builder
        keys = self._keys
        keys.has_computed = False
        for conjunct in self._route.conjuncts:
            if conjunct.using:
                for side in (conjunct.using, conjunct.joined):
                    visible = {source: conjunct.reach[source] for source in side}
                    found = self._names.resolve((conjunct.condition.name,), conjunct.scope, visible)
                    if not (found and isinstance(found[1], ColumnRef)):
                        raise Unpushable("a key of its join is not a stored field")
                    if found[1].ref == builder.number:
                        keys.add_column(found[1])
            elif conjunct not in state.exact:
                keys.cover(Term.of(conjunct))
            elif conjunct in builder.matches and self._text.span(conjunct.condition) is None:
                raise Unpushable("a filter cannot be taken out of the query's text")
        for term in self._others:
            keys.cover(term)
        # The columns that MongoDB has tested are not sent, so it must check their types.
        exact = (
            each for each in builder.matches if each in state.exact and builder.matches[each].filter
        )
        tested = (column for each in exact for column in columns(state.query.conditions[each]))
        keys.translator.expect_to_fit([c for c in tested if c.ref == builder.number])
        return keys.has_computed

    def _check_uses(self, calls: list[Node]) -> None:
        """Columns that no group carries become NULL, so none may be used outside an aggregate."""
        inside = {id(node) for call in calls for node in call.walk()}
        for node in self._nodes():
            if id(node) in inside or not name_of(node) or name_of(node.parent or node):
                continue
            after = node.find_ancestor(exp.Order, exp.Having, exp.Select)
            if self._is_alias(node) and after and after.parent is self._scope.select:
                continue
            column = self._names.column(node, self._scope)
            if column and column.ref == self._route.ref and column.names not in self._keys.carried:
                raise Unpushable(f"{self._text.of(node)} is not among its keys")

    def _pass_partials_on(self) -> None:
        """Adds the partial results to the select list of each subquery on the route."""
        names = "".join(f", {quote(field.name)}" for field in self._accumulators.partials)
        for source, reader in zip(self._route.sources, self._route.sources[1:], strict=False):
            items: list[Node] = source.scope.select.expressions
            stars = [item for item in items if any(map(picks_columns, item.walk()))]
            if stars and (reader.column_names or not all(item.is_star for item in stars)):
                raise Unpushable("a subquery picks its columns by a pattern or a position")
            if names and not any(is_named(source, qualifier_of(star)) for star in stars):
                self._edits.append(insertion(self._end_of(items[-1]), names))

    def _end_of(self, item: Node) -> int:
        alias = item.args["alias"].meta if isinstance(item, exp.Alias) else {}
        value = self._text.span(item.unalias())
        if value is None and "end" not in alias:
            raise Unpushable(NOT_FOUND)
        return max(alias.get("end", -1) + 1, value.end if value else 0)

    def _having(self) -> Match | None:
        having = self._scope.select.args.get("having")
        is_whole = self._state.sole_builder(self._scope) and self._keys.are_exact
        # Without keys, SQL makes a group even of no rows.
        if not (having and self._keys.keys and self._same_groups and is_whole):
            return None
        totals = {total for _, total in self._to_expr.known}
        conditions = replace(self._state.filter_translator(self._builder), collated=False)
        parsed = map(self._text.conjunct, split_conjuncts(having.this))
        exprs = [
            expr
            for expr in map(self._to_expr.of, parsed)
            if totals.issuperset(columns(expr))
            # IS NULL is unsafe, since MongoDB's sum of nothing is 0.
            if not any(isinstance(e, FunctionCall) and e.name == "is_null" for e in walk(expr))
        ]
        match = conditions.match(FunctionCall("and", tuple(exprs)))
        return match if match.filter else None


def _is_numbered(source: FromItem) -> bool:
    assert source.unnested
    return bool(source.unnested.parent and source.unnested.parent.args.get("offset"))
