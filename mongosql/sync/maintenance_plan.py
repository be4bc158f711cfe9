"""Works out which rows of a query a changed document can affect.

Before any grouping, each row belongs to one document of the root collection, and running the query
on some root documents gives exactly their rows. Every other collection is joined to the root by a
chain of equalities. A total is a query whose groups may gather the rows of several root documents.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlglot import exp

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_names import Unresolved, is_named, name_of
from mongosql.pushdown.analysis.expressions import ColumnRef, Reach, Unpushable
from mongosql.pushdown.analysis.row_by_row import check_row_by_row
from mongosql.pushdown.analysis.scopes import FromItem, SelectScope, has_only
from mongosql.schema import Casts, Field, Kind, Table
from mongosql.sql.parsed_sql import Node
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold, quote
from mongosql.sync.rewriting import ID, on_part, with_ids

_CONTAINERS = (Kind.JSON, Kind.STRUCT, Kind.LIST, Kind.MAP)


@dataclass(frozen=True)
class JoinBranch:
    """A table that is joined to its parent on `table.own = parent.above`."""

    table: Table
    own: ColumnRef
    parent: int  # 0 is the root, and the branches are numbered from 1.
    above: ColumnRef


@dataclass(frozen=True)
class MaintenancePlan:
    """How to recompute part of a query: its rewritten SQL, its root table and its join tree."""

    sql: str  # The query, reading the root as PART. It selects ID last if its rows need links.
    root: Table
    branches: tuple[JoinBranch, ...] = ()  # Each comes after its parent.
    # Set if the key is the root's `_id`. A change event then names its row, without a link.
    id_field: Field | None = None
    links_rows: bool = False  # Each row is linked to its root document.
    members_sql: str = ""  # For a total: the key and the ID of each member of each group.

    @property
    def tables(self) -> list[Table]:
        return [self.root, *(branch.table for branch in self.branches)]

    @property
    def has_links(self) -> bool:
        return bool(self.links_rows or self.branches or self.members_sql)


def maintenance_plan(
    query: AnalyzedQuery, statement: Statement, key: Sequence[str], names: Sequence[str]
) -> MaintenancePlan:
    """Plan the incremental maintenance of a query, or raise `Unpushable` with the reason."""
    scope = query.scopes.by_select.get(id(query.root))
    if scope is None or query.unplanned:
        raise Unpushable("it is not a single SELECT from collections by their plain names")
    for _, table in query.scopes.refs:
        if not table.stored or table.source.server:
            raise Unpushable(f"{table.source} is not a plain collection of this server")
    for node in query.root.walk():
        if query.names.is_volatile(node) or (
            isinstance(node, exp.Func) and query.names.is_momentary(node)
        ):
            raise Unpushable(f"{query.text.of(node)} changes while the data does not")
        if isinstance(node, exp.TableSample):
            raise Unpushable("a sample changes while the data does not")
    result = FromItem(query.root, scope, "", inner=scope)
    columns = [query.names.output(result, name) for name in key]
    while inner := _passed_on(scope):
        scope = inner
    check_row_by_row(query, scope, "group", "having", "order")
    _check_grouping(query, scope)
    way = _way_to_root(query, scope, columns[0])
    for item in way:
        _check_columns_are_named(query, item)
    root = way[-1]
    assert root.ref is not None
    table = query.scopes.refs[root.ref][1]
    branches = _branches(query, root.ref)
    id_field = _id_field(table, root, columns)
    if id_field and len(key) == 1:
        return MaintenancePlan(on_part(statement, root), table, branches, id_field)
    if id_field or not _is_grouped(query, scope):
        return MaintenancePlan(with_ids(statement, way), table, branches, links_rows=True)
    _check_key_names_groups(query, scope, key, names)
    members = with_ids(statement, way, keeps_all_groups=True)
    members_sql = f"SELECT {', '.join(map(quote, key))}, {ID} FROM ({members}\n)"
    return MaintenancePlan(on_part(statement, root), table, branches, members_sql=members_sql)


def _passed_on(scope: SelectScope) -> SelectScope | None:
    """The subquery whose rows a `SELECT *` only passes on, as it does those of a view."""
    items = scope.select.expressions
    is_star = len(items) == 1 and isinstance(items[0], exp.Star) and has_only(items[0])
    if is_star and has_only(scope.select, "expressions", "from_", "with_") and scope.sources:
        [source, *others] = scope.sources
        return None if others or source.column_names else source.inner
    return None


def _way_to_root(
    query: AnalyzedQuery, scope: SelectScope, key: ColumnRef | Unresolved
) -> list[FromItem]:
    """The subqueries that lead to the root collection, and then that collection.

    The root is the collection that the key comes from, or else the first eligible one.
    """
    whole = [source for source in scope.sources if scope.reach.get(source) is Reach.FULL]
    if eligible := [source for source in whole if source.ref is not None]:
        own = (s for s in eligible if isinstance(key, ColumnRef) and s.ref == key.ref)
        return [next(own, eligible[0])]
    for source in whole:
        if source.inner and source.inner.sources:
            check_row_by_row(query, source.inner, "order")
            return [source, *_way_to_root(query, source.inner, key)]
    raise Unpushable("its FROM has no collection of which every row has a document")


def _id_field(
    table: Table, root: FromItem, columns: Sequence[ColumnRef | Unresolved]
) -> Field | None:
    """The key column that is the root's `_id`, if no two ids can have the same SQL value."""
    for column in columns:
        if isinstance(column, ColumnRef) and column.ref == root.ref and column.path == ("_id",):
            type = column.type
            decoding = column.type.decoding
            is_text = type.kind is Kind.TEXT and len(decoding.holds) == 1
            is_exact = not (column.array or table.casts or decoding.casts is not Casts.NONE)
            if is_exact and (is_text or type.kind is Kind.INTEGER):
                return Field("_id", ("_id",), type)
    return None


def _is_grouped(query: AnalyzedQuery, scope: SelectScope) -> bool:
    return scope.has("group") or any(map(query.names.is_aggregate, scope.own_nodes()))


def _check_grouping(query: AnalyzedQuery, scope: SelectScope) -> None:
    group = scope.select.args.get("group")
    if _is_grouped(query, scope) and not group:
        raise Unpushable("an aggregate needs a GROUP BY, whose columns are the key")
    if group and group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        raise Unpushable("with grouping sets, each change would affect the total of all rows")


def _check_key_names_groups(
    query: AnalyzedQuery, scope: SelectScope, key: Sequence[str], names: Sequence[str]
) -> None:
    """Require that each member of a group gives the group's key, in the same spelling."""
    if query.root.find(exp.Collate):
        raise Unpushable("with COLLATE, the members of a group may spell its key differently")
    items = scope.select.expressions
    if any(item.is_star for item in items):
        names = [item.output_name for item in items]
    own = set(map(id, scope.own_nodes()))
    aggregated: set[str] = set()

    def is_aggregated(node: Node) -> bool:
        is_alias = isinstance(node, exp.Column) and not node.table and fold(node.name) in aggregated
        return id(node) in own and (is_alias or query.names.is_aggregate(node))

    for item, name in zip(items, names, strict=False):
        if any(map(is_aggregated, item.walk())):
            aggregated.add(fold(name))
    for name in key:
        if fold(name) in aggregated:
            raise Unpushable(f'its key "{name}" is an aggregate, and not one of the GROUP BY')


def _check_columns_are_named(query: AnalyzedQuery, root: FromItem) -> None:
    """Refuse expressions over the root's whole row, which would include the hidden column ID."""

    def uses_whole_row(node: Node) -> bool:
        if isinstance(node, exp.Star):
            qualified = isinstance(node.parent, exp.Column)
            item: Node = node.parent if qualified and node.parent else node
            qualifier = tuple(part.name for part in getattr(item, "parts", ())[:-1])
            ours = is_named(root, qualifier) and (qualified or query.scopes.of(node) is root.scope)
            return (
                ours
                and item.parent is not root.scope.select
                and not isinstance(item.parent, exp.Count)
            )
        name = name_of(node) or ()
        whole = len(name) == 1 and is_named(root, name)
        return whole and query.names.output(root, name[0]) is Unresolved.ABSENT

    for node in query.root.walk():
        if isinstance(node, exp.Columns | exp.PositionalColumn) or uses_whole_row(node):
            raise Unpushable(f'it must name the columns of "{root.alias}" that it uses in a value')


def _branches(query: AnalyzedQuery, root: int) -> tuple[JoinBranch, ...]:
    reached, branches = [root], []
    for number, ref in enumerate(reached):
        for above, own in query.join_equalities:
            kinds = {above.type.kind, own.type.kind}
            plain = not (above.array or own.array or kinds & set(_CONTAINERS))
            comparable = Kind.TEXT not in kinds or len(kinds) == 1
            if above.ref == ref and own.ref not in reached and plain and comparable:
                reached.append(own.ref)
                branches.append(JoinBranch(query.scopes.refs[own.ref][1], own, number, above))
    for ref, (source, _) in enumerate(query.scopes.refs):
        if ref not in reached:
            raise Unpushable(
                f'"{source.alias}" is not joined by an equality of two like columns, so its changes'
                " could reach any row"
            )
    return tuple(branches)
