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
from mongosql.engine.call import Call
from mongosql.engine.context import Context
from mongosql.engine.execution import Execution
from mongosql.engine.explain import explain
from mongosql.engine.result import Result
from mongosql.engine.rows import Rows
from mongosql.engine.select import Gathered, prepare, select
from mongosql.engine.statements import Parameters, Statement, bind_values, split
from mongosql.engine.translate import translated
from mongosql.writes import altering, change, copying, indexes, insert, mappings, syntax, tables
from mongosql.writes.new_rows import result_documents
from mongosql.writes.origins import Traced, trace

Handler = Callable[[Call], Result]

SETS_AT_ONCE = 100_000  # of executemany's parameters


def execute(context: Context, sql: str, given: Parameters | None, execution: Execution) -> Result:
    names = tuple(given) if isinstance(given, Mapping) else ()
    known = context.queries.get((sql, names)) if isinstance(sql, str) else None
    with translated():
        statements = [known.statement] if known else split(sql, names)
        parameters = bind_values(statements, given)
        transaction = context.catalog.transaction
        if known and known.lookup and transaction.idle and not transaction.covers_reads:
            with contextlib.suppress(PyMongoError):  # The general way retries, or says why not.
                if result := known.lookup(parameters, execution.control):
                    return result
            known.lookup = None

    def work() -> Result:
        result = Result()
        for statement in statements:
            result.drain()
            result = _handle(context, execution, statement, [parameters])
        if len(statements) == 1 and (prepared := context.queries.get(statements[0].sql)):
            context.queries[sql, names] = prepared
        return result

    return _perform(context, execution, work)


def execute_many(
    context: Context, sql: str, given: Iterable[Parameters], execution: Execution
) -> Result:
    """The sets are taken on the caller's thread, to which an iterator over them may be tied."""
    transaction, total = context.catalog.transaction, Result(rowcount=0)
    remaining = iter(given)
    while True:
        try:
            with translated():
                statement, sets = _next_sets(context, execution, sql, remaining)
        except BaseException as error:
            if transaction.is_midway or execution.written is not None:
                _report_failure(context, execution, error)
            raise
        if not sets:
            break
        work = functools.partial(_handle, context, execution, statement, sets)
        total = total.followed_by(_perform(context, execution, work, keep_open=True))
        transaction.is_midway = bool(transaction.shared)
    transaction.is_midway = False
    execution.close()
    return total


def _next_sets(
    context: Context, execution: Execution, sql: str, remaining: Iterator[Parameters]
) -> tuple[Statement, list[dict[str, Any]]]:
    chunk = list(itertools.islice(remaining, SETS_AT_ONCE))
    if not chunk:
        return Statement.of(""), []
    statements = split(sql, tuple(chunk[0]) if isinstance(chunk[0], Mapping) else ())
    sets = [bind_values(statements, parameters) for parameters in chunk]
    if (
        len(statements) != 1
        or _call(context, execution, statements[0], sets).opening not in _WRITES
    ):
        raise errors.ProgrammingError("executemany runs one INSERT, SINK, UPDATE or DELETE.")
    return statements[0], sets


def execute_handler(context: Context, handler: Handler, execution: Execution) -> Result:
    """Run work that no SQL expresses, such as the import of a file, as one statement."""
    call = _call(context, execution, Statement.of(""), [{}])
    return _perform(context, execution, lambda: handler(call))


def execute_for_documents(
    context: Context, sql: str, consume: Callable[[Iterator[bytes]], None], execution: Execution
) -> Result:
    """Give `consume` the last statement's rows as BSON documents, if it has rows."""

    def work() -> Result:
        *earlier, last = statements = split(sql)
        parameters = bind_values(statements, ())
        for statement in earlier:
            _handle(context, execution, statement, [parameters]).drain()
        call = _call(context, execution, last, [parameters])
        if call.opening:
            result = _handle(context, execution, last, [parameters])
            if result.heading is None:
                return result
            table = Rows(result, result.heading, context).table()
            source = Traced(Gathered(result.heading, table))
        else:
            source = trace(call, last.sql)
        consume(result_documents(call, source))
        return Result(source.heading, rowcount=len(source.rows.table))

    return _perform(context, execution, work)


def load_mappings(context: Context, path: str | Path, execution: Execution) -> None:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise errors.InterfaceError(
            f"Cannot read the mappings file {path} as UTF-8: {error}."
        ) from None

    def work() -> Result:
        for number, statement in enumerate(split(text), 1):
            call = _call(context, execution, statement, [{}])
            try:
                if call.opening in _CREATE_MAPPING:
                    mappings.create(call, temporary=True)
                elif call.opening in _CREATE_DATA_CONNECTION:
                    commands.create_data_connection(call, trusted=True)
                else:
                    call.words.fail("CREATE MAPPING or CREATE DATA CONNECTION")
            except errors.Error as error:
                error.args = (f"In statement {number} of {path}: {error}",)
                raise
        return Result()

    _perform(context, execution, work)


def _perform(
    context: Context, execution: Execution, work: Callable[[], Result], keep_open: bool = False
) -> Result:
    try:
        result = execution.call(work)
    except BaseException as error:
        _report_failure(context, execution, error)
        raise
    if not (result.running or keep_open):
        execution.close()
    return result


def _report_failure(context: Context, execution: Execution, error: BaseException) -> None:
    """End the transaction if need be, and add to the error what became of the writes."""
    transaction = context.catalog.transaction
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
    context: Context, execution: Execution, statement: Statement, sets: Sequence[Mapping[str, Any]]
) -> Call:
    words = statement.words()
    opening = words.take(*_HANDLERS) or syntax.write_after_with(words) or ""
    return Call(context, execution, statement, sets, opening, words)


def _handle(
    context: Context, execution: Execution, statement: Statement, sets: Sequence[Mapping[str, Any]]
) -> Result:
    call = _call(context, execution, statement, sets)
    if context.options._served is not None and call.opening not in _FOR_ANYONE:
        raise errors.ProgrammingError(f"{call.opening} is not allowed through the bridge.")
    transaction = context.catalog.transaction
    if call.opening not in ("COMMIT", "ROLLBACK"):
        transaction.check()
    if call.opening:
        return _HANDLERS[call.opening](call)
    prepared = prepare(context, statement)
    if transaction.covers_reads:
        transaction.open()
    result = select(call, prepared)
    transaction.has_read |= bool(transaction.shared and transaction.covers_reads)
    return result


def _creating(*kinds: str) -> list[str]:
    return [f"CREATE {replace}{kind}" for replace in ("", "OR REPLACE ") for kind in kinds]


_CREATE_MAPPING = _creating("MAPPING", "TEMPORARY MAPPING", "TEMP MAPPING")
_CREATE_DATA_CONNECTION = _creating("DATA CONNECTION")
_WRITES: dict[str, Handler] = {
    **dict.fromkeys(["INSERT", "SINK"], insert.insert),
    **dict.fromkeys(["UPDATE", "DELETE", "TRUNCATE"], change.change),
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
    "ALTER TABLE": altering.alter,
    "DROP TABLE": tables.drop,
    **dict.fromkeys(["CREATE INDEX", "CREATE UNIQUE INDEX"], indexes.create),
    "DROP INDEX": indexes.drop,
    "COPY": copying.copy,
    **dict.fromkeys(["SET", "RESET", "INSTALL", "LOAD"], commands.configure),
    **dict.fromkeys([*_creating("SECRET"), "DROP SECRET"], commands.configure),
}
