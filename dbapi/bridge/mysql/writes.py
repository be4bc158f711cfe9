"""Translates INSERT, UPDATE and DELETE. The driver converts their values as it stores them."""

import re
from collections.abc import Callable

from sqlglot import exp

from mongosql.dbapi.bridge.mysql.conversions import to_binary
from mongosql.dbapi.bridge.mysql.expressions import Expressions, Statement, generated
from mongosql.dbapi.bridge.mysql.operators import result_of
from mongosql.dbapi.bridge.mysql.queries import Queries
from mongosql.dbapi.bridge.mysql.scopes import NamedValue, Scope, Source
from mongosql.dbapi.bridge.mysql.values import Kind, folded, unsupported
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import quote

WRITES = (exp.Insert, exp.Update, exp.Delete)
NEW_ROW = "excluded"

_KNOWN = {
    "this",
    "with_",
    "where",
    "expressions",
    "expression",
    "conflict",
    "ignore",
    "alternative",
    "hint",
}


def translate(
    statement: Statement,
    queries: Queries,
    open_table: Callable[..., tuple[str, Source]],
    tree: Node,
) -> str:
    table = tree.this.find(exp.Table)
    clauses = {name for name, value in tree.args.items() if value}
    if table is None or table.args.get("joins") or clauses & {"order", "limit", "tables", "using"}:
        raise MysqlError(
            ErrorCode.UNSUPPORTED,
            "UPDATE and DELETE take one table, and no ORDER BY or LIMIT; use a subquery.",
        )
    for name in clauses - _KNOWN - {"returning"}:
        unsupported(f"the clause {name.upper()}")
    outer = Scope()
    opening = queries.with_clause(tree, outer)
    sql, target = open_table(table, written=True)
    sql += f" AS {quote(table.alias)}" if table.alias else ""
    scope = Scope(outer, sources=[target], star=list(target.columns or ()))
    value_of = Expressions(statement, scope)
    returning = tree.args.get("returning")
    ending = (
        f" {generated(returning.copy())}"
        if returning and not returning.find(exp.Func, exp.Query)
        else returning and unsupported("this RETURNING")
    )
    if isinstance(tree, exp.Insert):
        return opening + _insert(statement, queries, tree, sql, scope) + (ending or "")
    where = (
        f" WHERE {value_of.condition(tree.args['where'].this).sql}" if "where" in clauses else ""
    )
    if isinstance(tree, exp.Delete):
        return f"{opening}DELETE FROM {sql}{where}{ending or ''}"
    assignments = _assignments(statement, tree.expressions, scope)
    return f"{opening}UPDATE {sql} SET {assignments}{where}{ending or ''}"


def _stored(value_of: Expressions, node: Node, column: NamedValue | None) -> str:
    if isinstance(node, exp.Var | exp.Column) and node.sql().upper() == "DEFAULT":
        return "DEFAULT"
    value = value_of(node)
    if column and column.value.kind is Kind.BINARY and value.kind is Kind.TEXT:
        value = to_binary(value)  # DuckDB's own cast would read escapes in it.
    sql = folded(result_of(value)).sql
    return sql[1:-1] if re.fullmatch(r"\(-[\d.e+-]+\)", sql) else sql


def _assignments(statement: Statement, nodes: list[Node], scope: Scope) -> str:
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


def _insert(
    statement: Statement, queries: Queries, tree: exp.Insert, table: str, scope: Scope
) -> str:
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
        rows = queries(source, scope.outer).sql(result_of)
    how = (
        "OR IGNORE "
        if tree.args.get("ignore")
        else "OR REPLACE "
        if tree.args.get("alternative")
        else ""
    )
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
