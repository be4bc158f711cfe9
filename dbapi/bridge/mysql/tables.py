"""Resolves each table that a client names to one of the driver's tables, or refuses it."""

import re

import pyarrow as pa
from sqlglot import exp

from mongosql.dbapi.bridge.mysql import information
from mongosql.dbapi.bridge.mysql.collations import collate
from mongosql.dbapi.bridge.mysql.scopes import NamedValue, Source
from mongosql.dbapi.bridge.mysql.values import of_column
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.session import INFORMATION, BridgeSession
from mongosql.engine.interface import Frame
from mongosql.errors import NotSupportedError
from mongosql.sql.names import NESTED
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold, quote

SHOWN = "__shown"  # The key in a table's `meta` for the Arrow schema of a SHOW statement.
# MySQL compares these columns of information_schema and SHOW by bytes, and others in any case.
_BY_BYTES = re.compile(
    r".*(CATALOG|SCHEMA|TABLE_NAME|_TYPE|_RULE|_OPTION|EXPRESSION).*|(COLUMN|INDEX)_COMMENT|COLUMN_KEY"
    r"|COLUMN_DEFAULT|PAD_ATTRIBUTE|IS_UPDATABLE|ENFORCED|Type|Key|Default|Name|Table.*|Database"
    r"|Index_type|Pad_attribute|Create Table"
)


def open_table(
    session: BridgeSession, table: exp.Table, may_be_bare: bool, written: bool
) -> tuple[str, Source]:
    """The driver's SQL for the table, and its columns. A bare name is quicker to bind."""
    if not isinstance(table.this, exp.Identifier) or table.catalog:
        raise MysqlError(
            ErrorCode.FORBIDDEN, "Only tables and queries can be read through the bridge."
        )
    alias = table.alias or table.name
    if SHOWN in table.meta:
        return quote(SHOWN), _frame(table.meta[SHOWN], alias)
    database = session.served(table.db)
    if database == INFORMATION and not written:
        rows = information.table(session, fold(table.name))
        name = f"__{INFORMATION}_{fold(table.name)}"
        session.engine.register(name, Frame(rows))
        return quote(name), _frame(rows.schema, alias)
    relation = session.relation(database, table.name)
    columns = [
        NamedValue(
            field.name,
            of_column(f"{quote(alias)}.{quote(field.name)}", field.type.sql),
            relation.origin(field.name, alias),
        )
        for field in relation.row.fields
    ]
    if relation.parent and relation.child:
        if written:
            raise NotSupportedError(f"'{table.name}' is an array, which cannot be changed.")
        nested = ".".join(map(quote, (NESTED, database, relation.parent.name)))
        sql = relation.child.query(nested, _may_read_positions(table.root()))
    elif relation.query and not written:
        sql = relation.query
    else:
        is_bare = may_be_bare and database == session.default_database
        sql = ".".join(map(quote, [table.name] if is_bare else [database, table.name]))
    return sql, Source(alias, columns, relation.key)


def _may_read_positions(statement: Node) -> bool:
    """Whether the statement may use a column that numbers the elements of an array."""
    return any(
        (isinstance(node, exp.Identifier | exp.Literal) and "_idx" in fold(node.name))
        or (isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count))
        or (isinstance(node, exp.Join) and node.method)
        for node in statement.walk()
    )


def _frame(schema: pa.Schema, alias: str) -> Source:
    """The columns of rows that the bridge has made itself."""
    columns = []
    for field in schema:
        type = {pa.string(): "VARCHAR", pa.int64(): "BIGINT"}.get(field.type, "TIMESTAMP")
        value = of_column(f"{quote(alias)}.{quote(field.name)}", type)
        if type == "VARCHAR" and not _BY_BYTES.fullmatch(field.name):
            value = collate(value, "_as_ci")
        columns.append(NamedValue(field.name, value))
    return Source(alias, columns)
