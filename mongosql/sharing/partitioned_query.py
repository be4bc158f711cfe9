"""Splits a query's largest collection into cells, which are ranges of `_id`.

The cells are fixed once, so that all readers agree on them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import bson

from mongosql import errors
from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.field_check import FieldCheck
from mongosql.engine.execute.query import run_query
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.row_by_row import table_to_split
from mongosql.scan.cursors.partitions import split_points
from mongosql.schema import Range, Steps, Table, Type
from mongosql.sharing.partition import Partition, identity
from mongosql.sql.names import Name

MAX_CELLS = 10_000
KEPT = 10  # An exact schema stays cached for at least this many seconds, until it is pinned.
_LEAST = bson.encode({"at": bson.MinKey()})


class Unsplittable(errors.NotSupportedError):
    """The query cannot be read in parts. The message gives the reason."""

    def __init__(self, reason: object) -> None:
        super().__init__(f"The query cannot be split: {reason}.")


@dataclass(frozen=True)
class PartitionedQuery:
    """The fixed schemas of a query, and the cells of the table that is split."""

    pinned: Pinned
    name: Name  # Of the table that is split.
    identity: str
    points: tuple[bytes, ...] = ()  # Where one cell ends and the next begins.
    now: str = ""  # What the query takes for the current time. Jobs of format 1 lack it.

    @property
    def cells(self) -> int:
        return len(self.points) + 1

    def ends(self, count: int) -> tuple[int, ...]:
        """Groups the cells into up to `count` equal runs, and returns where each run ends."""
        count = min(count, self.cells)
        return tuple(self.cells * number // count for number in range(1, count + 1))

    def partition(self, context: StatementContext, cells: range) -> Partition:
        bounds = (None, *self.points, None)
        within = Range(bounds[cells.start], bounds[cells.stop], len(cells) / self.cells)
        return self._with(context, within, self.pinned)

    def partitions(self, context: StatementContext) -> list[Partition]:
        return [self.partition(context, range(cell, cell + 1)) for cell in range(self.cells)]

    def empty_partition(self, context: StatementContext) -> Partition:
        """Returns a partition with the result's columns and no rows."""
        return self._with(context, Range(_LEAST, _LEAST, 0), replace(self.pinned, moment=None))

    def _with(self, context: StatementContext, within: Range, pinned: Pinned) -> Partition:
        tables = {**pinned.tables, self.name: replace(pinned.tables[self.name], within=within)}
        pinned = replace(pinned, tables=tables)
        return Partition(context.statement.sql, context.parameters, pinned, self.identity, self.now)


def check_count(count: object) -> None:
    if not (isinstance(count, int) and 1 <= count <= MAX_CELLS):
        raise errors.ProgrammingError(
            f"The number of partitions must be from 1 to {MAX_CELLS:,}, not {count!r}."
        )


def examine(context: StatementContext) -> PartitionedQuery:
    """Checks that the query can be split, and returns it as one cell with the current schemas."""

    def execute(executor: Executor) -> PartitionedQuery:
        bound = executor.bound.as_written
        try:
            if not (bound.query and bound.reads_only_mongodb):
                raise Unpushable("it is not a SELECT from collections alone")
            if any(table.source.hidden for table in bound.tables.values()):
                raise Unpushable("its rows depend on the principal who reads them")
            name = table_to_split(bound.query, executor.attempt.stats)
        except Unpushable as reason:
            raise Unsplittable(reason) from None
        source = bound.tables[name].source
        pinned = Pinned(with_fixed_schemas(bound.tables), None)
        return PartitionedQuery(pinned, name, identity(context.session, source))

    return run_query(context, context.statement, execute, planned=False)


def with_fixed_schemas(tables: Mapping[Name, Table]) -> dict[Name, Table]:
    """Marks the schemas as declared, so that no reader widens a column on its own."""

    def closed(steps: Steps, type: Type) -> Type:
        return type.with_decoding(open=frozenset())

    return {
        name: replace(table, row=table.row.changed(closed), inferred=None, identity="")
        for name, table in tables.items()
    }


def learn_exact_schemas(context: StatementContext) -> None:
    """Learns the query's schemas from all documents, since readers cannot widen them later."""

    def execute(executor: Executor) -> None:
        FieldCheck(executor.attempt, executor.bound).finish()  # An analysis only adds fields.
        tables = {table.source: table for table in executor.bound.tables.values()}
        inferences = list(filter(None, map(executor.attempt.inference_of, tables.values())))
        for inference in inferences:
            inference.analyze()
        for inference in inferences:
            inference.schema.keep(KEPT)

    run_query(context, context.statement, execute, planned=False)


def documents(context: StatementContext, partitioned: PartitionedQuery) -> int:
    source = partitioned.pinned.tables[partitioned.name].source
    return context.catalog.server(source).document_count(source)


def divide(context: StatementContext, cells: int, snapshot: bool) -> PartitionedQuery:
    """Splits the query into at most `cells` cells."""
    check_count(cells)
    examine(context)
    learn_exact_schemas(context)
    partitioned = examine(context)
    source = partitioned.pinned.tables[partitioned.name].source
    reader = replace(context.catalog.open_reader(source, context.cancel_scope), shared=None)
    points = split_points(reader, "_id", cells) if cells > 1 else []
    moment = context.catalog.server(source).cluster_time() if snapshot else None
    pinned = replace(partitioned.pinned, moment=moment)
    return replace(partitioned, pinned=pinned, points=tuple(points), now=str(datetime.now(UTC)))
