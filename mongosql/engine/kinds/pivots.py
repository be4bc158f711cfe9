"""Rewrites a PIVOT or an UNPIVOT whose source has mixed values."""

from dataclasses import replace

from mongosql.engine.kinds import comparisons
from mongosql.engine.kinds.places import Place
from mongosql.engine.kinds.values import Value, converted, returned, without_kinds
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.kinds import SPELLING
from mongosql.sql import query_tree, syntax
from mongosql.sql.pivots import is_unlisted
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold, quote
from mongosql.sql.tree_json import to_json


def pivoted(pivot: Syntax, alias: str, place: Place) -> Syntax:
    """Its source has been rewritten already, and is known by the alias."""
    query = syntax.select_all(pivot["source"])
    row = place.scope.row_of(query)
    names = [fold(field.name) for field in row.fields]
    if not pivot.get("unpivot_names"):
        return _pivot(pivot, query, names, alias, place)
    listed = _unpivoted(pivot, query, place)
    others = [Value(filled("a"), field.type) for field in row.fields if fold(field.name) in listed]

    def column(at: int, value: Value) -> Syntax:
        if names[at] not in listed:
            return value.node
        return comparisons.united([value, *others], place)[0].node

    return pivot | {"source": syntax.subquery(converted(query, row, column)) | {"alias": alias}}


def _names_in(part: object) -> set[str]:
    return {fold(name) for node in syntax.nodes({"": part}) for name in syntax.name_of(node)}


def _unpivoted(unpivot: Syntax, source: Syntax, place: Place) -> set[str]:
    """The names of the columns that become rows."""
    entries = [entry.get("star_expr") for each in unpivot["pivots"] for entry in each["entries"]]
    names = _names_in(entries)
    for star in (entry for entry in entries if entry and entry["class"] == "STAR"):
        row = place.scope.row_of(syntax.select([star], syntax.subquery(source)))
        names |= {fold(field.name) for field in row.fields}
    return names


def _pivot(pivot: Syntax, source: Syntax, names: list[str], alias: str, place: Place) -> Syntax:
    """If the data has no values for its columns, the remaining ones are as returned."""
    aggregates = pivot.get("aggregates", [])
    is_open = is_unlisted(pivot)
    if is_open and not place.rewriting.choices.has_listed_pivots:
        raise Replan(ReplanReason.PIVOT_UNLISTED)
    used, keys = _names_in(aggregates), _names_in(pivot["pivots"])

    def column(at: int, value: Value) -> Syntax:
        if names[at] in used:
            return value.node
        if names[at] in keys and value.is_mixed and not place.rewriting.choices.has_listed_pivots:
            # The statement's own values are text without JSON's quotes, as in an equality.
            text = place.read(value, SPELLING).node
            return filled("coalesce($1, $2::VARCHAR)", text, returned(value))
        return returned(value) if is_open or names[at] in keys else without_kinds(value)

    query = converted(source, place.scope.row_of(source), column)
    table = syntax.subquery(query) | {"alias": alias}
    relations = [(alias, place.scope.row_of(query))]
    inside = replace(place, scope=place.scope.with_from(table, relations))

    def aggregate(node: Syntax) -> Syntax:
        name = query_tree.column_name(to_json(node)) if aggregates[1:] else ""
        value = inside.value(node)
        new = query_tree.copied(returned(value) if is_open else value.node)
        for column in [inner for inner in syntax.nodes(new) if inner.get("column_names", ())[1:]]:
            [first, *members] = map(quote, column["column_names"])  # PIVOT takes no dotted name.
            syntax.replace(column, filled(f"({first}).{'.'.join(members)}"))
        return new | {"alias": node.get("alias") or name}

    return pivot | {"source": table, "aggregates": list(map(aggregate, aggregates))}
