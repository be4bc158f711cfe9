"""Reads a query into DuckDB's syntax tree, and writes the tree as a statement again."""

import contextlib

from cachetools import LRUCache, cached

from mongosql import forks
from mongosql.errors import NotSupportedError
from mongosql.sql import pivots, syntax
from mongosql.sql.bson_literals import MARK
from mongosql.sql.duckdb_parser import check_syntax, parse_expression, serialize, write_expression
from mongosql.sql.edits import Edit, Span, spliced
from mongosql.sql.printer import OBJECT_ID, sql_of
from mongosql.sql.statements import Statement
from mongosql.sql.syntax import Syntax
from mongosql.sql.tokens import tokenize
from mongosql.sql.tree_json import from_json, to_json

CACHED_CHARACTERS = 2**22  # of JSON, which is some thirty times as long as its SQL


def read(sql: str) -> Syntax:
    """A new tree of the query, which the caller may change."""
    match from_json(_serialized(sql)):
        case {"statements": [{"node": dict(query)}]}:
            return query
    check_syntax(sql)
    raise NotSupportedError("Only one query can stand here.")


def read_expression(sql: str) -> Syntax:
    expression: Syntax = read(f"SELECT {sql}")["select_list"][0]
    return expression


def filled(template: str, *values: Syntax) -> Syntax:
    """The expression with the values in place of $1, $2 and so on. They share their subtrees."""
    expression = read_expression(template)
    for hole in [node for node in syntax.nodes(expression) if node.get("class") == "PARAMETER"]:
        syntax.replace(hole, values[int(hole["identifier"]) - 1])
    return expression


def copied(tree: Syntax) -> Syntax:
    copy: Syntax = from_json(to_json(tree))
    return copy


@cached(LRUCache(CACHED_CHARACTERS, len), lock=forks.lock())
def _serialized(sql: str) -> str:
    if MARK in sql:
        marks = (token.start for token in tokenize(sql) if sql.startswith(MARK, token.start))
        sql = spliced(sql, [Edit(Span(at, at + len(MARK)), f" {OBJECT_ID}(") for at in marks])
    tree = serialize(sql)
    return serialize(pivots.with_values_listed(sql)) if tree.startswith('{"error":true') else tree


def write(query: Syntax) -> Statement:
    return _written(to_json(query))[0]


@cached(LRUCache(CACHED_CHARACTERS, lambda entry: entry[1]), lock=forks.lock())
def _written(tree: str) -> tuple[Statement, int]:
    """The statement, and its weight in the cache."""
    return Statement.of(sql_of(from_json(tree))), len(tree)


def expression_sql(expression: Syntax) -> str:
    return write(syntax.select([expression])).sql.removeprefix("SELECT ")


def is_same(first: str, second: str) -> bool:
    """Whether two queries differ at most in their spelling."""
    return first == second or write(read(first)).sql == write(read(second)).sql


@cached(LRUCache(CACHED_CHARACTERS // 30, lambda name: len(name) + 20), lock=forks.lock())
def column_name(tree: str) -> str:
    """The name that DuckDB gives an item of a select list without an alias, from its JSON."""
    item = from_json(tree)
    if item["class"] == "COLUMN_REF":
        return syntax.name_of(item)[-1]
    sql = expression_sql(item)
    with contextlib.suppress(RecursionError):  # DuckDB could not write so deep a tree either.
        if parsed := parse_expression(sql):
            return write_expression(parsed) or sql
    return sql
