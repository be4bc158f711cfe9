"""Makes the tree that a macro's call stands for, from its body and the call's arguments."""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import NamedTuple

from mongosql.errors import ProgrammingError
from mongosql.sql import query_tree, syntax
from mongosql.sql.definition_syntax import Body, bodies
from mongosql.sql.definitions import Definition
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.syntax import Syntax, name_of
from mongosql.sql.text import counted, fold
from mongosql.sql.tree_json import from_json, to_json

# A note on an argument that a CTE computes. The argument stays in its place, with the CTE's name
# in this note, until it has given its name to the column that it is part of.
COMPUTED_BY = "computed_by"

_TABLES = ("BASE_TABLE", "SUBQUERY", "TABLE_FUNCTION", "EXPRESSION_LIST", "PIVOT")


class NameUse(NamedTuple):
    """A column reference, or a call such as `name.lower()`, with what surrounds it."""

    node: Syntax
    name: str  # The first part, folded.
    lambda_names: frozenset[str]
    query: Syntax | None  # The outermost one.

    @property
    def is_qualified(self) -> bool:
        return len(name_of(self.node)) > 1 + ("arguments" in self.node)


def bind_arguments(
    macro: Definition, arguments: list[Syntax], in_from: bool
) -> tuple[Body, dict[str, Syntax]]:
    """The overload that fits a call, and the value of each parameter."""
    body = next((each for each in bodies(macro) if each.takes(len(arguments))), None)
    if body is None:
        raise _misuse(macro, f"cannot take {counted(len(arguments), 'argument')}")
    if body.is_query != in_from:
        raise _misuse(macro, "gives a table" if body.is_query else "gives a value, and no table")
    given = {
        fold(argument["name"]) or parameter.name: argument["expression"]
        for argument, parameter in zip(arguments, body.parameters, strict=False)
    }
    values = {}
    for name, type, default in body.parameters:
        if name in given or default:
            values[name] = given.get(name) or query_tree.read_expression(default)
        if name in values and type:
            cast = query_tree.read_expression(f"CAST(NULL AS {type})")
            values[name] = cast | {"child": values[name] | {"alias": ""}}
    if len(given) < len(arguments) or given.keys() - values or len(values) < len(body.parameters):
        raise _misuse(macro, "needs one argument for each of its parameters")
    return body, values


def _misuse(macro: Definition, what: str) -> ProgrammingError:
    calls = " or ".join(
        f"{'FROM ' if body.is_query else ''}{macro.name}"
        f"({', '.join(parameter.name for parameter in body.parameters)})"
        for body in bodies(macro)
    )
    return ProgrammingError(f'The macro "{macro.name}" {what}; write {calls}.')


def substitute(
    macro: Definition,
    tree: Syntax,
    values: Mapping[str, Syntax],
    shadows: Callable[[], Collection[str]],
    serial: int,
    spend: Callable[[int], None],
) -> None:
    """Puts a copy of each value in its parameter's places, after passing its size to `spend`.

    Inside a query, `a.b` starts with a table or a column if one has that name. `shadows` gives
    those names. Such a table could also capture a column in a value. That value is therefore
    computed by a CTE at the start of the query, where no table is in scope yet.
    """
    texts = {name: to_json(value) for name, value in values.items()}
    for use in list(_name_uses(tree)):
        if use.name not in values or (use.query and use.is_qualified and use.name in shadows()):
            continue
        spend(len(texts[use.name]))
        value = from_json(texts[use.name])
        columns = {inner.name for inner in _name_uses(value)}
        if clash := columns & use.lambda_names:
            raise ProgrammingError(
                f'The macro "{macro.name}" has a lambda with the parameter "{min(clash)}"; write'
                " its table's name before that column in the call."
            )
        reads_tables = any(node.get("type") == "BASE_TABLE" for node in syntax.nodes(value))
        if use.query and (columns or reads_tables):
            name = f"__argument_{serial}_{list(values).index(use.name)}"
            if all(cte["key"] != name for cte in use.query["cte_map"]["map"]):
                item = from_json(texts[use.name]) | {"alias": name}
                syntax.add_ctes(use.query, [syntax.cte(name, syntax.select([item]))])
            value[COMPUTED_BY] = name
        _put(use.node, value)


def _put(node: Syntax, value: Syntax) -> None:
    """Replaces the first part of the node's name by a value."""
    members = name_of(node)[1 : -1 if "arguments" in node else None]
    value["alias"] = ""
    if value["class"] == "COLUMN_REF" and COMPUTED_BY not in value:
        syntax.rename(value, (*name_of(value), *members))
    else:
        for member in members:
            access = query_tree.read_expression("(a).b")
            access["children"][0] = value
            access["children"][1]["literal"]["text"] = member
            value = access
    if "arguments" in node:
        call_on(node, value)
    else:
        syntax.replace(node, value)


def call_on(call: Syntax, receiver: Syntax) -> None:
    """Turns `a.f(x)` into `f(receiver, x)`."""
    call["arguments"].insert(0, {"name": "", "expression": receiver})
    syntax.rename(call, name_of(call)[-1:])


def _name_uses(root: Syntax) -> Iterator[NameUse]:
    """The names that no lambda inside the tree defines."""
    pending: list[tuple[Syntax, frozenset[str], Syntax | None]] = [(root, frozenset(), None)]
    while pending:
        node, lambda_names, query = pending.pop()
        name = name_of(node)
        is_use = "column_names" in node or (len(name) > 1 and "arguments" in node)
        if is_use and fold(name[0]) not in lambda_names:
            yield NameUse(node, fold(name[0]), lambda_names, query)
        if node.get("syntax_type") == "LAMBDA_KEYWORD":
            lambda_names |= {use.name for use in _name_uses(node["lhs"])}
        if query is None and "cte_map" in node:
            query = node
        pending += [(child, lambda_names, query) for child in syntax.children(node)]


def names_defined(tree: Syntax, views: list[Syntax]) -> set[str]:
    """The names that a body's FROM clauses and views give to tables and to columns."""
    sources = list(views)
    for node in syntax.nodes(tree):
        if "cte_map" in node:
            sources += [node["cte_map"], node.get("from_table", {})]
    names = set()
    for node in syntax.nodes({"sources": sources}):
        names |= {*node.get("aliases", ()), *node.get("column_name_alias", ())}
        is_table = node.get("type") in _TABLES and "class" not in node
        parts = [node] if is_table else node.get("select_list", ())
        for named in parts:
            names |= {named["alias"]} if named.get("alias") else set(name_of(named)[-1:])
    return names


def only_aggregate(macro: Definition, tree: Syntax) -> Syntax:
    """The call in a macro's body to which OVER applies."""
    aggregates = [
        node
        for node in syntax.nodes(tree, in_subqueries=False)
        if node.get("class") == "FUNCTION" and fold(name_of(node)[-1]) in functions().aggregate
    ]
    if len(aggregates) != 1:
        raise ProgrammingError(
            f'The macro "{macro.name}" cannot take OVER, which needs exactly one aggregate.'
        )
    return aggregates[0]


def apply_window(aggregate: Syntax, call: Syntax) -> None:
    """Gives the aggregate the window of the macro's call, and the call's other clauses."""
    window = call | {key: aggregate[key] for key in ("qualified_name", "arguments")}
    window["distinct"] |= aggregate["distinct"]
    window["arg_orders"] = aggregate["order_bys"]["orders"] or call["arg_orders"]
    if filters := [each for each in (aggregate.get("filter"), call.get("filter_expr")) if each]:
        both = {"class": "CONJUNCTION", "type": "CONJUNCTION_AND", "children": filters}
        window["filter_expr"] = both if len(filters) > 1 else filters[0]
    syntax.replace(aggregate, window)
