"""One statement, with a part of it moved into a CTE, a view, a macro or a temporary table."""

import re

MOVED = ["cte", "view", "macro"]
# Queries that give the rows of `src` again, whose `id` is unique. `{each}` is its other columns.
OUT_OF_ROW = {
    "distinct": ("SELECT DISTINCT src.* FROM src, range(2)", ""),
    "union": ("FROM src UNION FROM src", ""),
    "except": ("FROM src EXCEPT ALL FROM src WHERE id IS NULL", ""),
    "intersect": ("FROM src INTERSECT FROM src", ""),
    "group": ("SELECT id, {each} FROM src GROUP BY id", "first({0}) AS {0}"),
    "window": ("SELECT id, {each} FROM src", "last_value({0}) OVER (PARTITION BY id) AS {0}"),
}
VIEWS_OF_TABLES = "CREATE TEMP VIEW t_view AS FROM t; CREATE TEMP VIEW u_view AS FROM u"


def spelled(connection, statement, spelling):
    """Defines what the spelling needs, and returns its SQL.

    A statement has the query `source`, and `template`, in which that query is the table `{}`.
    """
    source, template = statement.source, statement.template
    numbers = [f"${number}" for number in range(1, len(statement.parameters) + 1)]
    if spelling == "inline":
        return statement.sql
    if spelling == "subquery":
        return template.format(f"({source}) AS src")
    if spelling == "cte":
        return f"WITH src AS ({source}) {template.format('src')}"
    if spelling in OUT_OF_ROW:
        query, item = OUT_OF_ROW[spelling]
        query = query.format(each=", ".join(map(item.format, statement.columns)))
        return template.format(f"(WITH src AS ({source}) {query}) AS src")
    if spelling == "view" and numbers:  # A view has no parameters, so the tables move into views.
        tables = "WITH t AS (FROM t_view), u AS (FROM u_view)"
        return template.format(f"({tables} FROM ({source})) AS src")
    if spelling == "view":
        connection.execute(f"CREATE OR REPLACE TEMP VIEW src AS {source}")
        return template.format("src")
    if spelling == "temporary table":
        connection.execute(f"CREATE OR REPLACE TEMP TABLE kept AS {source}", statement.parameters)
        return template.format("kept AS src")
    names = [f"arg{number[1:]}" for number in numbers]
    body = re.sub(r"\$(\d+)", r"arg\1", source)
    if spelling == "macro":
        connection.execute(f"CREATE OR REPLACE TEMP MACRO m({', '.join(names)}) AS TABLE {body}")
        return template.format(f"m({', '.join(numbers)}) AS src")
    # Each value of an UPDATE is looked up by a macro of its own.
    calls = {}
    for column in ("id", *statement.columns):
        query = f"SELECT src.{column} FROM ({body}) AS src WHERE src.id = wanted"
        listed = ", ".join(["wanted", *names])
        connection.execute(f"CREATE OR REPLACE TEMP MACRO get_{column}({listed}) AS ({query})")
        calls[column] = f"get_{column}({', '.join(['_id', *numbers])})"
    assignments = ", ".join(f"{column} = {calls[column]}" for column in statement.columns)
    return f"UPDATE t SET {assignments} WHERE {calls['id']} IS NOT NULL"
