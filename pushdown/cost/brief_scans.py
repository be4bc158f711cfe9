"""Finds the scans that read so little of a collection that a local copy is not worth making."""

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.cost.model import EXAMINE, FETCH, SMALL_COLLECTION, CostModel
from mongosql.pushdown.plan import Plan, Scan
from mongosql.pushdown.statistics import StatisticsProvider

# A lookup fetches at most so many documents, or at most this share of a large collection.
LOOKUP_DOCUMENTS = 1_000
LOOKUP_SHARE = 0.002


def is_lookup(scan: Scan, stats: StatisticsProvider) -> bool:
    """Whether an index leads the scan to few documents."""
    costs, match = CostModel(stats, scan.table), scan.references[0].match
    if costs.indexes is None:  # They cannot be listed, and are assumed to exist.
        share = scan.rows / max(costs.documents, 1) if scan.rows else costs.selectivity(match)
    else:
        shares = [scan.examined, None if scan.references[1:] else costs.index_selectivity(match)]
        share = min((each for each in shares if each is not None), default=1)
    found = share * costs.documents
    is_selective = share * FETCH < EXAMINE or (share < 1 and found <= 2)
    return is_selective and (found <= LOOKUP_DOCUMENTS or share <= LOOKUP_SHARE)


def ends_early(scan: Scan, query: AnalyzedQuery) -> bool:
    """Whether a LIMIT or a sample is likely to end the scan before the end of the collection."""
    stages = {name for stage in scan.stages for name in stage}
    if (
        scan.top_n
        or "$sample" in stages
        or ("$limit" in stages and not stages & {"$sort", "$group"})
    ):
        return True
    is_limited = len(query.scopes.refs) == 1 and query.root.args.get("limit")
    return bool(is_limited) and query.is_plain_select and not query.is_blocking


def has_only_lookups(plan: Plan, stats: StatisticsProvider) -> bool:
    """Whether the plan has lookups, and otherwise only scans of very small collections."""
    others = [scan for scan in plan.scans if not (scan.top_n or is_lookup(scan, stats))]
    return len(others) < len(plan.scans) and all(
        stats.statistics(scan.table).documents <= SMALL_COLLECTION for scan in others
    )
