"""Resolves each table that a client names to one of the driver's tables, or refuses it."""

import pyarrow as pa
from sqlglot import exp

from mongosql.dbapi.bridge.columns import ColumnOrigin
from mongosql.dbapi.bridge.mysql import information
from mongosql.dbapi.bridge.mysql.functions.casts import collate
from mongosql.dbapi.bridge.mysql.scopes import NamedValue, Source
from mongosql.dbapi.bridge.mysql.values import of_column
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.session import INFORMATION, BridgeSession
from mongosql.sql.names import NESTED
from mongosql.sql.text import fold, quote

SHOWN = "__shown"  # The key in a table's `meta` for the rows of a SHOW statement.
# MySQL compares these columns of information_schema without regard to case.
_ANY_CASE = {"COLUMN_NAME", "INDEX_NAME", "CONSTRAINT_NAME"}


class ShownRows:
    """The rows of a SHOW statement. sqlglot would copy a bare table with the tree."""

    def __init__(self, rows: pa.Table) -> None:
        self.rows = rows

    def __deepcopy__(self, memo: object) -> "ShownRows":
        return self


def open_table(
    session: BridgeSession, table: exp.Table, may_be_bare: bool, written: bool = False
) -> tuple[str, Source]:
    """The driver's SQL for the table, and its columns. A bare name is quicker to bind."""
    if not isinstance(table.this, exp.Identifier) or table.catalog:
        raise MysqlError(
            ErrorCode.FORBIDDEN, "Only tables and queries can be read through the bridge."
        )
    alias = table.alias or table.name
    if SHOWN in table.meta:
        return _frame(session, SHOWN, table.meta[SHOWN].rows, alias)
    database = session.served(table.db)
    if database == INFORMATION and not written:
        rows = information.table(session, fold(table.name))
        return _frame(session, f"__{INFORMATION}_{fold(table.name)}", rows, alias)
    relation = session.relation(database, table.name)
    columns = [
        NamedValue(
            field.name,
            of_column(f"{quote(alias)}.{quote(field.name)}", field.type.sql),
            ColumnOrigin(database, alias, relation.name, field.name, field.name in relation.key),
        )
        for field in relation.row.fields
    ]
    if relation.parent and relation.child:
        if written:
            raise MysqlError(
                ErrorCode.UNSUPPORTED, f"'{table.name}' is an array, which cannot be changed."
            )
        sql = relation.child.query(".".join(map(quote, (NESTED, database, relation.parent.name))))
    elif relation.query and not written:
        sql = relation.query
    else:
        is_bare = may_be_bare and database == session.default_database
        sql = ".".join(map(quote, [table.name] if is_bare else [database, table.name]))
    return sql, Source(alias, columns, relation.key)


def _frame(session: BridgeSession, name: str, rows: pa.Table, alias: str) -> tuple[str, Source]:
    session.connection.register(name, rows)
    types = (
        "VARCHAR" if type == pa.string() else "BIGINT" if type == pa.int64() else "TIMESTAMP"
        for type in rows.schema.types
    )
    columns = [
        NamedValue(column, of_column(f"{quote(alias)}.{quote(column)}", type))
        for column, type in zip(rows.schema.names, types, strict=True)
    ]
    columns = [
        each._replace(value=collate(each.value, "_as_ci")) if each.name in _ANY_CASE else each
        for each in columns
    ]
    return quote(name), Source(alias, columns)
