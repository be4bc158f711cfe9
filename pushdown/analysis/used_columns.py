"""Which columns and members of a source a query uses. In doubt, it uses more."""

from collections.abc import Iterator

from sqlglot import exp

from mongosql.pushdown.analysis.column_names import ColumnResolver, is_named, name_of
from mongosql.pushdown.analysis.parsed_sql import Node
from mongosql.pushdown.analysis.scopes import FromItem, Name, SelectScope, SelectScopes, only
from mongosql.sqltext import fold

EVERYTHING: Name = ()


def demand(source: FromItem, scopes: SelectScopes, names: ColumnResolver) -> set[Name]:
    """Paths of folded names. They may include names that the source does not have."""
    scope = source.scope
    if scope.natural or scope.has("pivots"):
        return {EVERYTHING}
    wanted: set[Name] = set()
    for node in _mentions(scope):
        home = scopes.of(node)
        if isinstance(node, exp.Columns | exp.PositionalColumn):
            wanted |= {EVERYTHING} if home is scope else set()
        elif isinstance(node, exp.Star):
            wanted |= _star(node, source, home is scope, scopes, names)
        elif isinstance(node, exp.Column):
            wanted |= _column(node, source, home, names)
        else:
            wanted |= _readings((node.name,), source)
    return wanted


def _mentions(scope: SelectScope) -> Iterator[Node]:
    for node in scope.select.walk(prune=lambda n: n is scope.select.args.get("with_")):
        if isinstance(node, exp.Identifier | exp.Var):
            # USING, EXCLUDE, a method call's subject, or a column taken for a keyword.
            named = isinstance(node.parent, exp.Column | exp.Table | exp.TableAlias)
            if not named and node.arg_key != "alias":
                yield node
        elif isinstance(node, exp.Column):
            if isinstance(node.this, exp.Identifier):
                yield node
        elif isinstance(node, exp.Star | exp.Columns | exp.PositionalColumn):
            yield node


def _column(
    node: Node, source: FromItem, home: SelectScope | None, names: ColumnResolver
) -> set[Name]:
    while isinstance(node.parent, exp.Dot) and name_of(node.parent):
        node = node.parent
    name = name_of(node) or ()
    # In ON and in FROM fewer sources are visible than in WHERE, so no owner is sure there.
    in_from = isinstance(node.find_ancestor(exp.Select, exp.From, exp.Join), exp.From | exp.Join)
    if home and home is not source.scope and not in_from:
        found = names.resolve(name, home)
        if found and found[0].scope is home:
            return set()
    return _readings(name, source)


def _readings(name: Name, source: FromItem) -> set[Name]:
    folded = tuple(map(fold, name))
    starts = [n for n in range(min(len(name), 2) + 1) if is_named(source, name[:n])]
    return {folded[start:] for start in starts}


def _star(
    star: exp.Star, source: FromItem, here: bool, scopes: SelectScopes, names: ColumnResolver
) -> set[Name]:
    item: Node = star
    if isinstance(star.parent, exp.Column):
        item = star.parent
        readings = _readings(tuple(part.name for part in star.parent.parts[:-1]), source)
        if EVERYTHING not in readings:
            return readings
    elif not here or isinstance(star.parent, exp.Count):
        return set()
    scope = source.scope
    # A star passes columns on by name. Anything that counts or compares columns needs them all.
    passes_on = (
        item.parent is scope.select
        and len(scope.sources) == 1
        and only(scope.select, "expressions", "from_", "where", "with_", "limit", "offset")
        and only(star, "except_", "replace")
    )
    in_exists = isinstance(scope.select.parent, exp.Exists) and item.parent is scope.select
    if in_exists and only(scope.select, "expressions", "from_", "joins", "where") and only(star):
        return set()
    if passes_on and len(scope.readers) == 1 and not scope.readers[0].column_names:
        return demand(scope.readers[0], scopes, names)
    return {EVERYTHING}
