"""Parses what follows the name in CREATE VIEW and CREATE MACRO, for which DuckDB gives no tree."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import duckdb

from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.sql import query_tree
from mongosql.sql.definitions import VERSION, Definition
from mongosql.sql.duckdb_parser import check_syntax, parse_type
from mongosql.sql.statements import split
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold
from mongosql.sql.tokens import Words


class Parameter(NamedTuple):
    """A macro's parameter."""

    name: str  # Folded.
    type: str  # SQL, or empty.
    default: str  # SQL, or empty.


@dataclass(frozen=True)
class Body:
    """A view's query, or one overload of a macro."""

    sql: str
    is_query: bool
    columns: tuple[str, ...] = ()  # The names that a view gives its first columns.
    parameters: tuple[Parameter, ...] = ()

    def tree(self) -> Syntax:
        return query_tree.read(self.sql) if self.is_query else query_tree.read_expression(self.sql)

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


def _query(sql: str) -> str:
    check_syntax(sql)
    check_syntax(f"FROM ({sql})")  # So it is a query, and no other statement.
    return sql


def _overload(words: Words) -> Body:
    parameters = () if words.take("( )") else tuple(words.bracketed(lambda: _parameter(words)))
    names = {parameter.name for parameter in parameters}
    if len(names) < len(parameters):
        raise ProgrammingError("Two parameters of the macro have the same name.")
    words.expect("AS")
    is_query = bool(words.take("TABLE"))
    sql = _until_next_overload(words, "AS TABLE" if is_query else "AS")
    return Body(_query(sql) if is_query else _expression(sql), is_query, (), parameters)


def _until_next_overload(words: Words, opening: str) -> str:
    """A query has commas of its own, so the next overload is known by `, (...) AS TABLE`."""
    start = words.offset
    while True:
        words.text_until("the macro's body", ",")
        if words.done or _starts_overload(words.copy(), opening):
            return words.sql[start : words.consumed]
        words.skip()


def _starts_overload(words: Words, opening: str) -> bool:
    try:
        if not words.take(", ( )"):
            words.skip()
            words.bracketed(lambda: _parameter(words))
        return bool(words.sees(opening))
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
