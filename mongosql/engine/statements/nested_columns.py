"""DESCRIBE NESTED: the columns of a table or a query, with a row for each path inside them."""

from collections.abc import Iterator
from typing import Any

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.query import bind
from mongosql.engine.results.result import Result, text_result
from mongosql.schema import Type
from mongosql.sql.duckdb_parser import parse_type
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
    bound = bind(context, sql)
    rows: list[tuple[str, str]] = []
    for name, type in zip(bound.result_schema.names, bound.result_schema.types, strict=True):
        rows += _rows(
            identifier(name), type, bound.query.stored_type(name) if bound.query else None
        )
    return text_result(["column_name", "column_type"], rows)


def _rows(path: str, type: Any, stored: Type | None) -> Iterator[tuple[str, str]]:
    """`stored` is the type of the field that the value is, which knows its kinds."""
    yield path, _outline(type)
    yield from _members(path, type, stored)


def _members(path: str, type: Any, stored: Type | None) -> Iterator[tuple[str, str]]:
    """Paths are written as `profile` writes them."""
    if stored and stored.decoding.kinds:
        for kind in stored.decoding.kinds:
            own = parse_type(kind.type.sql)
            yield f"{path} ({kind.name.removeprefix('__')})", _outline(own)
            yield from _members(path, own, kind.type)
    elif type.id in ("list", "array"):
        yield from _members(f"{path}[]", type.children[0][1], stored and stored.element)
    elif type.id == "map":
        yield from _members(f"{path}.*", type.children[1][1], stored and stored.element)
    elif type.id == "struct":
        for name, inner in type.children:
            field = stored and stored.field(name)
            yield from _rows(f"{path}.{identifier(name)}", inner, field.type if field else None)


def _outline(type: Any) -> str:
    """The type without the members of its STRUCTs."""
    if type.id in ("list", "array"):
        size = type.children[1][1] if type.id == "array" else ""
        return f"{_outline(type.children[0][1])}[{size}]"
    if type.id == "map":
        return f"MAP({', '.join(_outline(inner) for _, inner in type.children)})"
    return "STRUCT" if type.id == "struct" else str(type)
