"""Builds the rows of a SHOW statement, before its LIKE or WHERE is applied."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from mongosql.dbapi.bridge import connection_slots
from mongosql.dbapi.bridge.columns import mysql_type
from mongosql.dbapi.bridge.mysql import information
from mongosql.dbapi.bridge.mysql.variables import CHARSET, COLLATION
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.relations import PRIMARY, Relation
from mongosql.dbapi.bridge.session import INFORMATION, BridgeSession


def shown(session: BridgeSession, show: exp.Show) -> pa.Table:
    if (handler := _HANDLERS.get(show.name.upper())) is None:
        raise MysqlError(ErrorCode.UNSUPPORTED, f"The bridge has no SHOW {show.name}.")
    return handler(session, show)


def _table(names: Sequence[str], rows: Iterable[Sequence[Any]] = ()) -> pa.Table:
    columns = [pa.array(column) for column in zip(*rows, strict=True)] or [pa.nulls(0)] * len(names)
    return pa.table(
        [c.cast(pa.string()) if c.type == pa.null() else c for c in columns], list(names)
    )


def _picked(rows: Iterable[information.Row], **columns: str) -> pa.Table:
    return _table(list(columns), ([row.get(key) for key in columns.values()] for row in rows))


def _relation(session: BridgeSession, show: exp.Show) -> Relation:
    return session.relation(show.text("db"), show.text("target"))


def _tables(session: BridgeSession, show: exp.Show) -> pa.Table:
    database = session.served(show.text("db"))
    rows = sorted(
        information.describe("tables", session.relations(database)), key=lambda r: r["table_name"]
    )
    if show.name.upper() == "TABLE STATUS":
        known = {"Name": "table_name", "Engine": "engine", "Collation": "table_collation"}
        return _picked(rows, **known, Rows="", Comment="table_comment")
    kind = {"Table_type": "table_type"} if show.args.get("full") else {}
    return _picked(rows, **{f"Tables_in_{database}": "table_name"}, **kind)


def _columns(session: BridgeSession, show: exp.Show) -> pa.Table:
    table = _picked(
        information.describe("columns", [_relation(session, show)]),
        Field="column_name",
        Type="column_type",
        Collation="collation_name",
        Null="is_nullable",
        Key="column_key",
        Default="column_default",
        Extra="extra",
        Privileges="privileges",
        Comment="column_comment",
    )
    return (
        table
        if show.args.get("full")
        else table.drop_columns(["Collation", "Privileges", "Comment"])
    )


def _indexes(session: BridgeSession, show: exp.Show) -> pa.Table:
    return _picked(
        information.describe("statistics", [_relation(session, show)]),
        Table="table_name",
        Non_unique="non_unique",
        Key_name="index_name",
        Seq_in_index="seq_in_index",
        Column_name="column_name",
        **dict.fromkeys(["Collation", "Cardinality", "Sub_part", "Packed"], ""),
        Null="nullable",
        Index_type="index_type",
        Comment="",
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
    own = connection_slots.same_user(session.slots, session.slot)
    return _table(
        ["Id", "User", "Host", "db", "Command", "Time", "State", "Info"],
        [
            (s.number, session.user, "", None, "Query" if s.busy else "Sleep", 0, "", None)
            for s in own
        ],
    )


def _grants(session: BridgeSession, show: exp.Show) -> pa.Table:
    rights = "SELECT, INSERT, UPDATE, DELETE" if session.settings.writable else "SELECT"
    user, databases = f"{_quoted(session.user)}@`%`", session.settings.databases
    rows = [(f"GRANT {rights} ON {_quoted(name)}.* TO {user}",) for name in databases]
    return _table([f"Grants for {session.user}@%"], rows)


Handler = Callable[[BridgeSession, exp.Show], pa.Table]


def _fixed(names: str, *rows: Sequence[Any]) -> Handler:
    return lambda session, show: _table(names.split(","), rows)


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
    "VARIABLES": lambda session, show: _table(
        ["Variable_name", "Value"], sorted((k, str(v)) for k, v in session.variables.values.items())
    ),
    "WARNINGS": lambda session, show: _table(
        ["Level", "Code", "Message"],
        [("Warning", ErrorCode.DATA.value[0], w) for w in session.warnings],
    ),
    "COLLATION": _fixed(
        "Collation,Charset,Id,Default,Compiled,Sortlen", (COLLATION, CHARSET, 309, "Yes", "Yes", 1)
    ),
    "CHARACTER SET": _fixed(
        "Charset,Description,Default collation,Maxlen", (CHARSET, "UTF-8", COLLATION, 4)
    ),
    "ENGINES": _fixed("Engine,Support,Transactions", (information.ENGINE, "DEFAULT", "YES")),
    "STATUS": _fixed("Variable_name,Value"),
    "ERRORS": _fixed("Level,Code,Message"),
    "TRIGGERS": _fixed("Trigger,Event,Table"),
    "PLUGINS": _fixed("Name,Status,Type"),
    **dict.fromkeys(["EVENTS", "FUNCTION STATUS", "PROCEDURE STATUS"], _fixed("Db,Name,Type")),
}
