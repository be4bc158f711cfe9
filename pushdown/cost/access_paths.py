"""Chooses a scan's filters, index hint and readers, once its runtime filters are known."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mongosql.capabilities import INDEXED_EXPR, TABLE_SCANS
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.cost import model
from mongosql.pushdown.cost.index_ranges import IndexRanges, divide_index_range
from mongosql.pushdown.cost.model import CostModel
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.pushdown.mql.filter_translator import FilterTranslator
from mongosql.pushdown.mql.match import Match, all_of, any_of
from mongosql.pushdown.plan import RuntimeFilter, Scan, TableReference
from mongosql.pushdown.statistics import Document, FoldedConstants, Mode, StatisticsProvider

MAX_KEYS = 200_000  # With more join keys than this, only their range is sent.
FEW_KEYS = 100  # So few are sent to an index without an estimate.
BATCH_BYTES = 2**21  # The size of one $in list. A command may hold 16 MB.
SECONDS_PER_READER = 0.25
MAX_READERS = 8


@dataclass(frozen=True)
class JoinKeys:
    """The distinct values of a runtime filter's source, or only their minimum and maximum."""

    values: FoldedConstants
    whole: bool


@dataclass(frozen=True)
class AccessPath:
    """How one scan is sent to MongoDB: its filters, command options and number of readers."""

    filters: tuple[Document, ...]  # One for each cursor. No document passes more than one.
    options: Mapping[str, Any] = field(default_factory=dict)
    readers: int = 1
    notes: tuple[str, ...] = ()
    resumable: bool = False  # After a failure it must resume, since rows were already returned.
    batch_bytes: int | None = None  # Set if the scan may wait for the caller, with batches in hand.
    # One for each reader. Without them, the scan divides by `_id`.
    ranges: IndexRanges | None = None


def choose_access(
    scan: Scan,
    keys: Mapping[RuntimeFilter, JoinKeys],
    stats: StatisticsProvider,
    mode: Mode,
    readers: int | None,
) -> AccessPath:
    filters, notes = [any_of(Match(r.match) for r in scan.references).filter], list[str]()
    if keys:
        choices = [_narrowed(scan, r, keys, stats, mode, notes) for r in scan.references]
        filters = choices[0] if len(choices) == 1 else [any_of(Match(c[0]) for c in choices).filter]
    whole = scan.table.stored and not scan.table.within
    if not (scan.divisible and whole) or (mode == "off" and not readers):
        return AccessPath(tuple(filters), scan.options, notes=tuple(notes))
    costs = CostModel(stats, scan.table)
    if costs.documents <= model.SMALL and not readers:
        return AccessPath(tuple(filters), scan.options, notes=tuple(notes))
    options, server = dict(scan.options), stats.capabilities(scan.table)
    selectivity = costs.index_selectivity(filters[0])
    may_divide, unindexed = bool(selectivity and not (readers or keys or server.throttles)), []
    scans_all = selectivity is None and (costs.indexes is not None or not filters[0])
    if selectivity is not None and _is_unselective(costs, filters[0], selectivity):
        # MongoDB takes any index that fits, though a fetch costs several times a step of a scan.
        scans_all = len(filters) == 1 and all(map(server.has, ("hint", "$natural", TABLE_SCANS)))
        if scans_all:
            options["hint"] = {"$natural": 1}
            unindexed.append(
                f"an index would lead to {selectivity:.0%} of the documents, so none is used"
            )
    elif server.has("hint") and (index := _clearly_best(costs, filters[0])):
        options["hint"] = index
    if len(filters) > 1 or scan.table.collated or not (scans_all or may_divide):
        return AccessPath(tuple(filters), options, 1, (*notes, *unindexed))
    wanted = int(costs.documents * (model.EXAMINE + model.SEND) / SECONDS_PER_READER)
    most = MAX_READERS if server.has(INDEXED_EXPR) and not server.throttles else 1
    count = readers or max(min(wanted, stats.cores(scan.table), most), 1)
    if scan.work and not readers:
        count = max(count, min(costs.cursors_for(scan.work, filters[0]), most))
    if may_divide and (ranges := divide_index_range(stats, scan, filters[0], count)):
        notes.append(f"the readers divide the range of the index on {ranges.key}")
        return AccessPath(
            tuple(filters), scan.options, len(ranges.parts), tuple(notes), ranges=ranges
        )
    return AccessPath(tuple(filters), options, count if scans_all else 1, (*notes, *unindexed))


def exceeds_buffer(
    scan: Scan, access: AccessPath, stats: StatisticsProvider, buffer_size: int
) -> bool:
    """Whether an unordered scan of stored documents is expected to exceed the buffer."""
    if scan.staged or scan.top_n or not (scan.divisible and scan.table.stored):
        return False
    costs = CostModel(stats, scan.table)
    if costs.documents <= model.SMALL < buffer_size // 1000:  # Not worth a sample.
        return False
    size = stats.sample(scan.table).bytes(field.path for field in scan.row.fields)
    return costs.documents * sum(map(costs.selectivity, access.filters)) * size >= buffer_size


def _is_unselective(costs: CostModel, filter: Document, selectivity: float) -> bool:
    def too_many(selectivity: float | None) -> bool:
        return selectivity is not None and selectivity * model.FETCH > model.EXAMINE

    plain = all(index.ordered for index in costs.indexes or ())
    return (
        plain and too_many(selectivity) and too_many(costs.index_selectivity(filter, unbiased=True))
    )


def _clearly_best(costs: CostModel, filter: Document) -> str | None:
    """Returns the index to hint, if one is much more selective than the others.

    MongoDB chooses an index by a short trial, in which a long $in often loses to a range.
    """
    selectivities = costs.index_selectivities(filter)
    ranked = sorted(selectivities, key=selectivities.__getitem__)
    if (
        len(ranked) < 2
        or not ranked[0].ordered
        or len(filter.get(ranked[0].keys[0], {}).get("$in", ())) < 100
    ):
        return None
    return ranked[0].name if selectivities[ranked[0]] * 2 < selectivities[ranked[1]] else None


def _narrowed(
    scan: Scan,
    reference: TableReference,
    keys: Mapping[RuntimeFilter, JoinKeys],
    stats: StatisticsProvider,
    mode: Mode,
    notes: list[str],
) -> list[Document]:
    costs = CostModel(stats, scan.table)
    conditions = FilterTranslator(
        reference.number, scan.table, ConstantFolder({}, stats.evaluate), scan.collated
    )
    matches, sent = [Match(reference.match)], 0
    known = [join for join in reference.runtime_filters if join in keys]
    for join in sorted(known, key=lambda join: len(keys[join].values.values)):
        may_divide = len(matches) == 1 and len(scan.references) == 1 and scan.divisible
        choices = [(matches, 0, "")]
        for parts, count, what in _key_filters(conditions, join, keys[join], may_divide):
            both = [all_of(pair) for pair in itertools.product(matches, parts)]
            choices.append((both, count, f"{what} sent for {'.'.join(join.target.names)}"))

        def seconds(choice: tuple[list[Match], int, str], sent: int = sent) -> float:
            each = costs.estimate(scan.row, choice[0][0].filter, sent).seconds
            return each * len(choice[0]) + choice[1] * model.KEY

        is_few = keys[join].whole and len(keys[join].values.values) <= FEW_KEYS
        is_lookup = is_few and costs.indexes_on(join.target.key)
        matches, count, note = (
            choices[-1] if mode == "max" or is_lookup else min(choices, key=seconds)
        )
        sent += count
        notes += [note] if note else []
    return [match.filter for match in matches]


def _key_filters(
    conditions: FilterTranslator, join: RuntimeFilter, keys: JoinKeys, may_divide: bool
) -> list[tuple[list[Match], int, str]]:
    """Returns the filters that can express the sorted keys, with the most selective last."""
    type, values = keys.values

    def compare(operator: str, values: list[Any]) -> Match:
        return conditions.compare(join.target, operator, FoldedConstants(type, values))

    forms: list[tuple[list[Match], int, str]] = []
    with contextlib.suppress(Unpushable):
        if len(values) > 1:
            ends = compare(">=", values[:1]), compare("<=", values[-1:])
            forms.append(([all_of(ends)], 0, "a range"))
    size = sum(len(value) * 4 + 32 if isinstance(value, str) else 32 for value in values)
    step = -(-len(values) // (size // BATCH_BYTES + 1)) or 1
    try:
        parts = [compare("in", values[at : at + step]) for at in range(0, len(values) or 1, step)]
    except Unpushable:
        return forms
    apart = may_divide and not (
        join.target.may_reach_others or any(part.why_inexact for part in parts)
    )
    if keys.whole and (len(parts) == 1 or apart):
        noun = "key" if len(values) == 1 else "keys"
        forms.append((parts, len(values), f"{len(values):,} {noun}"))
    return forms
