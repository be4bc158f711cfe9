"""A query from its text to its result."""

import contextlib
import functools
import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import duckdb
import pyarrow as pa
from pymongo.errors import DocumentTooLarge

from mongosql.engine.call import Call
from mongosql.engine.confinement import check_functions
from mongosql.engine.context import Context
from mongosql.engine.following import follow
from mongosql.engine.lookup import Lookup
from mongosql.engine.misfits import Widened
from mongosql.engine.prepared import Prepared
from mongosql.engine.reading import Fault
from mongosql.engine.result import Heading, Result, Row
from mongosql.engine.retyping import Retyped, Retyping
from mongosql.engine.rows import Rows
from mongosql.engine.run import Given, Run, Unplannable, log
from mongosql.engine.spill import collect
from mongosql.engine.statements import Statement
from mongosql.engine.translate import translate
from mongosql.engine.workspace import Frame
from mongosql.errors import NotSupportedError, ProgrammingError, ScanLost
from mongosql.inference.shape import Learning
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.uses import Use
from mongosql.scan.finder import Finder
from mongosql.schema import Place, Table
from mongosql.sqltext import quote

T = TypeVar("T")

ANALYZE_AFTER = 3  # widenings of one table, if the attempts have read a tenth of it
ANALYZE_AT_LAST = 20
MAX_ATTEMPTS = 50
CHUNK_BYTES = 32 * 2**20
MAX_LOSSES = 5  # of scans that could not be resumed


def prepare(context: Context, statement: Statement) -> Prepared:
    if known := context.queries.get(statement.sql):
        return known
    if statement.locks_rows:
        raise NotSupportedError(
            "MongoDB cannot lock the rows that a query reads, as FOR UPDATE asks. Run the query"
            " after BEGIN, or at the isolation level SNAPSHOT: a later write of a row that someone"
            " else has changed then fails."
        )
    with context.duck.cursor() as cursor:
        parsed = cursor.extract_statements(statement.sql)
    if len(parsed) != 1:
        raise ProgrammingError("The text is not one statement.")
    # A PIVOT is several statements to DuckDB, whatever it is part of.
    opening = statement.words().sees("SELECT", "WITH", "FROM", "PIVOT", "PIVOT_WIDER", "(")
    kind = parsed[0].type
    if kind != duckdb.StatementType.SELECT and not (kind == duckdb.StatementType.MULTI and opening):
        raise NotSupportedError(f"The driver does not run this {kind.name} statement.")
    if context.options._served is not None:
        check_functions(context.duck, statement.sql)
    prepared = Prepared(statement)
    with contextlib.suppress(ValueError):  # It is larger than the whole cache.
        context.queries[statement.sql] = prepared
    return prepared


def attempt(
    call: Call,
    prepared: Prepared,
    finish: Callable[[Run, Plan, Heading], T],
    given: Given | None = None,
    planned: bool = True,
) -> T:
    """Bind, plan and run. Start again if a schema or a plan proves wrong, or a scan is lost."""
    compute, losses, retyping = True, 0, Retyping()
    widenings: Counter[Place] = Counter()
    wasted = 0  # documents read by attempts that were given up
    for number in itertools.count(1):
        run = Run(call, prepared, given or {}, retyping, number < MAX_ATTEMPTS)
        call.execution.on_close(run.close)
        try:
            with _blaming_strays(run, retyping):
                heading = run.bind()
                outcome = finish(run, run.plan(planned, compute), heading)
            for notice in (*retyping.notices(), *run.mixed.ordering_notices()):
                call.execution.notify(notice)
            return outcome
        except Widened as widened:
            run.close()
            table, wasted = widened.table, wasted + run.scans.progress()[0]
            widenings[table.place] += 1
            if _is_worth_analyzing(call, table, widenings[table.place], wasted):
                widenings[table.place] = -MAX_ATTEMPTS
                _analyze(call, table)
        except Retyped:
            pass
        except Fault:
            call.catalog.names.servers[""].forget()  # An index may be gone.
            compute = False
        except ScanLost:
            call.catalog.names.servers[""].forget()  # So may the collection.
            if (losses := losses + 1) >= MAX_LOSSES:
                raise
        except DocumentTooLarge:  # The filter holds more values than a command can.
            if not planned:
                raise
            planned = False
        except Unplannable as reason:
            log.warning("A query runs over full scans, since its plan failed: %s", reason)
            planned = False
        run.close()
    raise AssertionError


@contextlib.contextmanager
def _blaming_strays(run: Run, retyping: Retyping) -> Iterator[None]:
    """DuckDB's error may be that of a column read as text, or of one that has yet to be."""
    try:
        yield
    except (duckdb.BinderException, duckdb.ConversionException) as error:
        retyping.give_up_types(error, str(translate(error)))
        if run.misfits.may_restart and run.misfits.retype(run.mixed.sought_strays(), Use.TEXT):
            raise Retyped from error
        if hint := run.mixed.hint():
            failure = translate(error)
            raise type(failure)(f"{failure} {hint}") from error
        raise


def _is_worth_analyzing(call: Call, table: Table, widenings: int, wasted: int) -> bool:
    """Whether one pass on the server, which finds all the rest, costs less than more attempts."""
    if widenings < ANALYZE_AFTER or table.place.start:
        return False
    place = table.place
    statistics = call.catalog.server(place).statistics(
        place.database, place.collection, table.stored
    )
    return widenings >= ANALYZE_AT_LAST or wasted * 10 >= statistics.documents


def _analyze(call: Call, table: Table) -> None:
    if learned := call.catalog.learned(table):
        learned.analyze(call.catalog.channel(table.place, call.control, aside=True), Learning.WIDEN)


def _learn_exactly(call: Call, run: Run, exact: set[Place]) -> None:
    """Before a result streams, and so can no longer start again. `exact` has the tables done."""
    for table in run.tables.values():
        if table.place not in exact and not table.place.start:
            exact.add(table.place)
            _analyze(call, table)
    for table in run.tables.values():
        if (learned := call.catalog.learned(table)) and learned.row != table.inferred:
            raise Widened(table)


def select(call: Call, prepared: Prepared) -> Result:
    context = call.context
    if call.catalog.transaction.shared:  # Its cursors would not outlast a commit.
        return gather(call, prepared).result()

    exact: set[Place] = set()

    def finish(run: Run, plan: Plan, heading: Heading) -> Result:
        if context.options._served is None and any(t.place.start for t in run.tables.values()):
            return follow(call, prepared, run, plan, heading)
        run.scans.streams = not (run.query and run.query.holds_back)
        schema, batches = _open(run, plan, heading)
        held, size = [], 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.get_total_buffer_size()) > context.options.buffer_size:
                if context.copies_results:
                    _learn_exactly(call, run, exact)
                if any(map(run.misfits.would_retype, run.mixed.known_strays())):
                    # Its types are not settled until it has met that value or ended.
                    rest = itertools.chain(held, batches)
                    return Gathered(heading, collect(rest, schema, context.duck.folder)).result()
                run.misfits.end_restarts()
                result = Result(heading, schema, held)
                result.continue_with(call.execution, batches)
                return result
        count = sum(map(len, held))
        if plan.repeatable and run.query and count <= Finder.MOST:
            lookup = Lookup.of(context, run.query, run.tables, plan, heading)
            prepared.lookup = lookup.run if lookup else None
        return Result(heading, schema, held, count)

    return attempt(call, prepared, finish)


class Gathered(NamedTuple):
    """A whole result."""

    heading: Heading
    table: pa.Table

    def result(self) -> Result:
        batches = [batch for batch in self.table.to_batches() if batch.num_rows]
        return Result(self.heading, self.table.schema, batches, self.table.num_rows)

    def select(self, positions: Sequence[int]) -> "Gathered":
        names, types = self.heading.names, self.heading.types
        heading = Heading([names[at] for at in positions], [types[at] for at in positions])
        return Gathered(heading, self.table.select(positions))

    def chunks(self, context: Context, size: int) -> Iterator[list[Row]]:
        """Of `size` rows, or fewer if they are large."""
        rows = Rows(self.result(), self.heading, context)
        size = min(size, CHUNK_BYTES * len(self.table) // (self.table.nbytes + 1) + 1)
        while chunk := rows.take(size):
            yield chunk

    def frame(self, names: list[str] | None = None) -> Frame:
        """With its SQL types, and the names c0, c1 and so on unless others are given."""
        numbered = [f"c{number}" for number in range(len(self.heading.types))]
        columns = zip(numbered, self.heading.types, names or numbered, strict=True)
        casts = ", ".join(f"{column}::{type} AS {quote(name)}" for column, type, name in columns)
        return Frame(self.table.rename_columns(numbered), casts)


def gather(call: Call, query: Prepared | str, given: Given | None = None) -> Gathered:
    prepared = prepare(call.context, Statement.of(query)) if isinstance(query, str) else query
    return attempt(call, prepared, functools.partial(gathered, call), given)


def gathered(call: Call, run: Run, plan: Plan, heading: Heading) -> Gathered:
    schema, batches = _open(run, plan, heading)
    table = collect(batches, schema, call.context.duck.folder)
    run.close()
    return Gathered(heading, table)


def _open(run: Run, plan: Plan, heading: Heading) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    schema, batches = run.open(plan, heading)

    def noting() -> Iterator[pa.RecordBatch]:
        yield from (batch for batch in batches if batch.num_rows)
        run.misfits.finish()

    return schema, noting()
