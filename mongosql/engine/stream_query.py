"""A query of a change stream. Its plan runs once for each batch of events."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from mongosql.engine.context import Pinned, StatementContext
from mongosql.engine.mismatches.type_overrides import TypeOverrides
from mongosql.engine.prepare.parsed_query import ParsedQuery
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.engine.run import Run
from mongosql.errors import NotSupportedError, OperationalError
from mongosql.inference.events import WHOLE_DATABASE, stream_options
from mongosql.pushdown.analysis.endless_queries import endless_table, event_stages
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.plan import Plan
from mongosql.scan import changes, wire
from mongosql.scan.elements import as_array
from mongosql.scan.prefetcher import Prefetcher
from mongosql.schema import TableSource

WAIT = 1  # seconds for which the server holds a request while nothing happens
QUEUED_BATCHES = 2


def follow(
    context: StatementContext,
    prepared: ParsedQuery,
    run: Run,
    plan: Plan,
    result_schema: ResultSchema,
) -> Result:
    """It returns once the stream is open, so that no later change is missed."""
    try:
        source = endless_table(run.query).source
    except Unpushable as reason:
        raise NotSupportedError(
            f"A change stream has no end, and the query cannot be run as it goes: {reason}."
        ) from None
    run.expect_strays()
    limit = _limit(context, run)
    run.scans.events = memoryview(as_array([]))
    schema, nothing = run.open(plan, result_schema)
    list(nothing)
    run.close()
    ahead = _open(context, source, event_stages(plan))
    steady = replace(context, pinned=Pinned(dict(run.tables), None))

    def batches() -> Iterator[pa.RecordBatch]:
        left = limit
        for events in ahead if left != 0 else ():
            for batch in _rows(steady, prepared, plan, result_schema, events.array):
                yield batch.slice(0, left)
                if left is not None and (left := left - batch.num_rows) <= 0:
                    return
        if left != 0:
            raise OperationalError(
                f"The change stream has ended, since {source} was dropped or renamed;"
                " run the query again to follow what now has that name."
            )

    result = Result(result_schema, schema)
    result.continue_with(context.execution, batches())
    result.live, result.endless = True, limit is None
    return result


def _limit(context: StatementContext, run: Run) -> int | None:
    assert run.query
    clause = run.query.root.args.get("limit")
    if not clause:
        return None
    text = isinstance(clause, exp.Limit) and run.query.text.exactly(clause.expression)
    found = text and run.duckdb_scope.values(f"SELECT ({text})::BIGINT", context.parameters)
    if not found or clause.args.get("limit_options"):
        raise NotSupportedError("The LIMIT of a change stream must be a number of rows.")
    return found.values[0]  # type: ignore[no-any-return]


def _open(
    context: StatementContext, place: TableSource, stages: Sequence[wire.Stage]
) -> Prefetcher[changes.EventBatch]:
    server = context.catalog.server(place)
    if server.standalone:
        raise NotSupportedError(
            "A change stream needs a replica set, and this server is standalone."
        )
    names = [place.database] + [place.collection] * (place.collection != WHOLE_DATABASE)
    options = stream_options(place.start)
    source = changes.watch(server.client, names, options, stages, context.cancel_scope, WAIT)
    first = next(source)

    def filled() -> Generator[changes.EventBatch]:
        with contextlib.closing(source):
            yield first
            yield from (events for events in source if events.array)

    ahead = Prefetcher[changes.EventBatch](context.cancel_scope, QUEUED_BATCHES)
    ahead.start(filled())
    return ahead


def _rows(
    context: StatementContext,
    prepared: ParsedQuery,
    plan: Plan,
    result_schema: ResultSchema,
    events: memoryview | None,
) -> list[pa.RecordBatch]:
    if events is None:
        return []
    with contextlib.closing(Run(context, prepared, {}, TypeOverrides(), may_restart=False)) as run:
        run.scans.events = events
        run.bind()
        batches = [batch for batch in run.open(plan, result_schema)[1] if batch.num_rows]
        run.mismatches.finish()
    return batches
