"""Divides one range of an index among several cursors.

MongoDB runs each cursor on one core. When a filter drops most of the documents that an index leads
to, or a grouping combines them, the client is idle and that core is the limit.
"""

import itertools
from typing import NamedTuple

from mongosql.pushdown.cost import model
from mongosql.pushdown.cost.model import CostModel
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.statistics import Document, StatisticsProvider

SECONDS_PER_PART = 0.1
MAX_PARTS = 8
_RANGE = {"$lt", "$lte", "$gt", "$gte"}


class IndexRanges(NamedTuple):
    """Filters on one indexed field. Each document passes exactly one, whatever the field holds."""

    key: str
    parts: tuple[Document, ...]


def divide_index_range(
    stats: StatisticsProvider, scan: Scan, filter: Document, scan_readers: int
) -> IndexRanges | None:
    """The parts, if they beat both one cursor on the index and so many on the whole collection."""
    table = scan.table
    costs = CostModel(stats, table)
    estimates = costs.index_selectivities(filter)
    index = min(estimates, key=estimates.__getitem__, default=None)
    if not (index and index.ordered and filter.get(key := index.keys[0], {}).keys() & _RANGE):
        return None
    each = model.FETCH + scan.work
    seconds_per_part = model.LEAST_WORK if scan.work else SECONDS_PER_PART
    if costs.documents * estimates[index] * each < 2 * seconds_per_part:
        return None
    sample, bounds = stats.sample(table, unbiased=True), {key: filter[key]}
    reached = sample.selectivity(bounds)
    sends_many = not scan.work and sample.selectivity(filter) > reached / 3
    if sends_many or not filter[key].keys() <= _RANGE:
        return None
    # The cores that would decode a plain scan are free for the server.
    wanted = int(costs.documents * reached * each / seconds_per_part)
    points = sample.quantiles(key, filter[key], min(wanted, 2 * stats.cores(table), MAX_PARTS))
    if not points or reached * model.FETCH / (len(points) + 1) > model.EXAMINE / scan_readers:
        return None
    # Unlike $gte, the negation of $lt also passes values of other types.
    below = [{"$lt": point} for point in points]
    between = ({"$not": low} | high for low, high in itertools.pairwise(below))
    return IndexRanges(
        key, tuple({key: tests} for tests in [below[0], *between, {"$not": below[-1]}])
    )
