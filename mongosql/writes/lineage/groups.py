"""The lineage of the select list of a query that groups its rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from mongosql.sql import syntax
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.writes.lineage.expressions import ExpressionTracer
from mongosql.writes.lineage.origins import Lineage, merged, needs_carrier, with_expressions
from mongosql.writes.lineage.relations import Scope


class GroupTracer(ExpressionTracer):
    """A key gets the carriers of one row of its group."""

    def __init__(self, scope: Scope, of_subquery: Callable[[Syntax, Scope], Lineage]) -> None:
        super().__init__(scope, of_subquery, is_grouped=True)
        self._rows = ExpressionTracer(scope, of_subquery, is_grouped=True)

    def trace(self, node: Syntax) -> Lineage:
        is_of_groups = (_is_aggregate(n) or n["class"] == "WINDOW" for n in own_expressions(node))
        if not _is_aggregate(node) and any(is_of_groups):
            lineage = super().trace(node)
            return merged(lineage) if node["type"] == "LAMBDA" else lineage
        lineage = self._rows.trace(node)
        if not self._reads_only_rows(node["arguments"][:1] if _is_aggregate(node) else node):
            return lineage if node["type"] == "COLUMN_REF" else merged(lineage)
        if _is_aggregate(node):
            return lineage
        if not needs_carrier(lineage):
            return merged(lineage)
        if node["type"] != "COLUMN_REF":
            return self.starred(lineage)
        # A NULL key stands for null and missing fields alike, or for the total of a ROLLUP.
        key = node | {"alias": ""}
        first = "first($1) FILTER (WHERE $2 IS NOT NULL)"
        return with_expressions(lineage, lambda carrier: filled(first, carrier, key))

    def starred(self, lineage: Lineage) -> Lineage:
        return with_expressions(lineage, lambda carrier: filled("first($1)", carrier))

    def _reads_only_rows(self, parts: object) -> bool:
        """False for an alias, an outer column or a subquery, which may not be aggregated here."""
        own = replace(self._scope, outer=None, aliases=[])
        nodes = list(own_expressions({"parts": parts}))
        names = (node["column_names"] for node in nodes if node["class"] == "COLUMN_REF")
        is_foreign = any(self._scope.resolve(name) and not own.resolve(name) for name in names)
        return not is_foreign and all(node["class"] != "SUBQUERY" for node in nodes)


def is_grouped(select: Syntax) -> bool:
    has_keys = select.get("group_sets") or select["aggregate_handling"] == "FORCE_AGGREGATES"
    parts = [*select["select_list"], *select.get("modifiers", ()), select.get("qualify")]
    aggregates = any(map(_is_aggregate, own_expressions(*parts)))
    return bool(has_keys or aggregates or select.get("having"))


def own_expressions(*parts: Syntax | None) -> Iterator[Syntax]:
    """The expressions in some parts of a SELECT, without those of subqueries."""
    for part in filter(None, parts):
        yield from (node for node in syntax.nodes(part, in_subqueries=False) if "class" in node)


def _is_aggregate(node: Syntax) -> bool:
    return node["class"] == "FUNCTION" and node["function_name"].lower() in functions().aggregate
