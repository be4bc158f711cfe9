"""Turns the passes' decisions into a Plan: the scans, and the SQL edited to read from them."""

from collections.abc import Iterator

from sqlglot import exp

from mongosql.pushdown.analysis.column_names import is_named, name_of, picks_columns
from mongosql.pushdown.analysis.expressions import (
    Reach,
    Unpushable,
)
from mongosql.pushdown.analysis.scopes import Conjunct, table_name
from mongosql.pushdown.direct_plans import with_direct_result
from mongosql.pushdown.mql.other_types import OtherTypes, by_path
from mongosql.pushdown.plan import Plan, PushedFilter, Scan, TableReference, select_list, view_name
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder, SharedScan
from mongosql.pushdown.projection import projection, with_ids
from mongosql.pushdown.statistics import Verdict
from mongosql.sql.edits import Edit, Span, edited, insertion
from mongosql.sql.parsed_sql import ParsedSQL, name_span
from mongosql.sql.text import quote


def assemble(state: PlannerState) -> Plan:
    text = state.query.text
    state.scans = [scan for scan in state.scans if _is_needed(state, scan.builders[0])]
    edits = list(state.edits)
    for scan in state.scans:
        for builder in scan.builders:
            edits += _table_edits(text, builder, view_name(scan.builders[0].number))
            if len(scan.builders) > 1:
                state.exact -= builder.matches.keys()
    edits += [Edit(s, "TRUE") for conjunct in state.exact if (s := text.span(conjunct.condition))]
    sql = edited(text.sql, [*_alias_edits(state, edits), *edits])
    scans = tuple(_scan(state, scan) for scan in state.scans)
    plan = Plan(sql, scans, tuple(state.runtime_filters), needed_rows=state.needed_rows)
    return with_direct_result(plan, state)


def _is_needed(state: PlannerState, builder: ScanBuilder) -> bool:
    """A frame or a file is left to DuckDB, unless a join needs its keys beforehand."""
    senders = (sent.source.ref for other in state.builders for sent in other.runtime_filters)
    return not builder.table.traits.is_native or builder.is_read_twice or builder.number in senders


def _table_edits(text: ParsedSQL, builder: ScanBuilder, view: str) -> Iterator[Edit]:
    node = builder.source.node
    assert isinstance(node, exp.Table)
    span = name_span(node.parts) if table_name(node) else text.span(node.this)
    assert span
    yield Edit(span, quote(view) + ("" if node.alias else f" AS {quote(builder.source.name)}"))
    if node.db and not node.alias:
        for column in builder.source.scope.select.find_all(exp.Column):
            parts = column.parts
            if len(parts) > 2 and is_named(builder.source, (parts[0].name, parts[1].name)):
                yield Edit(Span(parts[0].meta["start"], parts[1].meta["start"]), "")


def _alias_edits(state: PlannerState, edits: list[Edit]) -> Iterator[Edit]:
    """Gives each edited select item an alias, since DuckDB names such a column after its text."""
    query = state.query
    for scope in query.scopes:
        holder = scope.select.find_ancestor(exp.Select, exp.From, exp.Join, exp.CTE, exp.Pivot)
        if scope.select is query.root or isinstance(holder, exp.Select):
            continue  # The user's own text names the result, and a subquery's value has no name.
        for item in scope.select.expressions:
            own = item.walk(prune=lambda inner: isinstance(inner, exp.Query))
            if isinstance(item, exp.Alias) or name_of(item) or any(map(picks_columns, own)):
                continue  # A star names its columns after the table's.
            span = query.text.span(item)
            if span and not any(span.start <= edit.span.start < span.end for edit in edits):
                continue
            if span and (name := query.text.column_name(item)):
                yield insertion(span.end, f" AS {quote(name)}")
            elif item.find(exp.Query):
                raise Unpushable("a column's name cannot be kept")


def _scan(state: PlannerState, scan: SharedScan) -> Scan:
    first = scan.builders[0]
    table = scan.merged_table or first.table
    row, select = first.output or (scan.row, select_list(scan.row))
    if first.unnest:
        select = f"{select_list(row, beside_others=True)}, {first.unnest}"
    grouped = first.output and not first.reduction
    projects = first.table.traits.runs_pipelines and not grouped
    kept = projection(table, row, state.stats, state.mode, first.computed) if projects else []
    if any("$sample" in stage for stage in first.stages):  # The ids show a repeated document.
        kept = with_ids(kept)
    shared = [f"one scan serves {len(scan.builders)} references"] if len(scan.builders) > 1 else []
    return Scan(
        table,
        tuple(_reference(state, builder, bool(shared)) for builder in scan.builders),
        row,
        select,
        (*first.stages, *kept),
        first.options,
        (*shared, *(note for builder in scan.builders for note in builder.notes)),
        first.top_n,
        first.collated,
        first.divisible,
        # A fault must show before any row is handed out.
        bool(first.output or first.top_n) or any(b.staged for b in scan.builders),
        scan.rows,
        first.reduction,
        _other_types(scan.builders),
        scan.examined,
        first.fills_vectors,
        first.work,
        first.is_looked_up,
        bool(first.bounded),
        first.order,
        tuple(warning for builder in scan.builders for warning in builder.warnings),
    )


def _other_types(builders: list[ScanBuilder]) -> OtherTypes:
    each = [builder.other_types for builder in builders]
    return OtherTypes(
        by_path(pair for own in each for pair in own.types.items()),
        builders[0].table.casts,
        frozenset().union(*(own.unindexed for own in each)),
        builders[0].capabilities.is_encrypted,
        frozenset().union(*(own.unique for own in each)),
        any(builder.collated for builder in builders),
        frozenset().union(*(own.lone for own in each)),
        builders[0].table.zone,
        each[0].negated if len(each) == 1 else {},
    )


def _reference(state: PlannerState, builder: ScanBuilder, shared: bool) -> TableReference:
    text = state.query.text
    filters = []
    for conjunct, match in builder.matches.items():
        verdict, why = Verdict.SUPERSET if match.filter else Verdict.NO, match.why_inexact
        if conjunct in state.exact:
            verdict = Verdict.EXACT
        elif not why:
            why = "the scan is shared" if shared else "it concerns other tables too"
        filters.append(PushedFilter(text.of(conjunct.condition), verdict, why))
    left = [conjunct for conjunct in builder.matches if conjunct not in state.exact]
    sends = (
        any(join.source.ref == builder.number for join in state.runtime_filters)
        and not builder.output
    )
    own = [conjunct for conjunct in left if sends and _is_local_to_table(state, builder, conjunct)]
    return TableReference(
        builder.number,
        builder.source.name,
        builder.filter,
        (*filters, *(each.report for each in builder.propagated)),
        tuple(sql for conjunct in own if (sql := text.exactly(conjunct.condition))),
        tuple(builder.runtime_filters),
        tuple(state.query.conditions[c] for c in builder.matches if c in state.exact),
        (
            *(state.query.conditions[c] for c in left if builder.matches[c].filter),
            *(each.condition for each in builder.propagated),
        ),
    )


def _is_local_to_table(state: PlannerState, builder: ScanBuilder, conjunct: Conjunct) -> bool:
    """Whether the conjunct's text means the same over this table alone, and may drop its rows."""
    names = state.query.names
    if conjunct.reach.get(builder.source) is not Reach.FULL or not state.query.text.conjunct(
        conjunct.condition
    ):
        return False
    for node in conjunct.condition.walk(prune=lambda inner: bool(name_of(inner))):
        name = name_of(node)
        if name and not state.query.text.parameter(node.unnest()):
            found = names.resolve(name, conjunct.scope, conjunct.reach)
            if not found or found[0] is not builder.source:
                return False
        elif isinstance(node, _NOT_LOCAL) or names.is_volatile(node):
            return False
    return True


_NOT_LOCAL = (exp.Query, exp.Identifier, exp.Star, exp.Columns, exp.PositionalColumn)
