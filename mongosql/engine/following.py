"""A query of a change stream. Its plan runs once for each batch of events."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa
from sqlglot import exp

from mongosql.engine.call import Call, Pinned
from mongosql.engine.prepared import Prepared
from mongosql.engine.result import Heading, Result
from mongosql.engine.retyping import Retyping
from mongosql.engine.run import Run
from mongosql.errors import NotSupportedError, OperationalError
from mongosql.inference.events import WHOLE_DATABASE, stream_options
from mongosql.pushdown.endless import endless_table, event_stages
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.terms import Unpushable
from mongosql.scan import changes, wire
from mongosql.scan.ahead import Ahead
from mongosql.scan.elements import as_array
from mongosql.schema import Place

WAIT = 1  # seconds for which the server holds a request while nothing happens
QUEUED_BATCHES = 2


def follow(call: Call, prepared: Prepared, run: Run, plan: Plan, heading: Heading) -> Result:
    """It returns once the stream is open, so that no later change is missed."""
    try:
        place = endless_table(run.query).place
    except Unpushable as reason:
        raise NotSupportedError(
            f"A change stream has no end, and the query cannot be run as it goes: {reason}."
        ) from None
    run.expect_strays()
    limit = _limit(call, run)
    run.scans.events = memoryview(as_array([]))
    schema, nothing = run.open(plan, heading)
    list(nothing)
    run.close()
    ahead = _open(call, place, event_stages(plan))
    steady = replace(call, pinned=Pinned(dict(run.tables), None))

    def batches() -> Iterator[pa.RecordBatch]:
        left = limit
        for events in ahead if left != 0 else ():
            for batch in _rows(steady, prepared, plan, heading, events.array):
                yield batch.slice(0, left)
                if left is not None and (left := left - batch.num_rows) <= 0:
                    return
        if left != 0:
            raise OperationalError(
                f"The change stream has ended, since {place} was dropped or renamed;"
                " run the query again to follow what now has that name."
            )

    result = Result(heading, schema)
    result.continue_with(call.execution, batches())
    result.live, result.endless = True, limit is None
    return result


def _limit(call: Call, run: Run) -> int | None:
    assert run.query
    clause = run.query.root.args.get("limit")
    if not clause:
        return None
    text = isinstance(clause, exp.Limit) and run.query.text.exactly(clause.expression)
    found = text and run.workspace.values(f"SELECT ({text})::BIGINT", call.parameters)
    if not found or clause.args.get("limit_options"):
        raise NotSupportedError("The LIMIT of a change stream must be a number of rows.")
    return found.values[0]  # type: ignore[no-any-return]


def _open(call: Call, place: Place, stages: Sequence[wire.Stage]) -> Ahead[changes.Events]:
    server = call.catalog.server(place)
    if server.standalone:
        raise NotSupportedError(
            "A change stream needs a replica set, and this server is standalone."
        )
    names = [place.database] + [place.collection] * (place.collection != WHOLE_DATABASE)
    options = stream_options(place.start)
    source = changes.watch(server.client, names, options, stages, call.control, WAIT)
    first = next(source)

    def filled() -> Generator[changes.Events]:
        with contextlib.closing(source):
            yield first
            yield from (events for events in source if events.array)

    ahead = Ahead[changes.Events](call.control, QUEUED_BATCHES)
    ahead.start(filled())
    return ahead


def _rows(
    call: Call, prepared: Prepared, plan: Plan, heading: Heading, events: memoryview | None
) -> list[pa.RecordBatch]:
    if events is None:
        return []
    with contextlib.closing(Run(call, prepared, {}, Retyping(), may_restart=False)) as run:
        run.scans.events = events
        run.bind()
        batches = [batch for batch in run.open(plan, heading)[1] if batch.num_rows]
        run.misfits.finish()
    return batches
