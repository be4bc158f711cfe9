"""Parses the text of a view or a macro, and finds where a macro uses its parameters."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import duckdb

from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.sql.definitions import VERSION, Definition
from mongosql.sql.duckdb_parser import check_syntax, parse_type, syntax_tree
from mongosql.sql.outline import Outline
from mongosql.sql.statements import split
from mongosql.sql.text import fold
from mongosql.sql.tokens import Words


class Parameter(NamedTuple):
    """A macro's parameter."""

    name: str  # Folded.
    type: str  # SQL, or empty.
    default: str  # SQL, or empty.


class ParameterUse(NamedTuple):
    """A place where a macro's body names a parameter."""

    at: int  # The index of the token.
    name: str
    lambda_names: frozenset[str]  # The parameters of the lambdas around it.


@dataclass(frozen=True)
class Body:
    """A view's query, or one overload of a macro."""

    outline: Outline
    is_query: bool
    columns: tuple[str, ...] = ()  # The names that a view gives its first columns.
    parameters: tuple[Parameter, ...] = ()
    uses: tuple[ParameterUse, ...] = ()

    def takes(self, count: int) -> bool:
        return sum(not p.default for p in self.parameters) <= count <= len(self.parameters)


@functools.lru_cache(maxsize=500)
def bodies(definition: Definition) -> list[Body]:
    """Any writer of the catalog may have edited the text, so all of it is checked."""
    what = f'The {definition.kind} "{definition.name}"'
    if definition.version > VERSION:
        raise NotSupportedError(
            f"{what} has version {definition.version}, and this release reads up to {VERSION};"
            " upgrade mongosql-dbapi."
        )
    statements = split(definition.text)
    if len(statements) != 1:
        raise ProgrammingError(f"{what} needs AS and one query or expression.")
    if statements[0].parameters:
        raise ProgrammingError(f"{what} cannot hold a parameter such as ?; write its value.")
    words = statements[0].words()
    found = [_view(words)] if definition.kind == "view" else words.listed(lambda: _overload(words))
    words.end()
    if any(sum(b.takes(len(body.parameters)) for b in found) > 1 for body in found):
        raise NotSupportedError(
            "The overloads of a macro must differ in their number of arguments."
        )
    return found


def _view(words: Words) -> Body:
    columns = words.bracketed(lambda: words.name("a column")) if words.sees("(") else []
    words.expect("AS")
    return Body(_query(words.text_until("a query")), True, tuple(columns))


def _query(sql: str) -> Outline:
    check_syntax(sql)  # So its brackets match, and it cannot reach out of those put around it.
    check_syntax(f"FROM ({sql})")
    return Outline(sql)


def _overload(words: Words) -> Body:
    parameters = () if words.take("( )") else tuple(words.bracketed(lambda: _parameter(words)))
    names = {parameter.name for parameter in parameters}
    if len(names) < len(parameters):
        raise ProgrammingError("Two parameters of the macro have the same name.")
    words.expect("AS")
    is_query, text = bool(words.take("TABLE")), _until_next_overload(words)
    outline = _query(text) if is_query else Outline(_expression(text))
    sql, start = outline.sql, "" if is_query else "SELECT "
    if not (tree := syntax_tree(start + sql)):
        raise NotSupportedError("A PIVOT in a macro must list its values, as in ON x IN (1, 2).")
    tokens = {len((start + sql[: t.start]).encode()): at for at, t in enumerate(outline.tokens)}
    uses = {
        ParameterUse(tokens[offset], name, around)
        for offset, name, around in _names(tree, frozenset())
        if name in names - around and offset in tokens
    }
    return Body(outline, is_query, (), parameters, tuple(uses))


def _until_next_overload(words: Words) -> str:
    """A query has commas of its own, so the next overload is known by `, (...) AS`."""
    start = words.offset
    while True:
        words.text_until("the macro's body", ",")
        if words.done or _starts_overload(words.copy()):
            return words.sql[start : words.consumed]
        words.skip()


def _starts_overload(words: Words) -> bool:
    try:
        if not words.take(", ( )"):
            words.skip()
            words.bracketed(lambda: _parameter(words))
        return bool(words.sees("AS"))
    except (ProgrammingError, duckdb.Error):
        return False


def _parameter(words: Words) -> Parameter:
    name, ends = fold(words.name("a parameter")), (",", ")", ":=", "=>")
    type = "" if words.sees(*ends) else str(parse_type(words.text_until("a type", *ends)))
    default = words.text_until("a default", ",", ")") if words.take(":=", "=>") else ""
    return Parameter(name, type, default and _expression(default))


def _expression(sql: str) -> str:
    sql = split(f"SELECT {sql}")[0].sql.removeprefix("SELECT ")  # It may start with ObjectId(.
    check_syntax(f"SELECT {sql}")
    check_syntax(f"SELECT CASE WHEN {sql} THEN 1 END")
    return sql


def names_in(expression: str) -> set[str]:
    """The first name of each column that an expression refers to."""
    found = _names(syntax_tree(f"SELECT {expression}"), frozenset())
    return {name for _, name, around in found if name not in around}


def _names(node: Any, around: frozenset[str]) -> Iterator[tuple[int, str, frozenset[str]]]:
    """The byte offset and first name of each column reference, and the lambda names in scope."""
    match node:
        case {"type": "COLUMN_REF", "column_names": [name, *_]}:
            yield node.get("query_location", -1), fold(name), around
        case {"type": "LAMBDA", "syntax_type": "LAMBDA_KEYWORD"}:
            own = {name for _, name, _ in _names(node["lhs"], around)}
            yield from _names(node["expr"], around | own)
        case dict():
            if node.get("type") == "FUNCTION" and (
                name := node.get("catalog") or node.get("schema")
            ):
                yield node.get("query_location", -1), fold(name), around  # As in `name.lower()`.
            yield from _names(list(node.values()), around)
        case list():
            for inner in node:
                yield from _names(inner, around)
