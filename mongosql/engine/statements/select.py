"""The handler of a SELECT. It holds a result up to `buffer_size`, and streams what is beyond."""

import itertools
from dataclasses import replace

from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.spill import collect
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import materialize, run_query
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Fetch, Result
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.engine.statements.prepared_select import prepare_select
from mongosql.engine.statements.stream_query import follow
from mongosql.schema import TableSource

# A stream first learns the exact schema of a collection with at most so many documents.
CHEAP_ANALYSIS = 250_000


def _whole(executor: Executor) -> Result:
    rows = executor.materialize()
    prepare_select(executor, rows.table.schema, len(rows.table), rows.table.nbytes)
    return rows.result()


def select(context: StatementContext, parsed: ParsedQuery) -> Result:
    session = context.session
    if not context.opening:  # DESCRIBE has only a row for each column.
        context = replace(context, max_rows=session.options.max_rows)
    if context.catalog.transaction.shared:  # Its cursors would not outlast a commit.
        return run_query(context, parsed, _whole)
    analyzed: set[TableSource] = set()

    def execute(executor: Executor) -> Result:
        attempt, bound = executor.attempt, executor.bound
        is_endless = any(table.traits.is_endless for table in bound.tables.values())
        if is_endless and session.policy.follows_streams:
            return follow(executor)
        attempt.scans.streams = not (bound.query and bound.query.is_blocking)
        if context.max_rows and not attempt.scans.streams:
            return _whole(executor)  # The first rows of a sort that was cut short would be wrong.
        schema, batches = executor.open()
        held, size = [], 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.get_total_buffer_size()) > session.options.buffer_size:
                break
        else:
            count = sum(map(len, held))
            prepare_select(executor, schema, count, size)
            return Result(bound.result_schema, schema, held, count)
        if attempt.checks and attempt.checks.may_need_restart:
            table = collect(itertools.chain(held, batches), schema, session.duck)
            return MaterializedResult(bound.result_schema, table).result()

        def prepare(fetch: Fetch) -> None:
            if fetch is Fetch.ALL:
                held.extend(batches)
                return
            _learn_exact_schemas(attempt, analyzed)
            if fetch is Fetch.SOME:
                if any(scan.needs_copies_snapshot for scan in attempt.scans.created):
                    raise Replan(ReplanReason.CACHE_UNUSABLE)  # The caller may outlast it.
                attempt.mismatches.end_restarts()

        def prepare_or_restart(fetch: Fetch) -> Result | None:
            try:
                prepare(fetch)
            except Replan:
                attempt.close()
                if fetch is Fetch.ALL:
                    return materialize(context, parsed).result()
                return select(replace(context, awaits_fetch=fetch is Fetch.COLUMNS), parsed)
            return Result(bound.result_schema, schema, held) if fetch is Fetch.ALL else None

        result = Result(bound.result_schema, schema, held)
        if context.awaits_fetch:
            result.on_first_fetch = prepare_or_restart
        else:
            prepare(Fetch.SOME)
        result.continue_with(context.execution, batches)
        return result

    return run_query(context, parsed, execute)


def _learn_exact_schemas(attempt: QueryAttempt, analyzed: set[TableSource]) -> None:
    """Once a result streams it cannot start again, so this looks for rare fields first.

    A copy always does. Any other result does if that is cheap, once for each schema.
    """
    for table in attempt.document_tables.values():
        if inference := attempt.inference_of(table):
            is_due = attempt.context.session.copies_results or (
                table.stored
                and not inference.schema.was_analyzed
                and attempt.stats.statistics(table).documents <= CHEAP_ANALYSIS
            )
            if is_due and table.source not in analyzed:
                analyzed.add(table.source)
                inference.analyze()
            if inference.has_grown:
                raise Replan(ReplanReason.SCHEMA_WIDENED, table)
