"""Pushes each conjunct of WHERE and ON into the scans that it can narrow."""

from mongosql.pushdown.analysis.expressions import (
    EXISTS,
    Element,
    Expr,
    Reach,
    Unpushable,
    both,
    call,
    columns,
)
from mongosql.pushdown.analysis.scopes import Conjunct
from mongosql.pushdown.cost import model
from mongosql.pushdown.mql.filter_translator import ELEMENTS
from mongosql.pushdown.mql.match import Match, operators
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.pushdown.statistics import Verdict


def push_filters(state: PlannerState) -> None:
    for conjunct, expr in state.query.conditions.items():
        builders = _affected_scans(state, conjunct, expr)
        for builder in builders:
            builder.matches[conjunct] = _match(state, builder, expr)
        if len(builders) == 1 and not builders[0].matches[conjunct].why_inexact:
            state.exact.add(conjunct)
    for builder in state.builders:
        for element, conjuncts in tests_of_elements(state, builder).items():
            _push_together(state, builder, element, conjuncts)


def tests_of_elements(state: PlannerState, builder: ScanBuilder) -> dict[Element, list[Conjunct]]:
    """The conjuncts that each element of an UNNEST must pass, and that test nothing else."""
    found: dict[Element, list[Conjunct]] = {}
    for conjunct in builder.matches:
        tested = list(columns(state.query.conditions[conjunct]))
        if not (tested and all(c.element and c.reach is Reach.FULL for c in tested)):
            continue
        [outermost, *others] = {column.elements[0] for column in tested}
        if not others and outermost.use in state.query.unnests:
            found.setdefault(outermost, []).append(conjunct)
    return found


def _push_together(
    state: PlannerState, builder: ScanBuilder, element: Element, conjuncts: list[Conjunct]
) -> None:
    """One element must pass them all, which a compound multikey index can make use of."""
    test = both(*(state.query.conditions[conjunct] for conjunct in conjuncts))
    match = state.filter_translator(builder).match(call(EXISTS, element.item, test))
    is_applied = state.stats.verdict(builder.table, match.filter) is not Verdict.NO
    if match.filter and is_applied and not builder.capabilities.lacking(match.filter):
        builder.matches |= dict.fromkeys(conjuncts, Match(match.filter, ELEMENTS))


def _affected_scans(state: PlannerState, conjunct: Conjunct, expr: Expr) -> list[ScanBuilder]:
    refs = {column.ref for column in columns(expr)}
    own = {source.ref for source in conjunct.reach}
    if refs:
        # What a subquery says of an outer table is not about that table's scan.
        outer = {c.ref for c in columns(expr) if c.reach is Reach.NONE and c.ref not in own}
        refs = refs - outer or refs
    else:
        refs = {b.number for b in state.builders if conjunct.reach.get(b.source) is Reach.FULL}
        refs = refs & state.query.subjects(conjunct) or refs
    return [builder for builder in state.builders if builder.number in refs]


def _match(state: PlannerState, builder: ScanBuilder, expr: Expr) -> Match:
    if not state.query.read_in_two_ways.isdisjoint((c.ref, c.path) for c in columns(expr)):
        return Match({}, "two columns read the field as different types")
    table = builder.table
    compute = state.compute and table.traits.runs_pipelines
    match = state.filter_translator(builder, compute).match(expr)
    try:
        builder.require(match.filter)
    except Unpushable as refusal:
        plain = state.filter_translator(builder).match(expr).filter
        return Match({} if builder.capabilities.lacking(plain) else plain, str(refusal))
    if (verdict := state.stats.verdict(table, match.filter)) is Verdict.NO:
        return Match({}, match.why_inexact or "the table cannot apply it")
    if verdict is Verdict.SUPERSET:
        return match.inexact("the table applies it only in part")
    if state.mode == "max" or not (slow := operators(match.filter) & {"$expr", "$regex"}):
        return match
    costs = builder.costs
    computed = "$expr" in slow
    # An expression is slow, and so is a pattern for how little it saves when most documents pass.
    may_cost_more = computed or (
        costs.documents > model.SMALL and costs.selectivity(match.filter) > 0.5
    )
    try:
        if may_cost_more:
            costs.weigh(builder.row, costs.documents, [{"$match": match.filter}], cursors=1)
    except Unpushable as refusal:
        plain = state.filter_translator(builder).match(expr).filter if computed else {}
        return Match(plain, str(refusal))
    return match
