"""DuckDB SQL for the MySQL functions that sqlglot does not translate, or translates wrongly."""

import functools

import sqlglot
from sqlglot import exp

from mongosql.pushdown.analysis.parsed_sql import Node

_SUNDAY = "(:a::DATE - dayofweek(:a::DATE)::INT)"
_NOW = "now()::TIMESTAMP"
# Keyed by name and argument count. For a function that sqlglot knows, the name is sqlglot's.
_TEMPLATES = {
    ("ADDDATE", 2): ":a + :b",
    ("SUBDATE", 2): ":a - :b",
    ("DAY_OF_WEEK", 1): "dayofweek(:a::DATE) + 1",
    ("WEEKDAY", 1): "isodow(:a::DATE) - 1",
    ("WEEK", 1): "strftime(:a::DATE, '%U')::INT",
    (
        "WEEK",
        2,
    ): "CASE (:b) WHEN 0 THEN strftime(:a::DATE, '%U')::INT WHEN 3 THEN weekofyear(:a::DATE)"
    " ELSE error('WEEK takes the mode 0 or 3') END",
    ("YEARWEEK", 1): f"strftime({_SUNDAY}, '%Y%U')::INT",
    ("YEARWEEK", 2): f"CASE (:b) WHEN 0 THEN strftime({_SUNDAY}, '%Y%U')::INT WHEN 3 THEN"
    " yearweek(:a::DATE) ELSE error('YEARWEEK takes the mode 0 or 3') END",
    ("MAKEDATE", 2): "make_date(:a, 1, 1) + (:b - 1)::INT",
    ("MICROSECOND", 1): "microsecond(:a::TIMESTAMP) % 1000000",
    ("TIME", 1): ":a::TIMESTAMP::TIME",
    ("TIME_TO_SEC", 1): "epoch(:a::TIME)::BIGINT",
    ("UNIX_TIMESTAMP", 0): "floor(epoch(now()))::BIGINT",
    ("UNIX_TIMESTAMP", 1): "floor(epoch(:a::TIMESTAMP))::BIGINT",
    **dict.fromkeys([("NOW", 0), ("SYSDATE", 0)], f"date_trunc('second', {_NOW})"),
    ("NOW", 1): _NOW,
    (
        "SUBSTRING_INDEX",
        3,
    ): "array_to_string(CASE WHEN (:c) < 0 THEN split(:a, :b)[greatest(len(split(:a, :b))"
    " + :c + 1, 1):] ELSE split(:a, :b)[1:(:c)] END, :b)",
    ("FIND_IN_SET", 2): "CASE WHEN :a || (:b) IS NOT NULL THEN"
    " coalesce(list_position(split(:b, ','), :a), 0) END",
    ("STRCMP", 2): "(:a > :b)::INT - (:a < :b)::INT",
    ("JSON_UNQUOTE", 1): "json_extract_string(:a, '$')",
    ("JSON_ARRAYAGG", 1): "to_json(list(:a))",
    ("JSON_LENGTH", 1): "CASE json_type(:a) WHEN 'ARRAY' THEN json_array_length(:a) WHEN 'OBJECT'"
    " THEN len(json_keys(:a)) ELSE len(json_type(:a)[1]) END::BIGINT",
    ("SLEEP", 1): "(pg_sleep(:a) IS NOT NULL)::INT",
}


@functools.cache
def _parsed(template: str) -> Node:
    return sqlglot.parse_one(template, "duckdb")


def name_of(call: exp.Func) -> str:
    return call.name.upper() if isinstance(call, exp.Anonymous) else call.sql_name()


def translate(call: exp.Func) -> Node | None:
    name = name_of(call)
    arguments = (
        call.expressions if isinstance(call, exp.Anonymous) else list(call.iter_expressions())
    )
    if name in ("ADDDATE", "SUBDATE") and arguments and not isinstance(arguments[-1], exp.Interval):
        days = exp.Interval(this=exp.paren(arguments[-1]), unit=exp.var("DAY"))
        arguments = [*arguments[:-1], days]
    if (template := _TEMPLATES.get((name, len(arguments)))) is None:
        return None
    tree = exp.paren(_parsed(template))
    for placeholder in list(tree.find_all(exp.Placeholder)):
        placeholder.replace(exp.paren(arguments["abc".index(placeholder.name)]))
    return tree
