"""Send each statement to its handler."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pymongo.errors import PyMongoError

from mongosql import errors
from mongosql.engine import commands
from mongosql.engine.context import StatementContext
from mongosql.engine.error_translation import translated
from mongosql.engine.execution import RunningStatement
from mongosql.engine.explain import explain
from mongosql.engine.prepare.statements import Parameters, Statement, bind_values, split
from mongosql.engine.query import MaterializedResult, parse_query, select
from mongosql.engine.results.result import Result
from mongosql.engine.results.row_reader import RowReader
from mongosql.engine.state import SessionState
from mongosql.writes import (
    alter_table,
    copy_statement,
    indexes,
    insert,
    mappings,
    syntax,
    tables,
    update_delete,
)
from mongosql.writes.new_rows import result_documents
from mongosql.writes.origins import TracedResult, trace

Handler = Callable[[StatementContext], Result]

SETS_AT_ONCE = 100_000  # of executemany's parameters


def execute(
    session: SessionState, sql: str, given: Parameters | None, execution: RunningStatement
) -> Result:
    names = tuple(given) if isinstance(given, Mapping) else ()
    known = session.queries.get((sql, names)) if isinstance(sql, str) else None
    with translated():
        statements = [known.statement] if known else split(sql, names)
        parameters = bind_values(statements, given)
        transaction = session.catalog.transaction
        if known and known.lookup and transaction.idle and not transaction.covers_reads:
            with contextlib.suppress(PyMongoError):  # The general way retries, or says why not.
                if result := known.lookup(parameters, execution.cancel_scope):
                    return result
            known.lookup = None

    def work() -> Result:
        result = Result()
        for statement in statements:
            result.drain()
            result = _handle(session, execution, statement, [parameters])
        if len(statements) == 1 and (prepared := session.queries.get(statements[0].sql)):
            session.queries[sql, names] = prepared
        return result

    return _perform(session, execution, work)


def execute_many(
    session: SessionState, sql: str, given: Iterable[Parameters], execution: RunningStatement
) -> Result:
    """The sets are taken on the caller's thread, to which an iterator over them may be tied."""
    transaction, total = session.catalog.transaction, Result(rowcount=0)
    remaining = iter(given)
    while True:
        try:
            with translated():
                statement, sets = _next_sets(session, execution, sql, remaining)
        except BaseException as error:
            if transaction.is_midway or execution.written is not None:
                _report_failure(session, execution, error)
            raise
        if not sets:
            break
        work = functools.partial(_handle, session, execution, statement, sets)
        total = total.followed_by(_perform(session, execution, work, keep_open=True))
        transaction.is_midway = bool(transaction.shared)
    transaction.is_midway = False
    execution.close()
    return total


def _next_sets(
    session: SessionState, execution: RunningStatement, sql: str, remaining: Iterator[Parameters]
) -> tuple[Statement, list[dict[str, Any]]]:
    chunk = list(itertools.islice(remaining, SETS_AT_ONCE))
    if not chunk:
        return Statement.of(""), []
    statements = split(sql, tuple(chunk[0]) if isinstance(chunk[0], Mapping) else ())
    sets = [bind_values(statements, parameters) for parameters in chunk]
    if (
        len(statements) != 1
        or _call(session, execution, statements[0], sets).opening not in _WRITES
    ):
        raise errors.ProgrammingError("executemany runs one INSERT, SINK, UPDATE or DELETE.")
    return statements[0], sets


def execute_handler(session: SessionState, handler: Handler, execution: RunningStatement) -> Result:
    """Run work that no SQL expresses, such as the import of a file, as one statement."""
    context = _call(session, execution, Statement.of(""), [{}])
    return _perform(session, execution, lambda: handler(context))


def execute_for_documents(
    session: SessionState,
    sql: str,
    consume: Callable[[Iterator[bytes]], None],
    execution: RunningStatement,
) -> Result:
    """Give `consume` the last statement's rows as BSON documents, if it has rows."""

    def work() -> Result:
        *earlier, last = statements = split(sql)
        parameters = bind_values(statements, ())
        for statement in earlier:
            _handle(session, execution, statement, [parameters]).drain()
        context = _call(session, execution, last, [parameters])
        if context.opening:
            result = _handle(session, execution, last, [parameters])
            if result.result_schema is None:
                return result
            table = RowReader(result, result.result_schema, session).table()
            source = TracedResult(MaterializedResult(result.result_schema, table))
        else:
            source = trace(context, last.sql)
        consume(result_documents(context, source))
        return Result(source.result_schema, rowcount=len(source.rows.table))

    return _perform(session, execution, work)


def load_mappings(session: SessionState, path: str | Path, execution: RunningStatement) -> None:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise errors.InterfaceError(
            f"Cannot read the mappings file {path} as UTF-8: {error}."
        ) from None

    def work() -> Result:
        for number, statement in enumerate(split(text), 1):
            context = _call(session, execution, statement, [{}])
            try:
                if context.opening in _CREATE_MAPPING:
                    mappings.create(context, temporary=True)
                elif context.opening in _CREATE_DATA_CONNECTION:
                    commands.create_data_connection(context, trusted=True)
                else:
                    context.words.fail("CREATE MAPPING or CREATE DATA CONNECTION")
            except errors.Error as error:
                error.args = (f"In statement {number} of {path}: {error}",)
                raise
        return Result()

    _perform(session, execution, work)


def _perform(
    session: SessionState,
    execution: RunningStatement,
    work: Callable[[], Result],
    keep_open: bool = False,
) -> Result:
    try:
        result = execution.call(work)
    except BaseException as error:
        _report_failure(session, execution, error)
        raise
    if not (result.running or keep_open):
        execution.close()
    return result


def _report_failure(
    session: SessionState, execution: RunningStatement, error: BaseException
) -> None:
    """End the transaction if need be, and add to the error what became of the writes."""
    transaction = session.catalog.transaction
    # Any error of the server's ends a transaction, and so does a statement half done.
    fatal = isinstance(error, errors.OperationalError) or not isinstance(error, errors.Error)
    half_done = transaction.unfinished or transaction.is_midway
    outcome = ""
    if transaction.shared and (fatal or half_done or not transaction.is_at_stake):
        outcome = " The transaction is aborted; call rollback()." * transaction.fail()
    elif execution.written is not None:
        count = f"{'At least ' * fatal}{execution.written:,}"
        outcome = f" {count} {'row was' if execution.written == 1 else 'rows were'} written."
    if isinstance(error, errors.Error):
        error.args = (f"{error}{outcome}",)


def _call(
    session: SessionState,
    execution: RunningStatement,
    statement: Statement,
    sets: Sequence[Mapping[str, Any]],
) -> StatementContext:
    words = statement.words()
    opening = words.take(*_HANDLERS) or syntax.write_after_with(words) or ""
    return StatementContext(session, execution, statement, sets, opening, words)


def _handle(
    session: SessionState,
    execution: RunningStatement,
    statement: Statement,
    sets: Sequence[Mapping[str, Any]],
) -> Result:
    context = _call(session, execution, statement, sets)
    if session.options._served is not None and context.opening not in _FOR_ANYONE:
        raise errors.ProgrammingError(f"{context.opening} is not allowed through the bridge.")
    transaction = session.catalog.transaction
    if context.opening not in ("COMMIT", "ROLLBACK"):
        transaction.check()
    if context.opening:
        return _HANDLERS[context.opening](context)
    prepared = parse_query(session, statement)
    if transaction.covers_reads:
        transaction.open()
    result = select(context, prepared)
    transaction.has_read |= bool(transaction.shared and transaction.covers_reads)
    return result


def _creating(*kinds: str) -> list[str]:
    return [f"CREATE {replace}{kind}" for replace in ("", "OR REPLACE ") for kind in kinds]


_CREATE_MAPPING = _creating("MAPPING", "TEMPORARY MAPPING", "TEMP MAPPING")
_CREATE_DATA_CONNECTION = _creating("DATA CONNECTION")
_WRITES: dict[str, Handler] = {
    **dict.fromkeys(["INSERT", "SINK"], insert.insert),
    **dict.fromkeys(["UPDATE", "DELETE", "TRUNCATE"], update_delete.change),
}
_FOR_ANYONE = {"", *_WRITES, "EXPLAIN", "EXPLAIN ANALYZE", "DESCRIBE"}
# The first opening that fits counts. A statement with none of them is a query.
_HANDLERS: dict[str, Handler] = {
    **_WRITES,
    **dict.fromkeys(["EXPLAIN ANALYZE", "EXPLAIN ANALYSE", "EXPLAIN"], explain),
    **dict.fromkeys(
        ["BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK"], commands.control_transaction
    ),
    **dict.fromkeys(["SHOW DATABASES", "SHOW SCHEMAS"], commands.show_databases),
    "SHOW TABLES": commands.show_tables,
    "SHOW MAPPINGS": commands.show_mappings,
    **dict.fromkeys(["SHOW INDEXES", "SHOW INDEX"], commands.show_indexes),
    **dict.fromkeys(["DESCRIBE", "DESC"], commands.describe),
    "ANALYZE": commands.analyze,
    **dict.fromkeys(_CREATE_MAPPING, mappings.create),
    **dict.fromkeys(["DROP MAPPING", "DROP TEMPORARY MAPPING"], mappings.drop),
    **dict.fromkeys(_CREATE_DATA_CONNECTION, commands.create_data_connection),
    "DROP DATA CONNECTION": commands.drop_data_connection,
    **dict.fromkeys(_creating("TABLE"), tables.create),
    "ALTER TABLE": alter_table.alter,
    "DROP TABLE": tables.drop,
    **dict.fromkeys(["CREATE INDEX", "CREATE UNIQUE INDEX"], indexes.create),
    "DROP INDEX": indexes.drop,
    "COPY": copy_statement.copy,
    **dict.fromkeys(["SET", "RESET", "INSTALL", "LOAD"], commands.configure),
    **dict.fromkeys([*_creating("SECRET"), "DROP SECRET"], commands.configure),
}
