"""DESCRIBE NESTED: the columns of a table or a query, with a row for each path inside them."""

from collections.abc import Iterator
from typing import Any

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import result_schema_of
from mongosql.engine.results.result import Result, text_result
from mongosql.sql.text import quote
from mongosql.sql.tokens import Words, identifier

_QUERIES = ("(", "SELECT", "FROM", "WITH", "VALUES", "PIVOT", "UNPIVOT")


def is_asked(words: Words) -> bool:
    """Whether the words after DESCRIBE start with the keyword, and not with a table of its name."""
    ahead = words.copy()
    return bool(ahead.take("NESTED")) and not (ahead.done or ahead.sees("."))


def describe(context: StatementContext) -> Result:
    words = context.words
    words.expect("NESTED")
    words.take("TABLE")
    sql = words.rest
    if not words.sees(*_QUERIES):
        sql = f"FROM {'.'.join(map(quote, words.dotted_name('a table or a query')))}"
        words.end()
    schema = result_schema_of(context, sql)
    columns = zip(schema.names, schema.types, strict=True)
    rows = [row for name, type in columns for row in _rows(identifier(name), type)]
    return text_result(["column_name", "column_type"], rows)


def _rows(path: str, type: Any) -> Iterator[tuple[str, str]]:
    yield path, _outline(type)
    yield from _members(path, type)


def _members(path: str, type: Any) -> Iterator[tuple[str, str]]:
    """Paths are written as `profile` writes them."""
    if type.id in ("list", "array"):
        yield from _members(f"{path}[]", type.children[0][1])
    elif type.id == "map":
        yield from _members(f"{path}.*", type.children[1][1])
    elif type.id == "struct":
        for name, inner in type.children:
            yield from _rows(f"{path}.{identifier(name)}", inner)


def _outline(type: Any) -> str:
    """The type without the members of its STRUCTs."""
    if type.id in ("list", "array"):
        size = type.children[1][1] if type.id == "array" else ""
        return f"{_outline(type.children[0][1])}[{size}]"
    if type.id == "map":
        return f"MAP({', '.join(_outline(inner) for _, inner in type.children)})"
    return "STRUCT" if type.id == "struct" else str(type)
