"""One attempt at a query: what its binder, its planner and its executor share."""

from collections.abc import Callable

from mongosql.engine.bind.kind_checks import KindChecks
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.engine.mismatches.findings import Findings
from mongosql.engine.mismatches.handler import MismatchHandler
from mongosql.engine.mismatches.inference import SchemaInference
from mongosql.engine.scans.scheduler import ScanScheduler
from mongosql.engine.scans.statistics import TableStatistics
from mongosql.engine.sources.provider import ScanEnvironment
from mongosql.engine.sources.registry import ProviderRegistry
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.tracing import current_trace, is_logged
from mongosql.schema import Table, TableSource
from mongosql.sql.names import Name


class QueryAttempt:
    """The state of one attempt at a query. Closing it ends its scans and drops its views.

    `may_restart` is false on the last attempt, which must raise an error instead of Replan.
    """

    def __init__(
        self,
        context: StatementContext,
        sql: str,
        findings: Findings,
        may_restart: bool,
        uses_caches: bool = True,
    ) -> None:
        if context.pinned:  # Its tables may be those that another connection has resolved.
            for table in context.pinned.tables.values():
                if table.source.database and table.traits.has_documents:
                    context.catalog.names.check_served(table.source)
        self.context = context
        self.sql = sql
        self.settings = context.settings.for_query(sql)
        self.uses_caches = uses_caches  # For its result schema and its plan.
        self.has_skipped_binding = False  # Its result schema is that of an earlier run.
        self.cache_notes: dict[TableSource, str] = {}  # For EXPLAIN.
        self.has_irregular_rows = False  # A cached copy leaves some documents to MongoDB.
        self.findings = findings
        self.parameters = context.parameters
        self.cancel_scope = CancelScope(context.cancel_scope)
        self.providers = ProviderRegistry(context)
        self.document_tables: dict[Name, Table] = {}  # Those whose rows are BSON, once bound.
        self.written: AnalyzedQuery | None = None  # The query as the user has written it.
        self.checks: KindChecks | None = None  # Set if it reads a mixed field by kind.
        notify = context.execution.notify
        self.mismatches = MismatchHandler(self.inference_of, findings, notify, may_restart)
        self.stats = TableStatistics(
            context.catalog,
            context.session.options,
            self.cancel_scope,
            self.providers,
            self._evaluate,
        )
        self.environment = ScanEnvironment(context, self.cancel_scope, self.stats, self.mismatches)
        self.scans = ScanScheduler(self.environment, self.providers)
        context.execution.reading = self.scans.progress
        self._duckdb_scope: DuckDBScope | None = None
        self.on_close: list[Callable[[], object]] = []
        self._trace = current_trace.get() if is_logged() else None
        if self._trace:
            self._trace.reports.append(self._log_scans)

    @property
    def duckdb_scope(self) -> DuckDBScope:
        """The DuckDB cursor and views. They are opened lazily, since a lookup may need none."""
        if self._duckdb_scope is None:
            context = self.context
            self._duckdb_scope = DuckDBScope(context.session.duck, self.settings, context.now)
            self.cancel_scope.on_stop(self._duckdb_scope.interrupt)
        return self._duckdb_scope

    @property
    def may_assume_tables(self) -> bool:
        """Whether its scans run here and now, and can fail without aborting a transaction."""
        context = self.context
        is_local = context.session.options.executor is None
        is_fixed = context.pinned or context.catalog.transaction.shared
        return context.is_plain_query and is_local and not is_fixed

    def inference_of(self, table: Table) -> SchemaInference | None:
        return self.providers.of(table).inference() if table.inferred else None

    def _evaluate(self, list_sql: str) -> FoldedConstants | None:
        return self.duckdb_scope.values(f"SELECT unnest({list_sql})", self.parameters)

    def raise_cause(self, error: BaseException) -> None:
        """DuckDB reports a failed scan or check only as text, so this raises what is behind it."""
        self.cancel_scope.check()
        if self.scans.failure:
            raise self.scans.failure
        if self.checks:
            self.checks.raise_for(error, self.mismatches.may_restart)

    def _log_scans(self) -> None:
        trace = self._trace
        self._trace = None
        if trace:
            trace.reports.remove(self._log_scans)
            for each in self.scans.created:
                if each.access:
                    trace.log_scan(each.scan.table.source, each.documents, each.bytes, each.seconds)

    def close(self) -> None:
        has_ended = self.cancel_scope.close()
        self._log_scans()
        if has_ended and (scope := self._duckdb_scope):
            self._duckdb_scope = None
            while self.on_close:
                self.on_close.pop()()
            scope.close()
