"""Transactions, savepoints and LOCK TABLES. The last two are for programs that make a dump."""

import re

from sqlglot import exp

from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.session import BridgeSession
from mongosql.errors import NotSupportedError

LOCKED = "READ ONLY, LOCKED"  # The modes of the transaction that stands for LOCK TABLES.
MAX_SAVEPOINTS = 1000

_NAME = r"(?P<name>\w+|`[^`]+`)"
# The statements that sqlglot lacks.
OWN_SYNTAX = (
    r"(?:(?P<snapshot>START\s+TRANSACTION\s[\sA-Z,]*WITH\s+CONSISTENT\s+SNAPSHOT[\sA-Z,]*)"
    r"|LOCK\s+TABLES?\s(?P<locks>.+)|(?P<unlock>UNLOCK)\s+TABLES?"
    rf"|(?P<action>|RELEASE\s+|ROLLBACK\s+(?:WORK\s+)?TO\s+)SAVEPOINT\s+{_NAME})[\s;]*$"
)


def run_own(session: BridgeSession, parts: re.Match[str]) -> None:
    """Runs a statement that `OWN_SYNTAX` has matched."""
    if parts["snapshot"]:
        session.begin_snapshot(" ".join(parts["snapshot"].upper().split()))
    elif parts["locks"]:
        if re.search(r"(?i)\bWRITE\b", re.sub("`[^`]*`", "", parts["locks"])):
            raise NotSupportedError("MongoDB cannot lock a table for writing.")
        session.begin_snapshot(LOCKED)
    elif not parts["unlock"]:
        _savepoint(session, parts["action"].upper(), parts["name"].strip("`").lower())
    elif session.begun == LOCKED:
        session.end_transaction(commit=True)


def _savepoint(session: BridgeSession, action: str, name: str) -> None:
    known = session.savepoints
    writes = session.engine.catalog.transaction.writes
    if not action:
        if len(known) >= MAX_SAVEPOINTS:
            raise NotSupportedError(f"A transaction may have {MAX_SAVEPOINTS:,} savepoints.")
        known[name] = writes
    elif name not in known:
        raise MysqlError(ErrorCode.UNKNOWN_SAVEPOINT, f"SAVEPOINT {name} does not exist.")
    elif action.startswith("RELEASE"):
        del known[name]
    elif known[name] != writes:
        raise NotSupportedError("MongoDB cannot undo only the writes after a savepoint.")


def begin(session: BridgeSession, tree: exp.Transaction, values: object) -> None:
    session.end_transaction(commit=True)
    session.begun = " ".join(tree.args.get("modes") or ()).upper()


def end(session: BridgeSession, tree: exp.Commit | exp.Rollback, values: object) -> None:
    if savepoint := tree.args.get("savepoint"):
        _savepoint(session, "ROLLBACK", savepoint.name.lower())
    elif tree.args.get("chain"):
        raise NotSupportedError("MongoDB has no chained transactions.")
    elif session.begun != LOCKED:  # In MySQL only UNLOCK TABLES or a new transaction ends that.
        session.end_transaction(commit=isinstance(tree, exp.Commit))
