"""Binding: finding a query's tables, and having DuckDB give its result's names and types."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import duckdb

from mongosql.engine.attempt import QueryAttempt
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.prepare import bind_errors
from mongosql.engine.prepare.parsed_query import ParsedQuery
from mongosql.engine.results.result import ResultSchema
from mongosql.engine.sources.native_tables import FrameProvider
from mongosql.engine.sources.provider import TableProvider
from mongosql.errors import NotSupportedError
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.scopes import Name
from mongosql.schema import STORED, Field, Table
from mongosql.sqltext import fold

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

    @property
    def reads_only_mongodb(self) -> bool:
        """Whether the planner sees the whole query, and MongoDB holds all its tables."""
        in_mongodb = all(table.traits.runs_pipelines for table in self.tables.values())
        return in_mongodb and not self.native and bool(self.query and self.query.is_self_contained)


class Binder:
    """Resolves one query's tables, and has DuckDB give the names and types of its result."""

    def __init__(self, attempt: QueryAttempt, parsed: ParsedQuery, given: GivenTables) -> None:
        self._attempt = attempt
        self._context = attempt.context
        self._parsed = parsed
        self._given = given
        self._tables: dict[Name, Table] = {}
        self._native: dict[Name, TableProvider] = {}
        self._query: AnalyzedQuery | None = None

    def bind(self) -> BoundQuery:
        parsed = self._parsed
        unknown = [name for name in parsed.names if not self._resolve(name)]
        self._analyze(unknown)
        result_schema = parsed.result_schema if self._schemas_decide() else None
        while result_schema is None:
            result_schema = self._ask_duckdb()
            if result_schema is None:
                self._analyze(unknown)
        if self._schemas_decide() and not parsed.statement.parameters:
            parsed.result_schema = result_schema  # Parameters have the types of their values.
        self._attempt.mixed.result_names = result_schema.names
        sql = parsed.statement.sql
        return BoundQuery(sql, result_schema, self._query, self._tables, self._native)

    def _resolve(self, name: Name) -> bool:
        """Whether the name is that of a table which the driver provides."""
        context, providers = self._context, self._attempt.providers
        given = self._given.get(fold(name[0])) if len(name) == 1 else None
        if context.pinned and name in context.pinned.tables:
            self._add(name, context.pinned.tables[name])
        elif isinstance(given, Frame):
            self._native[name] = FrameProvider(context, given)
        elif given:
            self._add_retyped(name, given())
        elif (provider := providers.open(name)) is None:
            return False
        elif provider.is_native:
            self._native[name] = provider
        elif table := provider.schema():
            providers.remember(table, provider)
            self._add_retyped(name, table)
        return True

    def _add_retyped(self, name: Name, table: Table) -> None:
        table = self._attempt.types.applied(table)
        for other, known in self._tables.items():
            if list(map(fold, other)) == list(map(fold, name)) and known != table:
                raise NotSupportedError(
                    f'SQL cannot tell "{known.source}" from "{table.source}" in one query;'
                    " give one of them another name with CREATE TEMPORARY MAPPING."
                )
        self._add(name, table)

    def _add(self, name: Name, table: Table) -> None:
        if column := self._context.stored.get(name):
            fields = (*table.row.fields, Field(column, (), STORED))
            table = replace(table, row=replace(table.row, fields=fields))
        self._tables[name] = table
        if table.traits.has_documents:
            self._attempt.document_tables[name] = table

    def _analyze(self, unknown: list[Name]) -> None:
        try:
            self._query = self._parsed.query({**self._key_senders(unknown), **self._tables})
        except RecursionError:
            self._query = None
        self._attempt.mixed.query = self._query

    def _key_senders(self, unknown: list[Name]) -> dict[Name, Table]:
        """Frames and files, if the query also has a table that their join keys could narrow."""
        providers, calls = self._attempt.providers, self._parsed.file_calls
        takes_keys = any(table.traits.runs_pipelines for table in self._tables.values())
        if not takes_keys or self._context.session.mode == "off":
            return {}
        files = {name: providers.open_file(name, calls.get(name)) for name in [*unknown, *calls]}
        senders = {}
        for name, provider in {**files, **self._native}.items():
            if provider and (table := provider.schema()):
                providers.remember(table, provider)
                senders[name] = table
        return senders

    def _schemas_decide(self) -> bool:
        """Whether the tables' schemas alone decide the result's, so that empty tables will do."""
        query = self._query
        if self._native or self._context.session.duck.has_semantic_settings or query is None:
            return False
        return query.is_self_contained and len(query.tables) == len(self._tables)

    def _ask_duckdb(self) -> ResultSchema | None:
        """None if DuckDB has found a table that sqlglot had not."""
        attempt, statement = self._attempt, self._parsed.statement
        if self._schemas_decide():
            rows = {name: table.row for name, table in self._tables.items()}
            scope = self._context.session.empty_tables.of(rows)
        else:
            scope = attempt.duckdb_scope
            attempt.scans.expose(scope, self._tables, self._native)
        try:
            relation = scope.relation(statement.sql, attempt.parameters)
        except duckdb.Error as error:
            attempt.raise_scan_failure()
            if isinstance(error, duckdb.BinderException):
                bind_errors.explain_failure(error, statement, self._tables, attempt.inference_of)
            name = bind_errors.missing_table(error, statement)
            if name is None:
                raise
            if name in self._tables or name in self._native or not self._resolve(name):
                self._context.catalog.names.missing(name)
            self._parsed.names.append(name)
            return None
        return ResultSchema(relation.columns, relation.types)
