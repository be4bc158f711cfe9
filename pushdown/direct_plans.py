"""Finds the plans whose result can be made from the scans' rows without DuckDB."""

from sqlglot import exp

from mongosql.pushdown.analysis.column_names import is_named, is_plain_star
from mongosql.pushdown.analysis.expressions import ColumnRef, Constant, Expr, FunctionCall
from mongosql.pushdown.analysis.scopes import Conjunct, SelectScope, has_only
from mongosql.pushdown.cost.model import SMALL_COLLECTION
from mongosql.pushdown.plan import JoinStep, RuntimeFilter, ScanColumn, SmallJoin
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold

KEY_TYPES = ("BIGINT", "INTEGER", "VARCHAR")  # Python compares these as SQL does.
_SORT_TYPES = (*KEY_TYPES, "TIMESTAMP", "BOOLEAN")  # So does Arrow. It orders NaN otherwise.


def direct_form(state: PlannerState) -> tuple[tuple[ScanColumn, ...], SmallJoin | None]:
    """The result's columns, if its rows are those of the only scan, or of the join given too."""
    if not (scope := state.query.top):
        return (), None
    join = _small_join(state, scope)
    columns = _selected_columns(state, scope) if join or _is_only_a_scan(state, scope) else []
    return tuple(columns), join if columns else None


def _is_only_a_scan(state: PlannerState, scope: SelectScope) -> bool:
    builder = None if state.mode == "off" else state.sole_builder(scope)
    if state.copied and [source.ref for source in scope.sources] == [0] and not scope.has("where"):
        builder = state.builders[0]
    if not builder or len(state.builders) != 1:
        return False
    paged = builder.limited and builder.applies_offset and not scope.has("order")
    return state.query.names.preserves_rows(scope, *(("limit", "offset") if paged else ()))


def _selected_columns(state: PlannerState, scope: SelectScope) -> list[ScanColumn]:
    """The select list, if it has only stored columns and plain stars."""
    found: list[ScanColumn] = []
    for item in scope.select.expressions:
        qualifier = tuple(part.name for part in getattr(item, "parts", ())[:-1])
        starred = [
            b for b in state.builders if is_plain_star(item) and is_named(b.source, qualifier)
        ]
        if starred and (len(starred) == 1 or not qualifier):
            found += [ScanColumn(b.number, (f.name,)) for b in starred for f in b.table.row.fields]
        elif column := state.query.names.column(item.unalias(), scope):
            found.append(ScanColumn(column.ref, column.names))
        else:
            return []
    return found


def is_repeatable(state: PlannerState) -> bool:
    """Whether the scans are lookups, which other parameters change only in their filters."""
    if state.query.folds_the_time or any(
        b.limited and b.source.scope.has("offset") for b in state.builders
    ):
        return False  # Whether the server may apply an offset depends on the filter's values.
    is_lookup = [_is_lookup(state, builder) for builder in state.builders]
    return any(is_lookup) and all(
        builder.table.traits.runs_pipelines
        and all(map(_has_plain_keys, builder.runtime_filters))
        and (own or builder.costs.documents <= SMALL_COLLECTION)
        for builder, own in zip(state.builders, is_lookup, strict=True)
    )


def _is_lookup(state: PlannerState, builder: ScanBuilder) -> bool:
    tests = [state.query.conditions[c] for c in builder.matches if c in state.exact]
    tests += [each.condition for each in builder.propagated]
    keys = [*filter(None, map(_looked_up, tests)), *(f.target.key for f in builder.runtime_filters)]
    return any(builder.costs.indexes_on(key) or key == "_id" for key in keys)


def _has_plain_keys(sent: RuntimeFilter) -> bool:
    return sent.source.type.sql == sent.type and sent.type in KEY_TYPES and not sent.source.array


def _looked_up(expr: Expr) -> str | None:
    match expr:
        case FunctionCall("=" | "in", (ColumnRef() as column, Constant(), *_)):
            return column.key
        case FunctionCall("=", (Constant(), ColumnRef() as column)):
            return column.key
    return None


def _small_join(state: PlannerState, scope: SelectScope) -> SmallJoin | None:
    """The query as inner and left joins on one equality each, if MongoDB does all else."""
    if state.mode == "off" or not state.query.names.preserves_rows(scope, "order"):
        return None
    numbers, joins = list(range(len(state.builders))), scope.select.args.get("joins") or []
    if [source.ref for source in scope.sources] != numbers or len(state.scans) != len(numbers):
        return None
    equalities = [conjunct for conjunct in scope.conjuncts if conjunct not in state.exact]
    if not 0 < len(joins) == len(equalities) == len(numbers) - 1 or not all(map(_is_plain, joins)):
        return None
    found = filter(None, (_join_step(state, joins, equality) for equality in equalities))
    steps = sorted(found, key=lambda step: step.right.ref)
    order = _sort_keys(state, scope)
    if [step.right.ref for step in steps] != numbers[1:] or order is None:
        return None
    return SmallJoin(tuple(steps), order)


def _is_plain(join: exp.Join) -> bool:
    is_known = join.side in ("", "LEFT") and join.kind in ("", "INNER", "OUTER", "CROSS")
    return is_known and has_only(join, "this", "on", "side", "kind")


def _join_step(state: PlannerState, joins: list[exp.Join], equality: Conjunct) -> JoinStep | None:
    match state.query.conditions.get(equality):
        case FunctionCall("=", (ColumnRef() as first, ColumnRef() as second)):
            left, right = sorted((first, second), key=lambda column: column.ref)
        case _:
            return None
    if left.ref == right.ref or left.type.name not in KEY_TYPES or left.type.sql != right.type.sql:
        return None
    join, written_in = joins[right.ref - 1], equality.condition.find_ancestor(exp.Join)
    is_outer = bool(join.side)
    if written_in is not join and (is_outer or (written_in and written_in.side)):
        return None
    return JoinStep(ScanColumn(left.ref, left.names), ScanColumn(right.ref, right.names), is_outer)


def _sort_keys(
    state: PlannerState, scope: SelectScope
) -> tuple[tuple[ScanColumn, bool], ...] | None:
    """Each column of ORDER BY, and whether it descends. None if it needs DuckDB."""
    items: list[Node] = scope.select.args["order"].expressions if scope.has("order") else []
    # Such a name comes before a table's column, as does the last part of `a.b`.
    renamed = {
        fold(item.output_name)
        for item in scope.select.expressions
        if not (column := state.query.names.column(item, scope)) or len(column.names) > 1
    }
    keys = []
    for item in items:
        column = (
            state.query.names.column(item.this, scope) if has_only(item, "this", "desc") else None
        )
        if not column or column.type.name not in _SORT_TYPES or fold(column.names[0]) in renamed:
            return None
        keys.append((ScanColumn(column.ref, column.names), bool(item.args.get("desc"))))
    return tuple(keys)
