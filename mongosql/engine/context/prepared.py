"""Prepared plans: what a small statement leaves behind, so that its next run is only commands."""

import functools
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from pymongo.client_session import ClientSession
from pymongo.errors import OperationFailure, PyMongoError

from mongosql.capabilities import TRANSACTION_CURSORS
from mongosql.catalog.catalog import Catalog
from mongosql.catalog.metadata import MetadataCache
from mongosql.catalog.recent_tables import RecentTable
from mongosql.catalog.server import Server
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.scan.client.refusals import first_error
from mongosql.scan.client.transaction_session import TransactionSession
from mongosql.scan.cursors.wire import OTHER_COLLECTION
from mongosql.schema import Table
from mongosql.sql.definitions import Definition
from mongosql.sql.names import Name

if TYPE_CHECKING:
    from mongosql.engine.context.statement_context import StatementContext

T = TypeVar("T")
Parameters = Mapping[str, Any]
# The result, or what the general path must do to give it. None if the run has had no effect.
Outcome = Result | Callable[["StatementContext"], Result] | None

PLAN_BYTES = 2**16  # roughly, without its parameters
ALL_PLANS_BYTES = 500 * PLAN_BYTES  # Beyond this, a connection starts afresh.
MAX_VARIANTS = 4  # plans of one text, for parameters of other types


@dataclass(slots=True)
class PlanRun:
    """One run of a prepared plan."""

    catalog: Catalog
    duck: EmbeddedDuckDB
    server: Server
    running: RunningStatement
    parameters: Parameters
    session: ClientSession
    shared: TransactionSession | None  # Set if it runs in a transaction.

    def send(self, command: Callable[..., T], *arguments: Any) -> T:
        if self.shared:
            return self.shared.send(functools.partial(command, *arguments))
        return command(*arguments)


class PreparedPlan(ABC):
    """Serves a statement on the calling thread, for as long as its names mean the same.

    It holds no reference to a connection. So a connection that is dropped is freed at once, and one
    that is closed can hand its plans on.
    """

    writes = False
    needs_identity = False  # It is unsafe unless the server can verify each collection's UUID.
    fits_transactions = True

    def __init__(self, tables: Mapping[Name, Table], running: RunningStatement) -> None:
        """The tables must be on one server. `running` is the run that has made the plan."""
        [self._server_name] = {table.source.server for table in tables.values()}
        self._tables = tables
        self._verified: dict[Name, RecentTable] = {}
        self._identities: dict[str, object] = {}  # The UUIDs to send, by `Table.identity`.
        self._definitions: Mapping[str | None, Mapping[str, Definition]] = running.definitions or {}
        self._definitions_checked = MetadataCache.generation, 0.0

    def accepts(self, parameters: Parameters) -> bool:
        return True

    def close(self) -> None:  # noqa: B027
        """Frees what the plan has in the connection's DuckDB. It can still run afterwards."""

    def run(
        self,
        catalog: Catalog,
        duck: EmbeddedDuckDB,
        parameters: Parameters,
        running: RunningStatement,
    ) -> Outcome:
        server = catalog.names.server(self._server_name)
        transaction = catalog.transaction
        if (
            transaction.shared
            or transaction.covers_reads
            or (self.writes and transaction.is_enabled)
        ):
            if self._server_name or not (self.fits_transactions and _is_plain(server)):
                return None
            transaction.open()
        shared = transaction.shared
        session = shared.session if shared else server.own_session()
        run = PlanRun(catalog, duck, server, running, parameters, session, shared)
        try:
            return running.call_here(self._verify_and_send, session, run)
        finally:
            if running.cancel_scope.reason and not shared:  # A kill may still be on its way.
                server.drop_own_session()

    def _verify_and_send(self, run: PlanRun) -> Outcome:
        if not self._names_hold(run):
            return None
        transaction = run.catalog.transaction
        try:
            return self._send(run)
        except PyMongoError as error:
            if isinstance(error, OperationFailure) and first_error(error).code == OTHER_COLLECTION:
                run.catalog.invalidate(*(table.source for table in self._tables.values()))
            is_stopped = error.timeout or run.running.cancel_scope.reason
            if is_stopped or not self._may_repeat(run, error):
                raise
            if run.shared:
                if transaction.has_earlier_work:
                    raise
                transaction.fail()
            return None  # The general path retries, or says why it cannot.

    def _names_hold(self, run: PlanRun) -> bool:
        catalog = run.catalog
        for name, table in self._tables.items():
            if (recent := catalog.recent(name, renew=True)) is None:
                return False
            if recent is not self._verified.get(name):
                identity = catalog.verifiable_identity(recent.resolved)
                if recent.table != table or (self.needs_identity and not identity):
                    return False
                self._verified[name] = recent
                self._identities[table.identity] = identity
        return not self._definitions or self._definitions_hold(catalog)

    def _definitions_hold(self, catalog: Catalog) -> bool:
        generation, until = self._definitions_checked
        if generation is MetadataCache.generation and time.monotonic() < until:
            return True
        self._definitions_checked = MetadataCache.generation, catalog.trusted_until()
        known = self._definitions.items()
        return all(catalog.names.definitions(database) == each for database, each in known)

    def _may_repeat(self, run: PlanRun, error: PyMongoError) -> bool:
        """Whether the command that has failed is sure to have had no effect."""
        return True

    @abstractmethod
    def _send(self, run: PlanRun) -> Outcome: ...


def _is_plain(server: Server) -> bool:
    """Whether its transactions need none of the general path's care."""
    capabilities = server.capabilities
    return capabilities.has(TRANSACTION_CURSORS) and not (
        server.is_sharded or capabilities.throttles
    )


class PreparedPlans:
    """The plans of one connection, by their statements' SQL."""

    def __init__(self) -> None:
        self._plans: dict[str, list[PreparedPlan]] = {}
        self._bytes = 0

    def __bool__(self) -> bool:
        return any(self._plans.values())

    def find(self, sql: str, parameters: Parameters) -> PreparedPlan | None:
        for plan in self._plans.get(sql, ()):
            if plan.accepts(parameters):
                return plan
        return None

    def add(self, sql: str, parameters: Parameters, plan: PreparedPlan) -> None:
        size = PLAN_BYTES + len(repr(parameters))  # It may hold on to them.
        if self._bytes + size > ALL_PLANS_BYTES:
            self.clear()
        self._bytes += size
        variants = self._plans.setdefault(sql, [])
        variants.insert(0, plan)
        for oldest in variants[MAX_VARIANTS:]:
            self.remove(sql, oldest)

    def remove(self, sql: str, plan: PreparedPlan) -> None:
        plan.close()
        self._plans[sql].remove(plan)

    def close(self) -> None:
        """See `PreparedPlan.close`."""
        for variants in self._plans.values():
            for plan in variants:
                plan.close()

    def clear(self) -> None:
        self.close()
        self._plans = {}
        self._bytes = 0
