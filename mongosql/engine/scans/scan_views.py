"""The rows of a plan's scans, as views in DuckDB and as the keys of runtime filters."""

from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from mongosql.engine.duckdb.scope import DuckDBScope, Frame
from mongosql.engine.scans.direct_results import MAX_ROWS, distinct_values
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.pushdown.cost.access_paths import MAX_KEYS, JoinKeys
from mongosql.pushdown.plan import Plan, RuntimeFilter, Scan, TableReference, column_values
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.scan.bson.layout import empty_batch
from mongosql.sql.text import quote


class ScanViews:
    """Collects the data of each scan's view. The views are defined when DuckDB is first needed."""

    def __init__(
        self, plan: Plan, open_scope: Callable[[], DuckDBScope], parameters: Mapping[str, Any]
    ) -> None:
        self._plan = plan
        self._open_scope = open_scope
        self._parameters = parameters
        self._undefined: list[tuple[str, Frame, int]] = []
        # By their numbers, the table references whose scans have ended.
        self._finished: dict[int, tuple[Scan, TableReference]] = {}
        self.small: dict[int, pa.RecordBatch] = {}  # The documents of those that have few.

    def add(self, scan: Scan, frame: Frame, rows: int) -> None:
        """`rows` is how many a stream is thought to have."""
        self._undefined.append((scan.view, frame, rows))
        [first, *others], data = scan.references, frame.data
        is_plain = not (others or scan.is_grouped or frame.where)
        if is_plain and isinstance(data, pa.Table) and data.num_rows <= MAX_ROWS:
            batches = data.combine_chunks().to_batches()
            if len(batches) <= 1:
                self.small[first.number] = batches[0] if batches else empty_batch(data.schema)

    def finish(self, scan: Scan) -> None:
        """Notes that the scan's view has all its rows, and so can give keys."""
        self._finished |= {reference.number: (scan, reference) for reference in scan.references}

    def has(self, scan: Scan) -> bool:
        return scan.references[0].number in self._finished

    def scope(self) -> DuckDBScope:
        """DuckDB, with a view for each scan that has been added."""
        scope = self._open_scope()
        while self._undefined:
            view, frame, rows = self._undefined.pop()
            scope.define((view,), frame, rows)
        return scope

    def keys(self, sent: RuntimeFilter) -> JoinKeys | None:
        """The distinct values of the filter's source, or None if DuckDB fails."""
        if self._has_plain_keys(sent):
            few = distinct_values(sent.source, self.small)
            return JoinKeys(FoldedConstants(sent.type, few), whole=True)
        source = self._values(sent.source, set(self._finished))
        values = f"(SELECT v::{sent.type} AS k FROM ({source}))"
        query = f"SELECT DISTINCT k FROM {values} WHERE k IS NOT NULL"
        found = self.scope().values(f"{query} ORDER BY k LIMIT {MAX_KEYS + 1}", self._parameters)
        if found and len(found.values) <= MAX_KEYS:
            return JoinKeys(found, whole=True)
        ends = f"SELECT unnest([min(k), max(k)]) FROM {values}"
        found = found and self.scope().values(ends, self._parameters)
        return JoinKeys(found, whole=False) if found else None

    def _has_plain_keys(self, sent: RuntimeFilter) -> bool:
        """Whether the source is a small scan, of whose keys DuckDB could rule none out."""
        ref = sent.source.ref
        _, reference = self._finished[ref]
        if ref not in self.small or not sent.has_plain_keys or reference.own_tests:
            return False
        incoming = (other for other in self._plan.runtime_filters if other.target.ref == ref)
        usable = (other for other in incoming if other.source.ref in self._finished)
        return all(other in reference.runtime_filters for other in usable)

    def _values(self, column: ColumnRef, unused: set[int]) -> str:
        """Returns SQL for a column's values, in the rows that join to the other finished scans."""
        scan, reference = self._finished[column.ref]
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
