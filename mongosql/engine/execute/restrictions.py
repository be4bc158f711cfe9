"""What the earlier attempts at a query have shown, and how the next one therefore differs."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import duckdb
from pymongo.errors import DocumentTooLarge, EncryptionError, OperationFailure

from mongosql.engine.bind import bind_errors
from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.binder import BoundQuery
from mongosql.engine.mismatches.findings import Findings
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.errors import DataError, ScanLost
from mongosql.pushdown import planner
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.plan import Plan
from mongosql.scan.client.refusals import Refusal
from mongosql.scan.client.tracing import log_fallback
from mongosql.schema import Table, TableSource
from mongosql.sql.statements import Statement

ANALYZE_AFTER = 3  # Widenings of one table, provided the failed attempts have read a tenth of it.
ALWAYS_ANALYZE_AFTER = 20
MAX_LOST_SCANS = 5
READ_AHEAD = 16


@dataclass
class Restrictions:
    """What the next attempt must do differently. One instance serves all attempts at a query."""

    plans: bool = True  # False runs the user's own SQL over full scans.
    computes: bool = True  # False leaves expressions, groups and sorts to DuckDB.
    caches: bool = True  # False reads every table from MongoDB.
    read_ahead: int = 1  # The factor for a limit below a join.
    findings: Findings = field(default_factory=Findings)
    _lost_scans: int = 0
    _met_irregular_rows: bool = False
    _wasted: int = 0  # documents read by attempts that ended with a wider schema
    _widenings: Counter[TableSource] = field(default_factory=Counter)
    _analyzed: set[TableSource] = field(default_factory=set)

    def plan(
        self,
        attempt: QueryAttempt,
        bound: BoundQuery,
        copied: frozenset[TableSource] = frozenset(),
        pushes: bool = True,
        measures: bool = True,
    ) -> Plan:
        """Plans the query, or falls back to running the user's SQL over full scans.

        If `measures` is false, the planner does not time pipelines on the server for their cost.
        """
        if not (bound.query and self.plans):
            return Plan(bound.sql)
        stats, cache = attempt.stats, bound.plan_cache
        if not measures:
            stats = replace(stats, measures=False)
            cache = cache and cache._replace(context=(cache.context, "unmeasured"))
        mode = attempt.context.session.mode
        max_rows = attempt.context.max_rows
        if max_rows:
            cache = cache and cache._replace(context=(cache.context, max_rows))
        try:
            options = self.computes, cache, copied, pushes, self.read_ahead, max_rows
            return planner.plan(bound.query, attempt.parameters, stats, mode, *options)
        except (RecursionError, Unpushable):
            log_fallback("full scans, since the query cannot be planned")
            return Plan(bound.sql)

    def apply(self, cause: Replan, failed: QueryAttempt) -> None:
        self._met_irregular_rows |= failed.has_irregular_rows
        if cause.reason is not ReplanReason.DEFINITIONS_EXPANDED:
            log_fallback(f"another attempt after {cause.reason.name}")
        match cause.reason:
            case ReplanReason.SCHEMA_WIDENED if cause.table:
                self._wasted += failed.scans.progress()[0]
                self._analyze_if_cheaper(failed, cause.table)
            case ReplanReason.PUSHDOWN_FAILED:
                failed.context.catalog.invalidate()  # An index may be gone.
                self.computes = False
            case ReplanReason.PIVOT_UNLISTED:
                self.findings.kinds.has_listed_pivots = True
            case ReplanReason.PLAN_UNUSABLE:
                self.plans = self.caches = False
            case ReplanReason.CACHE_UNUSABLE:
                self.caches = False
            case ReplanReason.TOO_FEW_ROWS:
                self.read_ahead *= READ_AHEAD
            case ReplanReason.SCAN_LOST:
                failed.context.catalog.invalidate()  # The collection may be gone.
                self._lost_scans += 1

    def _analyze_if_cheaper(self, failed: QueryAttempt, table: Table) -> None:
        """One pass over the table finds all that is left, and may cost less than more attempts."""
        self._widenings[table.source] += 1
        count, inference = self._widenings[table.source], failed.inference_of(table)
        if count < ANALYZE_AFTER or table.source in self._analyzed or not inference:
            return
        documents = failed.providers.of(table).statistics().documents
        if count >= ALWAYS_ANALYZE_AFTER or self._wasted * 10 >= documents:
            self._analyzed.add(table.source)
            inference.analyze()

    @contextlib.contextmanager
    def replanning_on_errors(self, attempt: QueryAttempt) -> Iterator[None]:
        """Turn the errors that another attempt can avoid into Replan."""
        try:
            with self._replanning(attempt):
                yield
        except DataError as error:
            if self.caches and (attempt.has_irregular_rows or self._met_irregular_rows):
                raise Replan(ReplanReason.CACHE_UNUSABLE) from error
            raise

    @contextlib.contextmanager
    def _replanning(self, attempt: QueryAttempt) -> Iterator[None]:
        capabilities = attempt.context.catalog.capabilities()
        try:
            yield
        except OperationFailure as error:
            if attempt.context.catalog.capabilities() != capabilities:
                raise Replan(ReplanReason.FEATURE_LACKING) from error
            if isinstance(error, Refusal) and self.plans:
                raise Replan(ReplanReason.PLAN_UNUSABLE) from error
            raise
        except ScanLost as error:
            if self._lost_scans + 1 >= MAX_LOST_SCANS:
                raise
            raise Replan(ReplanReason.SCAN_LOST) from error
        except (DocumentTooLarge, EncryptionError) as error:
            # The filter has more values than a command holds, or PyMongo cannot encrypt it.
            if not self.plans:
                raise
            raise Replan(ReplanReason.PLAN_UNUSABLE) from error
        except duckdb.ConversionException:
            # As for `amount = 'n/a'`, which is right if the field has text that its sample lacks.
            if attempt.mismatches.may_restart:
                bind_errors.search(
                    Statement.of(attempt.sql), attempt.document_tables, attempt.inference_of
                )
            raise
