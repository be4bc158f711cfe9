"""A query of an endless table. Its plan runs once for each batch of events."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.binder import Binder
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.execute.executor import Executor, limited
from mongosql.engine.execute.query import parse_query
from mongosql.engine.kinds.choices import KindChoices
from mongosql.engine.mismatches.findings import Findings
from mongosql.engine.results.result import Result
from mongosql.engine.sources.change_streams import watch
from mongosql.errors import NotSupportedError, OperationalError
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.endless_queries import endless_table
from mongosql.pushdown.plan import Plan, whole_scan
from mongosql.scan.bson.elements import as_array
from mongosql.sql.statements import Statement


def follow(executor: Executor) -> Result:
    """Starts a query on a change stream. It returns once that is open, so no change is missed."""
    attempt, bound, plan = executor.attempt, executor.bound, executor.plan
    try:
        table = endless_table(bound.as_written.query)
    except Unpushable as reason:
        raise NotSupportedError(
            f"A change stream has no end, and the query cannot be run as it goes: {reason}."
            " The option stopAt gives it an end."
        ) from None
    if attempt.checks:
        attempt.checks.drop_those_that_read_null()
    limit, context = _limit(executor), attempt.context
    attempt.environment.events = memoryview(as_array([]))
    schema = executor.materialize().table.schema
    scans = (scan for scan in plan.scans if scan.table.traits.is_endless)
    batches_of_events = watch(context, next(scans, whole_scan(table, "")))
    in_mongodb = {name: t for name, t in bound.as_written.tables.items() if t.traits.runs_pipelines}
    parsed = parse_query(context.session, Statement.of(bound.as_written.sql))  # Views are expanded.
    pinned = replace(context, pinned=Pinned(in_mongodb, None))

    def batches() -> Iterator[pa.RecordBatch]:
        left = limit
        if left != 0:
            for events in batches_of_events:
                for batch in _rows(pinned, parsed, plan, attempt.findings.kinds, events.array):
                    yield batch.slice(0, left)
                    if left is not None and (left := left - batch.num_rows) <= 0:
                        return
        if left != 0:
            raise OperationalError(
                f"The change stream has ended, since {table.source} was dropped or renamed;"
                " run the query again to follow what now has that name."
            )

    result = Result(bound.result_schema, schema)
    result.continue_with(context.execution, limited(batches(), context))
    result.live, result.endless = True, limit is None
    return result


def _limit(executor: Executor) -> int | None:
    query = executor.bound.as_written.query
    attempt = executor.attempt
    if not (query and (clause := query.root.args.get("limit"))):
        return None
    text = isinstance(clause, exp.Limit) and query.text.exactly(clause.expression)
    found = text and attempt.duckdb_scope.values(f"SELECT ({text})::BIGINT", attempt.parameters)
    if not found or clause.args.get("limit_options"):
        raise NotSupportedError("The LIMIT of a change stream must be a number of rows.")
    return found.values[0]  # type: ignore[no-any-return]


def _rows(
    context: StatementContext,
    parsed: ParsedQuery,
    plan: Plan,
    kinds: KindChoices,
    events: memoryview | None,
) -> list[pa.RecordBatch]:
    if events is None:
        return []
    with contextlib.closing(
        QueryAttempt(context, parsed.statement.sql, Findings(kinds), may_restart=False)
    ) as attempt:
        attempt.environment.events = events
        return list(Executor(attempt, Binder(attempt, parsed, {}).bind(), plan).open()[1])
