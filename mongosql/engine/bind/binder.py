"""Binding: finding a query's tables, and having DuckDB give its result's names and types."""

import functools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import duckdb

from mongosql.engine.bind import bind_errors
from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.mixed_fields import RewrittenQuery, binding_signature, read_by_kind
from mongosql.engine.bind.parsed_query import ParsedQuery, PreparedQuery
from mongosql.engine.duckdb.scope import Frame, StoredTable
from mongosql.engine.results.result import ResultSchema
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.engine.sources.native_tables import FrameProvider
from mongosql.engine.sources.provider import TableProvider
from mongosql.errors import NotSupportedError
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.parameter_keys import parameter_key
from mongosql.pushdown.plan_cache import PlanCache
from mongosql.schema import Table, Type
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.lifted_literals import shortened
from mongosql.sql.names import FUNCTION, INFORMATION_SCHEMA, SOURCE, Name
from mongosql.sql.text import fold

# Tables that the driver's own queries name: a frame, or a function to a table as it is now.
GivenTables = Mapping[str, Frame | Callable[[], Table]]


@dataclass(frozen=True)
class BoundQuery:
    """A query whose names are resolved."""

    sql: str
    result_schema: ResultSchema
    query: AnalyzedQuery | None  # None if the planner cannot see into it.
    tables: Mapping[Name, Table]  # Those that the driver scans.
    native: Mapping[Name, TableProvider]  # Those that DuckDB reads itself.
    plan_cache: PlanCache | None = None
    written: "BoundQuery | None" = None  # Set if it has been rewritten to read fields by kind.
    # Parameters for which this gives equal values, other than None, are bound alike.
    signature: Callable[[Mapping[str, Any]], Hashable | None] | None = None

    @property
    def as_written(self) -> "BoundQuery":
        return self.written or self

    @property
    def reads_only_mongodb(self) -> bool:
        """Whether the planner sees the whole query, and MongoDB holds all its tables."""
        in_mongodb = all(table.traits.runs_pipelines for table in self.tables.values())
        return in_mongodb and not self.native and bool(self.query and self.query.is_self_contained)

    def used_rows(self, as_scanned: bool = False) -> list[tuple[Table, Type]]:
        """Each mention of a table, with the columns and members that the query reads from it."""
        if (query := self.query) is None:
            return [(table, table.row) for table in self.tables.values()]
        rows = query.scanned_rows if as_scanned else query.used_rows
        planned = zip((table for _, table in query.scopes.refs), rows, strict=True)
        others = [query.tables[name] for name in query.unplanned]
        return [*planned, *((table, table.row) for table in others)]


class Binder:
    """Resolves one query's tables, and has DuckDB give the names and types of its result."""

    def __init__(self, attempt: QueryAttempt, parsed: ParsedQuery, given: GivenTables) -> None:
        self._attempt = attempt
        self._context = attempt.context
        self._parsed = parsed
        self._given = given
        self._tables: dict[Name, Table] = {}
        self._native: dict[Name, TableProvider] = {}
        self._prepared: PreparedQuery
        self._written: PreparedQuery  # The same, unless the query has been rewritten.
        self._by_kind: RewrittenQuery | None = None
        self._failure: duckdb.Error | None = None  # Why it could not be rewritten.
        self._key: Hashable | None = None  # None if its result schema and plan must not be cached.

    def bind(self) -> BoundQuery:
        attempt = self._attempt
        if not (result_schema := self._bind_as_before()):
            self._prefetch()
            unknown = [name for name in self._parsed.names if not self._resolve(name)]
            result_schema = self._prepare(unknown)
        attempt.has_skipped_binding = result_schema is not None
        while result_schema is None:
            if (result_schema := self._ask_duckdb()) is None:
                self._prepare(unknown)
            elif self._key is not None:
                self._prepared.result_schemas[self._key] = result_schema
        sql = self._parsed.statement.sql
        bound = BoundQuery(sql, result_schema, attempt.written, self._tables, self._native)
        if new := self._by_kind:
            sql = new.parsed.statement.sql
            query = self._prepared.query
            bound = BoundQuery(sql, result_schema, query, new.tables, new.native, written=bound)
        signature = functools.partial(binding_signature, self._written, self._prepared)
        return replace(bound, plan_cache=self._plan_cache(), signature=signature)

    def _prefetch(self) -> None:
        context = self._context
        own = {*context.session.frames, *self._given}
        names = [n for n in self._parsed.names if n[1:] or fold(n[0]) not in own]
        names = [name for name in names if name[0] not in (FUNCTION, INFORMATION_SCHEMA)]
        if not context.pinned:
            context.catalog.prefetch(names, context.cancel_scope, meanwhile=functions)

    def _bind_as_before(self) -> ResultSchema | None:
        """Binds without a round trip, if the query has just run and its scans can verify that."""
        attempt, names = self._attempt, self._parsed.names
        if not (attempt.uses_caches and attempt.may_assume_tables and names):
            return None
        assumed = {name: table for name in names if (table := attempt.providers.assume(name))}
        if len(assumed) == len(names):
            for name, table in assumed.items():
                self._add(name, table)
            if result_schema := self._prepare([]):
                return result_schema
        attempt.providers.drop_assumptions()
        self._tables.clear()
        attempt.document_tables.clear()
        return None

    def _plan_cache(self) -> PlanCache | None:
        query = self._prepared.query
        tables = self._tables.values()
        if self._key is None or not query or query.folds_the_time:
            return None
        in_mongodb = all(table.traits.runs_pipelines for table in tables)
        if self._context.session.options.executor or not in_mongodb:
            return None
        viewers = (self._context.catalog.viewer(table.source) for table in tables)
        return PlanCache(self._prepared.plans, (self._key, *viewers))

    def _resolve(self, name: Name) -> bool:
        """Whether the name is that of a table which the driver provides."""
        context, providers = self._context, self._attempt.providers
        given = self._given.get(fold(name[0])) if len(name) == 1 else None
        if context.pinned and name in context.pinned.tables:
            self._add(name, context.pinned.tables[name])
        elif isinstance(given, Frame):
            is_hidden = not (given.stored or isinstance(given.data, StoredTable) or SOURCE in name)
            self._native[name] = FrameProvider(context, given, "" if is_hidden else name[0])
        elif given:
            self._add(name, self._attempt.findings.applied(given()))
        elif (provider := providers.open(name)) is None:
            return False
        elif provider.is_native:
            self._native[name] = provider
        elif table := provider.schema():
            providers.remember(table.source, provider)
            self._add(name, self._attempt.findings.applied(table))
        return True

    def _add(self, name: Name, table: Table) -> None:
        table = table.as_named_in(self._parsed.statement.sql)
        folded = tuple(map(fold, name))
        if hidden := self._context.hidden_columns.get(folded):
            table = replace(table, row=replace(table.row, fields=(*table.row.fields, *hidden)))
        for other, known in self._tables.items():
            if tuple(map(fold, other)) == folded and known != table:
                raise NotSupportedError(
                    f'SQL cannot tell "{known.source}" from "{table.source}" in one query;'
                    " give one of them another name with CREATE TEMPORARY MAPPING."
                )
        self._tables[name] = table
        if table.traits.has_documents:
            self._attempt.document_tables[name] = table

    def _prepare(self, unknown: list[Name]) -> ResultSchema | None:
        """Analyzes the query for its tables, and returns its result's schema if that is cached."""
        attempt = self._attempt
        tables = {**self._key_senders(unknown, self._native), **self._tables}
        self._prepared = self._written = self._parsed.prepared_for(tables)
        attempt.written = self._prepared.query
        self._by_kind = self._failure = self._key = None
        try:
            self._by_kind = read_by_kind(
                attempt,
                self._parsed,
                self._prepared,
                self._tables,
                self._native,
                self._schemas_decide(),
            )
        except duckdb.Error as error:
            self._failure = error
            return None
        if new := self._by_kind:
            tables = {**self._key_senders(unknown, new.native), **new.tables}
            self._prepared = new.parsed.prepared_for(tables)
        query = self._prepared.query
        is_cached = attempt.uses_caches and self._schemas_decide()
        key = parameter_key(query, attempt.parameters) if query and is_cached else None
        self._key = None if key is None else (key, attempt.settings.zone)
        return self._prepared.result_schemas.get(self._key)

    def _key_senders(
        self, unknown: list[Name], native: Mapping[Name, TableProvider]
    ) -> dict[Name, Table]:
        """Frames and files, if the query also has a table that their join keys could narrow."""
        providers, calls = self._attempt.providers, self._parsed.file_calls
        takes_keys = any(table.traits.runs_pipelines for table in self._tables.values())
        if not takes_keys or self._context.session.mode == "off":
            return {}
        files = {name: providers.open_file(name, calls.get(name)) for name in [*unknown, *calls]}
        senders = {}
        for name, provider in {**files, **native}.items():
            if provider and (table := provider.schema()):
                providers.remember(table.source, provider)
                senders[name] = table
        return senders

    def _schemas_decide(self) -> bool:
        """Whether the tables' schemas alone decide the result's, so that empty tables will do."""
        query = self._prepared.query
        duck = self._context.session.duck
        has_other_zone = self._attempt.settings.zone != duck.settings.zone
        if self._native or duck.has_semantic_settings or has_other_zone or query is None:
            return False
        return query.is_self_contained and len(query.tables) == len(self._tables)

    def _ask_duckdb(self) -> ResultSchema | None:
        """None if DuckDB has found a table that sqlglot had not."""
        attempt, statement = self._attempt, self._parsed.statement
        parsed, tables, native = self._by_kind or (self._parsed, self._tables, self._native)
        if self._failure or (self._schemas_decide() and all(t.is_small for t in tables.values())):
            rows = {name: table.row for name, table in tables.items()}
            scope = self._context.session.empty_tables.of(rows)
        else:
            scope = attempt.duckdb_scope
            attempt.scans.expose(scope, tables, native)
        try:
            if self._failure:
                raise self._failure
            relation = scope.relation(parsed.statement.sql, shortened(attempt.parameters))
        except duckdb.Error as error:
            attempt.raise_cause(error)
            if isinstance(error, duckdb.BinderException):
                if attempt.findings.kinds.try_others():
                    raise Replan(ReplanReason.KIND_CHANGED) from None
                bind_errors.explain_failure(error, statement, self._tables, attempt.inference_of)
            name = bind_errors.missing_table(error, statement)
            if name is None:
                raise
            if name in self._tables or name in self._native or not self._resolve(name):
                self._context.catalog.names.missing(name)
            self._parsed.names = list(dict.fromkeys([*self._parsed.names, name]))
            return None
        return ResultSchema(relation.columns, relation.types)
