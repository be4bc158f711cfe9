"""Rewrites MySQL's forms of INSERT, UPDATE and DELETE as the driver's."""

from sqlglot import exp

from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.pushdown.analysis.parsed_sql import Node

WRITES = (exp.Insert, exp.Update, exp.Delete)


def target(tree: Node) -> exp.Table | None:
    return tree.this.find(exp.Table) if isinstance(tree, WRITES) else None


def translate(tree: Node) -> Node:
    if isinstance(tree, exp.Insert):
        _insert(tree)
    elif table := target(tree):
        more = any(tree.args.get(clause) for clause in ("order", "limit", "tables", "using"))
        if more or table.args.get("joins"):
            raise MysqlError(
                ErrorCode.UNSUPPORTED,
                "UPDATE and DELETE take one table, and no ORDER BY or LIMIT; use a subquery.",
            )
    return tree


def _insert(tree: exp.Insert) -> None:
    if tree.args.pop("ignore", None):
        tree.set("alternative", "IGNORE")
    if not (conflict := tree.args.get("conflict")):
        return
    source = tree.expression
    alias = source.args.pop("alias").name if source.args.get("alias") else None
    for node in list(conflict.find_all(exp.Anonymous, exp.Column)):
        if isinstance(node, exp.Column) and node.table == alias:
            node.set("table", exp.to_identifier("excluded"))
        elif isinstance(node, exp.Anonymous) and node.name.upper() == "VALUES" and node.expressions:
            node.replace(exp.column(node.expressions[0].name, "excluded"))
    conflict.set("duplicate", False)
    conflict.set("action", exp.var("DO UPDATE"))
