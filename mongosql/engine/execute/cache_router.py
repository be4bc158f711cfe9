"""Decides which of a query's collections are read from the cache, and gets their copies ready."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mongosql.cache.copy_writer import Read
from mongosql.cache.refresh import Demand
from mongosql.cache.table_cache import CacheAnswer, TableCache
from mongosql.catalog.names import ResolvedName
from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.binder import BoundQuery
from mongosql.engine.execute.restrictions import Restrictions
from mongosql.engine.sources.cached_tables import CachedProvider
from mongosql.engine.sources.copy_reads import read_columns
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.cost.brief_scans import ends_early, has_only_lookups, is_lookup
from mongosql.pushdown.plan import Plan
from mongosql.scan.changes.cluster_times import as_timestamp
from mongosql.schema import Table, TableSource, Type
from mongosql.sql.names import Name

LARGE_COPY = 1_000_000  # rows; scanning so many takes longer than planning for an index does
LONG_SCAN = 10_000_000  # documents; reading so many may take longer than MongoDB keeps a snapshot
# Reading more irregular rows by their ids would cost about as much as a scan.
FEWEST_IRREGULAR = 1_000
ROWS_PER_IRREGULAR = 10

BY_INDEX = "an index finds the rows sooner"
LIMITED = "the statement reads too little of it to fill a copy"
OUTLASTED = "the scan of a larger table may outlast the snapshot that it shares with the copy"
NOT_YET = "its columns are loaded only when the statement runs"


def demand_for(
    attempt: QueryAttempt, table: Table, resolved: ResolvedName, rows: Sequence[Type]
) -> Demand:
    catalog = attempt.context.catalog

    def read_at(moment: int) -> Read:
        snapshot = replace(attempt.environment, snapshots={"": as_timestamp(moment)}, cursors={})
        identity = catalog.verifiable_identity(resolved)
        return functools.partial(read_columns, snapshot, table, identity)

    def documents() -> int:
        return attempt.stats.statistics(table).documents if table.stored else 0

    has_unique_ids = not catalog.server(table.source).is_sharded
    return Demand(table, rows, read_at, catalog.inferred_schema(table), documents, has_unique_ids)


class CacheRouter:
    """Serves one attempt at a query. It must be created before the query is bound."""

    def __init__(self, attempt: QueryAttempt, cache: TableCache, names: Sequence[Name]) -> None:
        self._attempt = attempt
        self._options = attempt.context.session.options
        self._cache = cache
        self._state = cache.begin(attempt.context.catalog, names)
        self._refusals: dict[TableSource, str] = {}

    def plan(self, bound: BoundQuery, restrictions: Restrictions) -> Plan:
        make_plan = functools.partial(restrictions.plan, self._attempt, bound)
        ordinary = functools.cache(make_plan)
        query, is_endless = bound.query, any(t.traits.is_endless for t in bound.tables.values())
        if is_endless or not (query and (demands := self._demands(bound, query))):
            return ordinary()
        held = {s: self._cache.held_rows(s, demand.rows) for s, demand in demands.items()}
        is_large = sum(filter(None, held.values())) > LARGE_COPY
        may_look_up = query.is_plain_select and query.conditions and not self._options.max_staleness
        if None in held.values() or is_large or may_look_up:
            # With a copy of each table, the plan only has to show whether an index is quicker.
            plan = ordinary() if None in held.values() else make_plan(measures=False)
            demands = self._worth_copying(query, plan, demands, held, is_large)
        if demands and (copied := self._use_copies(bound, demands)):
            # Where the copies have all rows, translating filters for MongoDB would be wasted.
            has_others = any(table.source not in copied for table in bound.tables.values())
            return make_plan(copied, has_others or self._attempt.has_irregular_rows)
        are_brief = set(self._refusals.values()) <= {BY_INDEX, LIMITED}
        if not demands and are_brief and any(held.values()) and len(ordinary().scans) > 1:
            self._read_at(self._cache.snapshot(self._state, self._attempt.cancel_scope))
        return ordinary()

    def _demands(self, bound: BoundQuery, query: AnalyzedQuery) -> dict[TableSource, Demand]:
        """What the query needs of each collection that can have a copy."""
        catalog, demands = self._attempt.context.catalog, {}
        unseen = {bound.tables[name].source for name in query.unplanned if name in bound.tables}
        for name, table in bound.tables.items():
            if not (table.traits.runs_pipelines and (resolved := catalog.last_resolved(name))):
                continue
            used = zip(query.scopes.refs, query.used_rows, strict=True)
            rows = [row for (_, other), row in used if other.source == table.source]
            if reason := self._cache.refusal(resolved):
                self._refuse(table.source, reason)
            elif query.has_seeded_sample:
                self._refuse(table.source, "a seed needs the rows in the collection's order")
            elif table.source in unseen or not rows:
                self._refuse(table.source, "the planner cannot see how the statement uses it")
            else:
                demands[table.source] = demand_for(self._attempt, table, resolved, rows)
        return demands

    def _refuse(self, source: TableSource, reason: str) -> None:
        self._refusals[source] = reason
        self._attempt.cache_notes[source] = f"not used, since {reason}"

    def _worth_copying(
        self,
        query: AnalyzedQuery,
        plan: Plan,
        demands: Mapping[TableSource, Demand],
        held: Mapping[TableSource, int | None],
        is_large: bool,
    ) -> dict[TableSource, Demand]:
        """The collections that have a copy, and those that the ordinary plan would scan."""
        stats, chosen = self._attempt.stats, {}
        is_direct = plan.repeatable and bool(plan.direct)
        only_looks_up = (is_direct or is_large) and has_only_lookups(plan, stats)
        for source, demand in demands.items():
            own = (s for s in plan.scans if s.table.source == source and held[source] is None)
            scans = [scan for scan in own if not is_lookup(scan, stats)]
            if only_looks_up or (held[source] is None and not scans):
                self._refuse(source, BY_INDEX)
            elif scans and all(ends_early(scan, query) for scan in scans):
                self._refuse(source, LIMITED)
            else:
                chosen[source] = demand
        return chosen

    def _use_copies(
        self, bound: BoundQuery, demands: Mapping[TableSource, Demand]
    ) -> frozenset[TableSource]:
        """Gives each collection whose copy can be used its provider, and returns those."""
        attempt, context = self._attempt, self._attempt.context
        if context.opening == "EXPLAIN":
            demands = {source: replace(each, no_load=NOT_YET) for source, each in demands.items()}
        tables = [t for t in bound.tables.values() if t.traits.runs_pipelines]
        tables = [table for table in tables if not table.source.server]
        has_others = any(table.source not in demands for table in tables)
        answer = self._cache.copies(demands, self._state, has_others, attempt.cancel_scope)
        for source, reason in answer.refusals.items():
            self._refuse(source, reason)
        providers = {}
        for source, copy in answer.copies.items():
            provider = CachedProvider(context, demands[source], copy)
            irregular = provider.irregular_rows
            if irregular > max(FEWEST_IRREGULAR, copy.live_rows // ROWS_PER_IRREGULAR):
                self._refuse(source, f"{irregular:,} documents do not fit its schema")
            else:
                providers[source] = provider
        if not providers:
            return frozenset()
        rows = {source: answer.copies[source].live_rows for source in providers}
        if self._has_long_scan([t for t in tables if t.source not in rows], sum(rows.values())):
            for source in providers:
                self._refuse(source, OUTLASTED)
            return frozenset()
        for source, provider in providers.items():
            attempt.providers.remember(source, provider)
            attempt.has_irregular_rows |= provider.irregular_rows > 0
            attempt.cache_notes[source] = f"{rows[source]:,} rows, {_freshness(answer)}"
        self._read_at(answer.moment)
        return frozenset(providers)

    def _has_long_scan(self, others: Sequence[Table], copied_rows: int) -> bool:
        """Beside such a scan the copies save little, and their snapshot may cost a restart."""
        scanned = (t for t in others if self._refusals.get(t.source) not in (BY_INDEX, LIMITED))
        sizes = (self._attempt.stats.statistics(table).documents for table in scanned)
        return max(sizes, default=0) > max(LONG_SCAN, copied_rows)

    def _read_at(self, moment: int | None) -> None:
        """Has all that the statement reads from MongoDB be at the cluster time of its copies."""
        if moment:
            self._attempt.environment.snapshots[""] = as_timestamp(moment)
            self._attempt.environment.is_beside_copies = True


def _freshness(answer: CacheAnswer) -> str:
    how = f"at most {answer.age:.3f} s stale" if answer.age else "fresh"
    return f"{how}, as of {as_timestamp(answer.moment).as_datetime():%Y-%m-%d %H:%M:%S} UTC"
