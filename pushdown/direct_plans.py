"""Finds the plans whose result can be made from the scans' rows without DuckDB."""

from dataclasses import replace

from sqlglot import exp

from mongosql.pushdown.analysis.column_names import is_named, is_plain_star, name_of, qualifier_of
from mongosql.pushdown.analysis.expressions import (
    QUANTIFIERS,
    ColumnRef,
    Constant,
    Expr,
    FunctionCall,
    Unpushable,
)
from mongosql.pushdown.analysis.scopes import Conjunct, FromItem, SelectScope, has_only
from mongosql.pushdown.cost.model import SMALL_COLLECTION
from mongosql.pushdown.plan import KEY_TYPES, JoinStep, Plan, RuntimeFilter
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.schema import ZONED
from mongosql.sql.text import fold

# Arrow orders these as SQL does, except for NaN.
_SORT_TYPES = (*KEY_TYPES, "TIMESTAMP", ZONED, "BOOLEAN", "DOUBLE")


def with_direct_result(plan: Plan, state: PlannerState) -> Plan:
    """The plan with its result's columns, if its rows are those of one scan or of simple joins."""
    plan = replace(plan, repeatable=_is_repeatable(state))
    if not (scope := state.query.top):
        return plan
    if totals := _totals(state, scope):
        return replace(plan, totals=totals)
    joins = _join_steps(state, scope)
    selected = _selected_columns(state, scope) if joins or _is_only_a_scan(state, scope) else []
    if not selected or (order := _sort_keys(state, scope, selected)) is None:
        return plan
    limit = None
    if scope.has("limit") and (joins or order):
        try:
            limit = state.row_count(scope, scope.select.args["limit"])
        except Unpushable:
            return plan
    columns = tuple(column for _, column in selected)
    return replace(plan, direct=columns, joins=joins, order=order, limit=limit)


def _totals(state: PlannerState, scope: SelectScope) -> tuple[str, ...]:
    is_plain = has_only(scope.select, "expressions", "from_", "where")
    if not (is_plain and state.sole_builder(scope)) or state.builders[1:]:
        return ()
    totals = tuple(state.totals.get(id(item.unalias()), "") for item in scope.select.expressions)
    return totals if all(totals) else ()


def _is_only_a_scan(state: PlannerState, scope: SelectScope) -> bool:
    builder = None if state.mode == "off" else state.sole_builder(scope)
    if state.mode != "off" and (behind := state.scan_behind(scope, "order", "limit")):
        # Only this SELECT may have a limit, so the scan's is its own.
        builder = builder or (None if behind.output else behind)
    if state.copied and [source.ref for source in scope.sources] == [0] and not scope.has("where"):
        builder = state.builders[0]
    if not builder or len(state.builders) != 1:
        return False
    paged = builder.limited and builder.applies_offset and not scope.has("order")
    is_ordered = builder.limited or (scope.has("order") and not builder.output)
    clauses = ("limit", "offset") if paged else ("limit", "order") if is_ordered else ()
    is_offset_left = builder.limited and not (paged or scope.has("order"))
    return not is_offset_left and state.query.names.preserves_rows(scope, *clauses)


def _selected_columns(state: PlannerState, scope: SelectScope) -> list[tuple[str, ColumnRef]]:
    """The select list with its names, if it has only stored columns and plain stars."""
    found: list[tuple[str, ColumnRef]] = []
    for item in scope.select.expressions:
        qualifier = qualifier_of(item)
        starred = [s for s in scope.sources if is_plain_star(item) and is_named(s, qualifier)]
        if starred and (len(starred) == 1 or not qualifier):
            for source in starred:
                if not (columns := _columns_of(state, source)):
                    return []
                found += columns
        elif column := state.query.names.column(item.unalias(), scope):
            found.append((item.alias or (name_of(item) or column.names)[-1], column))
        else:
            return []
    return found


def _columns_of(state: PlannerState, source: FromItem) -> list[tuple[str, ColumnRef]]:
    if source.column_names:
        return []
    if (ref := source.ref) is None:
        return _selected_columns(state, source.inner) if source.inner else []
    fields = state.builders[ref].table.row.fields
    return [(f.name, ColumnRef(ref, (f.name,), f.path, f.type)) for f in fields]


def _is_repeatable(state: PlannerState) -> bool:
    """Whether the scans are lookups, which other parameters change only in their filters."""
    if (
        state.has_filter_values
        or state.query.folds_the_time
        or any(b.limited and b.source.scope.has("offset") for b in state.builders)
    ):
        return False  # Whether the server may apply an offset depends on the filter's values.
    if len(state.scans) != len(state.builders) or state.query.unplanned:
        return False
    is_lookup = [_is_lookup(state, builder) for builder in state.builders]
    return any(is_lookup) and all(
        builder.table.traits.runs_pipelines
        and not builder.table.traits.is_stream
        and all(_has_plain_keys(state, sent) for sent in builder.runtime_filters)
        and not (builder.reduction or builder.fills_vectors)
        and not any("$sample" in stage for stage in builder.stages)
        and (own or builder.costs.documents <= SMALL_COLLECTION)
        for builder, own in zip(state.builders, is_lookup, strict=True)
    )


def _has_plain_keys(state: PlannerState, sent: RuntimeFilter) -> bool:
    source = state.builders[sent.source.ref]
    return sent.has_plain_keys and not any("$group" in stage for stage in source.stages)


def _is_lookup(state: PlannerState, builder: ScanBuilder) -> bool:
    tests = [state.query.conditions[c] for c, match in builder.matches.items() if match.filter]
    tests += [each.condition for each in builder.propagated]
    keys = [*filter(None, map(_looked_up, tests)), *(f.target.key for f in builder.runtime_filters)]
    return bool(builder.top_n) or any(builder.costs.indexes_on(k) or k == "_id" for k in keys)


def _looked_up(expr: Expr) -> str | None:
    match expr:
        case FunctionCall(
            "=" | "in" | "between" | "<" | "<=" | ">" | ">=",
            (ColumnRef() as column, Constant(), *_),
        ):
            return column.key
        case FunctionCall("=", (Constant(), ColumnRef() as column)):
            return column.key
        case FunctionCall(name, (_, test, *_)) if name in QUANTIFIERS:
            return _looked_up(test)
        case FunctionCall("and", (first, *_)):
            return _looked_up(first)
    return None


def _join_steps(state: PlannerState, scope: SelectScope) -> tuple[JoinStep, ...]:
    """The query as inner and left joins on one equality each, if MongoDB does all else."""
    if state.mode == "off" or not state.query.names.preserves_rows(scope, "order", "limit"):
        return ()
    numbers, joins = list(range(len(state.builders))), scope.select.args.get("joins") or []
    if [source.ref for source in scope.sources] != numbers or len(state.scans) != len(numbers):
        return ()
    equalities = [conjunct for conjunct in scope.conjuncts if conjunct not in state.exact]
    if not len(joins) == len(equalities) == len(numbers) - 1 or not all(map(_is_plain, joins)):
        return ()
    found = filter(None, (_join_step(state, joins, equality) for equality in equalities))
    steps = tuple(sorted(found, key=lambda step: step.right.ref))
    return steps if [step.right.ref for step in steps] == numbers[1:] else ()


def _is_plain(join: exp.Join) -> bool:
    is_known = join.side in ("", "LEFT") and join.kind in ("", "INNER", "OUTER", "CROSS")
    return is_known and has_only(join, "this", "on", "side", "kind")


def _join_step(state: PlannerState, joins: list[exp.Join], equality: Conjunct) -> JoinStep | None:
    match state.query.conditions.get(equality):
        case FunctionCall("=", (ColumnRef() as first, ColumnRef() as second)):
            left, right = sorted((first, second), key=lambda column: column.ref)
        case _:
            return None
    if left.element or right.element:
        return None
    if left.ref == right.ref or left.type.name not in KEY_TYPES or left.type.sql != right.type.sql:
        return None
    join, written_in = joins[right.ref - 1], equality.condition.find_ancestor(exp.Join)
    is_outer = bool(join.side)
    if written_in is not join and (is_outer or (written_in and written_in.side)):
        return None
    return JoinStep(left, right, is_outer)


def _sort_keys(
    state: PlannerState, scope: SelectScope, selected: list[tuple[str, ColumnRef]]
) -> tuple[tuple[ColumnRef, bool], ...] | None:
    """Each column of ORDER BY, and whether it descends. None if it needs DuckDB."""
    keys = []
    if scope.has("order"):
        for item in scope.select.args["order"].expressions:
            # A name in the select list comes before a table's column.
            name = tuple(map(fold, name_of(item.this) or ()))
            named = {column for output, column in selected if (fold(output),) == name}
            column, *others = named or [state.query.names.column(item.this, scope)]
            is_plain = has_only(item, "this", "desc") and not others
            if not (is_plain and column and column.type.name in _SORT_TYPES):
                return None
            keys.append((column, bool(item.args.get("desc"))))
    return tuple(keys)
