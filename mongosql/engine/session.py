"""`Session`, which runs the statements of the DB-API, the bridge, sync and the command line."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import duckdb

from mongosql import errors, forks
from mongosql.catalog.catalog import SchemaSource
from mongosql.catalog.policy import Policy
from mongosql.engine.bind.expansion import expand
from mongosql.engine.context.session_state import SessionState
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.query import parse_query, result_schema_of
from mongosql.engine.results.result import Result
from mongosql.engine.results.row_reader import RowReader
from mongosql.engine.runtime.error_translation import translated
from mongosql.engine.runtime.running_statement import RunningStatement, Watcher
from mongosql.engine.statements.dispatch import HANDLERS, Handler, dispatch
from mongosql.options import Options
from mongosql.scan.client.tracing import StatementTrace, current_trace, log_fallback
from mongosql.sql.literals import lift_literals
from mongosql.sql.outlines import outline, outlines
from mongosql.sql.statements import Parameters, Statement, bind_values, split
from mongosql.sql.text import fold

T = TypeVar("T")

PARAMETER_SETS_PER_BATCH = 100_000  # for executemany
_BULK_WRITES = ("INSERT", "SINK", "UPDATE", "DELETE", "MERGE", "TRUNCATE")
_KEEP_PLANS = ("", "BEGIN", "START TRANSACTION", "COMMIT", "ROLLBACK", *_BULK_WRITES)
# These come first, so that "EXPLAIN UPDATE" is reached only through the handler of EXPLAIN.
_EXPLAIN = {opening: each for opening, each in HANDLERS.items() if opening.startswith("EXPLAIN")}


class Session(SessionState):
    """One connection's statements, transaction and registered frames. It raises PEP 249's errors.

    A method that runs a statement takes a `RunningStatement` from `start_statement`, through which
    the caller can cancel it. Without one, the method starts its own.
    """

    def __init__(
        self,
        uri: str | None,
        database: str | None,
        options: Options,
        client_options: Mapping[str, Any],
        policy: Policy,
        handlers: Mapping[str, Handler],
        *,
        schema_source: SchemaSource | None = None,
        copies_results: bool = False,
        watcher: Watcher | None = None,
        warn: Callable[[str], object] = errors.warn,
        translates: bool = False,
    ) -> None:
        """`handlers` adds statements by their first words, as the package `writes` does.

        A caller that `translates` its statements sets a trace with the outline of the original.
        """
        with translated():
            super().__init__(
                uri,
                database,
                options,
                client_options,
                policy,
                handlers={**_EXPLAIN, **handlers, **HANDLERS},
                bind_query=result_schema_of,
                schema_source=schema_source,
                copies_results=copies_results,
                translates=translates,
            )
        self.watcher = watcher  # It is told of progress several times a second.
        self.warn = warn
        self.dependants: set[Callable[[], object]] = set()  # They are closed before the session.
        self.closed = False
        self._on_this_thread: RunningStatement | None = None

    def start_statement(self) -> RunningStatement:
        return self._track(self.start_execute())

    def start_execute(self) -> RunningStatement:
        """Like `start_statement`, at less cost, for a statement that goes to `execute`."""
        self.check_open()
        return RunningStatement(self.options.timeout, self.watcher)

    def _track(self, running: RunningStatement) -> RunningStatement:
        running.warn = self.warn
        forks.renew(running)
        self._statements.add(running)
        return running

    def execute(
        self,
        sql: str,
        given: Parameters | None = (),
        running: RunningStatement | None = None,
        awaits_fetch: bool = False,
    ) -> Result:
        """Run one or several statements. The result is the last one's."""
        running = running or self.start_execute()
        with translated():
            # Dask's workers would get the plan's text without the literals.
            may_lift = isinstance(sql, str) and _is_empty(given) and self.options.executor is None
            lifted = lift_literals(sql) if may_lift else None
            statements: Sequence[Statement]
            if lifted:
                statements, parameters = [lifted.statement], lifted.values
            else:
                statements = split(sql, tuple(given) if isinstance(given, Mapping) else ())
                parameters = bind_values(statements, given)
        if len(statements) != 1:
            script = functools.partial(
                self._run_script, sql, statements, parameters, running, awaits_fetch
            )
            return self._perform(self._track(running), script)
        [statement] = statements

        def work() -> Result:
            context = self.context(running, statement, [parameters])
            return self.dispatch(replace(context, awaits_fetch=awaits_fetch))

        def work_lifted() -> Result:
            with contextlib.suppress(duckdb.ParserException):  # Its message must quote the user.
                return work()
            return self.dispatch(self.context(running, split(sql)[0], [{}]))

        def run() -> Result:
            prepared = self._run_prepared(statement, parameters, running)
            return prepared or self._perform(self._track(running), work_lifted if lifted else work)

        return self.traced(outline(sql, statement), running, run)

    def _run_script(
        self,
        sql: str,
        statements: Sequence[Statement],
        parameters: Mapping[str, Any],
        running: RunningStatement,
        awaits_fetch: bool,
    ) -> Result:
        result = Result()
        for statement, text in zip(statements, outlines(sql, statements), strict=True):
            result.drain()
            running.stream_times.clear()
            context = self.context(running, statement, [parameters])
            context = replace(context, awaits_fetch=awaits_fetch and statement is statements[-1])
            result = self.traced(text, running, functools.partial(self.dispatch, context))
        return result

    def _run_prepared(
        self, statement: Statement, parameters: Mapping[str, Any], running: RunningStatement
    ) -> Result | None:
        plan = self.plans.find(statement.sql, parameters)
        if plan is None or self.catalog.transaction.is_aborted:
            return None
        try:
            self._on_this_thread = running
            outcome = plan.run(self.catalog, self.duck, parameters, running)
            if self.options.max_rows and isinstance(outcome, Result) and outcome.result_schema:
                self.check_rows(outcome.rowcount)
        except BaseException as error:
            self._report_failure(running, error)
            raise
        finally:
            self._on_this_thread = None
        if outcome is None:
            log_fallback("the prepared plan does not hold")
            self.plans.remove(statement.sql, plan)
            return None
        if isinstance(outcome, Result):
            return outcome
        context = self.context(running, statement, [parameters])
        return self._perform(self._track(running), functools.partial(outcome, context))

    def execute_many(
        self, sql: str, given: Iterable[Parameters], running: RunningStatement
    ) -> Result:
        """Runs a write for each set. The caller's thread reads the sets, as it may own them."""
        transaction, total = self.catalog.transaction, Result(rowcount=0)
        remaining = iter(given)
        while True:
            try:
                with translated():
                    self.check_rows(total.held_rows)
                    context = self._next_sets(running, sql, remaining)
            except BaseException as error:
                if transaction.is_midway or running.written is not None:
                    self._report_failure(running, error)
                raise
            if context is None:
                break
            work = functools.partial(self.dispatch, context)
            write = functools.partial(self._perform, running, work, keep_open=True)
            total = total.followed_by(self.traced(outline(sql, context.statement), running, write))
            transaction.is_midway = bool(transaction.shared)
        transaction.is_midway = False
        running.close()
        return total

    def _next_sets(
        self, running: RunningStatement, sql: str, remaining: Iterator[Parameters]
    ) -> StatementContext | None:
        if not (chunk := list(itertools.islice(remaining, PARAMETER_SETS_PER_BATCH))):
            return None
        statements = split(sql, tuple(chunk[0]) if isinstance(chunk[0], Mapping) else ())
        sets = [bind_values(statements, parameters) for parameters in chunk]
        context = self.context(running, statements[0], sets) if len(statements) == 1 else None
        if context is None or context.opening not in _BULK_WRITES:
            raise errors.ProgrammingError(
                "executemany runs one INSERT, SINK, UPDATE, DELETE or MERGE."
            )
        return context

    def run(self, handler: Handler, text: str = "(no SQL)") -> Result:
        """Run work that no SQL expresses, such as the import of a file, as one statement.

        `text` is the comment of its commands.
        """
        running = self.start_statement()
        self.forget_plans()
        context = self.context(running, Statement.of(""), [{}])
        return self.traced(text, running, lambda: self._perform(running, lambda: handler(context)))

    def inspect(self, work: Callable[[StatementContext], T]) -> T:
        """Do some work that only reads the catalog, under the timeout."""
        with contextlib.closing(self.start_statement()) as running:
            context = self.context(running, Statement.of(""), [{}])
            trace = current_trace.get() or StatementTrace("(reflection)")
            return trace.run(running.call, lambda: work(context))

    def context(
        self, running: RunningStatement, statement: Statement, sets: Sequence[Mapping[str, Any]]
    ) -> StatementContext:
        """Builds the context that a handler receives."""
        opening, words = self.opening_of(statement)
        return StatementContext(self, running, statement, sets, opening, words)

    def dispatch(self, context: StatementContext) -> Result:
        """Call a statement's handler, from inside work that `run` has started."""
        if context.opening not in _KEEP_PLANS:
            self.forget_plans()
        if context.opening in _BULK_WRITES and self.limits_returning(context.statement):
            return self._write_within_max_rows(context)
        return dispatch(context, self.handlers)

    def _write_within_max_rows(self, context: StatementContext) -> Result:
        """The number of rows is known only afterwards, so the write needs a transaction."""
        transaction = self.catalog.transaction
        loses_earlier_work = transaction.has_earlier_work
        with transaction.for_one_statement():
            result = dispatch(context, self.handlers)
            try:
                self.check_rows(result.held_rows)
            except errors.DataError:
                transaction.discard(loses_earlier_work)
                raise
            return result

    def query_context(
        self, sql: str, given: Parameters | None, running: RunningStatement
    ) -> StatementContext:
        """The context of a single SELECT that is to be split, shared or kept in sync."""
        with translated():
            statements = split(sql, tuple(given) if isinstance(given, Mapping) else ())
            if len(statements) != 1:
                raise errors.ProgrammingError("The SQL must be a single query.")
            parameters = bind_values(statements, given)
        [statement] = statements
        if not statement.words().sees("SELECT", "WITH", "FROM", "("):
            raise errors.NotSupportedError("The statement is not a SELECT.")
        context = StatementContext(self, running, statement, [parameters], "", statement.words())

        def expanded() -> Statement:
            parse_query(self, statement)
            return expand(context, statement)

        # Other processes must not need its views and macros.
        statement = StatementTrace(outline(sql, statement)).run(running.call, expanded)
        return replace(context, statement=statement, words=statement.words())

    def with_query(
        self, sql: str, given: Parameters | None, work: Callable[[StatementContext], T]
    ) -> T:
        """Do some work on a SELECT, under the timeout, and end all that the work has started."""
        with contextlib.closing(self.start_statement()) as running:
            context = self.query_context(sql, given, running)
            trace = StatementTrace(outline(sql, Statement.of(sql)))
            return trace.run(running.call, lambda: work(context))

    def rows(self, result: Result) -> RowReader | None:
        """A reader of the result's rows, unless its statement gives none."""
        return RowReader(result, result.result_schema, self) if result.result_schema else None

    def register(self, name: str, frame: Frame) -> None:
        if (
            self.temporary_tables.get(name)
            or fold(name) in self.catalog.names.temporary_definitions
        ):
            raise errors.ProgrammingError(f'"{name}" is a temporary table or view; drop it first.')
        self.frames[fold(name)] = frame
        self.forget_plans()

    def unregister(self, name: str) -> None:
        if not self.temporary_tables.get(name):
            self.frames.pop(fold(name), None)

    @property
    def database(self) -> str | None:
        return self.catalog.names.database

    @property
    def autocommit(self) -> bool:
        return self.catalog.transaction.autocommit

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        if self.in_transaction and value != self.autocommit:
            raise errors.ProgrammingError("Commit or roll back before you change autocommit.")
        self.catalog.transaction.autocommit = value

    @property
    def in_transaction(self) -> bool:
        """Whether MongoDB has a transaction of this session, or has aborted one."""
        return not self.catalog.transaction.is_idle

    def begin(self) -> None:
        self.catalog.transaction.begin()

    def commit(self) -> None:
        self.check_open()
        with translated():
            self.catalog.transaction.commit()

    def rollback(self) -> None:
        self.check_open()
        with translated():
            self.catalog.transaction.rollback()

    def check_open(self) -> None:
        if self.closed:
            raise errors.InterfaceError("The connection is closed.")

    def close(self) -> None:
        """End every statement, and roll back what is not committed."""
        self.closed = True
        if self._on_this_thread:  # Another thread is closing the connection.
            self._on_this_thread.cancel()
        for running in list(self._statements):
            running.close("The connection is closed.")
        with contextlib.ExitStack() as closing:
            closing.callback(super().close)
            for close in self.dependants:
                closing.callback(close)

    def _perform(
        self, running: RunningStatement, work: Callable[[], Result], keep_open: bool = False
    ) -> Result:
        try:
            result = running.call(work)
        except BaseException as error:
            self._report_failure(running, error)
            raise
        if not (result.running or keep_open):
            running.close()
        return result

    def _report_failure(self, running: RunningStatement, error: BaseException) -> None:
        """End the transaction if need be, and add to the error what became of the writes."""
        transaction, written = self.catalog.transaction, running.written
        # Any error of the server's ends a transaction, and so does a statement half done.
        fatal = isinstance(error, errors.OperationalError) or not isinstance(error, errors.Error)
        half_done = transaction.unfinished or transaction.is_midway
        outcome = ""
        if transaction.shared and (fatal or half_done or not transaction.has_earlier_work):
            outcome = " The transaction is aborted; call rollback()." if transaction.fail() else ""
        elif written is not None:
            count = f"At least {written:,}" if fatal else f"{written:,}"
            outcome = f" {count} {'row was' if written == 1 else 'rows were'} written."
        if isinstance(error, errors.Error):
            error.args = (f"{error}{outcome}",)


def _is_empty(given: Parameters | None) -> bool:
    return given is None or (isinstance(given, tuple | list | dict) and not given)
