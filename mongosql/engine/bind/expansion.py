"""Replaces the views, macros and calls of read_pipeline in a query by what they stand for.

It edits DuckDB's own syntax tree, so no precedence can change, and the planner then sees an
ordinary query. Each mention of a view becomes a CTE of its own at the start of the query, where
nothing of the user's is in scope. A macro's body stands in its call's place. Either way the query
reads with the rights of whoever runs it.
"""

import contextlib
import functools

import duckdb

from mongosql.engine.bind import read_pipeline
from mongosql.engine.bind.definition_names import DefinitionNames, NameScope
from mongosql.engine.bind.query_functions import QUERY_FUNCTIONS, query_of
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.engine.sources.registry import ProviderRegistry
from mongosql.errors import ProgrammingError
from mongosql.sql import macro_calls, pivots, query_tree, syntax
from mongosql.sql.definition_syntax import Body, bodies
from mongosql.sql.definitions import Definition
from mongosql.sql.macro_calls import COMPUTED_BY
from mongosql.sql.names import Name
from mongosql.sql.select_guard import SelectGuard
from mongosql.sql.statements import MAX_LENGTH, Statement
from mongosql.sql.syntax import Syntax, name_of
from mongosql.sql.table_functions import READ_PIPELINE
from mongosql.sql.text import fold
from mongosql.sql.tree_json import from_json, to_json

MAX_QUERIES = 1000
MAX_DEPTH = 50
MAX_SIZE = MAX_LENGTH  # characters of JSON
JSON_PER_CHARACTER = 30  # of SQL, roughly

_SCOPE = "scope"  # A note on a node that was written elsewhere than its parent: its scope's number.


def expand(context: StatementContext, statement: Statement) -> Statement:
    """Returns the query itself if it has nothing to replace.

    A query that has only built-in functions and no table takes no round trip.
    """
    query = query_tree.read(statement.sql)
    expander = _Expander(context)
    expander.rewrite(query, NameScope(context.catalog.names.database))
    if not expander.changes:
        return statement
    context.execution.uses_definitions = True
    expander.add_views(query.get("from_table", {}).get("query") or query)  # It may be a DESCRIBE.
    return query_tree.write(query)


class _Expander:
    """Expands one query, from the outside in.

    An argument is put into its macro's body as it was written, with a note of the caller's scope.
    """

    def __init__(self, context: StatementContext) -> None:
        self._context = context
        self._names = DefinitionNames(context)
        self._scopes: list[NameScope] = []
        self._views: list[Syntax] = []
        self._renamed: set[Name] = set()  # Tables such as db.t that have been given an alias.
        self._queries = 0
        self._size = 0
        self.changes = 0

    def rewrite(self, root: Syntax, scope: NameScope) -> None:
        """Expands a tree in place. It does not recurse, since a tree may be very deep."""
        selects: list[SelectGuard] = []
        pending = [(root, scope, frozenset[str]())]  # With the CTEs around the node's place.
        while pending:
            node, scope, around = pending.pop()
            if _SCOPE in node:
                scope = self._scopes[node.pop(_SCOPE)]
            if inner := self._replace(node, scope, around):
                self.changes += 1
                pending.append((node, inner, around))
                continue
            if "cte_map" not in node:
                pending += [(child, scope, around) for child in reversed(syntax.children(node))]
                continue
            selects.append(SelectGuard(node))
            parts = reversed(syntax.with_ctes_in_scope(node))
            pending += [(part, scope.with_ctes(ctes), around | ctes) for part, ctes in parts]
        if self.changes:
            self._drop_qualifiers(root)
            for select in selects:
                select.restore()

    def _drop_qualifiers(self, root: Syntax) -> None:
        """Rewrites `db.t.a` as `t.a`, where the table is now known by its alias alone."""
        for table in self._renamed:
            for node in syntax.descendants(root):
                name = name_of(node)
                if len(name) > len(table) and tuple(map(fold, name[: len(table)])) == table:
                    syntax.rename(node, name[len(table) - 1 :])

    def add_views(self, query: Syntax) -> None:
        if any("cte_name" in cte["value"]["query_node"] for cte in query["cte_map"]["map"]):
            for view in self._views:  # After WITH RECURSIVE, a UNION is a recursion.
                value = view["value"]
                if "setop_type" in value["query_node"]:
                    value["query_node"] = syntax.select_all(syntax.subquery(value["query_node"]))
        syntax.add_ctes(query, self._views)
        for inner in pivots.value_queries(query):  # DuckDB runs them without the CTEs around them.
            syntax.add_ctes(inner, self._views_of(inner))

    def _views_of(self, query: Syntax) -> list[Syntax]:
        """The CTEs of the views that a query reads, also through other views."""
        found: list[Syntax] = []
        names = set(map(name_of, syntax.nodes(query)))
        for view in reversed(self._views):
            if (view["key"],) in names:
                found.insert(0, view)
                names.update(map(name_of, syntax.nodes(view)))
        return found

    def _replace(self, node: Syntax, scope: NameScope, around: frozenset[str]) -> NameScope | None:
        """Replaces the node if it stands for something else, and returns the new node's scope."""
        match node.get("type"):
            case _ if COMPUTED_BY in node:
                value = query_tree.read_expression(f"(FROM {node[COMPUTED_BY]})")
                syntax.replace(node, value)
                return scope.with_ctes(around)
            case "FUNCTION" | "WINDOW_AGGREGATE":
                return self._call(node, scope)
            case "TABLE_FUNCTION":
                return self._table_function(node, scope)
            case "SHOW_REF" if node["show_type"] == "SHOW" and "query" not in node:
                described = syntax.select_all(syntax.table(name_of(node)))
                node.update(show_type="DESCRIBE", query=described, qualified_name={})
            case "BASE_TABLE":
                self._table(node, scope, around)
        return None

    def _note(self, nodes: list[Syntax], scope: NameScope) -> None:
        """Lets the nodes keep their scope wherever they are put."""
        for node in nodes:
            node.setdefault(_SCOPE, len(self._scopes))
        self._scopes.append(scope)

    def _enter(self, definition: Definition, body: Body, scope: NameScope) -> NameScope:
        """The scope of a definition's body."""
        chain = (*scope.chain, definition)
        if definition in scope.chain:
            path = " -> ".join(each.name for each in chain[chain.index(definition) :])
            raise ProgrammingError(
                f'The {definition.kind} "{definition.name}" uses itself: {path}.'
            )
        self._queries += body.is_query
        if self._queries > MAX_QUERIES or len(chain) > MAX_DEPTH:
            raise ProgrammingError(
                f"A statement can use views and table macros {MAX_QUERIES:,} times, and nest views"
                f" and macros {MAX_DEPTH} deep."
            )
        return NameScope(definition.database or self._context.catalog.names.database, chain)

    def _table(self, node: Syntax, scope: NameScope, around: frozenset[str]) -> None:
        name = name_of(node)
        if name[:-1] in ((), ("recurring",)) and fold(name[-1]) in scope.ctes:
            return
        if view := self._names.find("view", name, scope):
            [body] = bodies(view)
            query = body.tree()
            self.rewrite(query, self._enter(view, body, scope))
            new = self._hoisted(query, body.columns)
        else:
            new = self._names.table(name, scope)
            if len(new) == 1 and fold(new[0]) in around:  # The CTE belongs to another text.
                new = self._hoisted(syntax.select_all(syntax.table(new)))
        if new != name:
            self.changes += 1
            if len(name) > 1 and not node.get("alias"):
                self._renamed.add(tuple(map(fold, name)))
            node["alias"] = node.get("alias") or name[-1]
            syntax.rename(node, new)

    def _hoisted(self, query: Syntax, columns: Name = ()) -> Name:
        name = f"__view_{len(self._views) + 1}"
        self._views.append(syntax.cte(name, query, columns))
        return (name,)

    def _table_function(self, node: Syntax, scope: NameScope) -> NameScope | None:
        call = node["function"]
        name = name_of(call)
        function = ".".join(map(fold, name))
        if function == READ_PIPELINE:
            table, stages = read_pipeline.table_and_stages(self._constants(call, scope))
            new = syntax.table(self._names.pipeline(table, stages, scope))
        elif function in QUERY_FUNCTIONS:
            query = query_of(function, self._constants(call, scope))
            if query is None:
                return None
            syntax.replace(node, syntax.subquery(query))
            text = call["arguments"][0]["expression"]
            note = text.get(_SCOPE, text.get("child", {}).get(_SCOPE))  # It may have been cast.
            return scope if note is None else self._scopes[note]  # A caller's text has its names.
        elif macro := self._names.find("macro", name, scope):
            query, scope = self._body(macro, call, scope, in_from=True)
            new = syntax.subquery(query)
        else:
            return None
        node["alias"] = node["alias"] or name[-1]
        syntax.replace(node, new)
        return scope

    def _constants(self, call: Syntax, scope: NameScope) -> tuple[object, ...]:
        """The values of a call's arguments, if all of them are positional and constant."""
        arguments = from_json(to_json(call))["arguments"]
        if not arguments or any(argument["name"] for argument in arguments):
            return ()
        self._context.execution.definitions = None
        items = [argument["expression"] for argument in arguments]
        self.rewrite({"items": items}, scope)
        sql = query_tree.write(syntax.select(items)).sql
        session = self._context.session
        session.policy.check_query(session.duck.cursor, sql)
        with contextlib.closing(DuckDBScope(session.duck)) as duckdb_scope:
            try:
                rows = duckdb_scope.relation(sql, self._context.parameters).fetchall()
            except duckdb.BinderException:
                return ()
        return rows[0] if len(rows) == 1 else ()

    def _call(self, node: Syntax, scope: NameScope) -> NameScope | None:
        name = name_of(node)
        macro = self._names.find("macro", name, scope)
        if not macro and len(name) > 1 and (macro := self._names.find("macro", name[-1:], scope)):
            macro_calls.call_on(node, syntax.column(name[:-1]))
        if not macro:
            return None
        is_modified = (
            node["distinct"] or "filter" in node or node.get("order_bys", {}).get("orders")
        )
        if is_modified and node["class"] != "WINDOW":
            raise ProgrammingError(
                f'The macro "{macro.name}" takes DISTINCT, FILTER or ORDER BY only with OVER.'
            )
        expression, inner = self._body(macro, node, scope, in_from=False)
        syntax.replace(node, expression)
        return inner

    def _body(
        self, macro: Definition, call: Syntax, scope: NameScope, in_from: bool
    ) -> tuple[Syntax, NameScope]:
        """The tree that a call stands for, and its scope."""
        self._note([argument["expression"] for argument in call["arguments"]], scope)
        body, values = macro_calls.bind_arguments(macro, call["arguments"], in_from)
        inner = self._enter(macro, body, scope)
        tree = body.tree()
        aggregate = macro_calls.only_aggregate(macro, tree) if call["class"] == "WINDOW" else None
        shadows = functools.cache(lambda: self._names_in_from(macro, body, values, inner))
        self._spend(JSON_PER_CHARACTER * len(body.sql))
        macro_calls.substitute(macro, tree, values, shadows, len(self._scopes), self._spend)
        if aggregate:
            self._note(syntax.children(call), scope)
            macro_calls.apply_window(aggregate, call)
        return tree, inner

    def _spend(self, size: int) -> None:
        self._size += size
        if self._size > MAX_SIZE:
            raise ProgrammingError("The macros expand to too large a statement.")

    def _names_in_from(
        self, macro: Definition, body: Body, values: dict[str, Syntax], scope: NameScope
    ) -> set[str]:
        """The tables in a macro's body, and their columns. It expands the body on trial."""
        tree = body.tree()
        macro_calls.substitute(macro, tree, values, set, len(self._scopes), self._spend)
        first = len(self._views)
        self.rewrite(tree, scope)
        views = self._views[first:]
        del self._views[first:]
        providers = ProviderRegistry(self._context)
        names = macro_calls.names_defined(tree, views)
        for node in syntax.nodes({"trees": [tree, *views]}):
            provider = node.get("type") == "BASE_TABLE" and providers.open(name_of(node))
            if provider and (table := provider.schema()):
                names |= {field.name for field in table.row.fields}
        return set(map(fold, names))
