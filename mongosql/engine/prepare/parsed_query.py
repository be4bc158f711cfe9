"""The parse and analysis of a query, cached between its runs."""

from collections.abc import Callable, Mapping
from typing import Any

from cachetools import LRUCache, cached
from sqlglot import exp

from mongosql import forks
from mongosql.engine.duckdb.database import DuckDBParser, functions
from mongosql.engine.prepare.statements import Statement
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery, file_calls, mentioned_tables
from mongosql.pushdown.analysis.parsed_sql import ParsedSQL
from mongosql.pushdown.analysis.scopes import Name
from mongosql.scan.cancel_scope import CancelScope
from mongosql.schema import Table

CACHED_CHARACTERS = 2**19  # of SQL; a syntax tree takes a few hundred bytes for each


def weight(text: ParsedSQL) -> int:
    return len(text.sql) + 500


# For the whole process, since a pool's connections run the same statements.
@cached(LRUCache(CACHED_CHARACTERS, weight), lock=forks.lock())
def _parse(sql: str, parameters: tuple[int, ...], lists: tuple[int, ...], parse: bool) -> ParsedSQL:
    return ParsedSQL(sql, parameters, lists, DuckDBParser() if parse else None)


class ParsedQuery:
    """A query's syntax tree, and what was worked out from it for the latest schemas."""

    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        # Without FROM there is nothing to plan, and a long VALUES would take a while to parse.
        reads = any(
            token.text.upper() in ("FROM", "PIVOT", "UNPIVOT") for token in statement.tokens
        )
        self.text = _parse(statement.sql, tuple(statement.parameters), statement.lists(), reads)
        self.names = mentioned_tables(self.text)  # DuckDB adds those that sqlglot misses.
        self.file_calls = file_calls(self.text)
        self._tables: Mapping[Name, Table] | None = None
        self._query: AnalyzedQuery | None = None
        self.result_schema: ResultSchema | None = None  # Kept where only the schemas decide it.
        self.lookup: Callable[[Mapping[str, Any], CancelScope], Result | None] | None = None

    def query(self, tables: Mapping[Name, Table]) -> AnalyzedQuery | None:
        """Returns the query's analysis for these schemas, or None if the planner has none."""
        if tables != self._tables:
            root, self._query, self.result_schema, self.lookup = self.text.root, None, None, None
            if isinstance(root, exp.Query | exp.Pivot) and tables:
                self._query = AnalyzedQuery(self.text, root, tables, functions())
            self._tables = tables
        return self._query
