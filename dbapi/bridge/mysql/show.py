"""Builds the rows of a SHOW statement, before its LIKE or WHERE is applied."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import pyarrow as pa
from sqlglot import exp

from mongosql.dbapi.bridge.mysql import information
from mongosql.dbapi.bridge.mysql.variables import CHARSET, COLLATION
from mongosql.dbapi.bridge.mysql_errors import ErrorCode
from mongosql.dbapi.bridge.relations import MAX_KEY, PRIMARY, Relation
from mongosql.dbapi.bridge.session import BridgeSession
from mongosql.errors import NotSupportedError

Handler = Callable[[BridgeSession, exp.Show], pa.Table]

# A heading shows the column of information_schema that follows its =, or else the one of its name.
_STATUS = (
    "Name=table_name,Engine,Version,Row_format,Rows,Avg_row_length,Data_length,Max_data_length,"
    "Index_length,Data_free,Auto_increment,Create_time,Update_time,Check_time,"
    "Collation=table_collation,Checksum,Create_options,Comment=table_comment"
)
_COLUMNS = (
    "Field=column_name,Type=column_type,Collation=collation_name,Null=is_nullable,Key=column_key,"
    "Default=column_default,Extra,Privileges,Comment=column_comment"
)
_INDEX = (
    "Table=table_name,Non_unique,Key_name=index_name,Seq_in_index,Column_name,Collation,Cardinality,"
    "Sub_part,Packed,Null=nullable,Index_type,Comment,Index_comment,Visible=is_visible,Expression"
)
_COLLATION = (
    "Collation=collation_name,Charset=character_set_name,Id,Default=is_default,"
    "Compiled=is_compiled,Sortlen,Pad_attribute"
)
_CHARSET = "Charset=character_set_name,Description,Default collation=default_collate_name,Maxlen"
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
        raise NotSupportedError(f"The bridge has no SHOW {show.name}.")
    return handler(session, show)


def _table(names: Sequence[str], rows: Iterable[Sequence[Any]] = ()) -> pa.Table:
    columns = [pa.array(column) for column in zip(*rows, strict=True)] or [pa.nulls(0)] * len(names)
    return pa.table(
        [c.cast(pa.string()) if c.type == pa.null() else c for c in columns], list(names)
    )


def _relation(session: BridgeSession, show: exp.Show) -> Relation:
    return session.relation(show.text("db"), show.text("target"), with_indexes=True)


def _listing(table: str, headings: str, *only_full: str) -> Handler:
    """Shows a table of information_schema. The headings `only_full` need SHOW FULL."""

    def handler(session: BridgeSession, show: exp.Show) -> pa.Table:
        database = ""
        if table == "tables":
            database = session.served(show.text("db"))
            relations = sorted(session.relations(database), key=lambda relation: relation.name)
            rows = information.describe(table, relations)
        elif table in ("columns", "statistics"):
            rows = information.describe(table, [_relation(session, show)])
        else:
            rows = information.of_server(session)[table]
        keys = {
            heading.format(database): key or heading.lower()
            for heading, _, key in (each.partition("=") for each in headings.split(","))
            if show.args.get("full") or heading not in only_full
        }
        return _table(list(keys), ([row.get(key) for key in keys.values()] for row in rows))

    return handler


def _quoted(*names: str) -> str:
    return ",".join(exp.to_identifier(name, quoted=True).sql("mysql") for name in names)


def _definition(session: BridgeSession, show: exp.Show) -> pa.Table:
    relation = _relation(session, show)
    lines = []
    types = relation.types
    for name, type in types.items():
        null = "NOT NULL" if name in relation.primary_key else "DEFAULT NULL"
        lines.append(f"{_quoted(name)} {type.sql} {null}")
    for index in relation.indexes:
        kinds = [types[name].name for name in index.columns]
        if "json" in kinds:  # MySQL could not create it.
            continue
        long = ("mediumtext", "longblob", "varchar")
        prefix = MAX_KEY // max(sum(kind in long for kind in kinds), 1)
        parts = (
            _quoted(name) + f"({prefix})" * (kind in long and types[name].length > 4 * prefix)
            for name, kind in zip(index.columns, kinds, strict=True)
        )
        other = f"{'UNIQUE KEY' if index.unique else 'KEY'} {_quoted(index.name)}"
        lines.append(f"{'PRIMARY KEY' if index.name == PRIMARY else other} ({','.join(parts)})")
    if relation.parent:
        key, name = _quoted(*relation.parent_key), _quoted(f"{relation.name}_parent")
        parent = _quoted(relation.parent.name)
        lines.append(f"CONSTRAINT {name} FOREIGN KEY ({key}) REFERENCES {parent} ({key})")
    body = ",\n  ".join(lines)
    end = f"ENGINE={information.ENGINE} DEFAULT CHARSET={CHARSET} COLLATE={COLLATION}"
    sql = f"CREATE TABLE {_quoted(relation.name)} (\n  {body}\n) {end}"
    return _table(["Table", "Create Table"], [(relation.name, sql)])


def _processes(session: BridgeSession, show: exp.Show) -> pa.Table:
    length = None if show.args.get("full") else 100
    rows = [
        (
            slot.number,
            session.login.user,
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
    user = f"{_quoted(session.login.user)}@`%`"
    databases = session.settings.databases
    rows = [(f"GRANT {rights} ON {_quoted(name)}.* TO {user}",) for name in databases]
    return _table([f"Grants for {session.login.user}@%"], rows)


def _fixed(names: str, *rows: Sequence[Any]) -> Handler:
    return lambda session, show: _table(names.split(","), rows)


_HANDLERS: dict[str, Handler] = {
    "DATABASES": _listing("schemata", "Database=schema_name"),
    "TABLES": _listing("tables", "Tables_in_{}=table_name,Table_type", "Table_type"),
    "TABLE STATUS": _listing("tables", _STATUS),
    "COLUMNS": _listing("columns", _COLUMNS, "Collation", "Privileges", "Comment"),
    "INDEX": _listing("statistics", _INDEX),
    "CREATE TABLE": _definition,
    "PROCESSLIST": _processes,
    "GRANTS": _grants,
    "VARIABLES": _variables,
    "WARNINGS": lambda session, show: _table(
        ["Level", "Code", "Message"],
        [("Warning", ErrorCode.DATA.value[0], w) for w in session.warnings],
    ),
    "COLLATION": _listing("collations", _COLLATION),
    "CHARACTER SET": _listing("character_sets", _CHARSET),
    "ENGINES": _listing("engines", "Engine,Support,Comment,Transactions,XA,Savepoints"),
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
