"""Pairs of columns such that a row is of no use unless its second column equals some first one."""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from mongosql.pushdown.names import Miss, Names
from mongosql.pushdown.scopes import Scope, Scopes, Site, only
from mongosql.pushdown.terms import Call, Column, Reach, Term
from mongosql.pushdown.text import Text

MAX_CHAINED = 24  # Following more links through each other would take longer than it saves.

Pair = tuple[Column | Miss | None, Column | Miss | None]


def find(
    text: Text, scopes: Scopes, names: Names, conditions: Mapping[Site, Term]
) -> list[tuple[Column, Column]]:
    pairs = [
        pair
        for scope in scopes
        for site in scope.sites
        for pair in _pairs(site, text, scopes, names, conditions)
    ]
    direct = [
        (source, target)
        for left, right in pairs
        if isinstance(left, Column) and isinstance(right, Column) and left.ref != right.ref
        for source, target in [(left, right), (right, left)]
        if target.reach is not Reach.NONE
    ]
    found = list(dict.fromkeys(direct))
    if len(found) > MAX_CHAINED:
        return found
    for source, middle in found:  # It grows: with a = b and b = c, a narrows c.
        for start, target in (
            direct if source.type.sql == middle.type.sql and not middle.array else ()
        ):
            if start == middle and target.ref != source.ref and (source, target) not in found:
                found.append((source, target))
    return found


def _pairs(
    site: Site, text: Text, scopes: Scopes, names: Names, conditions: Mapping[Site, Term]
) -> Iterator[Pair]:
    node = site.condition
    if site.using:
        right = {source: site.reach[source] for source in site.using}
        left = {source: site.reach[source] for source in site.joined}
        found = [names.resolve((node.name,), site.scope, side) for side in (left, right)]
        if found[0] and found[1]:
            yield found[0][1], found[1][1]
    elif pairs := _implied(conditions[site]):
        yield from pairs
    elif (text.conjunct(node) or {}).get("class") != "SUBQUERY":
        return
    elif isinstance(node, exp.In) and only(node, "this", "query"):
        inner = scopes.inside(node.args["query"]) if node.args.get("query") else None
        if inner and len(inner.select.expressions) == 1:
            subject = names.column(node.this, site.scope, site.reach)
            yield subject, names.item(inner, inner.select.expressions[0])
    elif isinstance(node, exp.Exists) and (inner := scopes.inside(node.this)):
        yield from _correlated(site, inner, names, conditions)


def _implied(term: Term) -> list[tuple[Column, Column]]:
    """The equalities that hold wherever the term does, such as those in each branch of an OR."""
    if not (isinstance(term, Call) and term.name in ("and", "or")):
        return [pair] if (pair := _equated(term)) else []
    first, *others = map(_implied, term.args)
    if term.name == "and":
        return [pair for pairs in (first, *others) for pair in pairs]
    return [pair for pair in first if all(pair in pairs or pair[::-1] in pairs for pairs in others)]


def _equated(term: Term) -> tuple[Column, Column] | None:
    match term:
        case Call("=", (Column() as left, Column() as right)):
            return left, right
    return None


def _correlated(
    site: Site, inner: Scope, names: Names, conditions: Mapping[Site, Term]
) -> Iterator[Pair]:
    """EXISTS needs a row that passes the subquery's WHERE, so it narrows the outer table."""
    if names.aggregates(inner) or inner.outer is not site.scope:
        return
    for test in inner.sites:
        pair = _equated(conditions[test]) if test.in_where else None
        if not (pair and isinstance(test.condition, exp.EQ)):
            continue
        nodes = test.condition.this, test.condition.expression
        for node, column, other in zip(nodes, pair, reversed(pair), strict=True):
            outer = names.column(node, site.scope, site.reach)
            if outer == column:
                yield other, outer
