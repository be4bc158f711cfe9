"""From the passes' decisions to a plan: the scans, and the user's text edited to read them."""

from collections.abc import Iterator

from sqlglot import exp

from mongosql.pushdown.names import is_named, is_plain_star, name_of
from mongosql.pushdown.other_types import OtherTypes
from mongosql.pushdown.plan import Filter, Plan, Reference, Scan, Verdict, view_name
from mongosql.pushdown.planning import Draft, Planning, Read
from mongosql.pushdown.projection import projection, select_list
from mongosql.pushdown.scopes import Site
from mongosql.pushdown.terms import Call, Column, Constant, Reach, Term, Unpushable
from mongosql.pushdown.text import Edit, Node, Span, edited, name_span
from mongosql.sqltext import quote


def assemble(planning: Planning) -> Plan:
    text = planning.query.text
    edits = list(planning.edits)
    for read in planning.reads:
        for draft in read.drafts:
            edits += _renamings(draft, view_name(read.drafts[0].number))
            if len(read.drafts) > 1:
                planning.exact -= draft.matches.keys()
    direct = _direct(planning)
    edits += [Edit(s, "TRUE") for site in planning.exact if (s := text.span(site.condition))]
    return Plan(
        edited(text.sql, [*edits, *_kept_names(planning, edits)]),
        tuple(_scan(planning, read) for read in planning.reads),
        tuple(planning.feeds),
        direct,
        bool(direct) and _is_repeatable(planning),
    )


def _renamings(draft: Draft, view: str) -> Iterator[Edit]:
    node = draft.source.node
    assert isinstance(node, exp.Table)
    yield Edit(
        name_span(node.parts), quote(view) + ("" if node.alias else f" AS {quote(node.name)}")
    )
    if node.db and not node.alias:
        for column in draft.source.scope.select.find_all(exp.Column):
            parts = column.parts
            if len(parts) > 2 and is_named(draft.source, (parts[0].name, parts[1].name)):
                yield Edit(Span(parts[0].meta["start"], parts[1].meta["start"]), "")


def _kept_names(planning: Planning, edits: list[Edit]) -> Iterator[Edit]:
    """An item without an alias is named after its text, so one that is edited gets that name."""
    query = planning.query
    for scope in query.scopes:
        holder = scope.select.find_ancestor(exp.Select, exp.From, exp.Join, exp.CTE, exp.Pivot)
        if scope.select is query.root or isinstance(holder, exp.Select):
            continue  # The user's own text names the result, and a subquery's value has no name.
        for item in scope.select.expressions:
            if isinstance(item, exp.Alias) or name_of(item) or _is_several(item):
                continue
            span = query.text.span(item)
            if span and not any(span.start <= edit.span.start < span.end for edit in edits):
                continue
            if span and (name := query.text.column_name(item)):
                yield Edit(Span(span.end, span.end), f" AS {quote(name)}")
            elif item.find(exp.Query):
                raise Unpushable("a column's name cannot be kept")


def _is_several(item: Node) -> bool:
    """Whether an item of a select list has a star, which names its columns after the table's."""
    return any(
        isinstance(node, exp.Star | exp.Columns) and not isinstance(node.parent, exp.Count)
        for node in item.walk(prune=lambda inner: isinstance(inner, exp.Query))
    )


def _scan(planning: Planning, read: Read) -> Scan:
    first = read.drafts[0]
    row, select = first.output or (read.row, select_list(read.row))
    grouped = first.output and not first.reduction
    kept = [] if grouped else projection(first.table, row, planning.facts, planning.mode)
    simple = first.table.collated and not (first.collated or first.table.keeps_collation)
    shared = [f"one scan serves {len(read.drafts)} references"] if len(read.drafts) > 1 else []
    return Scan(
        first.table,
        tuple(_reference(planning, draft, bool(shared)) for draft in read.drafts),
        row,
        select,
        (*first.stages, *kept),
        {"collation": {"locale": "simple"}} if simple else {},
        (*shared, *(note for draft in read.drafts for note in draft.notes)),
        first.walk,
        first.collated,
        first.divisible,
        # A fault must show before any row is handed out.
        read.staged or bool(first.output or first.walk),
        read.rows,
        first.reduction,
        OtherTypes(
            {key: type for draft in read.drafts for key, type in draft.other_types.types.items()},
            first.table.casts,
            frozenset().union(*(draft.other_types.unindexed for draft in read.drafts)),
        ),
    )


def _reference(planning: Planning, draft: Draft, shared: bool) -> Reference:
    text = planning.query.text
    filters = []
    for site, match in draft.matches.items():
        verdict, why = Verdict.SUPERSET if match.filter else Verdict.NO, match.doubt
        if site in planning.exact:
            verdict = Verdict.EXACT
        elif not why:
            why = "the scan is shared" if shared else "it concerns other tables too"
        filters.append(Filter(text.of(site.condition), verdict, why))
    left = [site for site in draft.matches if site not in planning.exact]
    sends = any(feed.source.ref == draft.number for feed in planning.feeds) and not draft.output
    own = [site for site in left if sends and _is_own(planning, draft, site)]
    return Reference(
        draft.number,
        draft.source.node.alias_or_name,
        draft.filter,
        (*filters, *(filter for filter, _ in draft.carried)),
        tuple(sql for site in own if (sql := text.exactly(site.condition))),
        tuple(draft.feeds),
    )


def _is_own(planning: Planning, draft: Draft, site: Site) -> bool:
    """Whether the conjunct's text means the same over this table alone, and may drop its rows."""
    names = planning.query.names
    if site.reach.get(draft.source) is not Reach.FULL or not planning.query.text.conjunct(
        site.condition
    ):
        return False
    for node in site.condition.walk(prune=lambda inner: bool(name_of(inner))):
        name = name_of(node)
        if name and not planning.query.text.parameter(node.unnest()):
            found = names.resolve(name, site.scope, site.reach)
            if not found or found[0] is not draft.source:
                return False
        elif isinstance(node, _NOT_OWN) or names.is_volatile(node):
            return False
    return True


_NOT_OWN = (exp.Query, exp.Identifier, exp.Star, exp.Columns, exp.PositionalColumn)


def _direct(planning: Planning) -> tuple[tuple[str, ...], ...]:
    query = planning.query
    scope = query.scopes.by_select.get(id(query.root))
    draft = planning.sole_draft(scope) if scope else None
    if not (scope and draft) or len(planning.drafts) > 1 or planning.mode == "off":
        return ()
    paged = draft.limited and draft.skips and not scope.has("order")
    if not query.names.row_for_row(scope, *(("limit", "offset") if paged else ())):
        return ()
    found: list[tuple[str, ...]] = []
    for item in scope.select.expressions:
        qualifier = tuple(part.name for part in getattr(item, "parts", ())[:-1])
        if is_plain_star(item) and is_named(draft.source, qualifier):
            found += [(field.name,) for field in draft.table.row.fields]
        elif column := query.names.column(item.unalias(), scope):
            found.append(column.names)
        else:
            return ()
    return tuple(found)


def _is_repeatable(planning: Planning) -> bool:
    [draft] = planning.drafts
    select = draft.source.scope.select
    paging = [select.args[key] for key in ("limit", "offset") if select.args.get(key)]
    if not all(clause.args.get("expression") and clause.expression.is_int for clause in paging):
        return False
    keys = [key for term in planning.query.conditions.values() if (key := _looked_up(term))]
    return any(draft.costs.indexes_on(key) or key == "_id" for key in keys)


def _looked_up(term: Term) -> str | None:
    match term:
        case Call("=" | "in", (Column() as column, Constant(), *_)):
            return column.key
        case Call("=", (Constant(), Column() as column)):
            return column.key
    return None
