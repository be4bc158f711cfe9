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

from mongosql.engine.confinement import check_functions
from mongosql.engine.context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.duckdb.spill import collect
from mongosql.engine.error_translation import translate
from mongosql.engine.lookup import PointLookup
from mongosql.engine.mismatches.handler import SchemaWidened
from mongosql.engine.mismatches.type_overrides import ColumnRetyped, TypeOverrides
from mongosql.engine.prepare.parsed_query import ParsedQuery
from mongosql.engine.prepare.statements import Statement
from mongosql.engine.results.result import Result, ResultSchema, Row
from mongosql.engine.results.row_reader import RowReader
from mongosql.engine.run import Given, Run, Unplannable, log
from mongosql.engine.sources.mongo_scan import PushdownFailed
from mongosql.engine.state import SessionState
from mongosql.engine.stream_query import follow
from mongosql.errors import NotSupportedError, ProgrammingError, ScanLost
from mongosql.inference.shape import LearningMode
from mongosql.pushdown.analysis.column_uses import ColumnUse
from mongosql.pushdown.plan import Plan
from mongosql.scan.find_command import FindCommand
from mongosql.schema import Table, TableSource
from mongosql.sqltext import quote

T = TypeVar("T")

ANALYZE_AFTER = 3  # widenings of one table, if the attempts have read a tenth of it
ANALYZE_AT_LAST = 20
MAX_ATTEMPTS = 50
CHUNK_BYTES = 32 * 2**20
MAX_LOSSES = 5  # of scans that could not be resumed


def parse_query(session: SessionState, statement: Statement) -> ParsedQuery:
    if known := session.queries.get(statement.sql):
        return known
    if statement.locks_rows:
        raise NotSupportedError(
            "MongoDB cannot lock the rows that a query reads, as FOR UPDATE asks. Run the query"
            " after BEGIN, or at the isolation level SNAPSHOT: a later write of a row that someone"
            " else has changed then fails."
        )
    with session.duck.cursor() as cursor:
        parsed = cursor.extract_statements(statement.sql)
    if len(parsed) != 1:
        raise ProgrammingError("The text is not one statement.")
    # A PIVOT is several statements to DuckDB, whatever it is part of.
    opening = statement.words().sees("SELECT", "WITH", "FROM", "PIVOT", "PIVOT_WIDER", "(")
    kind = parsed[0].type
    if kind != duckdb.StatementType.SELECT and not (kind == duckdb.StatementType.MULTI and opening):
        raise NotSupportedError(f"The driver does not run this {kind.name} statement.")
    if session.options._served is not None:
        check_functions(session.duck, statement.sql)
    prepared = ParsedQuery(statement)
    with contextlib.suppress(ValueError):  # It is larger than the whole cache.
        session.queries[statement.sql] = prepared
    return prepared


def run_query(
    context: StatementContext,
    prepared: ParsedQuery,
    finish: Callable[[Run, Plan, ResultSchema], T],
    given: Given | None = None,
    planned: bool = True,
) -> T:
    """Bind, plan and run. Start again if a schema or a plan proves wrong, or a scan is lost."""
    compute, losses, retyping = True, 0, TypeOverrides()
    widenings: Counter[TableSource] = Counter()
    wasted = 0  # documents read by attempts that were given up
    for number in itertools.count(1):
        run = Run(context, prepared, given or {}, retyping, number < MAX_ATTEMPTS)
        context.execution.on_close(run.close)
        try:
            with _blaming_strays(run, retyping):
                result_schema = run.bind()
                outcome = finish(run, run.plan(planned, compute), result_schema)
            for notice in (*retyping.notices(), *run.mixed.ordering_notices()):
                context.execution.notify(notice)
            return outcome
        except SchemaWidened as widened:
            run.close()
            table, wasted = widened.table, wasted + run.scans.progress()[0]
            widenings[table.source] += 1
            if _is_worth_analyzing(context, table, widenings[table.source], wasted):
                widenings[table.source] = -MAX_ATTEMPTS
                _analyze(context, table)
        except ColumnRetyped:
            pass
        except PushdownFailed:
            context.catalog.names.servers[""].forget()  # An index may be gone.
            compute = False
        except ScanLost:
            context.catalog.names.servers[""].forget()  # So may the collection.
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
def _blaming_strays(run: Run, retyping: TypeOverrides) -> Iterator[None]:
    """DuckDB's error may be that of a column read as text, or of one that has yet to be."""
    try:
        yield
    except (duckdb.BinderException, duckdb.ConversionException) as error:
        retyping.give_up_types(error, str(translate(error)))
        if run.mismatches.may_restart and run.mismatches.retype(
            run.mixed.sought_strays(), ColumnUse.TEXT
        ):
            raise ColumnRetyped from error
        if hint := run.mixed.hint():
            failure = translate(error)
            raise type(failure)(f"{failure} {hint}") from error
        raise


def _is_worth_analyzing(
    context: StatementContext, table: Table, widenings: int, wasted: int
) -> bool:
    """Whether one pass on the server, which finds all the rest, costs less than more attempts."""
    if widenings < ANALYZE_AFTER or table.source.start:
        return False
    source = table.source
    statistics = context.catalog.server(source).statistics(
        source.database, source.collection, table.stored
    )
    return widenings >= ANALYZE_AT_LAST or wasted * 10 >= statistics.documents


def _analyze(context: StatementContext, table: Table) -> None:
    if inferred_schema := context.catalog.inferred_schema(table):
        inferred_schema.analyze(
            context.catalog.channel(table.source, context.cancel_scope, aside=True),
            LearningMode.WIDEN,
        )


def _learn_exactly(context: StatementContext, run: Run, exact: set[TableSource]) -> None:
    """Before a result streams, and so can no longer start again. `exact` has the tables done."""
    for table in run.tables.values():
        if table.source not in exact and not table.source.start:
            exact.add(table.source)
            _analyze(context, table)
    for table in run.tables.values():
        if (
            inferred_schema := context.catalog.inferred_schema(table)
        ) and inferred_schema.row != table.inferred:
            raise SchemaWidened(table)


def select(context: StatementContext, prepared: ParsedQuery) -> Result:
    session = context.session
    if context.catalog.transaction.shared:  # Its cursors would not outlast a commit.
        return materialize(context, prepared).result()

    exact: set[TableSource] = set()

    def finish(run: Run, plan: Plan, result_schema: ResultSchema) -> Result:
        if session.options._served is None and any(t.source.start for t in run.tables.values()):
            return follow(context, prepared, run, plan, result_schema)
        run.scans.streams = not (run.query and run.query.is_blocking)
        schema, batches = _open(run, plan, result_schema)
        held, size = [], 0
        for batch in batches:
            held.append(batch)
            if (size := size + batch.get_total_buffer_size()) > session.options.buffer_size:
                if session.copies_results:
                    _learn_exactly(context, run, exact)
                if any(map(run.mismatches.would_retype, run.mixed.known_strays())):
                    # Its types are not settled until it has met that value or ended.
                    rest = itertools.chain(held, batches)
                    return MaterializedResult(
                        result_schema, collect(rest, schema, session.duck.folder)
                    ).result()
                run.mismatches.end_restarts()
                result = Result(result_schema, schema, held)
                result.continue_with(context.execution, batches)
                return result
        count = sum(map(len, held))
        if plan.repeatable and run.query and count <= FindCommand.MOST:
            lookup = PointLookup.of(session, run.query, run.tables, plan, result_schema)
            prepared.lookup = lookup.run if lookup else None
        return Result(result_schema, schema, held, count)

    return run_query(context, prepared, finish)


class MaterializedResult(NamedTuple):
    """A whole result."""

    result_schema: ResultSchema
    table: pa.Table

    def result(self) -> Result:
        batches = [batch for batch in self.table.to_batches() if batch.num_rows]
        return Result(self.result_schema, self.table.schema, batches, self.table.num_rows)

    def select(self, positions: Sequence[int]) -> "MaterializedResult":
        names, types = self.result_schema.names, self.result_schema.types
        result_schema = ResultSchema(
            [names[at] for at in positions], [types[at] for at in positions]
        )
        return MaterializedResult(result_schema, self.table.select(positions))

    def chunks(self, session: SessionState, size: int) -> Iterator[list[Row]]:
        """Of `size` rows, or fewer if they are large."""
        rows = RowReader(self.result(), self.result_schema, session)
        size = min(size, CHUNK_BYTES * len(self.table) // (self.table.nbytes + 1) + 1)
        while chunk := rows.take(size):
            yield chunk

    def frame(self, names: list[str] | None = None) -> Frame:
        """With its SQL types, and the names c0, c1 and so on unless others are given."""
        numbered = [f"c{number}" for number in range(len(self.result_schema.types))]
        columns = zip(numbered, self.result_schema.types, names or numbered, strict=True)
        casts = ", ".join(f"{column}::{type} AS {quote(name)}" for column, type, name in columns)
        return Frame(self.table.rename_columns(numbered), casts)


def materialize(
    context: StatementContext, query: ParsedQuery | str, given: Given | None = None
) -> MaterializedResult:
    prepared = (
        parse_query(context.session, Statement.of(query)) if isinstance(query, str) else query
    )
    return run_query(context, prepared, functools.partial(gathered, context), given)


def gathered(
    context: StatementContext, run: Run, plan: Plan, result_schema: ResultSchema
) -> MaterializedResult:
    schema, batches = _open(run, plan, result_schema)
    table = collect(batches, schema, context.session.duck.folder)
    run.close()
    return MaterializedResult(result_schema, table)


def _open(
    run: Run, plan: Plan, result_schema: ResultSchema
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    schema, batches = run.open(plan, result_schema)

    def noting() -> Iterator[pa.RecordBatch]:
        yield from (batch for batch in batches if batch.num_rows)
        run.mismatches.finish()

    return schema, noting()
