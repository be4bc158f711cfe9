"""Copies filters across join equalities: `a.x = b.y AND a.x > 5` also filters `b.y > 5`."""

from dataclasses import replace

from mongosql.pushdown.analysis.expressions import (
    ColumnRef,
    Expr,
    Reach,
    columns,
    substitute,
)
from mongosql.pushdown.analysis.scopes import Conjunct
from mongosql.pushdown.mql.match import Match
from mongosql.pushdown.plan import PushedFilter
from mongosql.pushdown.planner_state import PlannerState, PropagatedFilter, ScanBuilder
from mongosql.pushdown.statistics import Verdict


def propagate_filters(state: PlannerState) -> None:
    query = state.query
    for first, second in query.same_documents:
        for conjunct in state.builders[first].matches:
            _copy(state, conjunct, first, second)
    for conjunct, expr in query.conditions.items():
        subjects = set(columns(expr))
        if len(subjects) != 1:
            continue
        [subject] = subjects
        if subject.array or not state.builders[subject.ref].matches.get(conjunct, Match({})).filter:
            continue
        reached = [subject]
        # Another equality with the same array may be with another of its elements.
        for known in (column for column in reached if not column.array):
            for source, target in query.join_equalities:
                if source == known and target not in reached and source.type.sql == target.type.sql:
                    reached.append(target)
                    _propagate(state, conjunct, expr, target)


def _copy(state: PlannerState, conjunct: Conjunct, source: int, target: int) -> None:
    """A child table and its parent read the same documents."""
    expr = state.query.conditions[conjunct]
    if all(c.ref == source and c.reach is Reach.FULL and not c.element for c in columns(expr)):
        moved = substitute(expr, lambda column: replace(column, ref=target))
        _add(state, conjunct, moved, state.builders[target], "_id")


def _propagate(state: PlannerState, conjunct: Conjunct, expr: Expr, target: ColumnRef) -> None:
    moved = substitute(expr, lambda _: replace(target, reach=Reach.FULL))
    _add(state, conjunct, moved, state.builders[target.ref], ".".join(target.names))


def _add(
    state: PlannerState, conjunct: Conjunct, moved: Expr, builder: ScanBuilder, by: str
) -> None:
    match = state.filter_translator(builder).match(moved)
    if match.filter and state.stats.verdict(builder.table, match.filter) is not Verdict.NO:
        sql = state.query.text.of(conjunct.condition)
        why = f"carried to {by}"
        report = PushedFilter(sql, Verdict.SUPERSET, why)
        builder.propagated.append(PropagatedFilter(moved, match, report))
