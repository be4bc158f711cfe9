"""Writes a syntax tree as SQL in the usual style.

DuckDB prints the tree. Where sqlglot or the planner would understand less of DuckDB's own style,
another spelling of the same tree takes its place.
"""

from collections.abc import Iterator

from mongosql.sql import pivots, syntax
from mongosql.sql.bson_literals import MARK
from mongosql.sql.duckdb_parser import deserialize, write_expression
from mongosql.sql.edits import Edit, Span, spliced
from mongosql.sql.syntax import Syntax
from mongosql.sql.tokens import tokenize

MAX_PRINTED_DEPTH = 60  # DuckDB reads JSON to a depth of 256, and a node may take three levels.
OBJECT_ID = "__object_id"  # A tree has no comments, so a call of this stands for ObjectId's mark.

_ALL = "__all_columns"
_BARE = "__bare"  # A call of this holds an operation whose brackets are needless.
# What DuckDB prints, as its first token and those that follow, and the usual spelling of that.
_USUAL: dict[str, tuple[list[str], str]] = {
    OBJECT_ID: (["("], MARK),
    _ALL: ([], "ALL"),
    _BARE: ([], ""),
    "count_star": (["(", ")"], "count(*)"),
    "=": (["ANY", "("], "IN ("),
}
_LEVELS = ({"+", "-"}, {"*", "/", "//", "%"}, {"||"})  # Each binds from left to right.


def sql_of(query: Syntax) -> str:
    """Changes the tree as it writes it."""
    for node in list(syntax.nodes(query)):
        for modifier in node.get("modifiers", ()):
            if orders_by_all(modifier):  # DuckDB would print ORDER BY COLUMNS(*).
                syntax.replace(modifier["orders"][0]["expression"], syntax.column((_ALL,)))
        for argument in _in_needless_brackets(node):
            argument["expression"] = syntax.call(_BARE, argument["expression"])
    sql = _printed(query)
    return spliced(sql, _respellings(sql))


def orders_by_all(modifier: Syntax) -> bool:
    match modifier:
        case {"orders": [{"expression": {"class": "STAR", "columns": True} as key}]}:
            return write_expression(key) == "COLUMNS(*)"
    return False


def _in_needless_brackets(node: Syntax) -> list[Syntax]:
    """DuckDB puts every operation in brackets, and sqlglot gives up at some forty levels."""
    arguments = node.get("arguments", [])
    if not node.get("is_operator"):
        return [each for each in arguments if not each["name"] and _operator(each["expression"])]
    operators = {_operator(node), _operator(arguments[0]["expression"])}
    return arguments[:1] if any(operators <= level for level in _LEVELS) else []


def _operator(node: Syntax) -> str:
    """The sign of an operation on two values, and nothing for any other node."""
    is_binary = node.get("is_operator") and len(node["arguments"]) == 2
    return syntax.name_of(node)[-1] if is_binary else ""


def _printed(query: Syntax) -> str:
    """DuckDB's SQL for a tree. A name stands in for each part that it cannot print in place."""
    parts: dict[str, str] = {}
    pending = [(query, 0)]
    while pending:
        node, depth = pending.pop()
        name = f"__part_of_query_{len(parts)}"
        if pivots.is_unlisted(node):
            parts[name] = f"({pivots.statement(node, _printed)})"
            syntax.replace(node, syntax.table((name,)))
        elif depth > MAX_PRINTED_DEPTH and _stands_alone(node):
            parts[name] = _printed(syntax.select([node | {"alias": ""}])).removeprefix("SELECT ")
            syntax.replace(node, syntax.column((name,)))
        else:
            inner = syntax.children(node.get("function", node))  # A call in FROM must stay one.
            pending += [(child, depth + 1) for child in inner]
    sql = deserialize(query)
    names = [token for token in tokenize(sql) if token.text in parts] if parts else []
    return spliced(sql, [Edit(Span(name.start, name.end), parts[name.text]) for name in names])


def _stands_alone(node: Syntax) -> bool:
    """Whether DuckDB prints it the same in any place. A `row` may be the parameters of a lambda."""
    is_call = node.get("class") in ("FUNCTION", "CASE", "CAST", "OPERATOR")
    return is_call and syntax.name_of(node)[-1:] != ("row",)


def _respellings(sql: str) -> Iterator[Edit]:
    tokens = tokenize(sql)
    texts = [*(token.text for token in tokens), ""]
    unclosed: list[int] = []
    needless = set()  # Opening brackets. The planner takes a join in brackets for one table.
    for at, token in enumerate(tokens):
        if token.text in _USUAL:
            words, usual = _USUAL[token.text]
            if texts[at + 1 : at + 1 + len(words)] == words:
                yield Edit(Span(token.start, tokens[at + len(words)].end), usual)
        if token.text == "(":
            unclosed.append(at)
        elif token.text == _BARE:
            needless |= {at + 1, at + 2}
        elif token.text == "lambda" and texts[at - 1] == "(":
            needless.add(at - 1)
        elif token.text == "JOIN" and unclosed and texts[unclosed[-1] - 1] in ("FROM", ",", "("):
            needless.add(unclosed[-1])
        elif token.text == ")":
            first = unclosed.pop()
            if first in needless and texts[at + 1] not in ("AS", "PIVOT", "UNPIVOT", "TABLESAMPLE"):
                yield Edit(Span(tokens[first].start, tokens[first].end), "")
                yield Edit(Span(token.start, token.end), "")
