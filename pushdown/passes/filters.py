"""Give each conjunct of WHERE and ON to the scans that it can narrow."""

from collections.abc import Mapping
from dataclasses import replace

from mongosql.pushdown.analysis.expressions import (
    ColumnRef,
    Expr,
    FunctionCall,
    Reach,
    columns,
    substitute,
)
from mongosql.pushdown.analysis.scopes import Conjunct
from mongosql.pushdown.cost import model
from mongosql.pushdown.mql.match import Match
from mongosql.pushdown.mql.other_types import OtherTypes
from mongosql.pushdown.plan import PushedFilter
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.pushdown.statistics import Verdict
from mongosql.schema import BsonType, Type, dotted


def choose_collation(state: PlannerState) -> None:
    """SQL compares strings as the simple collation does, but that cannot use a collated index."""
    for builder in state.builders:
        if not builder.table.collated:
            continue
        exprs = state.query.conditions.values()
        equated = [
            c for t in exprs if _is_equality(t) for c in columns(t) if c.ref == builder.number
        ]
        equated += [target for _, target in state.query.links if target.ref == builder.number]
        keys = [dotted(column.path) for column in equated if BsonType.STRING in column.type.holds]
        builder.collated = builder.table.keeps_collation or any(
            builder.costs.indexes is None or builder.costs.indexes_on(key) for key in keys if key
        )


def _is_equality(expr: Expr) -> bool:
    return isinstance(expr, FunctionCall) and expr.name in ("=", "in", "any")


def push_filters(state: PlannerState) -> None:
    for conjunct, expr in state.query.conditions.items():
        builders = _concerned(state, conjunct, expr)
        for builder in builders:
            builder.matches[conjunct] = _match(state, builder, expr)
        if len(builders) == 1 and not builders[0].matches[conjunct].doubt:
            state.exact.add(conjunct)


def _concerned(state: PlannerState, conjunct: Conjunct, expr: Expr) -> list[ScanBuilder]:
    refs = {column.ref for column in columns(expr)}
    own = {source.ref for source in conjunct.reach}
    if refs:
        # What a subquery says of an outer table is not about that table's scan.
        outer = {c.ref for c in columns(expr) if c.reach is Reach.NONE and c.ref not in own}
        refs = refs - outer or refs
    else:
        refs = {d.number for d in state.builders if conjunct.reach.get(d.source) is Reach.FULL}
        refs = refs & state.query.subjects(conjunct) or refs
    return [builder for builder in state.builders if builder.number in refs]


def _match(state: PlannerState, builder: ScanBuilder, expr: Expr) -> Match:
    table = builder.table
    match = state.conditions(builder, state.compute and table.traits.runs_pipelines).match(expr)
    if (verdict := state.stats.verdict(table, match.filter)) is Verdict.NO:
        return Match({}, match.doubt or "the table cannot apply it")
    if verdict is Verdict.SUPERSET:
        return match.doubting("the table applies it only in part")
    if state.mode == "max" or not (match.uses("$expr") or match.uses("$regex")):
        return match
    costs, computed = builder.costs, match.uses("$expr")
    # An expression is slow, and so is a pattern for how little it saves when most documents pass.
    doubtful = computed or (costs.documents > model.SMALL and costs.share(match.filter) > 0.5)
    why = doubtful and costs.reason_not_to_push(builder.row, {}, [{"$match": match.filter}])
    if not why:
        return match
    return Match(state.conditions(builder).match(expr).filter if computed else {}, why)


def admit_other_types(state: PlannerState) -> None:
    """Find the tested fields whose types are a guess. Their filters are widened when sent."""
    query = state.query
    tested = [column for expr in query.conditions.values() for column in columns(expr)]
    tested += [target for _, target in query.links]
    for builder in state.builders:
        own = [c for c in tested if c.ref == builder.number and (c.type.unseen or c.type.casts)]
        # An array and its elements have one path, and it is the elements that are compared.
        own.sort(key=lambda column: (bool(column.array), column.type.casts))
        types = {key: column.type for column in own if (key := dotted(column.path))}
        if not types:
            continue
        for key in _fixed_by_partial_indexes(builder, types):
            del types[key]
            builder.notes.append(f"other types of {key} are not looked for, to use a partial index")
        listed = builder.costs.indexes is not None
        unindexed = frozenset(key for key in types if listed and not builder.costs.indexes_on(key))
        builder.other_types = OtherTypes(types, builder.table.casts, unindexed)


def _fixed_by_partial_indexes(builder: ScanBuilder, types: Mapping[str, Type]) -> list[str]:
    """MongoDB uses a partial index only for a filter that passes nothing outside of it."""
    needed = [
        index
        for index in builder.costs.indexes or ()
        if index.keys[0] in types
        and all(i.partial for i in builder.costs.indexes_on(index.keys[0]))
    ]
    return [key for key in types if any(key in index.partial for index in needed)]


def carry_constants(state: PlannerState) -> None:
    """With `a.x = b.y`, what is asked of `a.x` can be asked of `b.y`."""
    query = state.query
    for conjunct, expr in query.conditions.items():
        subjects = set(columns(expr))
        if len(subjects) != 1:
            continue
        [subject] = subjects
        if subject.array or not state.builders[subject.ref].matches.get(conjunct, Match({})).filter:
            continue
        reached = [subject]
        for known in reached:
            for source, target in query.links:
                if source == known and target not in reached and source.type.sql == target.type.sql:
                    reached.append(target)
                    _carry(state, conjunct, expr, target)


def _carry(state: PlannerState, conjunct: Conjunct, expr: Expr, target: ColumnRef) -> None:
    builder = state.builders[target.ref]
    moved = substitute(expr, lambda _: replace(target, reach=Reach.FULL))
    match = state.conditions(builder).match(moved)
    if match.filter and state.stats.verdict(builder.table, match.filter) is not Verdict.NO:
        sql, why = state.query.text.of(conjunct.condition), f"carried to {'.'.join(target.names)}"
        builder.carried.append((PushedFilter(sql, Verdict.SUPERSET, why), match))
