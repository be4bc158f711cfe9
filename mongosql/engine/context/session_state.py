"""What the statements of one connection share."""

import threading
import weakref
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mongosql import forks
from mongosql.catalog.catalog import Catalog, SchemaSource
from mongosql.catalog.deployment import ServerAddress
from mongosql.catalog.no_server import NoServer
from mongosql.catalog.policy import Policy
from mongosql.catalog.server import Server
from mongosql.catalog.transaction import Transaction
from mongosql.engine.context.prepared import PreparedPlans
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import EmptyTables, Frame
from mongosql.engine.duckdb.temporary_tables import TemporaryTables
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.engine.runtime.running_statement import RunningStatement, close_all
from mongosql.errors import DataError, NotSupportedError
from mongosql.options import Options
from mongosql.pushdown.statistics import Mode
from mongosql.scan.client.tracing import StatementTrace, current_trace
from mongosql.sql.statements import Statement, write_after_with
from mongosql.sql.tokens import Words

if TYPE_CHECKING:
    from mongosql.cache.table_cache import TableCache
    from mongosql.engine.context.statement_context import StatementContext


class SessionState:
    """The catalog, the embedded DuckDB and the caches of one connection."""

    def __init__(
        self,
        uri: str | None,
        database: str | None,
        options: Options,
        client_options: Mapping[str, Any],
        policy: Policy,
        *,
        handlers: Mapping[str, Callable[["StatementContext"], Result]],
        bind_query: Callable[["StatementContext", str], ResultSchema],
        schema_source: SchemaSource | None,
        copies_results: bool,
        translates: bool,
    ) -> None:
        policy = policy.within(options.namespaces)
        self.options = options
        self.policy = policy
        self._translates = translates
        self.handlers = handlers  # By the first words of their statements.
        self.bind_query = bind_query  # It takes the stages of the engine, which lie above this one.
        self.copies_results = copies_results  # If so, no result may miss a rare field.
        self.address = ServerAddress(uri or "", tuple(client_options.items()))
        server = (
            NoServer(client_options, database)
            if uri is None
            else Server(uri, client_options, database)
        )
        self.deployment = server.deployment
        owner = self.deployment, options.principal, policy.databases
        self.duck = EmbeddedDuckDB(options, policy.spill_limit, owner, lambda: server.database)
        transaction = Transaction(server, options.autocommit, options.timeout)
        try:
            self.cache = self._open_cache(server, transaction) if options.cache and uri else None
        except BaseException:
            server.close()
            raise
        stored_sample = self.cache.stored_sample if self.cache else None
        self.catalog = Catalog(server, transaction, options, policy, stored_sample, schema_source)
        self.frames: dict[str, Frame] = {}  # With the temporary tables, by folded name.
        self.temporary_tables = TemporaryTables(self.duck, self.frames)
        self._statements: weakref.WeakSet[RunningStatement] = weakref.WeakSet()
        self._start_caches()
        self._is_pristine = not (options.cache or options.executor or schema_source or uri is None)
        self._heir_key = options, policy, server.database
        if self._is_pristine and (plans := self.catalog.inherit(self._heir_key)):
            self.plans = plans
        self._finalizer = weakref.finalize(self, _abandon, self.catalog, self.duck)
        forks.renew(self)

    def _open_cache(self, server: Server, transaction: Transaction) -> "TableCache":
        from mongosql.cache.table_cache import TableCache

        return TableCache(server, transaction, self.options, self.duck.cursor)

    def _start_caches(self) -> None:
        self.plans = PreparedPlans()
        self.empty_tables = EmptyTables(self.duck)

    def after_fork(self) -> None:
        self._start_caches()

    def opening_of(self, statement: Statement) -> tuple[str, Words]:
        """The words that choose the statement's handler, and the rest. A query has none."""
        words = statement.words()
        return words.take(*self.handlers) or write_after_with(words) or "", words

    def traced(self, text: str, running: RunningStatement, work: Callable[[], Result]) -> Result:
        """Does the work of the statement with this outline, and logs it when its result ends."""
        if self._translates and (callers := current_trace.get()):
            text = callers.outline
        trace = StatementTrace(text)
        try:
            result = trace.run(work)
        except BaseException as error:
            trace.finish(error)
            raise
        if result.running:
            running.on_close(trace.finish)
        else:
            trace.rows = max(result.rowcount, 0)
            trace.finish()
        return result

    def check_rows(self, count: int) -> None:
        """Raises if a result with so many rows exceeds the option `max_rows`."""
        if (most := self.options.max_rows) and count > most:
            raise DataError(
                f"The result has more than {most:,} {'row' if most == 1 else 'rows'}, which"
                " max_rows does not allow; add a filter, a LIMIT or an aggregate."
            )

    def limits_returning(self, statement: Statement) -> bool:
        """Whether it is a write that must be undone if it returns too many rows."""
        words = (token.text.upper() for token in statement.tokens)
        return bool(self.options.max_rows) and "RETURNING" in words

    def require_unlimited_rows(self, what: str) -> None:
        if self.options.max_rows:
            raise NotSupportedError(f"{what} reads in parts, so it cannot keep to max_rows.")

    @property
    def mode(self) -> Mode:
        return "off" if self.duck.has_semantic_settings else self.options.pushdown

    def set_zone(self, zone: str) -> None:
        self.duck.settings = replace(self.duck.settings, zone=zone)
        self.catalog.set_zone(zone)
        self.empty_tables.close()
        self.forget_plans()

    @property
    def prepares(self) -> bool:
        return self.options.prepare and not self.duck.has_semantic_settings

    def forget_plans(self) -> None:
        """Call it before anything that may change what this connection's statements mean."""
        self.plans.clear()
        self._is_pristine = False

    def has_stuck_statement(self) -> bool:
        """Whether a statement that was stopped is still at work. Any thread may ask."""
        scopes = [running.cancel_scope for running in list(self._statements)]
        return any(scope.reason and not scope.has_ended() for scope in scopes)

    def close(self) -> None:
        if self._finalizer.detach():
            if not self.has_stuck_statement():
                if self.cache:
                    self.cache.close()
                self.empty_tables.close()
                self.plans.close()
                if self._is_pristine and self.plans:
                    self.catalog.hand_on(self._heir_key, self.plans)
                if not self.temporary_tables.were_used:
                    self.duck.hand_on()
            _close(self.catalog, self.duck)


def _close(catalog: Catalog, duck: EmbeddedDuckDB) -> None:
    catalog.transaction.fail()
    for server in catalog.names.servers.values():
        server.close()
    duck.close()


def _abandon(catalog: Catalog, duck: EmbeddedDuckDB) -> None:
    """Closes on another thread, since the garbage collector may run under PyMongo's locks."""
    if threading.main_thread().is_alive():
        threading.Thread(target=_close, args=(catalog, duck), name="mongosql").start()
    else:
        close_all()
        _close(catalog, duck)
