"""The rows of a plan's scans, which become views only when DuckDB is first needed."""

from collections.abc import Callable

import pyarrow as pa

from mongosql.engine.duckdb.scope import DuckDBScope, Frame
from mongosql.engine.scans.small_join import MAX_ROWS
from mongosql.pushdown.plan import Scan
from mongosql.scan.bson.layout import empty_batch


class ScanViews:
    """Collects the data of each scan's view."""

    def __init__(self, open_scope: Callable[[], DuckDBScope]) -> None:
        self._open_scope = open_scope
        self._undefined: list[tuple[str, Frame, int]] = []
        # The documents of each table reference whose own scan has ended with few of them.
        self.small: dict[int, pa.RecordBatch] = {}

    def add(self, scan: Scan, frame: Frame, rows: int) -> None:
        """`rows` is how many a stream is thought to have."""
        self._undefined.append((scan.view, frame, rows))
        [first, *others], data = scan.references, frame.data
        is_plain = not (others or scan.is_grouped or frame.where)
        if is_plain and isinstance(data, pa.Table) and data.num_rows <= MAX_ROWS:
            batches = data.combine_chunks().to_batches()
            if len(batches) <= 1:
                self.small[first.number] = batches[0] if batches else empty_batch(data.schema)

    def scope(self) -> DuckDBScope:
        """DuckDB, with a view for each scan that has been added."""
        scope = self._open_scope()
        while self._undefined:
            view, frame, rows = self._undefined.pop()
            scope.define((view,), frame, rows)
        return scope
