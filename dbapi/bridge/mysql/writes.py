"""Translates INSERT, UPDATE and DELETE. The driver converts their values as it stores them."""

import re
from typing import TYPE_CHECKING

from sqlglot import exp

from mongosql.dbapi.bridge.mysql.conversions import to_binary
from mongosql.dbapi.bridge.mysql.expressions import Expressions, generated
from mongosql.dbapi.bridge.mysql.operators import result_of
from mongosql.dbapi.bridge.mysql.queries import check_clauses
from mongosql.dbapi.bridge.mysql.scopes import NamedValue, Scope, Source
from mongosql.dbapi.bridge.mysql.values import Kind, folded, unsupported
from mongosql.errors import NotSupportedError
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import quote

if TYPE_CHECKING:
    from mongosql.dbapi.bridge.mysql.translation import Translation

WRITES = (exp.Insert, exp.Update, exp.Delete)
NEW_ROW = "excluded"

_CLAUSES = {"this", "with_", "where", "expressions", "returning"}
_OF_INSERT = {"expression", "conflict", "ignore", "alternative"}


def translate(statement: "Translation", tree: Node) -> str:
    table = tree.this.find(exp.Table)
    clauses = {name for name, value in tree.args.items() if value}
    if table is None or table.args.get("joins") or clauses & {"order", "limit", "tables", "using"}:
        raise NotSupportedError(
            "UPDATE and DELETE take one table, and no ORDER BY or LIMIT; use a subquery."
        )
    check_clauses(tree, _CLAUSES | _OF_INSERT)
    outer = Scope()
    opening = statement.queries.with_clause(tree, outer)
    sql, target = statement.open_table(table, written=True)
    sql += f" AS {quote(table.alias)}" if table.alias else ""
    scope = Scope(outer, sources=[target], star=list(target.columns or ()))
    returning = tree.args.get("returning")
    if returning and returning.find(exp.Func, exp.Query):
        unsupported("this RETURNING")
    ending = f" {generated(returning.copy())}" if returning else ""
    if isinstance(tree, exp.Insert):
        return opening + _insert(statement, tree, sql, scope) + ending
    condition = tree.args.get("where")
    value_of = Expressions(statement, scope)
    where = f" WHERE {value_of.condition(condition.this).sql}" if condition else ""
    if isinstance(tree, exp.Delete):
        return f"{opening}DELETE FROM {sql}{where}{ending}"
    assignments = _assignments(statement, tree.expressions, scope)
    return f"{opening}UPDATE {sql} SET {assignments}{where}{ending}"


def _stored(value_of: Expressions, node: Node, column: NamedValue | None) -> str:
    if isinstance(node, exp.Var | exp.Column) and node.sql().upper() == "DEFAULT":
        return "DEFAULT"
    value = value_of(node)
    if column and column.value.kind is Kind.BINARY and value.kind is Kind.TEXT:
        value = to_binary(value)  # DuckDB's own cast would read escapes in it.
    sql = folded(result_of(value)).sql
    return sql[1:-1] if re.fullmatch(r"\(-[\d.e+-]+\)", sql) else sql


def _assignments(statement: "Translation", nodes: list[Node], scope: Scope) -> str:
    """In MySQL, each assignment sees the values that those before it have set."""
    value_of, parts, target = Expressions(statement, scope), [], scope.sources[0]
    for node in nodes:
        column = node.this if isinstance(node, exp.EQ) else unsupported("this assignment")
        old = target.by_name.get(column.name.lower())
        parts.append(f"{quote(column.name)} = {_stored(value_of, node.expression, old)}")
        if old:
            target.by_name[column.name.lower()] = new = old._replace(
                value=value_of(node.expression)
            )
            scope.star = [new if each is old else each for each in scope.star]
    return ", ".join(parts)


def _insert(statement: "Translation", tree: exp.Insert, table: str, scope: Scope) -> str:
    names = (
        [each.name for each in tree.this.expressions] if isinstance(tree.this, exp.Schema) else []
    )
    by_name = scope.sources[0].by_name
    columns = dict(enumerate([by_name.get(name.lower()) for name in names] or by_name.values()))
    source, alias = tree.expression, ""
    if isinstance(source, exp.Values):
        value_of, alias = Expressions(statement, Scope(scope.outer)), source.alias
        listed = (
            ", ".join(
                _stored(value_of, each, columns.get(at)) for at, each in enumerate(row.expressions)
            )
            for row in source.expressions
        )
        rows = f"VALUES {', '.join(f'({row})' for row in listed)}"
    else:
        rows = statement.queries(source, scope.outer).sql(result_of)
    how = "OR REPLACE " if tree.args.get("alternative") else ""
    if tree.args.get("ignore"):
        how = "OR IGNORE "
    targets = f"({', '.join(map(quote, names))}) " if names else ""
    sql = f"INSERT {how}INTO {table} {targets}{rows}"
    if not (conflict := tree.args.get("conflict")):
        return sql
    conflict = conflict.copy()
    for node in list(conflict.find_all(exp.Anonymous, exp.Column)):
        if isinstance(node, exp.Column) and alias and node.table == alias:
            node.set("table", exp.to_identifier(NEW_ROW))
        elif isinstance(node, exp.Anonymous) and node.name.upper() == "VALUES" and node.expressions:
            node.replace(exp.column(node.expressions[0].name, NEW_ROW))
    scope.sources.append(Source.of_query(NEW_ROW, scope.sources[0].columns))
    return f"{sql} ON CONFLICT DO UPDATE SET {_assignments(statement, conflict.expressions, scope)}"
