"""The analysis of a query that does not depend on parameter values, and so is cached."""

from collections.abc import Mapping
from dataclasses import replace

from sqlglot import exp

from mongosql.lazy import cached_property
from mongosql.pushdown.analysis.column_names import ColumnResolver, name_of
from mongosql.pushdown.analysis.expr_builder import MOMENTS, ExprBuilder
from mongosql.pushdown.analysis.expressions import ColumnRef, Expr, columns
from mongosql.pushdown.analysis.join_equalities import find_join_equalities
from mongosql.pushdown.analysis.scopes import (
    Conjunct,
    FromItem,
    SelectScope,
    SelectScopes,
    call_name,
    find_cte,
    table_name,
)
from mongosql.pushdown.analysis.used_columns import UsedColumns, narrowed, with_whole_lists
from mongosql.schema import Table, Type
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import Node, ParsedSQL
from mongosql.sql.syntax import FunctionKinds


def mentioned_tables(text: ParsedSQL) -> list[Name]:
    nodes = text.root.find_all(exp.Table) if text.root else ()
    names = (table_name(node) for node in nodes if not find_cte(node))
    return list(dict.fromkeys(name for name in names if name))


def file_calls(text: ParsedSQL) -> dict[Name, tuple[str, str]]:
    """Calls in FROM that read files, such as read_csv: the function's name and the call's text."""
    calls = {}
    if text.root:
        for node in text.root.find_all(exp.Table):
            function = text.function_name(node.this) if isinstance(node.this, exp.Func) else ""
            reads_files = function.startswith("read_") or function == "parquet_scan"
            if reads_files and (name := call_name(node)) and text.span(node.this):
                calls[name] = function, text.of(node.this)
    return calls


def _is_selected(node: Node) -> bool:
    """Whether the node is inside an item of a select list, whose text may name a column."""
    while node.parent:
        if isinstance(node.parent, exp.Select) and node.arg_key == "expressions":
            return True
        node = node.parent
    return False


class AnalyzedQuery:
    """A query's scopes, resolved columns, conditions and join equalities."""

    def __init__(
        self, text: ParsedSQL, root: Node, tables: Mapping[Name, Table], functions: FunctionKinds
    ) -> None:
        self.text = text
        self.root = root
        self.tables = tables
        self.scopes = SelectScopes(root, tables)
        self.top = self.scopes.by_select.get(id(root))  # None unless the query is one SELECT.
        self.names = ColumnResolver(text, self.scopes, functions)
        used = UsedColumns(self.names)
        self.used_parts = [used.of(source) for source, _ in self.scopes.refs]
        self.used_columns = list(map(with_whole_lists, self.used_parts))
        self.conditions: dict[Conjunct, Expr] = {
            conjunct: self.expr_builder(scope, conjunct).of(text.conjunct(conjunct.condition))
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
        top = self.top
        found = top and self.names.output(FromItem(self.root, top, "", inner=top), output)
        return found.type if isinstance(found, ColumnRef) else None

    def expr_builder(self, scope: SelectScope, conjunct: Conjunct | None = None) -> ExprBuilder:
        visible = conjunct.reach if conjunct else None
        return ExprBuilder(self.names, scope, visible, is_filter=bool(conjunct))

    @cached_property
    def used_rows(self) -> list[Type]:
        """The row type of each table reference, with only the columns that the query uses."""
        pairs = zip(self.scopes.refs, self.used_columns, strict=True)
        return [narrowed(table.row, used) for (_, table), used in pairs]

    @cached_property
    def scanned_rows(self) -> list[Type]:
        """The same for a scan of documents, which also leaves out the unused parts of lists."""
        return [
            narrowed(table.row, used) if table.traits.has_documents else row
            for (_, table), used, row in zip(
                self.scopes.refs, self.used_parts, self.used_rows, strict=True
            )
        ]

    @cached_property
    def unnests(self) -> set[int]:
        """The `Element.use` of each UNNEST of a list, unless another may pad it with NULLs."""
        found = {id(source.unnested) for scope in self.scopes for source in scope.sources}
        calls = (self.names.unnesting_nodes(scope) for scope in self.scopes)
        return found | {id(each[0].this) for each in calls if len(each) == 1}

    @cached_property
    def join_equalities(self) -> list[tuple[ColumnRef, ColumnRef]]:
        return find_join_equalities(self.names, self.conditions)

    @cached_property
    def read_in_two_ways(self) -> set[tuple[int, tuple[str, ...]]]:
        """The references and paths of the fields that conditions test through unlike columns."""
        found: dict[tuple[int, tuple[str, ...]], set[tuple[str, Type]]] = {}
        for column in (column for expr in self.conditions.values() for column in columns(expr)):
            found.setdefault((column.ref, column.path), set()).add((column.names[0], column.type))
        return {
            field
            for field, readings in found.items()
            if all(len(set(part)) > 1 for part in zip(*readings, strict=True))
        }

    @cached_property
    def same_documents(self) -> list[tuple[int, int]]:
        """Pairs of references where the second needs only the documents of the first.

        They show one collection with other columns, as the bridge's child table and its parent do,
        and are joined by `_id`.
        """
        tables = [table for _, table in self.scopes.refs]
        return [
            (source.ref, target.ref)
            for source, target in self.join_equalities
            for first, second in [(tables[source.ref], tables[target.ref])]
            if source.path == target.path == ("_id",) and first.stored and first.row != second.row
            if first.traits.runs_pipelines and replace(first, row=second.row) == second
        ]

    @cached_property
    def unplanned(self) -> set[Name]:
        """The tables that occur somewhere the planner does not analyze, and are read in full."""
        known = {id(source.node) for source, _ in self.scopes.refs}
        others = (node for node in self.root.find_all(exp.Table) if id(node) not in known)
        return {name for node in others if (name := table_name(node)) in self.tables and name}

    @cached_property
    def _outside_filters(self) -> list[Node]:
        """The nodes that are in no conjunct, and are not a whole item of the select list."""
        conditions = (conjunct.condition for conjunct in self.conditions)
        free = {id(node) for top in conditions if not _is_selected(top) for node in top.walk()}
        items = self.root.expressions if isinstance(self.root, exp.Select) else ()
        free |= {id(item.unalias()) for item in items if self.text.parameter(item.unalias())}
        return [node for node in self.root.walk() if id(node) not in free]

    @cached_property
    def parameters_by_value(self) -> set[str]:
        """Those whose values may decide a type or a stage, as in `round(x, ?)` and `LIMIT ?`."""
        return {name for node in self._outside_filters if (name := self.text.parameter(node))}

    @cached_property
    def folds_the_time(self) -> bool:
        """Whether a plan may have the time of its own run in a stage other than a filter."""
        return any(
            self.names.is_momentary(node) or (name_of(node) or ("",))[0].lower() in MOMENTS
            for node in self._outside_filters
        )

    @cached_property
    def has_seeded_sample(self) -> bool:
        return any(sample.args.get("seed") for sample in self.root.find_all(exp.TableSample))

    @cached_property
    def is_blocking(self) -> bool:
        """Whether the query must read all its input before it returns a row, as far as is known."""
        if self.root.args.get("group") or self.root.args.get("order"):
            return True
        items = self.root.expressions if isinstance(self.root, exp.Select) else ()
        return any(isinstance(item.unalias(), exp.AggFunc) for item in items)

    @cached_property
    def is_plain_select(self) -> bool:
        """Whether it is one SELECT that only joins, filters, computes, sorts and limits rows."""
        if not self.top or len(self.scopes.by_select) > 1:
            return False
        return self.names.preserves_rows(self.top, "order", "limit", "offset")

    @cached_property
    def is_self_contained(self) -> bool:
        """Whether the schemas alone decide the result's columns. Data decides a PIVOT's."""
        tables = self.root.find_all(exp.Table)
        plain = all(find_cte(node) or table_name(node) in self.tables for node in tables)
        return plain and not self.root.find(exp.Pivot)
