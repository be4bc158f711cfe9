"""The rows of a plan's scans, which become views only when DuckDB is first needed."""

from collections.abc import Callable

import pyarrow as pa

from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.engine.small_join import MAX_ROWS
from mongosql.pushdown.plan import Scan
from mongosql.scan.layout import empty_batch


class ScanViews:
    """Collects the data of each scan's view."""

    def __init__(self, open_scope: Callable[[], DuckDBScope]) -> None:
        self._open_scope = open_scope
        self._undefined: list[tuple[str, object, str, int]] = []
        # The documents of each table reference whose own scan has ended with few of them.
        self.small: dict[int, pa.RecordBatch] = {}

    def add(self, scan: Scan, data: object, columns: str, rows: int) -> None:
        """The arguments are those of `DuckDBScope.define`."""
        self._undefined.append((scan.view, data, columns, rows))
        [first, *others] = scan.references
        is_plain = not (others or scan.reduction or any("$group" in stage for stage in scan.stages))
        if is_plain and isinstance(data, pa.Table) and data.num_rows <= MAX_ROWS:
            batches = data.combine_chunks().to_batches()
            if len(batches) <= 1:
                self.small[first.number] = batches[0] if batches else empty_batch(data.schema)

    def scope(self) -> DuckDBScope:
        """DuckDB, with a view for each scan that has been added."""
        scope = self._open_scope()
        while self._undefined:
            view, data, columns, rows = self._undefined.pop()
            scope.define((view,), data, columns, rows)
        return scope
