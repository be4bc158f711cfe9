"""Finds the indexes with which a scan would examine far fewer documents. EXPLAIN advises them.

An index has the fields of equalities first, then the field of the sort, and then those of ranges.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mongosql.pushdown.cost import model
from mongosql.pushdown.cost.model import CostModel
from mongosql.pushdown.mql.elements import ELEM_MATCH, unwrapped
from mongosql.pushdown.mql.match import NEVER
from mongosql.pushdown.plan import Plan, RuntimeFilter, Scan, TableReference
from mongosql.pushdown.statistics import Document, StatisticsProvider
from mongosql.schema import Kind, Type, dotted

FEW_DOCUMENTS = 1_000  # A scan that examines no more needs no index.
GAIN = 4  # A new index must be so many times better than the best existing one.
MAX_KEYS = 4
SELECTIVE = model.EXAMINE / model.FETCH  # Above this share, a scan of the collection is faster.


class IndexColumn(NamedTuple):
    """The column, or the member inside one, that reads a key of an index."""

    names: tuple[str, ...]
    type: Type
    array: str  # The key of the innermost array on the way to it, if any.


class IndexAdvice(NamedTuple):
    """An index that a collection lacks."""

    keys: tuple[str, ...]
    serves: str
    examined: float  # The documents that the scan would examine with it.


class _Bound(NamedTuple):
    """A filter's test of one field, which an index can apply."""

    filter: Document
    operators: frozenset[str]

    @property
    def is_range(self) -> bool:
        return not self.operators & {"$eq", "$in"}


def index_column(row: Type, key: str) -> IndexColumn | None:
    """Finds the SQL name of a key in MongoDB's dot notation."""
    for field in row.fields:
        own = dotted(field.path)
        if not own or not f"{key}.".startswith(f"{own}."):
            continue
        is_array = field.type.kind is Kind.LIST
        type = field.type.element if is_array and field.type.element else field.type
        array = own if is_array else ""
        if own == key:
            return IndexColumn((field.name,), type, array)
        if inner := index_column(type, key.removeprefix(f"{own}.")):
            innermost = f"{own}.{inner.array}" if inner.array else array
            return IndexColumn((field.name, *inner.names), inner.type, innermost)
    return None


def advise_indexes(plan: Plan, scan: Scan, stats: StatisticsProvider) -> list[IndexAdvice]:
    table = scan.table
    if not (table.stored and table.traits.runs_pipelines) or stats.capabilities(table).is_encrypted:
        return []
    documents, indexes = stats.statistics(table)
    if indexes is None or documents <= FEW_DOCUMENTS:
        return []
    advisors = (_Advisor(plan, scan, each, stats) for each in scan.references)
    by_keys = {advice.keys: advice for advisor in advisors for advice in advisor.advice()}
    return list(by_keys.values())


class _Advisor:
    """Weighs the possible indexes for one table reference."""

    def __init__(
        self, plan: Plan, scan: Scan, reference: TableReference, stats: StatisticsProvider
    ) -> None:
        self._plan = plan
        self._scan = scan
        self._reference = reference
        self._stats = stats
        self._costs = CostModel(stats, scan.table)
        self._bounds = self._usable_bounds(reference.match)

    def advice(self) -> list[IndexAdvice]:
        if self._reference.match == NEVER.filter:
            return []
        joins = list(self._for_joins())
        candidates = [*self._for_sort(), *self._for_filter(self._bounds), *joins]
        choices = [[each] for each in candidates if not self._exists(each.keys)]
        choices += self._for_alternatives()
        best = min(choices, key=_examined, default=[])
        now = self._examined_now(joins)
        is_selective = _examined(best) < self._costs.documents * SELECTIVE
        if now > FEW_DOCUMENTS and is_selective and _examined(best) * GAIN < now:
            return [each for each in best if not self._exists(each.keys)]
        return []

    def _usable_bounds(self, filter: Document) -> dict[str, _Bound]:
        """One index cannot hold two arrays, nor order strings if it has a collation."""
        usable: dict[str, _Bound] = {}
        arrays: set[str] = set()
        found = sorted(_bounds(filter).items(), key=lambda pair: self._share([pair[1]]))
        for key, bound in found:
            column = index_column(self._scan.table.row, key)
            if not column or (bound.is_range and self._is_collated(column.type)):
                continue
            if column.array and arrays - {column.array}:
                continue
            arrays |= {column.array} - {""}
            usable[key] = bound
        return usable

    def _is_collated(self, type: Type) -> bool:
        return self._scan.table.collated and type.kind is Kind.TEXT

    def _share(self, bounds: Sequence[_Bound]) -> float:
        return self._costs.selectivity({"$and": [b.filter for b in bounds]}) if bounds else 1

    def _documents(self, bounds: dict[str, _Bound], keys: Sequence[str]) -> float:
        """The documents that pass the tests on these keys."""
        return self._costs.documents * self._share([bounds[key] for key in keys if key in bounds])

    def _for_filter(self, bounds: dict[str, _Bound]) -> Iterator[IndexAdvice]:
        ranges = [key for key, bound in bounds.items() if bound.is_range]
        equalities = [key for key in bounds if key not in ranges]
        if keys := (*equalities[: MAX_KEYS - 1], *ranges[:1]):
            yield IndexAdvice(keys, "the filter", self._documents(bounds, keys))

    def _for_alternatives(self) -> Iterator[list[IndexAdvice]]:
        """MongoDB uses indexes for an OR only if each of its sides has one."""
        sides = self._reference.match.get("$or", ())
        found = [each for side in sides for each in self._for_filter(self._usable_bounds(side))]
        if sides and len(found) == len(sides):
            yield found

    def _for_sort(self) -> Iterator[IndexAdvice]:
        if not (order := self._scan.order) or self._is_collated(order.column.type):
            return
        key = order.column.key
        row = self._scan.table.row
        plain = [k for k in self._bounds if (column := index_column(row, k)) and not column.array]
        fixed = [k for k in plain if "$eq" in self._bounds[k].operators and k != key]
        fixed = [] if self._scan.table.collated else fixed[: MAX_KEYS - 2]
        ranges = [k for k in plain if k not in (*fixed, key)][:1]
        serves = "the filter and the sort" if fixed or ranges else "the sort"
        keys = (*fixed, key, *ranges)
        yield IndexAdvice(keys, serves, self._examined_along((*fixed, key), order.rows))

    def _examined_along(self, keys: Sequence[str], rows: int) -> float:
        """The documents read in the order of an index, until so many have passed the filter."""
        within = self._documents(self._bounds, keys)
        passing = self._costs.documents * self._costs.selectivity(self._reference.match)
        return min(within, rows * within / passing)

    def _for_joins(self) -> Iterator[IndexAdvice]:
        for join in self._plan.runtime_filters:
            is_own = join.target.ref == self._reference.number and not self._scan.limit
            if is_own and index_column(self._scan.table.row, join.target.key):
                examined = self._costs.documents * self._joined_share(join)
                yield IndexAdvice((join.target.key,), "the join keys", examined)

    def _joined_share(self, join: RuntimeFilter, seen: frozenset[int] = frozenset()) -> float:
        """The share of the target's documents that have one of the source's keys."""
        scans = {each.number: (scan, each) for scan in self._plan.scans for each in scan.references}
        if join.source.ref not in scans or join.source.ref in seen:
            return 1
        scan, source = scans[join.source.ref]
        target_scan, target = scans[join.target.ref]
        costs = CostModel(self._stats, scan.table)
        seen |= {join.target.ref}
        kept = min(
            costs.selectivity(source.match),
            scan.limit / max(costs.documents, 1) or 1,
            *(self._joined_share(earlier, seen) for earlier in source.runtime_filters),
        )
        if join not in target.runtime_filters:
            return kept
        return min(kept, costs.documents * kept * self._share_of_one_value(target_scan, join))

    def _share_of_one_value(self, scan: Scan, join: RuntimeFilter) -> float:
        """The chance that two documents have the same value in the target's field."""
        values = self._stats.sample(scan.table).values(join.target.key, {})
        pairs = sum(count * (count - 1) for count in Counter(map(repr, values)).values())
        least = 1 / max(self._stats.statistics(scan.table).documents, 1)
        return max(pairs / max(len(values) * (len(values) - 1), 1), least) if values else 1

    def _examined_now(self, joins: Sequence[IndexAdvice]) -> float:
        costs = self._costs
        top_n = self._scan.top_n
        amounts = [costs.documents * (costs.index_selectivity(self._reference.match) or 1)]
        amounts += [join.examined for join in joins if costs.indexes_on(join.keys[0])]
        for key in self._bounds:
            for index in costs.indexes_on(key):
                amounts.append(self._documents(self._bounds, (key, *index.keys)))
        for index in costs.indexes or ():
            if top_n and index.name == top_n.index:
                amounts.append(self._examined_along(index.keys, top_n.rows))
        if self._scan.limit and not self._scan.order:
            amounts.append(self._examined_along((), self._scan.limit))
        return min(amounts)

    def _exists(self, keys: tuple[str, ...]) -> bool:
        return any(index.keys[: len(keys)] == keys for index in self._costs.indexes or ())


def _examined(indexes: Sequence[IndexAdvice]) -> float:
    return sum(each.examined for each in indexes)


def _bounds(filter: Document) -> dict[str, _Bound]:
    """The tests that every passing document meets, by their fields."""
    found: dict[str, _Bound] = {}
    for key, tests in filter.items():
        if key == "$and":
            found.update(itertools.chain.from_iterable(_bounds(part).items() for part in tests))
        elif key == "$or":
            found = _common_bounds([_bounds(side) for side in tests]) | found
        elif key.startswith("$"):
            continue
        elif ELEM_MATCH in tests:
            found |= _bounds(unwrapped(key, tests[ELEM_MATCH]))
        elif operators := frozenset(tests.keys() & model.BOUNDS):
            found[key] = _Bound({key: {name: tests[name] for name in operators}}, operators)
    return found


def _common_bounds(sides: Sequence[dict[str, _Bound]]) -> dict[str, _Bound]:
    """A field that every side of an OR tests has several ranges."""
    common = (key for key in sides[0] if all(key in side for side in sides))
    return {key: _Bound({"$or": [s[key].filter for s in sides]}, frozenset()) for key in common}
