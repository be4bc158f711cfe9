"""Which stored values a query only moves into its result, so that a write can keep them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from sqlglot import exp

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_names import Unresolved, is_named, name_of
from mongosql.pushdown.analysis.column_uses import (
    ANY_NAME,
    LISTING,
    PASSING,
    PICKING,
    ValueFlow,
    function_names,
)
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.pushdown.analysis.scopes import FromItem, SelectScope, find_cte, has_only, table_name
from mongosql.schema import Field, Kind, Steps, Table
from mongosql.sql.edits import Edit, Span, edited
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold

STORED = "__stored"  # It starts the name of each column that holds BSON for the driver's own use.

_MOVING = (
    PASSING
    | LISTING
    | PICKING
    | function_names(
        "dot bracket slice explode unnest flatten lambda comprehension property_eq window order",
        "min max greatest least nullif lag lead first_value last_value nth_value mode",
    )
)
_ROW_BY_ROW = ("expressions", "from_", "joins", "where", "with_", "order", "limit", "offset")


def carrying(query: AnalyzedQuery) -> tuple[str, dict[Name, str]]:
    """The query with each table's stored document as a further column, wherever a row has one.

    Also gives the name of that column for each table, which must be added to the table.
    """
    scope = query.scopes.inside(query.root)
    if scope is None or any(_takes_whole_rows(query, node) for node in query.root.walk()):
        return query.text.sql, {}
    tables = (node for node in query.root.find_all(exp.Table) if not find_cte(node))
    mentions = Counter(tuple(map(fold, table_name(node) or ())) for node in tables)
    edits: list[Edit] = []

    def carried(scope: SelectScope) -> dict[Name, str]:
        select, found = scope.select, dict[Name, str]()
        has_star = any(isinstance(item, exp.Star) for item in select.expressions)
        end = None if has_star else _end_of(query, select.expressions[-1])
        plain = has_only(select, *_ROW_BY_ROW, "qualify", "windows", "sample")
        if not (plain and (has_star or end)) or query.names.is_aggregation(scope):
            return {}
        for source in scope.reach:
            name = table_name(source.node) if isinstance(source.node, exp.Table) else None
            if source.inner:
                found |= carried(source.inner)
            elif source.ref is not None and name and mentions[tuple(map(fold, name))] == 1:
                has_documents = query.scopes.refs[source.ref][1].traits.has_documents
                found |= {name: f"{STORED}_{source.ref}"} if has_documents else {}
        if end and found:
            edits.append(Edit(Span(end, end), "".join(f", {name}" for name in found.values())))
        return found

    columns = carried(scope)
    return edited(query.text.sql, edits), columns


def _end_of(query: AnalyzedQuery, item: Node) -> int | None:
    span, alias = query.text.span(item.unalias()), item.args.get("alias")
    return span and max(span.end, alias.meta.get("end", 0) + 1 if alias else 0)


def _takes_whole_rows(query: AnalyzedQuery, node: Node) -> bool:
    """Whether a further column would end up inside a value."""
    if isinstance(node, exp.Star):
        item = node.parent if isinstance(node.parent, exp.Column) else node
        return not isinstance(item.parent, exp.Select | exp.Count)
    name, scope = name_of(node) or (), query.scopes.of(node)
    if len(name) == 1 and scope and not query.names.resolve(name, scope):
        return any(is_named(source, name) for other in query.scopes for source in other.sources)
    return isinstance(node, exp.Columns | exp.Pivot)


def plain_columns(
    query: AnalyzedQuery, names: Sequence[str]
) -> list[tuple[Name, ColumnRef] | None]:
    """The table and the field of each result column that is a stored field as it stands."""
    scope = query.scopes.inside(query.root)
    if scope is None:
        return [None] * len(names)
    items = scope.select.expressions
    counted = len(items) == len(names) and not any(item.is_star for item in items)
    result, repeats = FromItem(query.root, scope, "", inner=scope), Counter(map(fold, names))

    def plain(at: int, name: str) -> tuple[Name, ColumnRef] | None:
        found: ColumnRef | Unresolved | None = None
        if counted:
            found = query.names.column(items[at].unalias(), scope)
        elif repeats[fold(name)] == 1:
            found = query.names.output(result, name)
        if not isinstance(found, ColumnRef) or found.array:
            return None
        item, table = query.scopes.refs[found.ref]
        if not (isinstance(item.node, exp.Table) and _may_be_stored(table)):
            return None
        return table_name(item.node) or (), found

    return [plain(at, name) for at, name in enumerate(names)]


def moved_fields(
    query: AnalyzedQuery, names: Sequence[str]
) -> Mapping[int, list[tuple[Name, Field]]]:
    """By each position in the result, the columns of tables whose values may arrive there."""
    found: dict[int, list[tuple[Name, Field]]] = {}
    for table, field in _candidates(query):
        flow = _Moves(query, names, field.type.kind is Kind.LIST)
        flow.follow([table], (field.name,))
        for position in range(len(names)) if None in flow.positions else flow.positions:
            found.setdefault(position or 0, []).append((table, field))
    return found


def _may_be_stored(table: Table) -> bool:
    """Whether its values may have been BSON. A temporary table's have, if a query filled it."""
    return table.traits.has_documents or table.traits.is_native


def _candidates(query: AnalyzedQuery) -> Iterator[tuple[Name, Field]]:
    every = bool(query.root.find(exp.Star, exp.PositionalColumn))
    every |= any(_takes_whole_rows(query, node) for node in query.root.walk())
    mentioned = {fold(node.name) for node in query.root.find_all(exp.Identifier)}
    for name, table in query.tables.items():
        for field in table.row.fields if _may_be_stored(table) else ():
            if (every or fold(field.name) in mentioned) and not field.name.startswith(STORED):
                yield name, field


class _Moves(ValueFlow):
    """Follows a value only through what passes it, or a part of it, on unchanged."""

    def __init__(self, query: AnalyzedQuery, result_names: Sequence[str], is_list: bool) -> None:
        super().__init__(query, result_names)
        self._is_list = is_list

    def value(self, node: Node, steps: Steps, name: str | None = None) -> None:
        parent = node.parent
        if parent is None or not self.is_new(node, ()):
            return
        kind = self.kind(parent)
        chooses = isinstance(parent, exp.If | exp.Case) and node.arg_key == "this"
        if isinstance(parent, exp.Select) and node.arg_key == "expressions":
            self.item(parent, node, (), ANY_NAME if isinstance(node, exp.Explode) else name)
        elif isinstance(parent, exp.Unnest):
            self.source(parent, (ANY_NAME,), None)
        elif (kind == "dpipe" and self._is_list) or (
            not chooses and (kind in _MOVING or kind.startswith(("list", "array", "struct", "map")))
        ):
            self.value(parent, ())
