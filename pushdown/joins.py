"""The order of scans, the keys that earlier ones may send to later ones, and shared scans."""

import itertools
import math
from collections.abc import Iterable, Sequence

from mongosql.pushdown.cost import Estimate
from mongosql.pushdown.plan import Feed
from mongosql.pushdown.planning import Draft, Planning, Read
from mongosql.pushdown.projection import narrowed
from mongosql.pushdown.selectivity import UNKNOWN_SHARE
from mongosql.pushdown.terms import Unpushable
from mongosql.schema import Kind, dotted

STAGED_ROWS = 200_000  # Scans of up to this many rows are read side by side, ahead of DuckDB.
NOT_WORTH_WAITING = 300  # documents; a collection of so few is read at once, without keys
# The searches take a high power of these counts. TPC-H names at most nine tables in a query.
MAX_MENTIONS = 20  # of tables; with more, no keys are sent and no scan is shared
MAX_EFFORT = 250  # mentions times feeds; past it, each mention has its own scan

_CONTAINERS = (Kind.JSON, Kind.STRUCT, Kind.LIST, Kind.MAP, Kind.STORED)


def find_feeds(planning: Planning) -> None:
    for source, target in planning.query.links if len(planning.drafts) <= MAX_MENTIONS else ():
        if {source.type.kind, target.type.kind} & set(_CONTAINERS) or not dotted(target.path):
            continue
        try:
            common = planning.constants.beside([source.type.sql, target.type.sql], []).type
        except Unpushable:
            continue
        scale = max(source.type.scale, target.type.scale)
        if common.startswith("DECIMAL") and not common.endswith(f",{scale})"):
            continue  # The common type would round one side.
        # In a list DuckDB would cast a string to the other type, as it does in a comparison.
        if (source.type.kind is Kind.TEXT) == (target.type.kind is Kind.TEXT):
            planning.feeds.append(Feed(source, target, common))


def order_reads(planning: Planning) -> None:
    """Cheapest first, given what the reads before it may have shown about its keys."""
    if len(planning.reads) < 2:
        return
    forecast = _Forecast(planning)
    _share_scans(planning, forecast)
    pending, done = planning.reads, list[Draft]()
    planning.reads = []
    while pending:
        read = min(pending[:MAX_MENTIONS], key=lambda read: forecast.of(read, done).seconds)
        pending.remove(read)
        planning.reads.append(read)
        estimate, costs = forecast.of(read, done), read.drafts[0].costs
        read.rows = math.ceil(estimate.share * costs.documents)
        read.staged |= read.rows <= STAGED_ROWS or len(read.drafts) > 1
        if costs.documents > NOT_WORTH_WAITING or planning.mode == "max":
            for draft in read.drafts:
                draft.feeds = forecast.useful(draft, done, estimate.seconds)
        done += read.drafts
    sources = {feed.source.ref for draft in done for feed in draft.feeds}
    for read in planning.reads:
        read.staged |= any(draft.number in sources for draft in read.drafts)


def _share_scans(planning: Planning, forecast: "_Forecast") -> None:
    def loss(first: Read, second: Read, merged: Read) -> float:
        others = [draft for draft in planning.drafts if draft not in merged.drafts]
        apart = min(
            forecast.of(a, others).seconds + forecast.of(b, others + a.drafts).seconds
            for a, b in [(first, second), (second, first)]
        )
        return forecast.of(merged, others).seconds - apart

    mentions = len(planning.drafts)
    while mentions <= MAX_MENTIONS and mentions * len(planning.feeds) <= MAX_EFFORT:
        choices = [
            (loss(first, second, merged), first, second, merged)
            for first, second in itertools.combinations(planning.reads, 2)
            if (merged := _merged(planning, first, second))
        ]
        if not choices or min(choice[0] for choice in choices) >= 0:
            return
        _, first, second, merged = min(choices, key=lambda choice: choice[0])
        planning.reads = [read for read in planning.reads if read not in (first, second)] + [merged]


def _merged(planning: Planning, first: Read, second: Read) -> Read | None:
    drafts = sorted(first.drafts + second.drafts, key=lambda draft: draft.number)
    table, collated = drafts[0].table, drafts[0].collated
    if not all(d.plain and d.table == table and d.collated == collated for d in drafts):
        return None
    wanted = [name for draft in drafts for name in planning.query.demands[draft.number]]
    return Read(drafts, narrowed(table.row, wanted))


class _Forecast:
    """Assumes that a table which keeps some part of its rows keeps that part of those it joins."""

    def __init__(self, planning: Planning) -> None:
        self._planning = planning
        self._shares = {draft: draft.costs.share(draft.filter) for draft in planning.drafts}
        self._index_shares = {d: d.costs.index_share(d.filter) for d in planning.drafts}

    def of(self, read: Read, known: Sequence[Draft]) -> Estimate:
        shares, index_shares = [], set()  # Equal shares are taken for the same keys.
        for draft in read.drafts:
            kept = {feed: self._kept(feed, known) for feed in self._into(draft, known)}
            indexed = [kept[feed] for feed in kept if draft.costs.indexes_on(feed.target.key)]
            by_column = {
                feed.target: kept[feed] for feed in sorted(kept, key=kept.__getitem__)[::-1]
            }
            shares.append(self._shares[draft] * math.prod(by_column.values()))
            index_shares.add(min([self._index_shares[draft] or 1.0, *indexed]))
        return read.drafts[0].costs.read(read.row, _either(shares), _either(index_shares))

    def useful(self, draft: Draft, known: Sequence[Draft], seconds: float) -> list[Feed]:
        """A forecast can miss, so keys are also awaited where that takes little time."""
        drafts = self._planning.drafts
        return [
            feed
            for feed in self._into(draft, known)
            if self._planning.mode == "max"
            or self._kept(feed, known) < 0.5
            or self.of(Read([drafts[feed.source.ref]], draft.row), known).seconds < seconds / 50
        ]

    def _into(self, draft: Draft, known: Iterable[Draft]) -> list[Feed]:
        numbers = {other.number for other in known}
        feeds = self._planning.feeds if not draft.limited else []
        return [f for f in feeds if f.target.ref == draft.number and f.source.ref in numbers]

    def _kept(self, feed: Feed, known: Sequence[Draft]) -> float:
        """The part of the source's rows that its filters, and those of tables beyond it, leave."""
        drafts = self._planning.drafts
        reached = [drafts[feed.source.ref]]
        for draft in reached:
            others = [d for d in known if d not in reached and d.number != feed.target.ref]
            reached += dict.fromkeys(drafts[f.source.ref] for f in self._into(draft, others))
        return math.prod(map(self._own_share, reached))

    def _own_share(self, draft: Draft) -> float:
        if draft.limited:
            return 1 / math.sqrt(draft.costs.documents + 1)
        unsent = any(
            not match.filter and self._planning.query.subjects(site) == {draft.number}
            for site, match in draft.matches.items()
        )
        part = draft.table.within.share if draft.table.within else 1
        return part * self._shares[draft] * (UNKNOWN_SHARE if unsent else 1)


def _either(shares: Iterable[float]) -> float:
    return 1 - math.prod(1 - min(share, 1) for share in shares)
