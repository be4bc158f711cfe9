"""Finds the pairs of columns (source, target) where the source's values may filter the target."""

from collections.abc import Iterator, Mapping

from sqlglot import exp

from mongosql.kinds import is_reading
from mongosql.pushdown.analysis.column_names import ColumnResolver, Unresolved
from mongosql.pushdown.analysis.expr_builder import ExprBuilder
from mongosql.pushdown.analysis.expressions import QUANTIFIERS, ColumnRef, Expr, FunctionCall, Reach
from mongosql.pushdown.analysis.scopes import Conjunct, SelectScope, has_only

MAX_CHAINED = 24  # With more equalities, their transitive closure costs more than it saves.

Conditions = Mapping[Conjunct, Expr]
Pair = tuple[ColumnRef | Unresolved | None, ColumnRef | Unresolved | None]


def find_join_equalities(
    names: ColumnResolver, conditions: Conditions
) -> list[tuple[ColumnRef, ColumnRef]]:
    conjuncts = (conjunct for scope in names.scopes for conjunct in scope.conjuncts)
    pairs = [pair for conjunct in conjuncts for pair in _pairs(conjunct, names, conditions)]
    direct = [
        (source, target)
        for left, right in pairs
        if isinstance(left, ColumnRef) and isinstance(right, ColumnRef) and left.ref != right.ref
        for source, target in [(left, right), (right, left)]
        if target.reach is not Reach.NONE and not _may_hide_kinds(source, target)
    ]
    found = list(dict.fromkeys(direct))
    if len(found) > MAX_CHAINED:
        return found
    for source, middle in found:  # It grows: with a = b and b = c, a narrows c.
        if source.type.sql != middle.type.sql or middle.array:
            continue
        for start, target in direct:
            if start == middle and target.ref != source.ref and (source, target) not in found:
                found.append((source, target))
    return found


def _may_hide_kinds(source: ColumnRef, target: ColumnRef) -> bool:
    """One reading of a mixed field lacks the keys that would match the target's unseen kinds."""
    return is_reading(source.type) and bool(target.type.decoding.unseen)


def _pairs(conjunct: Conjunct, names: ColumnResolver, conditions: Conditions) -> Iterator[Pair]:
    node = conjunct.condition
    if conjunct.using:
        right = {source: conjunct.reach[source] for source in conjunct.using}
        left = {source: conjunct.reach[source] for source in conjunct.joined}
        found = [names.resolve((node.name,), conjunct.scope, side) for side in (left, right)]
        if found[0] and found[1]:
            yield found[0][1], found[1][1]
    elif pairs := _implied(conditions[conjunct]):
        yield from pairs
    elif (names.text.conjunct(node) or {}).get("class") != "SUBQUERY":
        return
    elif isinstance(node, exp.In) and has_only(node, "this", "query"):
        inner = names.scopes.inside(node.args["query"]) if node.args.get("query") else None
        if inner and len(inner.select.expressions) == 1:
            subject = names.column(node.this, conjunct.scope, conjunct.reach)
            yield subject, names.only_column(inner)
    elif isinstance(node, exp.Exists) and (inner := names.scopes.inside(node.this)):
        yield from _correlated(conjunct, inner, names, conditions)


def _implied(expr: Expr) -> list[tuple[ColumnRef, ColumnRef]]:
    """Returns the equalities that the expression implies, also those in all branches of an OR."""
    if not (isinstance(expr, FunctionCall) and expr.name in ("and", "or")):
        return [pair] if (pair := _equated(expr)) else []
    first, *others = map(_implied, expr.args)
    if expr.name == "and":
        return [pair for pairs in (first, *others) for pair in pairs]
    return [pair for pair in first if all(pair in pairs or pair[::-1] in pairs for pairs in others)]


def _equated(expr: Expr) -> tuple[ColumnRef, ColumnRef] | None:
    match expr:
        case FunctionCall("=", (ColumnRef() as left, ColumnRef() as right)):
            return left, right
        case FunctionCall(name, (_, test, *_)) if name in QUANTIFIERS:
            return _equated(test)
    return None


def _sides(expr: Expr) -> tuple[Expr, ...]:
    """The operands of a comparison, also of one that is made with each element of a list."""
    if not isinstance(expr, FunctionCall):
        return ()
    return _sides(expr.args[1]) if expr.name in QUANTIFIERS else expr.args


def _correlated(
    conjunct: Conjunct, inner: SelectScope, names: ColumnResolver, conditions: Conditions
) -> Iterator[Pair]:
    """EXISTS needs a row that passes the subquery's WHERE, so it narrows the outer table."""
    if names.is_aggregation(inner) or inner.outer is not conjunct.scope:
        return
    from_outside = ExprBuilder(names, conjunct.scope, conjunct.reach, is_filter=True)
    for test in inner.conjuncts:
        if not (pair := _equated(conditions[test]) if test.in_where else None):
            continue
        sides = _sides(from_outside.of(names.text.conjunct(test.condition)))
        for outer, column, other in zip(sides, pair, reversed(pair), strict=False):
            if isinstance(outer, ColumnRef) and outer == column:
                yield other, outer
