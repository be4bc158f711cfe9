"""Follows stored values through a query's tree, and adds the columns that carry them."""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import replace

from mongosql.inference.columns import distinct_names
from mongosql.sql import query_tree, syntax
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.names import STORED, Name
from mongosql.sql.printer import orders_by_all
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold, quote
from mongosql.sql.tree_json import to_json
from mongosql.writes.lineage import duplicates
from mongosql.writes.lineage.expressions import ExpressionTracer, in_lambda, is_volatile
from mongosql.writes.lineage.groups import GroupTracer, is_grouped, own_expressions
from mongosql.writes.lineage.origins import (
    Lineage,
    Moved,
    Operation,
    combined,
    detached,
    either,
    matched,
    moved_in,
    one_of,
    unnested,
    with_expressions,
)
from mongosql.writes.lineage.relations import Column, Relation, Scope
from mongosql.writes.lineage.select_items import columns_of


class QueryTracer:
    """Traces one query, which DuckDB has bound. `tables` has its tables by their folded names.

    Each carrier is appended to the select lists that it passes. `hide_carriers` then keeps the
    query's stars and whole rows from showing them.
    """

    def __init__(self, tables: Mapping[Name, Relation]) -> None:
        self._tables = tables
        self._names = (f"{STORED}_carrier_{number}" for number in itertools.count())
        self._traced: dict[int, Relation] = {}
        self._items: dict[int, list[Column]] = {}  # Each select list, as its own SELECT sees it.
        self._row_uses: list[tuple[Syntax, list[Relation]]] = []
        # Set if the query uses columns by pattern or position, so that none may be added.
        self.sees_added_columns = False
        # A subquery selects their carriers alone, so only whole documents are sure to hold them.
        self.carried_alone: list[Moved] = []

    def trace(self, query: Syntax, scope: Scope | None = None) -> Relation:
        if id(query) in self._traced:
            return self._traced[id(query)]
        scope = scope or Scope([], [], None, {})
        for cte in query["cte_map"].get("map", ()):
            relation = self.trace(cte["value"]["query_node"], scope)
            relation = relation.renamed(cte["value"].get("aliases", ()))
            scope = replace(scope, ctes=scope.ctes | {fold(cte["key"]): relation})
        if query["type"] == "SELECT_NODE":
            self._traced[id(query)] = self._select(query, scope)
        else:
            self._traced[id(query)] = self._set_operation(query, scope)
        return self._traced[id(query)]

    def _select(self, select: Syntax, outer: Scope) -> Relation:
        scope = self._from(select["from_table"], outer.inside([], []))
        # An alias such as 'new_\1' needs the pattern of its COLUMNS as it is.
        renamed = (item for item in select["select_list"] if "\\" in item.get("alias", ""))
        self.sees_added_columns |= any(node["type"] == "STAR" for node in own_expressions(*renamed))
        self._visit(_clauses(select), scope)
        items: list[Column] = []
        tracer_class = GroupTracer if is_grouped(select) else ExpressionTracer
        for item in select["select_list"]:
            items += columns_of(item, scope, tracer_class(scope, self._scalar_subquery))
            if item.get("alias"):
                scope.aliases.append(items[-1])
        self._items[id(select)] = items
        names = distinct_names([column.name for column in items])
        own = Relation([c._replace(name=c.name and n) for c, n in zip(items, names, strict=True)])
        distinct = duplicates.plain_distinct(select)
        if distinct and own.is_open:
            return own.detached()

        def prepared() -> Syntax:
            if distinct:
                duplicates.compare_only(distinct, len(items))
            return select

        return self._exported(own.columns, prepared)

    def _exported(self, columns: list[Column], prepare: Callable[[], Syntax]) -> Relation:
        """Turns the carriers inside a SELECT into columns of its result.

        `prepare` gives the SELECT, and is called once, when the first carrier is needed.
        """
        select = functools.cache(prepare)
        names: dict[str, str] = {}
        hidden: list[str] = []

        def exported(carrier: Syntax) -> Syntax:
            key = to_json(carrier)
            if key not in names:
                names[key] = next(self._names)
                hidden.append(names[key])
                _append(select(), carrier, names[key])
            return syntax.column((names[key],))

        columns = [c._replace(lineage=with_expressions(c.lineage, exported)) for c in columns]
        return Relation(columns, hidden)

    def _scalar_subquery(self, subquery: Syntax, scope: Scope) -> Lineage:
        """Each carrier is the same subquery with another select list."""
        select = subquery["subquery"]["node"]
        lineages = self.trace(select, scope).lineages
        has_carriers = any(moved.carrier for moved in moved_in(lineages[0]))
        if len(lineages) > 1 or not has_carriers or is_volatile(select):
            return detached(one_of(lineages))
        if _depends_on_items(select):
            select = subquery["subquery"]["node"] = syntax.select_all(syntax.subquery(select))
            self.trace(select, scope)

        def selecting(carrier: Syntax) -> Syntax:
            copy = select | {"select_list": [carrier]}
            return subquery | {"alias": "", "subquery": subquery["subquery"] | {"node": copy}}

        lineage = Relation(self._items[id(select)]).lineages[0]
        self.carried_alone += moved_in(lineage)
        return with_expressions(lineage, selecting)

    def _set_operation(self, query: Syntax, scope: Scope) -> Relation:
        branches = _branches(query)
        if name := query.get("cte_name"):
            start = self.trace(branches[0], scope).renamed(query.get("aliases", ())).detached()
            scope = replace(scope, ctes=scope.ctes | {fold(name): Relation(start.columns)})
        relations = [self.trace(branch, scope) for branch in branches]
        self._visit(query.get("modifiers"), scope)
        kind = query.get("setop_type", "")
        is_union = kind not in ("EXCEPT", "INTERSECT")
        if not is_union:  # Its rows are those of the left side.
            relations[1] = Relation([c._replace(lineage=None) for c in relations[1].columns])
        if any(relation.is_open for relation in relations):
            every = (lineage for relation in relations for lineage in relation.lineages)
            return Relation.of_unknown_columns(detached(matched(every)))
        aligned = _aligned(relations, by_name=kind == "UNION_BY_NAME")
        keeps_rows = is_union and query.get("setop_all")
        names = [name for name, _ in aligned]
        can_carry = kind and (keeps_rows or duplicates.orders_by_columns(query, names))
        if not can_carry or len(branches) > _MAX_BRANCHES:
            return Relation([Column(name, detached(one_of(inputs))) for name, inputs in aligned])
        rows, side = self._union_all(branches, aligned)
        if keeps_rows:
            return rows

        def prepared() -> Syntax:
            column = None if is_union else syntax.name_of(side())[-1]
            select = duplicates.over_union_all(query, len(aligned), column)
            self._row_uses.append((select["select_list"][0], [rows]))
            query.clear()
            query.update(select)
            return query

        return self._exported(rows.columns, prepared)

    def _union_all(
        self, branches: list[Syntax], aligned: list[tuple[str, list[Lineage]]]
    ) -> tuple[Relation, Callable[[], Syntax]]:
        """The rows of all branches, and the carrier with the number of each row's branch."""
        hidden: list[str] = []

        @functools.cache
        def branch_number() -> Syntax:
            hidden.append(name := next(self._names))
            for at, branch in enumerate(branches):
                _append(branch, query_tree.read_expression(str(at)), name)
            return syntax.column((name,))

        def padded(at: int, carrier: Syntax) -> Syntax:
            """The other branches get NULL for each carrier of this one."""
            [name] = carrier["column_names"]
            if name not in hidden:
                hidden.append(name)
                for other in [*branches[:at], *branches[at + 1 :]]:
                    _append(other, query_tree.read_expression("NULL"), name)
            return carrier

        return Relation(_chosen(aligned, padded, branch_number), hidden), branch_number

    def _values(self, rows: list[list[Syntax]], tracer: ExpressionTracer) -> Relation:
        """Each carrier is a further column, which has a value in one row."""
        cells = enumerate(zip(*rows, strict=True))
        aligned = [(f"col{at}", list(map(tracer.trace, column))) for at, column in cells]
        if len(rows) > _MAX_BRANCHES:
            return Relation([Column(name, detached(one_of(inputs))) for name, inputs in aligned])
        hidden: list[str] = []

        def added(values: list[Syntax]) -> Syntax:
            hidden.append(f"col{len(rows[0])}")
            for row, value in zip(rows, values, strict=True):
                row.append(value)
            return syntax.column((hidden[-1],))

        @functools.cache
        def row_number() -> Syntax:
            return added([query_tree.read_expression(str(at)) for at in range(len(rows))])

        def padded(at: int, carrier: Syntax) -> Syntax:
            key = at, to_json(carrier)
            if key not in known:
                null = query_tree.read_expression("NULL")
                known[key] = added([carrier if n == at else null for n in range(len(rows))])
            return known[key]

        known: dict[tuple[int, str], Syntax] = {}
        return Relation(_chosen(aligned, padded, row_number), hidden)

    def _from(self, table: Syntax, left: Scope) -> Scope:
        """The scope that has the relations of `left`, and those of this item of FROM."""
        if table["type"] == "EMPTY":
            return left
        if table["type"] != "JOIN":
            name = ("", "", *syntax.name_of(table))
            relation = self._relation(table, left).renamed(table.get("column_name_alias", ()))
            relation = relation.aliased(table.get("alias") or name[-1])
            relation = replace(relation, database=fold(name[-2]))
            columns = [*left.columns, *relation.columns]
            return replace(left, relations=[*left.relations, relation], columns=columns)
        first = self._from(table["left"], left)
        both = self._from(table["right"], first)
        self._visit(table.get("condition"), both)
        using = set(map(fold, table.get("using_columns", ())))
        right = both.columns[len(first.columns) :]
        if table["ref_type"] == "NATURAL":
            using = {fold(column.name) for column in first.columns[len(left.columns) :]} - {""}
            # Two mentions of one table would also be joined on its carrier.
            tables = {id(relation.hidden) for relation in both.relations}
            self.sees_added_columns |= len(tables) < len(both.relations)
        if table["join_type"] in ("SEMI", "ANTI"):
            return first
        columns = [*first.columns, *(c for c in right if fold(c.name) not in using)]
        if table["join_type"] in ("RIGHT", "FULL"):  # A column in USING may be of either side.
            others = {fold(c.name): c.lineage for c in right if fold(c.name) in using}
            for at, column in enumerate(columns):
                if other := others.get(fold(column.name)):
                    is_full = table["join_type"] == "FULL"
                    lineage = either(column.lineage, other) if is_full else other
                    columns[at] = column._replace(lineage=lineage)
        if alias := table.get("alias"):
            self.sees_added_columns = True
            whole = Relation(columns[len(left.columns) :], alias=fold(alias))
            return replace(both, relations=[*left.relations, whole], columns=columns)
        return replace(both, columns=columns)

    def _relation(self, table: Syntax, scope: Scope) -> Relation:
        tracer = ExpressionTracer(scope, self._scalar_subquery)
        match table:
            case {"type": "BASE_TABLE"}:
                name = tuple(map(fold, syntax.name_of(table)))
                cte = scope.ctes.get(name[0]) if len(name) == 1 else None
                return cte or self._tables.get(name) or Relation.of_unknown_columns()
            case {"type": "SUBQUERY"}:
                return self.trace(table["subquery"]["node"], scope)
            case {"type": "EXPRESSION_LIST", "values": rows}:
                self._visit(rows, scope)
                return self._values(rows, tracer)
            case {"type": "TABLE_FUNCTION", "function": call}:
                self._visit(call, scope)
                items = Column(table.get("alias", ""), matched([tracer.trace(call)]), is_open=True)
                if call.get("function_name") != "unnest" or not table.get("column_name_alias"):
                    return _Borrowed([items])
                return self._unnested(table, items.lineage, tracer)
        self.sees_added_columns = True  # A PIVOT, or DESCRIBE or SUMMARIZE.
        if "source" not in table:
            return Relation.of_unknown_columns()
        source = self._from(table["source"], scope)
        aggregates = table.get("aggregates", ())
        used = {fold(n) for node in own_expressions(*aggregates) for n in syntax.name_of(node)}
        used -= set(map(fold, table.get("groups", ())))
        keys = [column.lineage for column in source.columns if fold(column.name) not in used]
        values = map(ExpressionTracer(source, self._scalar_subquery).trace, aggregates)
        return Relation.of_unknown_columns(matched([*keys, *values]))

    def _unnested(self, table: Syntax, any_part: Lineage, tracer: ExpressionTracer) -> Relation:
        """The rows of `unnest(list) AS alias(item)`. Their ordinality says which item each has."""
        is_numbered = table["with_ordinality"] != "WITHOUT_ORDINALITY"
        names = [*table["column_name_alias"], "ordinality" if is_numbered else next(self._names)]
        hidden: list[str] = []

        def number() -> Syntax:
            if not (is_numbered or hidden):
                hidden.append(names[1])
                table.update(with_ordinality="WITH_ORDINALITY", column_name_alias=names[:2])
            return syntax.column((table["alias"], names[1]))

        [argument, *others] = table["function"]["arguments"]
        items = any_part if others else unnested(tracer.trace(argument["expression"]), number)
        numbers = [Column("ordinality", None)] if is_numbered else []
        return _Borrowed([Column("", items), *numbers], hidden)

    def _visit(self, parts: object, scope: Scope) -> None:
        """Notes the stars and whole rows in some expressions, also inside their subqueries."""
        pending = [(node, scope) for node in syntax.children({"parts": parts})]
        for node, around in pending:
            if "cte_map" in node:
                self.trace(node, around)
                continue
            self._visit_node(node, around)
            inside = in_lambda(node, around)
            pending += [(child, inside) for child in syntax.children(node)]

    def _visit_node(self, node: Syntax, scope: Scope) -> None:
        match node:
            case {"type": "POSITIONAL_REFERENCE"}:
                self.sees_added_columns |= len(scope.relations) > 1
            case {"type": "STAR", "expr": {"literal": {"kind": "STRING"}} as pattern}:
                if not self.sees_added_columns:  # The star in this form can exclude the carriers.
                    test = "COLUMNS(lambda __name: regexp_matches(__name, $1))"
                    node["expr"] = query_tree.filled(test, pattern)["expr"]
            case {"type": "STAR", "expr": picker}:
                is_list = picker.get("function_name") in ("list_filter", "list_value")
                self.sees_added_columns |= not is_list
            case {"type": "STAR"}:
                owner = scope.resolve([name]) if (name := node.get("relation_name")) else None
                rows = scope.named(name or "") or ([owner] if isinstance(owner, Relation) else [])
                self._row_uses.append((node, rows if name else scope.relations))
            case {"type": "COLUMN_REF", "column_names": names}:
                if isinstance(found := scope.resolve(names), Relation):
                    self._row_uses.append((node, [found]))
            case {"type": "FUNCTION"}:
                *receiver, function = syntax.name_of(node)
                if receiver and scope.resolve(receiver):  # As in `tags.list_reverse()`.
                    syntax.rename(node, (function,))
                    first = {"name": "", "expression": syntax.column(tuple(receiver))}
                    node["arguments"] = [first, *node.get("arguments", ())]

    def hide_carriers(self) -> None:
        for node, relations in self._row_uses:
            hidden = list(dict.fromkeys(name for each in relations for name in each.hidden))
            if hidden and node["type"] == "STAR":
                node["exclude_list"] = [*node.get("exclude_list", ()), *hidden]
            elif hidden:
                [name] = node["column_names"]
                columns = f"{quote(name)}.* EXCLUDE ({', '.join(hidden)})"
                row = query_tree.read_expression(f"(SELECT struct_pack(*COLUMNS({columns})))")
                syntax.replace(node, row)


class _Borrowed(Relation):
    """A table function's rows, whose values and carriers come from the relations before it."""

    def aliased(self, alias: str) -> Relation:
        return Relation(self.columns, self.hidden, fold(alias))


_MAX_BRANCHES = 40  # of a UNION ALL, in which each branch has a column for every other's carriers


def _clauses(select: Syntax) -> list[object]:
    """The parts that read the columns of FROM. ORDER BY ALL is a star that does not."""
    modifiers = [each for each in select.get("modifiers", ()) if not orders_by_all(each)]
    others = ("cte_map", "from_table", "modifiers")
    return [modifiers, *(part for key, part in select.items() if key not in others)]


def _aligned(relations: list[Relation], by_name: bool) -> list[tuple[str, list[Lineage]]]:
    """Each column of a set operation, with its lineage in every branch."""
    if not by_name:
        rows = zip(*(relation.columns for relation in relations), strict=True)
        return [(row[0].name, [column.lineage for column in row]) for row in rows]
    lineages = [{fold(c.name): c.lineage for c in relation.columns} for relation in relations]
    names = dict.fromkeys(name for each in lineages for name in each)
    return [(name, [each.get(name) for each in lineages]) for name in names]


def _chosen(
    aligned: list[tuple[str, list[Lineage]]],
    padded: Callable[[int, Syntax], Syntax],
    number: Callable[[], Syntax],
) -> list[Column]:
    """Columns whose rows come from several branches. `padded` adds a branch's carrier to all."""
    columns = []
    for name, inputs in aligned:
        choices = (with_expressions(e, functools.partial(padded, n)) for n, e in enumerate(inputs))
        columns.append(Column(name, combined(Operation.CHOICE, choices, [number])))
    return columns


def _branches(query: Syntax) -> list[Syntax]:
    branches: list[Syntax] = query.get("children") or [query["left"], query["right"]]
    return branches


def _append(query: Syntax, expression: Syntax, name: str) -> None:
    if query["type"] == "SELECT_NODE":
        query["select_list"].append(expression | {"alias": name})
        return
    for branch in _branches(query):
        _append(branch, expression, name)


def _depends_on_items(select: Syntax) -> bool:
    """Whether another select list may give other rows, as under DISTINCT or ORDER BY 1."""
    if select["type"] != "SELECT_NODE" or is_grouped(select):
        return True
    calls = (node.get("function_name") for node in own_expressions(*select["select_list"]))
    if not functions().unnesting.isdisjoint(calls):
        return True
    aliases = {fold(item["alias"]) for item in select["select_list"] if item.get("alias")}
    modifiers = select.get("modifiers", [])
    if any(each["type"] == "DISTINCT_MODIFIER" for each in modifiers):
        return True
    clauses = [*modifiers, select.get("where_clause"), select.get("qualify")]
    keys = [order["expression"] for each in modifiers for order in each.get("orders", ())]
    return any(key["class"] in ("CONSTANT", "STAR") for key in keys) or any(
        fold(node.get("column_names", [""])[0]) in aliases for node in own_expressions(*clauses)
    )
