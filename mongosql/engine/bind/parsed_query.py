"""The parse, analysis, result schema and plans of a query, cached for the whole process."""

import contextlib
from collections.abc import Hashable, Mapping
from typing import TypeVar

from cachetools import LRUCache, cached
from sqlglot import exp

from mongosql import forks
from mongosql.engine.bind.implicit_casts import ImplicitCasts
from mongosql.engine.kinds.rewrite import KindQuery
from mongosql.engine.results.result import ResultSchema
from mongosql.kinds import has_mixed
from mongosql.lazy import cached_property
from mongosql.process_cache import ProcessCache
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery, file_calls, mentioned_tables
from mongosql.pushdown.plan import Plan
from mongosql.schema import Table
from mongosql.sql import duckdb_parser
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import ParsedSQL
from mongosql.sql.statements import Statement
from mongosql.sql.table_functions import READ_PIPELINE

CACHED_CHARACTERS = 2**19  # of SQL; a syntax tree takes a few hundred bytes for each
MAX_SCHEMAS = 3  # sets of schemas for which one query stays prepared
MAX_VARIANTS = 16  # plans or result schemas for one set

V = TypeVar("V")


def weight(text: ParsedSQL) -> int:
    return len(text.sql) + 500


# The text alone decides its tree, so every login and database can share that.
@cached(LRUCache(CACHED_CHARACTERS, weight), lock=forks.lock())
def _parse(sql: str, parameters: tuple[int, ...], lists: tuple[int, ...], parse: bool) -> ParsedSQL:
    return ParsedSQL(sql, parameters, lists, duckdb_parser if parse else None)


class _Latest(dict[Hashable, V]):
    """A small cache that needs no lock. It starts afresh when it is full."""

    def __setitem__(self, key: Hashable, value: V) -> None:
        if len(self) >= MAX_VARIANTS:
            self.clear()
        super().__setitem__(key, value)


class PreparedQuery:
    """What has been worked out for a query over tables with certain schemas."""

    def __init__(self, text: ParsedSQL, tables: Mapping[Name, Table]) -> None:
        self.tables = tables
        self.query: AnalyzedQuery | None = None  # None if the planner cannot see into it.
        if isinstance(text.root, exp.Query | exp.Pivot) and tables:
            with contextlib.suppress(RecursionError):
                self.query = AnalyzedQuery(text, text.root, tables, functions())
        self.result_schemas = _Latest[ResultSchema]()
        self.plans = _Latest[Plan]()
        self.by_kind = _Latest[tuple[KindQuery, "ParsedQuery"] | None]()

    @cached_property
    def implicit_casts(self) -> ImplicitCasts | None:
        return ImplicitCasts(self.query) if self.query else None

    @cached_property
    def may_read_mixed(self) -> bool:
        """Whether the query may use a field of several kinds."""
        rows = [table.row for table in self.tables.values()]
        if query := self.query:
            rows = [*query.used_rows, *(query.tables[name].row for name in query.unplanned)]
        return any(map(has_mixed, rows))


class ParsedQuery:
    """A query's syntax tree, and its preparations. Several threads may use it at once."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        # Without FROM there is nothing to plan, and a long VALUES would take a while to parse.
        reads = any(
            token.text.upper() in ("FROM", "PIVOT", "UNPIVOT") for token in statement.tokens
        )
        self.text = _parse(statement.sql, tuple(statement.parameters), statement.lists(), reads)
        self.names = mentioned_tables(self.text)  # DuckDB adds those that sqlglot misses.
        self.file_calls = file_calls(self.text)
        # Whether to look for views and macros first. Binding finds out, if the text does not tell.
        self.needs_expansion = any(t.text.lower() == READ_PIPELINE for t in statement.tokens)
        self._prepared: tuple[PreparedQuery, ...] = ()

    def prepared_for(self, tables: Mapping[Name, Table]) -> PreparedQuery:
        """A changed schema or mapping gives another Table, and so leaves the old plans behind."""
        for known in self._prepared:
            if known.tables == tables:
                return known
        new = PreparedQuery(self.text, tables)
        # A part of a table is read only once.
        if all(table.is_small and not table.within for table in tables.values()):
            self._prepared = (new, *self._prepared[: MAX_SCHEMAS - 1])
        return new


# The key has the deployment in it, so what one login has learned stays with that login.
parsed_queries = ProcessCache[Hashable, ParsedQuery](
    LRUCache(CACHED_CHARACTERS, lambda parsed: weight(parsed.text))
)
