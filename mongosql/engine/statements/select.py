"""The handler of a SELECT. It holds a result up to `buffer_size`, and streams what is beyond."""

import itertools

from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.spill import collect
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import materialize, run_query
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.engine.statements.lookup import offer_lookup
from mongosql.engine.statements.stream_query import follow
from mongosql.schema import TableSource


def select(context: StatementContext, parsed: ParsedQuery) -> Result:
    session = context.session
    if context.catalog.transaction.shared:  # Its cursors would not outlast a commit.
        return materialize(context, parsed).result()
    analyzed: set[TableSource] = set()

    def execute(executor: Executor) -> Result:
        attempt, bound = executor.attempt, executor.bound
        is_endless = any(table.traits.is_endless for table in bound.tables.values())
        if is_endless and session.policy.follows_streams:
            return follow(executor, parsed)
        attempt.scans.streams = not (bound.query and bound.query.is_blocking)
        schema, batches = executor.open()
        held, size = [], 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.get_total_buffer_size()) > session.options.buffer_size:
                break
        else:
            count = sum(map(len, held))
            offer_lookup(executor, count)
            return Result(bound.result_schema, schema, held, count)
        if session.copies_results:
            _learn_exact_schemas(attempt, analyzed)
        if attempt.checks and attempt.checks.may_need_restart:
            table = collect(itertools.chain(held, batches), schema, session.duck)
            return MaterializedResult(bound.result_schema, table).result()
        attempt.mismatches.end_restarts()
        result = Result(bound.result_schema, schema, held)
        result.continue_with(context.execution, batches)
        return result

    return run_query(context, parsed, execute)


def _learn_exact_schemas(attempt: QueryAttempt, analyzed: set[TableSource]) -> None:
    """Once a result streams it cannot start again, so a copy first looks for rare fields."""
    for table in attempt.document_tables.values():
        if inference := attempt.inference_of(table):
            if table.source not in analyzed:
                analyzed.add(table.source)
                inference.analyze()
            if inference.has_grown:
                raise Replan(ReplanReason.SCHEMA_WIDENED, table)
