"""All that can be known of a query without its parameters' values. It is worked out once."""

from collections.abc import Mapping

from sqlglot import exp

from mongosql.lazy import cached_property
from mongosql.pushdown.analysis import join_equalities
from mongosql.pushdown.analysis.column_names import ColumnResolver, name_of
from mongosql.pushdown.analysis.expr_builder import ExprBuilder
from mongosql.pushdown.analysis.expressions import ColumnRef, Expr
from mongosql.pushdown.analysis.parsed_sql import Node, ParsedSQL
from mongosql.pushdown.analysis.scopes import (
    Conjunct,
    FromItem,
    Name,
    SelectScope,
    SelectScopes,
    call_name,
    find_cte,
    table_name,
)
from mongosql.pushdown.analysis.used_columns import demand
from mongosql.pushdown.statistics import FunctionKinds
from mongosql.schema import Table, Type


def mentioned_tables(text: ParsedSQL) -> list[Name]:
    nodes = text.root.find_all(exp.Table) if text.root else ()
    names = (table_name(node) for node in nodes if not find_cte(node))
    return list(dict.fromkeys(name for name in names if name))


def file_calls(text: ParsedSQL) -> dict[Name, tuple[str, str]]:
    """Calls in FROM that read files, such as read_csv: the function's name and the call's text."""
    calls = {}
    for node in text.root.find_all(exp.Table) if text.root else ():
        function = text.function_name(node.this) if isinstance(node.this, exp.Func) else ""
        reads_files = function.startswith("read_") or function == "parquet_scan"
        if reads_files and (name := call_name(node)) and text.span(node.this):
            calls[name] = function, text.of(node.this)
    return calls


class AnalyzedQuery:
    def __init__(
        self, text: ParsedSQL, root: Node, tables: Mapping[Name, Table], functions: FunctionKinds
    ) -> None:
        self.text = text
        self.root = root
        self.tables = tables
        self.scopes = SelectScopes(root, tables)
        self.names = ColumnResolver(text, self.scopes, functions)
        self.demands = [demand(source, self.scopes, self.names) for source, _ in self.scopes.refs]
        self.conditions: dict[Conjunct, Expr] = {
            conjunct: self.lowering(scope, conjunct).of(text.conjunct(conjunct.condition))
            for scope in self.scopes
            for conjunct in scope.conjuncts
            if not conjunct.using
        }

    def subjects(self, conjunct: Conjunct) -> set[int]:
        """The references that a conjunct names, also inside what cannot be translated."""
        nodes = conjunct.condition.walk(
            prune=lambda n: bool(name_of(n)) or isinstance(n, exp.Query)
        )
        found = (self.names.column(node, conjunct.scope, conjunct.reach) for node in nodes)
        return {column.ref for column in found if column}

    def stored_type(self, output: str) -> Type | None:
        """The type of the stored field that a column of the result is, if it is one."""
        scope = self.scopes.by_select.get(id(self.root))
        found = (
            self.names.output(FromItem(self.root, scope, "", inner=scope), output)
            if scope
            else None
        )
        return found.type if isinstance(found, ColumnRef) else None

    def lowering(self, scope: SelectScope, conjunct: Conjunct | None = None) -> ExprBuilder:
        return ExprBuilder(self.text, self.names, scope, conjunct.reach if conjunct else None)

    @cached_property
    def links(self) -> list[tuple[ColumnRef, ColumnRef]]:
        return join_equalities.find(self.text, self.scopes, self.names, self.conditions)

    @cached_property
    def unplanned(self) -> set[Name]:
        """Collections with a mention that is not among the references."""
        known = {id(source.node) for source, _ in self.scopes.refs}
        others = (node for node in self.root.find_all(exp.Table) if id(node) not in known)
        return {name for node in others if (name := table_name(node)) in self.tables and name}

    @cached_property
    def is_blocking(self) -> bool:
        """Whether it is plain to see that its first row comes only after all its input is read."""
        if self.root.args.get("group") or self.root.args.get("order"):
            return True
        items = self.root.expressions if isinstance(self.root, exp.Select) else ()
        return any(isinstance(item.unalias(), exp.AggFunc) for item in items)

    @cached_property
    def self_contained(self) -> bool:
        """Whether the schemas alone decide the result's columns. Data decides a PIVOT's."""
        tables = self.root.find_all(exp.Table)
        plain = all(find_cte(node) or table_name(node) in self.tables for node in tables)
        return plain and not self.root.find(exp.Pivot)
