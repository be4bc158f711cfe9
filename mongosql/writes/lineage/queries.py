"""Follows stored values through a query's tree, and adds the columns that carry them."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from mongosql.inference.columns import distinct_names
from mongosql.sql import query_tree, syntax
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.names import STORED, Name
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold, quote
from mongosql.sql.tree_json import to_json
from mongosql.writes.lineage.expressions import ExpressionTracer, in_lambda, is_volatile
from mongosql.writes.lineage.groups import from_row_of_group
from mongosql.writes.lineage.origins import (
    Carrier,
    Lineage,
    Moved,
    Operation,
    combined,
    detached,
    expression_of,
    matched,
    moved_in,
    unnested,
    with_carriers,
)
from mongosql.writes.lineage.relations import Column, Relation, Scope, lineage_of


class QueryTracer:
    """Traces one query, which DuckDB has bound. `tables` has its tables by their folded names.

    Each carrier is appended to the select lists that it passes. `hide_carriers` then keeps the
    query's stars and whole rows from showing them.
    """

    def __init__(
        self, tables: Mapping[Name, Relation], has_several_forms: Callable[[Moved], bool]
    ) -> None:
        self._tables = tables
        self._has_several_forms = has_several_forms  # Whether equal numbers may differ in BSON.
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
        self._visit([part for key, part in select.items() if key not in _NOT_EXPRESSIONS], scope)
        items: list[Column] = []
        merges_rows = _merges_rows(select)
        for item in select["select_list"]:
            own = self._item(item, scope)
            items += self._merged(select, item, own, scope) if merges_rows else own
            if item.get("alias"):
                scope.aliases.append(own[-1])
        self._items[id(select)] = items
        hidden: list[str] = []
        export = self._exporter(select, hidden)
        names = distinct_names([column.name for column in items])
        columns = [
            Column(column.name and name, with_carriers(column.lineage, export), column.is_open)
            for column, name in zip(items, names, strict=True)
        ]
        return Relation(columns, hidden)

    def _merged(
        self, select: Syntax, item: Syntax, columns: list[Column], scope: Scope
    ) -> list[Column]:
        """The columns of a select item, where one row stands for several."""
        tracer = ExpressionTracer(replace(scope, outer=None, aliases=[]), self._scalar_subquery)
        moved = None
        if not _is_distinct(select):
            moved = from_row_of_group(item, tracer.trace, self._has_several_forms)
        return [column._replace(lineage=moved or detached(column.lineage)) for column in columns]

    def _exporter(self, select: Syntax, hidden: list[str]) -> Callable[[Carrier], Carrier]:
        """Turns a carrier inside the SELECT into a column of its result."""
        names: dict[str, str] = {}

        def exported(carrier: Carrier) -> Syntax:
            expression = expression_of(carrier)
            key = to_json(expression)
            if key not in names:
                names[key] = next(self._names)
                hidden.append(names[key])
                _append(select, expression, names[key])
            return syntax.column((names[key],))

        return lambda carrier: lambda: exported(carrier)

    def _item(self, item: Syntax, scope: Scope) -> list[Column]:
        tracer = ExpressionTracer(scope, self._scalar_subquery)
        if item["type"] == "STAR" and not item.get("expr"):
            return _starred(item, scope, tracer)
        lineage = tracer.trace(item)
        name = item.get("alias") or item.get("column_names", [""])[-1]
        expands = any(
            node["type"] == "STAR" or node.get("function_name") in functions().unnesting
            for node in _own_expressions(item)
        )
        return [Column(name, matched([lineage]) if expands else lineage, expands)]

    def _scalar_subquery(self, subquery: Syntax, scope: Scope) -> Lineage:
        """Each carrier is the same subquery with another select list."""
        select = subquery["subquery"]["node"]
        lineages = self.trace(select, scope).lineages
        is_plain = select["type"] == "SELECT_NODE" and len(lineages) == 1
        if not is_plain or is_volatile(select) or _refers_to_items(select):
            return detached(matched(lineages))

        def selecting(carrier: Carrier) -> Syntax:
            copy = select | {"select_list": [expression_of(carrier)]}
            return subquery | {"alias": "", "subquery": subquery["subquery"] | {"node": copy}}

        item = self._items[id(select)][0]
        self.carried_alone += moved_in(item.lineage)
        return with_carriers(item.lineage, lambda carrier: lambda: selecting(carrier))

    def _set_operation(self, query: Syntax, scope: Scope) -> Relation:
        branches = _branches(query)
        if name := query.get("cte_name"):
            start = self.trace(branches[0], scope).renamed(query.get("aliases", ()))
            earlier = [
                column._replace(lineage=detached(column.lineage)) for column in start.columns
            ]
            scope = replace(scope, ctes=scope.ctes | {fold(name): Relation(earlier)})
        relations = [self.trace(branch, scope) for branch in branches]
        self._visit(query.get("modifiers"), scope)
        if query.get("setop_type") == "EXCEPT":
            relations = relations[:1]
        if any(relation.is_open for relation in relations):
            every = (lineage for relation in relations for lineage in relation.lineages)
            return Relation.of_unknown_columns(detached(matched(every)))
        aligned = _aligned(relations, by_name=query.get("setop_type") == "UNION_BY_NAME")
        keeps_rows = query.get("setop_all") and query["setop_type"].startswith("UNION")
        if not keeps_rows or len(branches) > _MAX_BRANCHES:
            return Relation([Column(name, detached(matched(inputs))) for name, inputs in aligned])
        hidden: list[str] = []
        branch_name = next(self._names)

        def branch_number() -> Syntax:
            if branch_name not in hidden:
                hidden.append(branch_name)
                for at, branch in enumerate(branches):
                    _append(branch, query_tree.read_expression(str(at)), branch_name)
            return syntax.column((branch_name,))

        def padded(at: int, lineage: Lineage) -> Lineage:
            """The other branches get NULL for each carrier of this one."""

            def exported(carrier: Carrier) -> Syntax:
                reference = expression_of(carrier)
                [name] = reference["column_names"]
                if name not in hidden:
                    hidden.append(name)
                    for other in [*branches[:at], *branches[at + 1 :]]:
                        _append(other, query_tree.read_expression("NULL"), name)
                return reference

            return with_carriers(lineage, lambda carrier: lambda: exported(carrier))

        columns = []
        for name, inputs in aligned:
            choices = itertools.starmap(padded, enumerate(inputs))
            columns.append(Column(name, combined(Operation.CHOICE, choices, [branch_number])))
        return Relation(columns, hidden)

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
                    columns[at] = column._replace(lineage=matched([column.lineage, other]))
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
                cells = (matched(map(tracer.trace, column)) for column in zip(*rows, strict=True))
                return Relation([Column(f"col{at}", detached(c)) for at, c in enumerate(cells)])
            case {"type": "TABLE_FUNCTION", "function": call}:
                self._visit(call, scope)
                items = Column(table.get("alias", ""), tracer.trace(call), is_open=True)
                if call.get("function_name") != "unnest" or not table.get("column_name_alias"):
                    return _Borrowed([items])
                return self._unnested(table, items.lineage, tracer)
        self.sees_added_columns = True  # A PIVOT, or DESCRIBE or SUMMARIZE.
        source = self._from(table["source"], scope).columns if "source" in table else []
        return Relation.of_unknown_columns(matched(column.lineage for column in source))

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
            case {"type": "STAR"}:
                self.sees_added_columns |= bool(node.get("expr"))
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
_NOT_EXPRESSIONS = ("cte_map", "from_table")


def _starred(star: Syntax, scope: Scope, tracer: ExpressionTracer) -> list[Column]:
    columns = scope.columns
    if name := star.get("relation_name"):
        owner = next(iter(scope.named(name)), None) or scope.resolve([name])
        if not isinstance(owner, Relation):  # The members of a STRUCT.
            return [Column("", matched([lineage_of(owner)]), is_open=True)]
        columns = owner.columns
    excluded = set(map(fold, star.get("exclude_list", ())))
    columns = [column for column in columns if fold(column.name) not in excluded]
    for each in star.get("qualified_exclude_list", ()):
        owned = {id(c) for relation in scope.named(each["table"]) for c in relation.columns}
        columns = [c for c in columns if id(c) not in owned or fold(c.name) != fold(each["column"])]
    replaced = {fold(e["key"]): tracer.trace(e["value"]) for e in star.get("replace_list", ())}
    renamed = {fold(e["key"]["column"]): e["value"] for e in star.get("rename_list", ())}
    return [
        Column(renamed.get(fold(name), name), replaced.get(fold(name), lineage), is_open)
        for name, lineage, is_open in columns
    ]


def _aligned(relations: list[Relation], by_name: bool) -> list[tuple[str, list[Lineage]]]:
    """Each column of a set operation, with its lineage in every branch."""
    if not by_name:
        rows = zip(*(relation.columns for relation in relations), strict=True)
        return [(row[0].name, [column.lineage for column in row]) for row in rows]
    lineages = [{fold(c.name): c.lineage for c in relation.columns} for relation in relations]
    names = dict.fromkeys(name for each in lineages for name in each)
    return [(name, [each.get(name) for each in lineages]) for name in names]


def _branches(query: Syntax) -> list[Syntax]:
    branches: list[Syntax] = query.get("children") or [query["left"], query["right"]]
    return branches


def _append(query: Syntax, expression: Syntax, name: str) -> None:
    if query["type"] == "SELECT_NODE":
        query["select_list"].append(expression | {"alias": name})
        return
    for branch in _branches(query):
        _append(branch, expression, name)


def _own_expressions(*parts: Syntax | None) -> Iterator[Syntax]:
    """The expressions in some parts of a SELECT, without those of subqueries."""
    for part in filter(None, parts):
        yield from (node for node in syntax.nodes(part, in_subqueries=False) if "class" in node)


def _is_distinct(select: Syntax) -> bool:
    return any(
        each["type"] == "DISTINCT_MODIFIER" and not each.get("distinct_on_targets")
        for each in select.get("modifiers", [])
    )


def _merges_rows(select: Syntax) -> bool:
    """Whether one row of the result may stand for several, as with GROUP BY or DISTINCT."""
    modifiers = select.get("modifiers", [])
    is_grouped = select.get("group_sets") or select["aggregate_handling"] == "FORCE_AGGREGATES"
    aggregates = any(
        node["class"] == "FUNCTION" and node["function_name"].lower() in functions().aggregate
        for node in _own_expressions(*select["select_list"], *modifiers)
    )
    return bool(_is_distinct(select) or is_grouped or aggregates or select.get("having"))


def _refers_to_items(select: Syntax) -> bool:
    """Whether another clause may use the select list, by an alias, a position or ALL."""
    aliases = {fold(item["alias"]) for item in select["select_list"] if item.get("alias")}
    modifiers = select.get("modifiers", [])
    clauses = [*modifiers, select.get("where_clause"), select.get("qualify")]
    keys = [order["expression"] for each in modifiers for order in each.get("orders", ())]
    return any(key["class"] in ("CONSTANT", "STAR") for key in keys) or any(
        fold(node.get("column_names", [""])[0]) in aliases for node in _own_expressions(*clauses)
    )
