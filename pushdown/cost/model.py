"""The cost model: seconds for a read, from documents examined, documents sent and bytes."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mongosql.capabilities import features_of
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.unused_members import unused_members
from mongosql.pushdown.mql.elements import ELEM_MATCH, unwrapped, wrapped
from mongosql.pushdown.mql.match import NEVER
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.pushdown.statistics import (
    Document,
    IndexInfo,
    NetworkLink,
    PipelineTrial,
    StatisticsProvider,
)
from mongosql.schema import Table, Type

# The server's seconds per document. Only their proportions to each other and to the link matter.
EXAMINE = 0.5e-6  # in a scan of the collection
FETCH = 4e-6  # through an index
SEND = 0.3e-6
IN_ORDER = 1.2e-6  # in addition to EXAMINE, in a range of `_id`
REWRITE = 0.4e-6  # to remove members from a document inside it, or from one element of an array
EVALUATE = 0.5e-6  # at least, to group it or to compute an expression of it or of one element
COMPRESS = 2e-9  # per byte
LEAST_WORK = 0.04  # seconds that are worth another cursor
KEY = 2e-6  # per key of an $in
NATIVE = 2e-8  # for DuckDB to read a row of a frame or a file
SMALL = 5_000  # With fewer documents, no choice is worth a measurement.
SMALL_COLLECTION = 300  # With so few documents, a scan does not wait for join keys.
FAST_LINK = NetworkLink(0, 1e9)
DISTANT_SPEED = 25e6  # bytes a second, until it is measured
MAX_REMOVED = 50  # members of one field
FIRST_BATCH = 2_000  # documents
BATCH = 50_000  # documents for each round trip
# Documents in a trial. A short one overrates the cost of many groups, so a close call gets another.
TRIALS = (6_000, 40_000)

BOUNDS = {"$eq", "$in", "$lt", "$lte", "$gt", "$gte"}


class ReadEstimate(NamedTuple):
    """The estimated time and selectivity of one scan."""

    seconds: float
    selectivity: float  # The fraction of the collection that passes the filter.
    examined: float = 1  # The fraction that is looked at, which is less if an index serves.


def byte_seconds(link: NetworkLink, sample: DocumentSample) -> float:
    """Seconds to send one byte of such documents."""
    if not link.is_compressed:
        return 1 / link.speed
    return COMPRESS + sample.compression / link.speed


class CostModel:
    """Estimates selectivities and read times for one collection."""

    def __init__(self, stats: StatisticsProvider, table: Table) -> None:
        self._stats = stats
        self._table = table
        self.documents, self.indexes = stats.statistics(table)

    def selectivity(self, filter: Document, unbiased: bool = False) -> float:
        if filter in ({}, NEVER.filter):
            return float(not filter)
        return self._stats.sample(self._table, unbiased).selectivity(filter)

    def indexes_on(self, key: str) -> list[IndexInfo]:
        return [i for i in self.indexes or () if i.keys[0] == key or i.keys[0].endswith("$**")]

    def index_selectivities(
        self, filter: Document, unbiased: bool = False
    ) -> dict[IndexInfo, float]:
        """Returns the fraction of the collection that each index selects for the filter."""
        found = {
            index: self.selectivity(bounds, unbiased)
            for index, bounds in self._index_bounds(filter)
        }
        for key, tests in filter.items():
            if key[0] != "$" and ELEM_MATCH in tests:
                for index, bounds in self._index_bounds(unwrapped(key, tests[ELEM_MATCH])):
                    found[index] = self.selectivity(wrapped(key, bounds).filter, unbiased)
        return found

    def _index_bounds(self, filter: Document) -> Iterator[tuple[IndexInfo, Document]]:
        """Each index that can serve the filter, with the tests that it applies."""
        bounds = {
            key: kept
            for key, tests in filter.items()
            if not key.startswith("$")
            and (kept := {name: tests[name] for name in tests.keys() & BOUNDS})
        }
        for key in bounds:
            for index in self.indexes_on(key):
                yield index, {k: bounds[k] for k in (key, *index.keys) if k in bounds}

    def index_selectivity(self, filter: Document, unbiased: bool = False) -> float | None:
        """Returns the selectivity of the best index, or of one index per branch of an `$or`."""
        selectivities = list(self.index_selectivities(filter, unbiased).values())
        selectivities += [
            s for part in filter.get("$and", ()) if (s := self.index_selectivity(part, unbiased))
        ]
        branches = [self.index_selectivity(part, unbiased) for part in filter.get("$or", ())]
        if branches and None not in branches:
            selectivities.append(sum(selectivity or 0 for selectivity in branches))
        return min(selectivities, default=None)

    def send_seconds(self, row: Type, documents: float) -> float:
        """Seconds to send each of so many documents with the fields of `row`."""
        sample = self._stats.sample(self._table)
        size = sample.bytes(field.path for field in row.fields)
        link = self._stats.link(self._table, measures=documents > SMALL)
        saved = self.removal(row, link)[1] if documents > SMALL else 0
        return SEND + size * byte_seconds(link, sample) - saved + link.round_trip / BATCH

    def removal(
        self, row: Type, link: NetworkLink | None = None, at_any_cost: bool = False
    ) -> tuple[list[str], float]:
        """The unused members that take longer to send than to remove, and the seconds saved."""
        paths = list(unused_members(row, self._table.row))
        link = link or self._stats.link(self._table, measures=False)
        chosen: list[tuple[str, ...]] = []
        saved = 0.0
        for key in dict.fromkeys(path[0] for path in paths):
            sample = self._stats.sample(self._table)
            sizes = {path: sample.bytes([path]) for path in paths if path[0] == key}
            largest = sorted(sizes, key=sizes.__getitem__, reverse=True)[:MAX_REMOVED]
            gain = sum(sizes[path] for path in largest) * byte_seconds(link, sample)
            gain -= REWRITE * max(sample.elements_each(key), 1)
            if gain > 0 or at_any_cost:
                chosen += largest
                saved += gain
        # MongoDB refuses a path beside its own prefix, as flattened columns may give them.
        outermost = (p for p in chosen if not any(p[:n] in chosen for n in range(len(p))))
        return list(map(".".join, outermost)), saved

    @property
    def is_far(self) -> bool:
        return self.round_trip > 0

    @property
    def round_trip(self) -> float:
        if not self._table.traits.runs_pipelines:
            return 0
        return self._stats.link(self._table, measures=False).round_trip

    def read(
        self, row: Type, selectivity: float, index_selectivity: float | None, keys: int = 0
    ) -> ReadEstimate:
        if not (traits := self._table.traits).runs_pipelines:
            is_local = traits.is_native or traits.is_cached
            return ReadEstimate(self.documents * (NATIVE if is_local else EXAMINE), selectivity)
        finding = min(EXAMINE, FETCH * (1 if index_selectivity is None else index_selectivity))
        # It decides no order of scans how fast the link is, so that is not measured.
        seconds = self.documents * (finding + selectivity * self.send_seconds(row, 0)) + keys * KEY
        return ReadEstimate(seconds, selectivity, finding / FETCH if finding < EXAMINE else 1)

    def estimate(self, row: Type, filter: Document, keys: int = 0) -> ReadEstimate:
        return self.read(row, self.selectivity(filter), self.index_selectivity(filter), keys)

    def may_gain_by_computing(self, row: Type, passing: float) -> bool:
        """False if the documents are sent sooner than MongoDB could do any work on them."""
        return self.send_seconds(row, passing) > EVALUATE

    def cursors_for(self, work: float, filter: Document) -> int:
        """On how many ranges at once the server should do so much work on each document."""
        seconds = self.documents * (EXAMINE + self.selectivity(filter) * max(work - EXAMINE, 0))
        count = min(self._stats.cores(self._table, is_shared=False), int(seconds / LEAST_WORK))
        return count if seconds + self.documents * IN_ORDER < 0.9 * seconds * count else 1

    def weigh(self, row: Type, passing: float, stages: Sequence[Document], cursors: int) -> float:
        """The server's seconds per document for stages that so many documents reach.

        It raises Unpushable if they cost more than sending their input would, even on so many
        cursors. Few documents are not worth a measurement, and count as free.
        """
        if passing <= SMALL:
            return 0
        send_seconds = self.send_seconds(row, passing)
        is_sample = features_of(stages) & {"$sample", "$sampleRate"}
        if not (is_sample or self.may_gain_by_computing(row, passing)):
            raise Unpushable(f"sending a document takes only {send_seconds * 1e6:.1f} µs")
        plain = EXAMINE + send_seconds
        for size in TRIALS:
            trial = self._stats.trial(self._table, stages, min(size, self.documents))
            work = trial.seconds / trial.documents
            pushed = min(work, (work + IN_ORDER) / cursors)
            pushed += _output(trial, passing) / passing * send_seconds
            if pushed <= plain:
                return work
            if pushed > 2.5 * plain or passing < 3 * TRIALS[-1]:
                break
        raise Unpushable(
            f"MongoDB would take {pushed * 1e6:.1f} µs a document,"
            f" and sending one takes {plain * 1e6:.1f} µs"
        )


def _output(trial: PipelineTrial, documents: float) -> float:
    """How many documents the stages will give. Groups grow more slowly than their input."""
    if trial.output >= 1.9 * trial.output_of_half:
        return trial.output * documents / trial.documents
    # Among g equally likely groups n documents find g(1 - exp(-n/g)), which the two counts solve.
    unseen = max(trial.output / trial.output_of_half - 1, 0)
    return (
        trial.output_of_half
        * (1 - math.pow(unseen, 2 * documents / trial.documents))
        / (1 - unseen)
    )
