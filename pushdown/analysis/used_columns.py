"""Finds the columns and members of a table that a query uses. If unsure, it includes more."""

from collections.abc import Iterable
from dataclasses import replace

from sqlglot import exp

from mongosql import schema
from mongosql.pushdown.analysis.column_names import ColumnResolver, is_named, name_of, qualifier_of
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.pushdown.analysis.scopes import FromItem, has_only
from mongosql.schema import Field, Kind, Type
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold

EVERYTHING: Name = ()
# A table needs a column, even if only its rows are counted.
NO_COLUMN = Field("__none", ("__none",), schema.JSON)


def find_used_columns(source: FromItem, names: ColumnResolver) -> set[Name]:
    """Paths of folded names. They may include names that the source does not have."""
    scope = source.scope
    if scope.natural or scope.has("pivots"):
        return {EVERYTHING}
    wanted: set[Name] = set()
    for node in scope.select.walk(prune=lambda n: n is scope.select.args.get("with_")):
        if isinstance(node, exp.Columns | exp.PositionalColumn):
            wanted |= {EVERYTHING} if names.scopes.of(node) is scope else set()
        elif isinstance(node, exp.Star):
            wanted |= _star(node, source, names.scopes.of(node) is scope, names)
        elif isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
            wanted |= _column(node, source, names)
        elif isinstance(node, exp.Identifier | exp.Var):
            # USING, EXCLUDE, a method call's subject, or a column taken for a keyword.
            named = isinstance(node.parent, exp.Column | exp.Table | exp.TableAlias)
            if not named and node.arg_key != "alias":
                wanted |= _possible_columns((node.name,), source)
    return wanted


def _column(node: Node, source: FromItem, names: ColumnResolver) -> set[Name]:
    home = names.scopes.of(node)
    while isinstance(node.parent, exp.Dot) and name_of(node.parent):
        node = node.parent
    name = name_of(node) or ()
    # In ON and in FROM fewer sources are visible than in WHERE, so no owner is sure there.
    in_from = isinstance(node.find_ancestor(exp.Select, exp.From, exp.Join), exp.From | exp.Join)
    if home and home is not source.scope and not in_from:
        found = names.resolve(name, home)
        # DuckDB tries the outer query too if the inner column has no such member.
        is_sure = found and (isinstance(found[1], ColumnRef) or not is_named(source, name[:1]))
        if found and is_sure and found[0].scope is home:
            return set()
    return _possible_columns(name, source)


def _possible_columns(name: Name, source: FromItem) -> set[Name]:
    folded = tuple(map(fold, name))
    starts = [n for n in range(min(len(name), 2) + 1) if is_named(source, name[:n])]
    return {folded[start:] for start in starts}


def _star(star: exp.Star, source: FromItem, here: bool, names: ColumnResolver) -> set[Name]:
    item: Node = star
    if isinstance(star.parent, exp.Column):
        item = star.parent
        candidates = _possible_columns(qualifier_of(item), source)
        if EVERYTHING not in candidates:
            return candidates
    elif not here or isinstance(star.parent, exp.Count):
        return set()
    scope = source.scope
    # A star passes columns on by name. Anything that counts or compares columns needs them all.
    passes_on = (
        item.parent is scope.select
        and len(scope.sources) == 1
        and has_only(scope.select, "expressions", "from_", "where", "with_", "limit", "offset")
        and has_only(star, "except_", "replace")
    )
    in_exists = isinstance(scope.select.parent, exp.Exists) and item.parent is scope.select
    is_plain = has_only(scope.select, "expressions", "from_", "joins", "where") and has_only(star)
    if in_exists and is_plain:
        return set()
    if passes_on and len(scope.readers) == 1 and not scope.readers[0].column_names:
        return find_used_columns(scope.readers[0], names)
    return {EVERYTHING}


def narrowed(row: Type, wanted: Iterable[Name]) -> Type:
    """Returns the row type with only the wanted columns and members."""
    wanted = set(wanted)
    if EVERYTHING in wanted:
        return row
    inside: dict[str, list[Name]] = {}
    for name, *members in wanted:
        inside.setdefault(name, []).append(tuple(members))
    fields = [
        replace(field, type=_members(field.type, inside[fold(field.name)]))
        for field in row.fields
        if fold(field.name) in inside
    ]
    return replace(row, fields=tuple(fields or [NO_COLUMN])).with_decoding(open=frozenset())


def _members(type: Type, wanted: list[Name]) -> Type:
    known = type.kind is Kind.STRUCT and all(name and type.field(name[0]) for name in wanted)
    return narrowed(type, wanted) if known else type
