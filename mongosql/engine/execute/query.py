"""A query's way from text to rows: parse, bind, plan, execute. `run_query` shows it whole."""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

import duckdb
import pyarrow as pa

from mongosql.engine.bind import hints
from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.binder import Binder, BoundQuery, GivenTables
from mongosql.engine.bind.expansion import expand
from mongosql.engine.bind.parsed_query import ParsedQuery, parsed_queries
from mongosql.engine.context.session_state import SessionState
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.pivot_values import with_pivot_values
from mongosql.engine.execute.restrictions import Restrictions
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import ResultSchema
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.pushdown.plan import Plan
from mongosql.sql import unsupported
from mongosql.sql.statements import Statement

if TYPE_CHECKING:
    from mongosql.engine.execute.cache_router import CacheRouter

T = TypeVar("T")

MAX_ATTEMPTS = 50


def run_query(
    context: StatementContext,
    query: ParsedQuery | Statement,
    execute: Callable[[Executor], T],
    given: GivenTables | None = None,
    planned: bool = True,
) -> T:
    """Parse, expand, bind and plan a query, and hand it to `execute`, which may stream it.

    An attempt that proves a schema or its plan wrong raises Replan, and the next one differs.
    Most queries use no view or macro, so those are looked for only once binding has failed.
    """
    parsed = query if isinstance(query, ParsedQuery) else parse_query(context.session, query)
    if is_expanded := parsed.needs_expansion or context.new_definition is not None:
        parsed = expanded_query(context, parsed) or parsed
    restrictions = Restrictions(plans=planned)
    for number in itertools.count(1):
        may_restart, uses_caches = number < MAX_ATTEMPTS, number == 1
        attempt = QueryAttempt(
            context, parsed.statement.sql, restrictions.findings, may_restart, uses_caches
        )
        context.execution.on_close(attempt.close)
        try:
            with restrictions.replanning_on_errors(attempt):
                router = _cache_router(attempt, parsed) if restrictions.caches else None
                try:
                    bound = Binder(attempt, parsed, given or {}).bind()
                except (ProgrammingError, duckdb.CatalogException, duckdb.BinderException):
                    if is_expanded or not (expanded := expanded_query(context, parsed)):
                        raise
                    parsed.needs_expansion, parsed, is_expanded = True, expanded, True
                    raise Replan(ReplanReason.DEFINITIONS_EXPANDED) from None
                plan = (
                    router.plan(bound, restrictions)
                    if router
                    else restrictions.plan(attempt, bound)
                )
                outcome = execute(Executor(attempt, bound, plan))
        except Replan as cause:
            attempt.close()
            restrictions.apply(cause, attempt)
            if cause.reason is ReplanReason.PIVOT_UNLISTED:
                parsed = _with_pivot_values(context, parsed, given)
        except hints.ERRORS as error:
            hints.raise_with_hint(error, attempt)
            raise
        else:
            _warn(attempt, plan)
            return outcome
    raise AssertionError


def _with_pivot_values(
    context: StatementContext, parsed: ParsedQuery, given: GivenTables | None
) -> ParsedQuery:
    def run(query: Statement) -> pa.Table:
        return run_query(replace(context, max_rows=None), query, Executor.materialize, given).table

    return parse_query(context.session, with_pivot_values(parsed.statement, run))


def _warn(attempt: QueryAttempt, plan: Plan) -> None:
    notify = attempt.context.execution.notify
    for warning in (warning for scan in plan.scans for warning in scan.warnings):
        notify(warning)
    if notice := attempt.findings.kinds.notice:
        notify(notice)
    elif (report := attempt.findings.new_kind) and not attempt.checks:
        notify(f"{report.finding}, so the field is returned as text or JSON; {report.cure}.")


def materialize(
    context: StatementContext, query: ParsedQuery | str, given: GivenTables | None = None
) -> MaterializedResult:
    """Run a query to its end."""
    parsed = Statement.of(query) if isinstance(query, str) else query
    return run_query(context, parsed, Executor.materialize, given)


def bind(context: StatementContext, sql: str, given: GivenTables | None = None) -> BoundQuery:
    """Expands and binds a query without running it."""

    def bound(executor: Executor) -> BoundQuery:
        executor.attempt.close()
        return executor.bound.as_written

    return run_query(context, Statement.of(sql), bound, given, planned=False)


def result_schema_of(context: StatementContext, sql: str) -> ResultSchema:
    return bind(context, sql).result_schema


def expanded_query(context: StatementContext, parsed: ParsedQuery) -> ParsedQuery | None:
    """The query without views and macros, or None if it has none."""
    statement = expand(context, parsed.statement)
    return None if statement is parsed.statement else parse_query(context.session, statement)


def parse_query(session: SessionState, statement: Statement) -> ParsedQuery:
    """Check that the statement is one allowed query. The process caches the result."""
    policy = type(session.policy).__qualname__
    key = session.deployment, policy, session.catalog.names.database, statement.sql
    if known := parsed_queries.get(key):
        return known
    if statement.locks_rows:
        raise NotSupportedError(
            "MongoDB cannot lock the rows that a query reads, as FOR UPDATE asks. Run the query"
            " after BEGIN, or at the isolation level SNAPSHOT: a later write of a row that someone"
            " else has changed then fails."
        )
    unsupported.refuse_if_known(statement.words())
    with session.duck.cursor() as cursor:
        parsed = cursor.extract_statements(statement.sql)
    if len(parsed) != 1:
        raise ProgrammingError("The text is not one statement.")
    # A PIVOT is several statements to DuckDB, whatever it is part of.
    opening = statement.words().sees("SELECT", "WITH", "FROM", "PIVOT", "PIVOT_WIDER", "(")
    kind = parsed[0].type
    if kind != duckdb.StatementType.SELECT and not (kind == duckdb.StatementType.MULTI and opening):
        unsupported.refuse(statement.words())
    session.policy.check_query(session.duck.cursor, statement.sql)
    return parsed_queries.put(key, ParsedQuery(statement))


def _cache_router(attempt: QueryAttempt, parsed: ParsedQuery) -> "CacheRouter | None":
    """The cache serves queries whose rows go to the caller, outside a transaction."""
    context = attempt.context
    is_query = context.is_plain_query or context.opening.startswith("EXPLAIN")
    if not (context.session.cache and is_query) or context.catalog.transaction.shared:
        return None
    from mongosql.engine.execute.cache_router import CacheRouter

    return CacheRouter(attempt, context.session.cache, parsed.names)
