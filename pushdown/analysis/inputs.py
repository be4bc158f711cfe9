"""Finds what an expression takes from one table, also through the subqueries on its route."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from sqlglot import exp

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_names import Unresolved, is_named, name_of, qualifier_of
from mongosql.pushdown.analysis.expr_builder import ExprBuilder
from mongosql.pushdown.analysis.expressions import ColumnRef, Expr, Reach, Unpushable
from mongosql.pushdown.analysis.routes import Route
from mongosql.pushdown.analysis.scopes import Conjunct, FromItem, SelectScope
from mongosql.pushdown.analysis.used_columns import is_parameter
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold


class Term(NamedTuple):
    """An expression of the query, and where its names are looked up."""

    node: Node
    scope: SelectScope
    visible: Mapping[FromItem, Reach] | None = None

    @classmethod
    def of(cls, conjunct: Conjunct) -> "Term":
        return cls(conjunct.condition, conjunct.scope, conjunct.reach)


class Inputs:
    """Takes expressions apart. It raises Unpushable if it cannot tell whose a name is."""

    def __init__(self, query: AnalyzedQuery, route: Route) -> None:
        self._query = query
        self._names = query.names
        self._route = route
        unnests = (each for scope in route.scopes for each in scope.sources if each.unnested)
        self._sources = [*route.sources, *filter(self._unnests_the_table, unnests)]

    def _unnests_the_table(self, source: FromItem) -> bool:
        found = self._names.unnested(source)
        return isinstance(found, ColumnRef) and found.ref == self._route.ref

    def expr(self, term: Term) -> Expr:
        return ExprBuilder(self._names, term.scope, term.visible)(term.node)

    def columns(self, term: Term) -> Iterator[ColumnRef]:
        """All that the expression reads of the table."""
        pending = [term]
        seen = {id(term.node)}
        for each in pending:
            for part in self.parts(each):
                if isinstance(part, ColumnRef):
                    yield part
                elif id(part.node) not in seen:
                    seen.add(id(part.node))
                    pending.append(part)

    def parts(self, term: Term) -> list[Term | ColumnRef]:
        """The operands of an expression, or what its name stands for."""
        node, scope, visible = term
        if self._query.text.parameter(node.unnest() if isinstance(node, exp.Paren) else node):
            return []
        if name := name_of(node):
            return self._named(name, term)
        if isinstance(node, exp.Identifier | exp.Var):
            if not (self._is_variable(node) or _is_label(node)):
                self._refuse_if_ours((node.name,), term)
            return []
        if isinstance(node, exp.Star) or (node.is_star and isinstance(node, exp.Column)):
            if (qualifier := qualifier_of(node)) or scope in self._route.scopes:
                self._refuse_if_ours(qualifier, term, is_sure=not (qualifier or _is_counted(node)))
            return []
        if isinstance(node, exp.Columns | exp.PositionalColumn):
            raise Unpushable("it picks columns by a pattern or a position")
        if inner := self._query.scopes.by_select.get(id(node)):
            scope = inner
            visible = None
        return [Term(child, scope, visible) for child in node.iter_expressions()]

    def _named(self, name: Name, term: Term) -> list[Term | ColumnRef]:
        if self._is_variable(term.node, name[0]):
            if name[1:] and any(is_named(source, name[:1]) for source in self._sources):
                self._refuse_if_ours(name, term)
            return []
        found = self._names.resolve(name, term.scope, term.visible)
        if found is None:
            items = term.scope.select.expressions
            aliased = [item for item in items if fold(item.alias) == fold(name[0])]
            if not aliased:
                self._refuse_if_ours(name, term)
            return [Term(item.unalias(), term.scope) for item in aliased]
        source, column = found
        if isinstance(column, ColumnRef):
            return [column] if column.ref == self._route.ref else []
        if source not in self._sources:
            return []
        definition = self._names.definition(source, name)
        if definition is None:
            raise Unpushable(f"{'.'.join(name)} is not made of stored fields")
        if not all(each in self._sources for each in definition.sources):
            return []
        return [Term(definition.value, definition.scope)]

    def _refuse_if_ours(self, name: Name, term: Term, is_sure: bool = False) -> None:
        if is_sure or any(
            is_named(source, (part,)) or self._names.output(source, part) is not Unresolved.ABSENT
            for source in self._sources
            for part in name
        ):
            raise Unpushable(f"{self._query.text.of(term.node)} is not made of stored fields")

    def _is_variable(self, node: Node, name: str = "") -> bool:
        """Whether a lambda or a comprehension around the node declares its name."""
        wanted = fold(name or node.name)
        while parent := node.parent:
            declared = [*parent.iter_expressions()] if node.arg_key != "iterator" else []
            if any(is_parameter(each) and fold(each.name) == wanted for each in declared):
                return True
            node = parent
        return False


def _is_label(identifier: Node) -> bool:
    """Whether it names a member, a table or a result, and so reads no column."""
    parent = identifier.parent
    if isinstance(parent, exp.Dot):
        return identifier.arg_key == "expression" and not isinstance(parent.parent, exp.Dot)
    is_declared = isinstance(parent, exp.Table | exp.TableAlias | exp.PropertyEQ)
    return identifier.arg_key == "alias" or is_declared


def _is_counted(star: Node) -> bool:
    return isinstance(star.parent, exp.Count)
