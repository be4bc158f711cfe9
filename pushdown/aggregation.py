"""Finds the keys and aggregate calls of a SELECT, for the passes that push its grouping."""

from sqlglot import exp

from mongosql.pushdown.analysis.column_names import name_of, picks_columns
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.scopes import ROW_BY_ROW, SelectScope, has_only
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.sql.edits import Edit
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold

_CLAUSES = (*ROW_BY_ROW, "group", "having", "distinct")
_SETS = (exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple, exp.Paren)


class Aggregation:
    """The base class of a rewrite that groups one collection before DuckDB sees its rows."""

    def __init__(self, state: PlannerState, scope: SelectScope, builder: ScanBuilder) -> None:
        self._state = state
        self._scope = scope
        self._builder = builder
        self._text = state.query.text
        self._names = state.query.names
        self._to_expr = state.query.expr_builder(scope)
        self._same_groups = True  # The early groups are SQL's, and no finer.
        self._edits: list[Edit] = []

    def _check_shape(self) -> None:
        select = self._scope.select
        if not self._state.compute:
            raise Unpushable("MongoDB met a value that it may treat otherwise")
        distinct = select.args.get("distinct")
        if not has_only(select, *_CLAUSES, "order", "limit", "offset") or (
            distinct and not has_only(distinct)
        ):
            raise Unpushable("it has a clause that needs every row")
        group = select.args.get("group")
        if group and group.args.get("all") and not self._calls():
            keys = (key for key in self._key_nodes() if not key.find(exp.Window))
            if not any(key.find(exp.Column) for key in keys):
                raise Unpushable("its GROUP BY ALL has neither a key nor an aggregate")
        # Without a grouping below it, a window function reads the rows themselves.
        windows = not (self._scope.has("group", "having") or self._calls())
        for node in self._nodes():
            if picks_columns(node) or isinstance(node, exp.Query | exp.PositionalColumn):
                raise Unpushable("it has a subquery or a star")
            if self._names.is_volatile(node) or (windows and isinstance(node, exp.Window)):
                raise Unpushable("it has a function that needs every row")

    def _nodes(self) -> list[Node]:
        """Returns the nodes of the SELECT outside FROM, WHERE and WITH."""
        parts = self._scope.select.iter_expressions()
        wanted = [
            part for part in parts if part.arg_key not in ("from_", "joins", "where", "with_")
        ]
        return [node for part in wanted for node in part.walk()]

    def _calls(self) -> list[Node]:
        """Aggregate calls with their FILTER. A window function is not one."""
        found = [node for node in self._nodes() if self._names.is_aggregate(node)]
        whole = [node.parent if _is_subject(node, exp.Filter) else node for node in found]
        return [node for node in whole if node and not _is_subject(node, exp.Window)]

    def _key_nodes(self) -> list[Node]:
        select = self._scope.select
        items: list[Node] = [item.unalias() for item in select.expressions]
        group = select.args.get("group")
        if not self._names.is_aggregation(self._scope):
            return items
        if group and group.args.get("all"):
            return [i for i in items if not any(map(self._names.is_aggregate, i.walk()))]
        pending, keys = list(group.iter_expressions()) if group else [], []
        for node in pending:
            if isinstance(node, _SETS):
                pending += node.iter_expressions()
                self._same_groups &= isinstance(node, exp.Paren)
            elif node.is_int and 0 < int(node.name) <= len(items):
                keys.append(items[int(node.name) - 1])
            elif self._is_alias(node) and not self._names.column(node, self._scope):
                keys += [
                    i.unalias() for i in select.expressions if fold(i.alias) == fold(node.name)
                ]
            else:
                keys.append(node)
        return keys

    def _is_alias(self, node: Node) -> bool:
        aliases = {(fold(item.alias),) for item in self._scope.select.expressions}
        return tuple(map(fold, name_of(node) or ())) in aliases


def _is_subject(node: Node, of: type[Node]) -> bool:
    return isinstance(node.parent, of) and node.arg_key == "this"
