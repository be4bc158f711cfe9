"""Computes the values of runtime filters from the scans that have been read."""

from collections.abc import Collection, Mapping
from typing import Any

from mongosql.engine.scans.scan_views import ScanViews
from mongosql.engine.scans.small_join import distinct_values
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.pushdown.cost.access_paths import MAX_KEYS, JoinKeys
from mongosql.pushdown.direct_plans import KEY_TYPES
from mongosql.pushdown.plan import Plan, RuntimeFilter, Scan, TableReference, column_values
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.scan.bson.layout import nested_column
from mongosql.sql.text import quote


class JoinKeyFinder:
    """Queries the views of finished scans for the distinct values of a runtime filter's source."""

    def __init__(self, plan: Plan, views: ScanViews, parameters: Mapping[str, Any]) -> None:
        self._plan = plan
        self._views = views
        self._parameters = parameters
        self._references: dict[int, tuple[Scan, TableReference]] = {
            reference.number: (scan, reference)
            for scan in plan.scans
            for reference in scan.references
        }

    def keys(self, runtime_filter: RuntimeFilter, ready: Collection[int]) -> JoinKeys | None:
        """Returns the keys, or None if DuckDB fails. `ready` lists the finished references."""
        if few := self._few_keys(runtime_filter, ready):
            return JoinKeys(few, whole=True)
        source = self._values(runtime_filter.source, set(ready))
        values = f"(SELECT v::{runtime_filter.type} AS k FROM ({source}))"
        query = f"SELECT DISTINCT k FROM {values} WHERE k IS NOT NULL"
        found = self._views.scope().values(
            f"{query} ORDER BY k LIMIT {MAX_KEYS + 1}", self._parameters
        )
        if found and len(found.values) > MAX_KEYS:
            ends = f"SELECT unnest([min(k), max(k)]) FROM {values}"
            found = self._views.scope().values(ends, self._parameters)
            return JoinKeys(found, whole=False) if found else None
        return JoinKeys(found, whole=True) if found else None

    def _few_keys(self, sent: RuntimeFilter, ready: Collection[int]) -> FoldedConstants | None:
        """The keys of a small scan without DuckDB, unless DuckDB could rule some of them out."""
        column, (_, reference) = sent.source, self._references[sent.source.ref]
        rows = self._views.small.get(column.ref)
        is_alike = column.type.sql == sent.type and sent.type in KEY_TYPES
        if rows is None or not is_alike or column.array or reference.own_tests:
            return None
        for other in self._plan.runtime_filters:
            is_usable = other.target.ref == column.ref and other.source.ref in ready
            if is_usable and other not in reference.runtime_filters:
                return None
        return FoldedConstants(sent.type, distinct_values(nested_column(rows, column.names)))

    def _values(self, column: ColumnRef, unused: set[int]) -> str:
        """Returns SQL for a column's values, in the rows that join to the other finished scans."""
        scan, reference = self._references[column.ref]
        unused.discard(column.ref)
        tests = [f"({test})" for test in reference.own_tests]
        for runtime_filter in self._plan.runtime_filters:
            if (
                runtime_filter.target.ref == column.ref
                and runtime_filter.source.ref in unused
                and not runtime_filter.target.array
            ):
                subject = ".".join(map(quote, (reference.alias, *runtime_filter.target.names)))
                tests.append(f"{subject} IN ({self._values(runtime_filter.source, unused)})")
        where = " AND ".join(tests) or "TRUE"
        return column_values(column, scan.table.row, scan.view, reference.alias, where)
