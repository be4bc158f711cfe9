"""Works out which rows of a query a changed document can affect.

Each row belongs to one document of the root collection, and running the query on some root
documents gives exactly their rows. Every other collection is joined to the root by a chain of
equalities.
"""

from dataclasses import dataclass

from sqlglot import exp

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_names import Unresolved, is_named, name_of
from mongosql.pushdown.analysis.expressions import ColumnRef, Reach, Unpushable
from mongosql.pushdown.analysis.row_by_row import check_row_by_row
from mongosql.pushdown.analysis.scopes import FromItem, SelectScope
from mongosql.schema import Kind, Table
from mongosql.sql.edits import Edit, Span, edited
from mongosql.sql.parsed_sql import Node, name_span
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold, quote

# PART is the table name for a collection, or for some of its documents. Its column ID holds `_id`.
PART, ID = "__part", "__source_id"

_CONTAINERS = (Kind.JSON, Kind.STRUCT, Kind.LIST, Kind.MAP)
_AFTER_COLUMNS = ("FROM", "WHERE", "GROUP BY", "HAVING", "ORDER BY")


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

    sql: str  # The query, rewritten to read the root as PART and to select ID last.
    root: Table
    branches: tuple[JoinBranch, ...]  # Each comes after its parent.

    @property
    def tables(self) -> list[Table]:
        return [self.root, *(branch.table for branch in self.branches)]


def maintenance_plan(query: AnalyzedQuery, statement: Statement, key: str) -> MaintenancePlan:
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
    check_row_by_row(query, scope, "group", "having", "order")
    column = query.names.output(FromItem(query.root, scope, "", inner=scope), key)
    root = _root(scope, column)
    _check_grouping(query, scope, root, key, column)
    _check_columns_are_named(query, root)
    assert root.ref is not None
    table = query.scopes.refs[root.ref][1]
    return MaintenancePlan(_edited(statement, scope, root), table, _branches(query, root.ref))


def _root(scope: SelectScope, key: ColumnRef | Unresolved) -> FromItem:
    """The root collection: the one that the key comes from, or else the first eligible one."""
    eligible = [s for s in scope.sources if s.ref is not None and scope.reach.get(s) is Reach.FULL]
    if not eligible:
        raise Unpushable("its FROM has no collection of which every row has a document")
    return next(
        (s for s in eligible if isinstance(key, ColumnRef) and s.ref == key.ref), eligible[0]
    )


def _check_grouping(
    query: AnalyzedQuery,
    scope: SelectScope,
    root: FromItem,
    key: str,
    column: ColumnRef | Unresolved,
) -> None:
    """Require each group to belong to one root document.

    If a group spans several root documents anyway, the sync later fails on a duplicate key.
    """
    group = scope.select.args.get("group")
    if not (group or any(map(query.names.is_aggregate, scope.own_nodes()))):
        return
    if not group or len(scope.sources) < 2 or group.find(exp.Rollup, exp.Cube, exp.GroupingSets):
        raise Unpushable("an aggregate must gather the children of one parent, joined to it")
    named = any(fold(item.output_name) == fold(key) for item in scope.select.expressions)
    own = isinstance(column, ColumnRef) and column.ref == root.ref
    if named and not own and column is not Unresolved.UNKNOWN:
        raise Unpushable("the key of a grouped query must be a column of the parent")
    if named and column is Unresolved.UNKNOWN:
        raise Unpushable("the key of a grouped query must be its first column")
    if scope.has("having") and not (
        own and isinstance(column, ColumnRef) and column.path == ("_id",)
    ):
        raise Unpushable("HAVING needs the parent's _id as the key")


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


def _edited(statement: Statement, scope: SelectScope, root: FromItem) -> str:
    node, words = root.node, statement.words()
    assert isinstance(node, exp.Table)
    identity = f"{quote(node.alias_or_name)}.{ID}"
    edits = [Edit(name_span(node.parts), PART + ("" if node.alias else f" AS {quote(node.name)}"))]

    def skip_past(phrase: str) -> bool:
        if not (words.done or words.sees(phrase)):
            words.text_until(phrase, phrase)
        return bool(words.take(phrase))

    if skip_past("SELECT"):  # Without SELECT, all columns are selected.
        start = words.offset
        columns = words.text_until("columns", *_AFTER_COLUMNS)
        end = start + len(columns)
        comma = "" if columns.endswith(",") else ","
        edits.append(Edit(Span(end, end), f"{comma} {identity} "))
    words = statement.words()
    if skip_past("GROUP BY") and not words.sees("ALL", "*"):
        edits.append(Edit(Span(words.offset, words.offset), f"{identity}, "))
    return edited(statement.sql, edits)
