"""Give each conjunct of WHERE and ON to the scans that it can narrow."""

from collections.abc import Mapping
from dataclasses import replace

from mongosql.pushdown import cost
from mongosql.pushdown.match import Match
from mongosql.pushdown.other_types import OtherTypes
from mongosql.pushdown.plan import Filter, Verdict
from mongosql.pushdown.planning import Draft, Planning
from mongosql.pushdown.scopes import Site
from mongosql.pushdown.terms import Call, Column, Reach, Term, columns, substitute
from mongosql.schema import Tag, Type, dotted


def choose_collation(planning: Planning) -> None:
    """SQL compares strings as the simple collation does, but that cannot use a collated index."""
    for draft in planning.drafts:
        if not draft.table.collated:
            continue
        terms = planning.query.conditions.values()
        equated = [c for t in terms if _is_equality(t) for c in columns(t) if c.ref == draft.number]
        equated += [target for _, target in planning.query.links if target.ref == draft.number]
        keys = [dotted(column.path) for column in equated if Tag.STRING in column.type.holds]
        draft.collated = draft.table.keeps_collation or any(
            draft.costs.indexes is None or draft.costs.indexes_on(key) for key in keys if key
        )


def _is_equality(term: Term) -> bool:
    return isinstance(term, Call) and term.name in ("=", "in", "any")


def push_filters(planning: Planning) -> None:
    for site, term in planning.query.conditions.items():
        drafts = _concerned(planning, site, term)
        for draft in drafts:
            draft.matches[site] = _match(planning, draft, term)
        if len(drafts) == 1 and not drafts[0].matches[site].doubt:
            planning.exact.add(site)


def _concerned(planning: Planning, site: Site, term: Term) -> list[Draft]:
    refs = {column.ref for column in columns(term)}
    own = {source.ref for source in site.reach}
    if refs:
        # What a subquery says of an outer table is not about that table's scan.
        outer = {c.ref for c in columns(term) if c.reach is Reach.NONE and c.ref not in own}
        refs = refs - outer or refs
    else:
        refs = {d.number for d in planning.drafts if site.reach.get(d.source) is Reach.FULL}
        refs = refs & planning.query.subjects(site) or refs
    return [draft for draft in planning.drafts if draft.number in refs]


def _match(planning: Planning, draft: Draft, term: Term) -> Match:
    match = planning.conditions(draft, planning.compute).match(term)
    if planning.mode == "max" or not (match.uses("$expr") or match.uses("$regex")):
        return match
    costs, computed = draft.costs, match.uses("$expr")
    # An expression is slow, and so is a pattern for how little it saves when most documents pass.
    doubtful = computed or (costs.documents > cost.SMALL and costs.share(match.filter) > 0.5)
    why = doubtful and costs.worth_computing(draft.row, {}, [{"$match": match.filter}])
    if not why:
        return match
    return Match(planning.conditions(draft).match(term).filter if computed else {}, why)


def admit_other_types(planning: Planning) -> None:
    """Find the tested fields whose types are a guess. Their filters are widened when sent."""
    query = planning.query
    tested = [column for term in query.conditions.values() for column in columns(term)]
    tested += [target for _, target in query.links]
    for draft in planning.drafts:
        own = [c for c in tested if c.ref == draft.number and (c.type.unseen or c.type.casts)]
        # An array and its elements have one path, and it is the elements that are compared.
        own.sort(key=lambda column: (bool(column.array), column.type.casts))
        types = {key: column.type for column in own if (key := dotted(column.path))}
        if not types:
            continue
        for key in _fixed_by_partial_indexes(draft, types):
            del types[key]
            draft.notes.append(f"other types of {key} are not looked for, to use a partial index")
        listed = draft.costs.indexes is not None
        unindexed = frozenset(key for key in types if listed and not draft.costs.indexes_on(key))
        draft.other_types = OtherTypes(types, draft.table.casts, unindexed)


def _fixed_by_partial_indexes(draft: Draft, types: Mapping[str, Type]) -> list[str]:
    """MongoDB uses a partial index only for a filter that passes nothing outside of it."""
    needed = [
        index
        for index in draft.costs.indexes or ()
        if index.keys[0] in types and all(i.partial for i in draft.costs.indexes_on(index.keys[0]))
    ]
    return [key for key in types if any(key in index.partial for index in needed)]


def carry_constants(planning: Planning) -> None:
    """With `a.x = b.y`, what is asked of `a.x` can be asked of `b.y`."""
    query = planning.query
    for site, term in query.conditions.items():
        subjects = set(columns(term))
        if len(subjects) != 1:
            continue
        [subject] = subjects
        if subject.array or not planning.drafts[subject.ref].matches.get(site, Match({})).filter:
            continue
        reached = [subject]
        for known in reached:
            for source, target in query.links:
                if source == known and target not in reached and source.type.sql == target.type.sql:
                    reached.append(target)
                    _carry(planning, site, term, target)


def _carry(planning: Planning, site: Site, term: Term, target: Column) -> None:
    draft = planning.drafts[target.ref]
    moved = substitute(term, lambda _: replace(target, reach=Reach.FULL))
    match = planning.conditions(draft).match(moved)
    if match.filter:
        sql, why = planning.query.text.of(site.condition), f"carried to {'.'.join(target.names)}"
        draft.carried.append((Filter(sql, Verdict.SUPERSET, why), match))
