"""A query's largest collection as cells: ranges of `_id` that are fixed once, for all readers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import bson

from mongosql import errors
from mongosql.engine.call import Call, Pinned
from mongosql.engine.result import Heading
from mongosql.engine.run import Run
from mongosql.engine.select import attempt, prepare
from mongosql.inference.shape import Learning
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.scopes import Name
from mongosql.pushdown.splitting import table_to_split
from mongosql.pushdown.terms import Unpushable
from mongosql.scan.partitions import split_points
from mongosql.schema import Range, Steps, Table, Type
from mongosql.sharing.partition import Partition, identity

MAX_CELLS = 10_000
KEPT = 10  # seconds at least for an exact schema, in which to pin it
_LEAST = bson.encode({"at": bson.MinKey()})


class Unsplittable(errors.NotSupportedError):
    def __init__(self, reason: object) -> None:
        super().__init__(f"The query cannot be split: {reason}.")


@dataclass(frozen=True)
class Division:
    pinned: Pinned
    name: Name  # Of the table that is split.
    identity: str
    points: tuple[bytes, ...] = ()  # Where one cell ends and the next begins.

    @property
    def cells(self) -> int:
        return len(self.points) + 1

    def ends(self, count: int) -> tuple[int, ...]:
        """Of up to `count` runs of cells, about equally long."""
        count = min(count, self.cells)
        return tuple(self.cells * number // count for number in range(1, count + 1))

    def partition(self, call: Call, cells: range) -> Partition:
        bounds = (None, *self.points, None)
        within = Range(bounds[cells.start], bounds[cells.stop], len(cells) / self.cells)
        return self._with(call, within, self.pinned)

    def partitions(self, call: Call) -> list[Partition]:
        return [self.partition(call, range(cell, cell + 1)) for cell in range(self.cells)]

    def nothing(self, call: Call) -> Partition:
        """It has the result's columns and no rows."""
        return self._with(call, Range(_LEAST, _LEAST, 0), replace(self.pinned, moment=None))

    def _with(self, call: Call, within: Range, pinned: Pinned) -> Partition:
        tables = {**pinned.tables, self.name: replace(pinned.tables[self.name], within=within)}
        pinned = replace(pinned, tables=tables)
        return Partition(call.statement.sql, call.parameters, pinned, self.identity)


def checked_count(count: object) -> int:
    if not (isinstance(count, int) and 1 <= count <= MAX_CELLS):
        raise errors.ProgrammingError(
            f"The number of partitions must be from 1 to {MAX_CELLS:,}, not {count!r}."
        )
    return count


def examine(call: Call) -> Division:
    """In one cell, by the schemas as they are known. It raises if the query is wrong."""

    def finish(run: Run, plan: Plan, heading: Heading) -> Division:
        try:
            if run.reads_others or not (run.query and run.query.self_contained):
                raise Unpushable("it is not a SELECT from collections alone")
            if any(table.place.hidden for table in run.tables.values()):
                raise Unpushable("its rows depend on the principal who reads them")
            name = table_to_split(run.query, run.facts)
        except Unpushable as reason:
            raise Unsplittable(reason) from None
        run.expect_strays()
        place = run.tables[name].place
        return Division(Pinned(fixed(run.tables), None), name, identity(call.context, place))

    return attempt(call, prepare(call.context, call.statement), finish, planned=False)


def fixed(tables: Mapping[Name, Table]) -> dict[Name, Table]:
    """As if mapped by hand, so that no reader widens a column for itself."""

    def closed(steps: Steps, type: Type) -> Type:
        return replace(type, open=frozenset())

    return {
        name: replace(table, row=table.row.changed(closed), inferred=None, identity="")
        for name, table in tables.items()
    }


def learn_exactly(call: Call) -> None:
    """A misfit that a sample has missed would fail the one reader that meets it."""
    catalog = call.catalog

    def finish(run: Run, plan: Plan, heading: Heading) -> None:
        inferred = {t.place: found for t in run.tables.values() if (found := catalog.learned(t))}
        for place, learned in inferred.items():
            learned.analyze(catalog.channel(place, call.control, aside=True), Learning.WIDEN)
        for learned in inferred.values():
            learned.keep(KEPT)

    attempt(call, prepare(call.context, call.statement), finish, planned=False)


def documents(call: Call, division: Division) -> int:
    place = division.pinned.tables[division.name].place
    return call.catalog.server(place).statistics(place.database, place.collection, True).documents


def divide(call: Call, cells: int, snapshot: bool) -> Division:
    """Into at most so many cells."""
    examine(call)
    learn_exactly(call)
    division = examine(call)
    place = division.pinned.tables[division.name].place
    channel = replace(call.catalog.channel(place, call.control), shared=None)
    points = split_points(channel, "_id", cells) if cells > 1 else []
    moment = call.catalog.server(place).cluster_time() if snapshot else None
    return replace(division, pinned=replace(division.pinned, moment=moment), points=tuple(points))


def partitions(call: Call, count: int) -> list[Partition]:
    return divide(call, checked_count(count), call.context.options.snapshot).partitions(call)
