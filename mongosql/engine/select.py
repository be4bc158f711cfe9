"""A query from its text to its result."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

import pyarrow as pa

from mongosql.engine.context import Context
from mongosql.engine.execution import Execution
from mongosql.engine.lookup import Lookup
from mongosql.engine.misfits import Widened
from mongosql.engine.prepared import Prepared
from mongosql.engine.reading import Fault
from mongosql.engine.result import Heading, Result
from mongosql.engine.run import Run, Unplannable, log
from mongosql.pushdown.plan import Plan
from mongosql.scan.wire import Finder

T = TypeVar("T")

ANALYZE_AFTER = 3  # widenings of one table; one pass on the server then finds all the rest
MAX_ATTEMPTS = 50


def attempt(
    context: Context,
    prepared: Prepared,
    parameters: Mapping[str, Any],
    execution: Execution,
    finish: Callable[[Run, Plan, Heading], T],
) -> T:
    """Bind, plan and run, and start again whenever the data proves a schema or a plan wrong."""
    planned = compute = True
    widenings: Counter[str] = Counter()
    for number in itertools.count(1):
        run = Run(context, prepared, parameters, execution.control, number < MAX_ATTEMPTS)
        execution.on_close(run.close)
        try:
            heading = run.bind()
            return finish(run, run.plan(planned, compute), heading)
        except Widened as widened:
            table = widened.table
            widenings[table.namespace] += 1
            run.close()
            if widenings[table.namespace] == ANALYZE_AFTER and (
                known := context.catalog.learned(table)
            ):
                known.analyze(context.catalog.channel(table, execution.control))
        except Fault:
            context.catalog.server.forget()  # An index may be gone.
            compute = False
        except Unplannable as reason:
            log.warning("A query runs over full scans, since its plan failed: %s", reason)
            planned = False
        run.close()
    raise AssertionError


def select(
    context: Context, prepared: Prepared, parameters: Mapping[str, Any], execution: Execution
) -> Result:
    def finish(run: Run, plan: Plan, heading: Heading) -> Result:
        schema, batches = run.open(plan, heading)
        batches = _noting(batches, run, execution)
        held, size = [], 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.get_total_buffer_size()) > context.options.buffer_size:
                run.misfits.may_restart = False
                result = Result(heading, schema, held)
                result.continue_with(execution, batches)
                return result
        count, query = sum(map(len, held)), prepared.query(run.tables) if plan.repeatable else None
        if query and count <= Finder.MOST:
            prepared.lookup = Lookup.of(context, query, run.tables, plan, heading)
        return Result(heading, schema, held, count)

    return attempt(context, prepared, parameters, execution, finish)


def _noting(
    batches: Iterator[pa.RecordBatch], run: Run, execution: Execution
) -> Iterator[pa.RecordBatch]:
    yield from (batch for batch in batches if batch.num_rows)
    execution.notices += run.misfits.notices()
