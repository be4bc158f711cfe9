"""The tables that each SELECT reads, and which of them each condition may filter."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sqlglot import exp

from mongosql.pushdown.analysis.expressions import Reach
from mongosql.schema import Table
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import Node, split_conjuncts
from mongosql.sql.text import fold

CALL = "__call"
ROW_BY_ROW = ("expressions", "from_", "joins", "where", "with_")  # The clauses of a plain SELECT.


@dataclass(eq=False)
class FromItem:
    """An item of FROM: a collection, a subquery or CTE, an UNNEST, or something opaque."""

    node: Node
    scope: SelectScope
    alias: str  # Folded.
    ref: int | None = None
    inner: SelectScope | None = None
    unnested: Node | None = None
    column_names: list[str] = field(default_factory=list)
    name: str = ""  # Of a table: its alias as it is written, or else the name that DuckDB gives it.

    @property
    def is_sampled(self) -> bool:
        """Whether it has a TABLESAMPLE clause."""
        return bool(self.node.args.get("sample"))


@dataclass(frozen=True, eq=False)
class Conjunct:
    """A conjunct of WHERE or ON, with the sources that it sees and what it may do to each."""

    condition: Node
    scope: SelectScope
    reach: Mapping[FromItem, Reach]
    # If the condition is a name in USING: the join's right and left sides.
    using: tuple[FromItem, ...] = ()
    joined: tuple[FromItem, ...] = ()

    @property
    def in_where(self) -> bool:
        return self.reach is self.scope.reach


@dataclass(eq=False)
class SelectScope:
    """One SELECT, with its FROM items and the conjuncts of its WHERE and ON clauses."""

    select: exp.Select
    outer: SelectScope | None = None  # Where the names of a correlated subquery are looked up.
    sources: list[FromItem] = field(default_factory=list)
    reach: dict[FromItem, Reach] = field(default_factory=dict)  # from WHERE
    conjuncts: list[Conjunct] = field(default_factory=list)
    using: set[str] = field(default_factory=set)
    natural: bool = False
    keeps_right: bool = False  # It has a RIGHT or FULL join.
    readers: list[FromItem] = field(default_factory=list)  # The sources that stand for this SELECT.

    @property
    def sole_ref(self) -> int | None:
        """The table reference whose rows, all of them, are all that FROM gives."""
        is_sole = len(self.sources) == 1 and not self.sources[0].is_sampled
        return self.sources[0].ref if is_sole else None

    def has(self, *clauses: str) -> bool:
        return any(self.select.args.get(clause) for clause in clauses)

    def own_nodes(self) -> Iterator[Node]:
        """Its nodes, down to any SELECT nested in it."""
        return self.select.walk(prune=lambda n: isinstance(n, exp.Select) and n is not self.select)


def table_name(node: exp.Table) -> Name | None:
    parts = node.parts
    plain = isinstance(node.this, exp.Identifier) and all("start" in part.meta for part in parts)
    return tuple(part.name for part in parts) if plain else None


def call_name(node: exp.Table) -> Name | None:
    """A key for a call of one of DuckDB's table functions. Equal calls have equal keys."""
    return (CALL, node.this.sql("duckdb")) if isinstance(node.this, exp.Func) else None


def _mentioned_name(node: exp.Table) -> Name:
    return table_name(node) or call_name(node) or ()


def find_cte(table: exp.Table) -> exp.CTE | None:
    child: Node = table
    within = None
    while child.parent and not table.db:
        child, previous = child.parent, child
        within = child if isinstance(child, exp.CTE) else within
        clause = child.args.get("with_")
        if not isinstance(clause, exp.With):
            continue
        ctes: list[exp.CTE] = clause.expressions
        if previous is clause and within:  # A CTE sees those before it, and itself if recursive.
            recursive = clause.args.get("recursive") and isinstance(within.this, exp.SetOperation)
            ctes = ctes[: (within.index or 0) + bool(recursive)]
        for cte in ctes:
            if fold(cte.alias) == fold(table.name):
                return cte
    return None


class SelectScopes:
    """The scopes of all the SELECTs in a query, and the query's numbered table references."""

    def __init__(self, root: Node, tables: Mapping[Name, Table]) -> None:
        self._tables = tables
        self.by_select = {id(select): SelectScope(select) for select in root.find_all(exp.Select)}
        self.refs: list[tuple[FromItem, Table]] = []
        self._mentions = [find_cte(table) for table in root.find_all(exp.Table)]
        for scope in self:
            self._read_from(scope)
            # Only for a subquery in WHERE, or in the select list, is it sure what is visible.
            holder = scope.select.find_ancestor(exp.Select, exp.From, exp.Join, exp.CTE)
            scope.outer = self.by_select.get(id(holder))

    def __iter__(self) -> Iterator[SelectScope]:
        return iter(self.by_select.values())

    def of(self, node: Node) -> SelectScope | None:
        return self.by_select.get(id(node.find_ancestor(exp.Select)))

    def inside(self, node: Node) -> SelectScope | None:
        """The SELECT that a pair of brackets holds, if they add nothing to it."""
        while isinstance(node, exp.Subquery | exp.Paren) and has_only(node, "this", "alias"):
            node = node.this
        return self.by_select.get(id(node))

    def _read_from(self, scope: SelectScope) -> None:
        if clause := scope.select.args.get("from_"):
            first = self._item(scope, clause.this)
            scope.reach = self._join(scope, first, scope.select.args.get("joins") or [])
        if scope.has("sample", "pivots", "laterals"):  # These come before WHERE.
            scope.reach = dict.fromkeys(scope.reach, Reach.NONE)
        if where := scope.select.args.get("where"):
            scope.conjuncts += [
                Conjunct(node, scope, scope.reach) for node in split_conjuncts(where.this)
            ]

    def _join(
        self, scope: SelectScope, left: dict[FromItem, Reach], joins: list[exp.Join]
    ) -> dict[FromItem, Reach]:
        earlier: dict[FromItem, Reach] = {}  # Before the last comma, which binds weaker than JOIN.
        for join in joins:
            right = self._item(scope, join.this)
            if has_only(join, "this"):
                earlier, left = earlier | left, right
                continue
            side, kind, method = join.side, join.kind, join.method
            using = join.args.get("using") or []
            keeps_left = side in ("LEFT", "FULL") or kind == "ANTI"
            keeps_right = side in ("RIGHT", "FULL")
            scope.using |= {fold(name.name) for name in using}
            scope.natural |= method == "NATURAL"
            scope.keeps_right |= keeps_right
            if method not in ("", "NATURAL") or (side and kind in ("SEMI", "ANTI")):
                left = dict.fromkeys(left | right, Reach.NONE)
                continue
            reach = _capped(earlier, Reach.NONE)
            reach |= _capped(left, Reach.NONE if keeps_left else Reach.FULL)
            reach |= _capped(right, Reach.NONE if keeps_right else Reach.FULL)
            scope.conjuncts += [
                Conjunct(node, scope, reach) for node in split_conjuncts(join.args.get("on"))
            ]
            scope.conjuncts += [
                Conjunct(name, scope, reach, tuple(right), tuple(left)) for name in using
            ]
            if keeps_right:
                left = _capped(left, Reach.NARROW)
            if kind not in ("SEMI", "ANTI"):
                left = left | _capped(right, Reach.NARROW if keeps_left else Reach.FULL)
        return earlier | left

    def _item(self, scope: SelectScope, node: Node) -> dict[FromItem, Reach]:
        bracketed = isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table)
        if bracketed and has_only(node, "this", "joins"):
            first = self._item(scope, node.this)
        else:
            scope.sources.append(source := self._source(scope, node))
            first = {source: Reach.NONE if source.is_sampled else Reach.FULL}
        return self._join(scope, first, node.args.get("joins") or [])

    def _source(self, scope: SelectScope, node: Node) -> FromItem:
        source = FromItem(node, scope, fold(node.alias_or_name))
        if _is_unnamed(node):
            number = 1 + sum(_is_unnamed(earlier.node) for earlier in scope.sources)
            source.alias = f"unnamed_subquery{number if number > 1 else ''}"  # As in DuckDB.
        source.column_names = node.alias_column_names
        body = (
            node.this if isinstance(node, exp.Lateral) and has_only(node, "this", "alias") else node
        )
        if isinstance(body, exp.Unnest) and has_only(body, "expressions", "alias", "offset"):
            source.unnested = body.expressions[0] if len(body.expressions) == 1 else None
        elif item := _lone_unnest(body):
            source.unnested = item.unalias().this
            source.column_names = source.column_names or [item.alias]
        elif isinstance(node, exp.Subquery) and has_only(node, "this", "alias", "sample"):
            source.inner = self.inside(body.this)
        elif not isinstance(body, exp.Table):
            source.inner = self.inside(body)
        elif not has_only(body, "this", "db", "catalog", "alias", "joins", "sample"):
            return source
        elif cte := find_cte(body):
            if sum(mention is cte for mention in self._mentions) == 1 and has_only(
                cte, "this", "alias", "materialized"
            ):
                source.inner = self.inside(cte.this)
                source.column_names += cte.alias_column_names[len(source.column_names) :]
        elif (table := self._tables.get(_mentioned_name(body))) and not source.column_names:
            own_name = table.source.collection if table.traits.is_native else body.name
            source.name = body.alias or own_name
            source.alias = fold(node.alias or source.name)
            source.ref = len(self.refs)
            self.refs.append((source, table))
        if source.inner:
            source.inner.readers.append(source)
        return source


def _is_unnamed(node: Node) -> bool:
    body = node.this if isinstance(node, exp.Lateral) else node
    return isinstance(body, exp.Subquery | exp.Values) and not (node.alias or body.alias)


def _lone_unnest(node: Node) -> Node | None:
    """The item of `(SELECT unnest(list) AS name)`, which is another way to write UNNEST in FROM."""
    select = (
        node.this if isinstance(node, exp.Subquery) and has_only(node, "this", "alias") else None
    )
    if not (isinstance(select, exp.Select) and has_only(select, "expressions")):
        return None
    [item, *others] = select.expressions
    is_unnest = isinstance(item.unalias(), exp.Explode) and has_only(item.unalias(), "this")
    return item if is_unnest and item.alias and not others else None


def has_only(node: Node, *arguments: str) -> bool:
    """Whether the node has no arguments besides these, so that no unknown clause changes it."""
    return not any(value for key, value in node.args.items() if key not in arguments)


def _capped(reach: dict[FromItem, Reach], limit: Reach) -> dict[FromItem, Reach]:
    return {source: min(value, limit) for source, value in reach.items()}
