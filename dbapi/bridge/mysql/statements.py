"""Dispatches a client's statement to its handler. A statement without a handler is refused."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from mysql_mimic.intercept import TRANSACTION_CHARACTERISTICS
from sqlglot import exp

from mongosql import errors
from mongosql.dbapi.bridge import connection_slots
from mongosql.dbapi.bridge.columns import mysql_type
from mongosql.dbapi.bridge.connection_slots import KillRequest
from mongosql.dbapi.bridge.mysql.parser import ParsedStatement
from mongosql.dbapi.bridge.mysql.show import shown
from mongosql.dbapi.bridge.mysql.tables import SHOWN
from mongosql.dbapi.bridge.mysql.translation import QueryTranslator
from mongosql.dbapi.bridge.mysql.variables import NO_LIMIT
from mongosql.dbapi.bridge.mysql.writes import WRITES
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.replies import Columns
from mongosql.dbapi.bridge.session import BridgeSession
from mongosql.dbapi.cursor import Cursor
from mongosql.pushdown.analysis.parsed_sql import Node

Values = Sequence[Any]


def run(session: BridgeSession, parsed: ParsedStatement, values: Values) -> Cursor | None:
    tree = parsed.tree
    if len(values) != parsed.parameters:
        raise MysqlError(ErrorCode.SYNTAX, "A statement with ? must be prepared.")
    if not (isinstance(tree, exp.Show) and tree.name.upper() == "WARNINGS"):
        session.warnings.clear()
    for kind, handler in _HANDLERS:
        if isinstance(tree, kind):
            return handler(session, tree, values)
    raise MysqlError(
        ErrorCode.FORBIDDEN,
        "The bridge runs only queries, SHOW, DESCRIBE, EXPLAIN, USE, SET, KILL, transactions,"
        " INSERT, REPLACE, UPDATE and DELETE.",
    )


def describe(session: BridgeSession, parsed: ParsedStatement) -> Columns:
    """The result's columns, if they can be determined without the parameters' values."""
    if isinstance(parsed.tree, exp.Query):
        query = QueryTranslator(session, parsed.tree, [None] * parsed.parameters)
        tolerated = (errors.ProgrammingError, errors.DataError) if parsed.parameters else ()
        with contextlib.suppress(*tolerated):
            rows = session.execute(f"DESCRIBE {query.sql}", query.parameters).fetchall()
            return [(name, mysql_type(type)) for name, type, *_ in rows]
    return []


def _execute(session: BridgeSession, tree: Node, values: Values, prefix: str = "") -> Cursor:
    translation = QueryTranslator(session, tree, values)
    return session.execute(prefix + translation.sql, translation.parameters)


def _query(session: BridgeSession, tree: exp.Query, values: Values) -> Cursor:
    limit = session.variables["sql_select_limit"]
    if limit < NO_LIMIT // 4 and not tree.args.get("limit"):
        tree = tree.limit(limit)
    return _execute(session, tree, values)


def _write(session: BridgeSession, tree: Node, values: Values) -> Cursor:
    session.before_write()
    cursor = _execute(session, tree, values)
    session.last_identity = cursor.lastrowid or session.last_identity
    return cursor


def _show(session: BridgeSession, tree: exp.Show, values: Values) -> Cursor:
    rows, source = shown(session, tree), exp.table_(SHOWN)
    session.connection.register(SHOWN, rows)
    source.meta[SHOWN] = True
    query = exp.select("*").from_(source)
    if like := tree.args.get("like"):
        matches = exp.ILike(
            this=exp.column(rows.column_names[0], quoted=True), expression=like.copy()
        )
        query = query.where(exp.Escape(this=matches, expression=exp.Literal.string("\\")))
    elif where := tree.args.get("where"):
        query = query.where(where.this.copy())
    return _execute(session, query, values)


def _explain(session: BridgeSession, tree: exp.Describe, values: Values) -> Cursor:
    subject = tree.this
    if isinstance(subject, exp.Table):
        show = exp.Show(this="COLUMNS", target=subject.name, db=subject.db)
        return _show(session, show, values)
    if not isinstance(subject, exp.Query):
        raise MysqlError(ErrorCode.UNSUPPORTED, "EXPLAIN takes a table or a query.")
    analyze = tree.text("style").upper() == "ANALYZE"
    return _execute(session, subject, values, "EXPLAIN ANALYZE " if analyze else "EXPLAIN ")


def _evaluated(session: BridgeSession, value: Node, values: Values) -> Any:
    if isinstance(value, exp.Literal | exp.Var | exp.Column):
        return value.name
    if isinstance(value, exp.Null | exp.Boolean):
        return value.to_py()
    return _execute(session, exp.select(value.copy()), values).fetchall()[0][0]


def _set(session: BridgeSession, tree: exp.Set, values: Values) -> None:
    variables = session.variables
    for item in tree.expressions:
        kind, name = item.text("kind").upper(), item.this and item.this.this
        scope = name.text("kind").upper() if isinstance(name, exp.SessionParameter) else kind
        if item.args.get("global_") or scope.startswith(("GLOBAL", "PERSIST")):
            raise MysqlError(
                ErrorCode.FORBIDDEN, "Only the bridge's operator can change its settings."
            )
        if kind == "TRANSACTION":
            for mode in item.expressions:
                variables.set(*TRANSACTION_CHARACTERISTICS.get(mode.name.upper(), (mode.name, 0)))
        elif kind in ("NAMES", "CHARACTER SET"):
            variables.set("character_set_client", item.name)
        elif isinstance(name, exp.Column | exp.SessionParameter):
            before = variables["autocommit"]
            variables.set(name.name, _evaluated(session, item.this.expression, values))
            if variables["autocommit"] > before:
                session.end_transaction(commit=True)
        else:
            raise MysqlError(ErrorCode.UNSUPPORTED, "The bridge has no user variables.")


def _begin(session: BridgeSession, tree: exp.Transaction, values: Values) -> None:
    session.end_transaction(commit=True)
    session.begun = " ".join(tree.args.get("modes") or ()).upper()


def _end(session: BridgeSession, tree: exp.Commit | exp.Rollback, values: Values) -> None:
    if tree.args.get("savepoint") or tree.args.get("chain"):
        raise MysqlError(
            ErrorCode.UNSUPPORTED, "MongoDB has no savepoints or chained transactions."
        )
    session.end_transaction(commit=isinstance(tree, exp.Commit))


def _kill(session: BridgeSession, tree: exp.Kill, values: Values) -> None:
    number = str(_evaluated(session, tree.this, values))
    request = (
        KillRequest.STOP_STATEMENT
        if tree.text("kind").upper() == "QUERY"
        else KillRequest.DISCONNECT
    )
    connection_slots.kill(
        session.slots, session.slot, int(number) if number.isdecimal() else 0, request
    )


_HANDLERS: list[tuple[Any, Callable[[BridgeSession, Any, Values], Cursor | None]]] = [
    (exp.Query, _query),
    (WRITES, _write),
    (exp.Show, _show),
    (exp.Describe, _explain),
    (exp.Use, lambda session, tree, values: session.use(tree.this.name)),
    (exp.Set, _set),
    (exp.Transaction, _begin),
    (exp.Commit | exp.Rollback, _end),
    (exp.Kill, _kill),
]
