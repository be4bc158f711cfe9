"""Builds the rows of a SHOW statement, before its LIKE or WHERE is applied."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from mongosql.dbapi.bridge.columns import mysql_type
from mongosql.dbapi.bridge.mysql import information
from mongosql.dbapi.bridge.mysql.variables import CHARSET
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.relations import PRIMARY, Relation
from mongosql.dbapi.bridge.session import INFORMATION, BridgeSession

_STATUS = (
    "Name,Engine,Version,Row_format,Rows,Avg_row_length,Data_length,Max_data_length,Index_length,"
    "Data_free,Auto_increment,Create_time,Update_time,Check_time,Collation,Checksum,Create_options,Comment"
)
_SWITCHES = {
    "autocommit",
    "transaction_read_only",
    "read_only",
    "performance_schema",
    "local_infile",
    "sql_auto_is_null",
    "sql_safe_updates",
}


def shown(session: BridgeSession, show: exp.Show) -> pa.Table:
    if (handler := _HANDLERS.get(show.name.upper())) is None:
        raise MysqlError(ErrorCode.UNSUPPORTED, f"The bridge has no SHOW {show.name}.")
    return handler(session, show)


def _table(names: Sequence[str], rows: Iterable[Sequence[Any]] = ()) -> pa.Table:
    columns = [pa.array(column) for column in zip(*rows, strict=True)] or [pa.nulls(0)] * len(names)
    return pa.table(
        [c.cast(pa.string()) if c.type == pa.null() else c for c in columns], list(names)
    )


def _picked(rows: Iterable[information.Row], names: str, **keys: str) -> pa.Table:
    """A column shows the key that `keys` gives for it, or else its own name in lower case."""
    listed = names.split(",")
    return _table(listed, ([row.get(keys.get(n, n.lower())) for n in listed] for row in rows))


def _relation(session: BridgeSession, show: exp.Show) -> Relation:
    return session.relation(show.text("db"), show.text("target"), with_indexes=True)


def _tables(session: BridgeSession, show: exp.Show) -> pa.Table:
    database = session.served(show.text("db"))
    rows = sorted(
        information.describe("tables", session.relations(database)), key=lambda r: r["table_name"]
    )
    if show.name.upper() == "TABLE STATUS":
        known = {"Name": "table_name", "Collation": "table_collation", "Comment": "table_comment"}
        return _picked(rows, _STATUS, **known)
    listed = _picked(rows, "table_name,Table_type" if show.args.get("full") else "table_name")
    return listed.rename_columns({"table_name": f"Tables_in_{database}"})


def _columns(session: BridgeSession, show: exp.Show) -> pa.Table:
    full = "Field,Type,Collation,Null,Key,Default,Extra,Privileges,Comment"
    return _picked(
        information.describe("columns", [_relation(session, show)]),
        full if show.args.get("full") else "Field,Type,Null,Key,Default,Extra",
        Field="column_name",
        Type="column_type",
        Collation="collation_name",
        Null="is_nullable",
        Key="column_key",
        Default="column_default",
        Comment="column_comment",
    )


def _indexes(session: BridgeSession, show: exp.Show) -> pa.Table:
    return _picked(
        information.describe("statistics", [_relation(session, show)]),
        "Table,Non_unique,Key_name,Seq_in_index,Column_name,Collation,Cardinality,Sub_part,Packed,"
        "Null,Index_type,Comment,Index_comment,Visible,Expression",
        Table="table_name",
        Key_name="index_name",
        Null="nullable",
        Visible="is_visible",
    )


def _quoted(*names: str) -> str:
    return ",".join(exp.to_identifier(name, quoted=True).sql("mysql") for name in names)


def _definition(session: BridgeSession, show: exp.Show) -> pa.Table:
    relation = _relation(session, show)
    lines = []
    for field in relation.row.fields:
        null = "NOT NULL" if field.name in relation.key else "DEFAULT NULL"
        lines.append(f"{_quoted(field.name)} {mysql_type(field.type.sql).sql} {null}")
    for index in relation.indexes:
        other = f"{'UNIQUE KEY' if index.unique else 'KEY'} {_quoted(index.name)}"
        lines.append(
            f"{'PRIMARY KEY' if index.name == PRIMARY else other} ({_quoted(*index.columns)})"
        )
    if relation.parent:
        key, name = _quoted(*relation.parent_key), _quoted(f"{relation.name}_parent")
        parent = _quoted(relation.parent.name)
        lines.append(f"CONSTRAINT {name} FOREIGN KEY ({key}) REFERENCES {parent} ({key})")
    body, end = ",\n  ".join(lines), f"ENGINE={information.ENGINE} DEFAULT CHARSET={CHARSET}"
    sql = f"CREATE TABLE {_quoted(relation.name)} (\n  {body}\n) {end}"
    return _table(["Table", "Create Table"], [(relation.name, sql)])


def _processes(session: BridgeSession, show: exp.Show) -> pa.Table:
    length = None if show.args.get("full") else 100
    rows = [
        (
            slot.number,
            session.user,
            slot.host.decode(),
            slot.database.decode(errors="ignore"),
            "Query" if slot.busy else "Sleep",
            max(int(time.time() - slot.since), 0),
            "executing" if slot.busy else "",
            slot.statement.decode(errors="ignore")[:length] or None,
        )
        for slot in session.own_slots()
    ]
    return _table(["Id", "User", "Host", "db", "Command", "Time", "State", "Info"], rows)


def _variables(session: BridgeSession, show: exp.Show) -> pa.Table:
    values = sorted(session.variables.values.items())
    rows = (
        (name, ("OFF", "ON")[value] if name in _SWITCHES else str(value)) for name, value in values
    )
    return _table(["Variable_name", "Value"], rows)


def _grants(session: BridgeSession, show: exp.Show) -> pa.Table:
    rights = "SELECT, INSERT, UPDATE, DELETE" if session.settings.writable else "SELECT"
    user, databases = f"{_quoted(session.user)}@`%`", session.settings.databases
    rows = [(f"GRANT {rights} ON {_quoted(name)}.* TO {user}",) for name in databases]
    return _table([f"Grants for {session.user}@%"], rows)


Handler = Callable[[BridgeSession, exp.Show], pa.Table]


def _fixed(names: str, *rows: Sequence[Any]) -> Handler:
    return lambda session, show: _table(names.split(","), rows)


def _of_server(table: str, names: str, **keys: str) -> Handler:
    return lambda session, show: _picked(information.of_server(session)[table], names, **keys)


_HANDLERS: dict[str, Handler] = {
    "DATABASES": lambda session, show: _table(
        ["Database"], [(name,) for name in sorted([INFORMATION, *session.settings.databases])]
    ),
    "TABLES": _tables,
    "TABLE STATUS": _tables,
    "COLUMNS": _columns,
    "INDEX": _indexes,
    "CREATE TABLE": _definition,
    "PROCESSLIST": _processes,
    "GRANTS": _grants,
    "VARIABLES": _variables,
    "WARNINGS": lambda session, show: _table(
        ["Level", "Code", "Message"],
        [("Warning", ErrorCode.DATA.value[0], w) for w in session.warnings],
    ),
    "COLLATION": _of_server(
        "collations",
        "Collation,Charset,Id,Default,Compiled,Sortlen,Pad_attribute",
        Collation="collation_name",
        Charset="character_set_name",
        Default="is_default",
        Compiled="is_compiled",
    ),
    "CHARACTER SET": _of_server(
        "character_sets",
        "Charset,Description,Default collation,Maxlen",
        Charset="character_set_name",
        **{"Default collation": "default_collate_name"},
    ),
    "ENGINES": _of_server("engines", "Engine,Support,Comment,Transactions,XA,Savepoints"),
    "PRIVILEGES": _fixed(
        "Privilege,Context,Comment",
        *((name, "Tables", "") for name in ("Select", "Insert", "Update", "Delete")),
    ),
    "STATUS": _fixed("Variable_name,Value"),
    "ERRORS": _fixed("Level,Code,Message"),
    "TRIGGERS": _fixed("Trigger,Event,Table"),
    "PLUGINS": _fixed("Name,Status,Type"),
    **dict.fromkeys(["EVENTS", "FUNCTION STATUS", "PROCEDURE STATUS"], _fixed("Db,Name,Type")),
}
