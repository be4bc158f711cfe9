"""How a scan is read, decided once the keys that earlier scans send are known."""

import contextlib
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.cost import model
from mongosql.pushdown.cost.model import CostModel
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.pushdown.mql.filter_translator import FilterTranslator
from mongosql.pushdown.mql.match import Match, all_of, any_of
from mongosql.pushdown.plan import RuntimeFilter, Scan, TableReference
from mongosql.pushdown.planner_state import Mode
from mongosql.pushdown.statistics import Document, FoldedConstants, StatisticsProvider

MAX_KEYS = 200_000  # More are sent as a range.
BATCH_BYTES = 2**21  # of one $in; a command holds 16 MB
SECONDS_A_READER = 0.25
MAX_READERS = 8


@dataclass(frozen=True)
class JoinKeys:
    """The distinct values of a feed's source: all of them, or the least and the greatest."""

    values: FoldedConstants
    whole: bool


@dataclass(frozen=True)
class AccessPath:
    filters: tuple[Document, ...]  # No document passes more than one.
    options: Mapping[str, Any] = field(default_factory=dict)
    readers: int = 1
    notes: tuple[str, ...] = ()
    resumable: bool = False  # Rows may be handed out before it ends, so it cannot just start again.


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
    options = dict(scan.options)
    share = costs.index_share(filters[0])
    scans_all = share is None and (costs.indexes is not None or not filters[0])
    if share is not None and _is_unselective(costs, filters[0], share):
        # MongoDB takes any index that fits, though a fetch costs several times a step of a scan.
        scans_all = len(filters) == 1
        if scans_all:
            options["hint"] = {"$natural": 1}
            notes.append(f"an index would lead to {share:.0%} of the documents, so none is used")
    elif index := _clearly_best(costs, filters[0]):
        options["hint"] = index
    count = 1
    if scans_all and len(filters) == 1 and not scan.table.collated:
        wanted = int(costs.documents * (model.EXAMINE + model.SEND) / SECONDS_A_READER)
        count = readers or max(min(wanted, stats.cores(scan.table), MAX_READERS), 1)
    return AccessPath(tuple(filters), options, count, tuple(notes))


def outgrows(scan: Scan, access: AccessPath, stats: StatisticsProvider, buffer_size: int) -> bool:
    """Whether an unordered scan of stored documents is expected to exceed the buffer."""
    if scan.staged or scan.top_n or not (scan.divisible and scan.table.stored):
        return False
    costs = CostModel(stats, scan.table)
    if costs.documents <= model.SMALL < buffer_size // 1000:  # Not worth a sample.
        return False
    size = stats.sample(scan.table).bytes(field.path for field in scan.row.fields)
    return costs.documents * sum(map(costs.share, access.filters)) * size >= buffer_size


def _is_unselective(costs: CostModel, filter: Document, share: float) -> bool:
    def too_many(share: float | None) -> bool:
        return share is not None and share * model.FETCH > model.EXAMINE

    plain = all(index.ordered for index in costs.indexes or ())
    return plain and too_many(share) and too_many(costs.index_share(filter, unbiased=True))


def _clearly_best(costs: CostModel, filter: Document) -> str | None:
    """MongoDB chooses by a short trial, which a long $in on one index often loses to a range."""
    shares = costs.index_shares(filter)
    ranked = sorted(shares, key=shares.__getitem__)
    if (
        len(ranked) < 2
        or not ranked[0].ordered
        or len(filter[ranked[0].keys[0]].get("$in", ())) < 100
    ):
        return None
    return ranked[0].name if shares[ranked[0]] * 2 < shares[ranked[1]] else None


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
    known = [
        runtime_filter for runtime_filter in reference.runtime_filters if runtime_filter in keys
    ]
    for runtime_filter in sorted(
        known, key=lambda runtime_filter: len(keys[runtime_filter].values.values)
    ):
        may_divide = len(matches) == 1 and len(scan.references) == 1 and scan.divisible
        choices = [(matches, 0, "")]
        for parts, count, what in _forms(
            conditions, runtime_filter, keys[runtime_filter], may_divide
        ):
            both = [all_of(pair) for pair in itertools.product(matches, parts)]
            choices.append(
                (both, count, f"{what} sent for {'.'.join(runtime_filter.target.names)}")
            )

        def seconds(choice: tuple[list[Match], int, str], sent: int = sent) -> float:
            each = costs.estimate(scan.row, choice[0][0].filter, sent).seconds
            return each * len(choice[0]) + choice[1] * model.KEY

        matches, count, note = choices[-1] if mode == "max" else min(choices, key=seconds)
        sent += count
        notes += [note] if note else []
    return [match.filter for match in matches]


def _forms(
    conditions: FilterTranslator, runtime_filter: RuntimeFilter, keys: JoinKeys, may_divide: bool
) -> list[tuple[list[Match], int, str]]:
    """Ways to send the keys, the narrowest last. They are sorted."""
    type, values = keys.values

    def compare(operator: str, values: list[Any]) -> Match:
        return conditions.compare(runtime_filter.target, operator, FoldedConstants(type, values))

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
        runtime_filter.target.among_others or any(part.doubt for part in parts)
    )
    if keys.whole and (len(parts) == 1 or apart):
        forms.append((parts, len(values), f"{len(values):,} key{'s' * (len(values) != 1)}"))
    return forms
