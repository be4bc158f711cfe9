"""Resolves each table that a client names to one of the driver's tables, or refuses it."""

import sqlglot
from sqlglot import exp

from mongosql.catalog.names import NESTED
from mongosql.dbapi.bridge.mysql import information, writes
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.session import INFORMATION, BridgeSession
from mongosql.pushdown.analysis.parsed_sql import Node
from mongosql.sqltext import fold, quote

SHOWN = "__shown"  # The table that holds a SHOW statement's rows, for its LIKE or WHERE.


def resolve(session: BridgeSession, tree: Node) -> Node:
    target = writes.target(tree)
    for table in list(tree.find_all(exp.Table)):
        if not isinstance(table.this, exp.Identifier) or table.catalog:
            raise MysqlError(
                ErrorCode.FORBIDDEN, "Only tables and queries can be read through the bridge."
            )
        table.set("hints", None)
        if table is target or not (table.meta.get(SHOWN) or _is_cte(table)):
            _resolve(session, table, table is target)
    return tree


def _is_cte(table: exp.Table) -> bool:
    node: Node = table
    while (parent := node.parent) and not table.db:
        if isinstance(parent, exp.With):
            ctes = parent.expressions[: None if parent.recursive else node.index]
        else:
            ctes = [] if isinstance(node, exp.With) else getattr(parent, "ctes", [])
        if any(fold(cte.alias) == fold(table.name) for cte in ctes):
            return True
        node = parent
    return False


def _resolve(session: BridgeSession, table: exp.Table, written: bool) -> None:
    database, alias = session.served(table.db), table.args.get("alias")
    alias = alias or exp.TableAlias(this=exp.to_identifier(table.name))
    if database == INFORMATION and not written:
        frame = f"__{INFORMATION}_{fold(table.name)}"
        session.connection.register(frame, information.table(session, fold(table.name)))
        table.set("this", exp.to_identifier(frame))
        database = ""
    elif (relation := session.relation(database, table.name)).parent and relation.child:
        if written:
            raise MysqlError(
                ErrorCode.UNSUPPORTED, f"'{table.name}' is an array, which cannot be changed."
            )
        nested = ".".join(map(quote, (NESTED, database, relation.parent.name)))
        query = sqlglot.parse_one(relation.child.query(nested), "duckdb")
        query.set("alias", alias)
        query.set("joins", table.args.get("joins"))
        table.replace(query)
        return
    # A bare name is quicker to bind, but a common table expression could shadow it.
    bare = database == session.settings.databases[0] and not table.root().find(exp.CTE)
    table.set("db", exp.to_identifier(database) if database and not bare else None)
    if not written:
        table.set("alias", alias)
