"""The provider of a pinned table whose documents were fetched before the query began."""

from __future__ import annotations

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pyarrow as pa

from mongosql.engine.sources.document_scan import DocumentScan
from mongosql.engine.sources.provider import ScanEnvironment, TableProvider, TableScan
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.statistics import Statistics
from mongosql.scan.bson import elements
from mongosql.scan.cursors.wire import GUESSED_BYTES
from mongosql.schema import TableTraits

if TYPE_CHECKING:
    from mongosql.scan.spool import DocumentSpool

SPOOLED_TRAITS = TableTraits(has_documents=True)


class SpoolProvider(TableProvider):
    """Provides the documents of a spool. DuckDB applies all filters."""

    def __init__(self, spool: DocumentSpool) -> None:
        self._spool = spool

    def statistics(self) -> Statistics:
        return Statistics(self._spool.size // GUESSED_BYTES + 1, ())

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        return _SpoolScan(scan, environment, self._spool)

    def stored_documents(self, environment: ScanEnvironment, key: str | None) -> Iterator[bytes]:
        for array in self._spool.arrays():
            yield from (element.value for element in elements.elements(bytes(array)))


class _SpoolScan(DocumentScan):
    """A scan that decodes all documents of a spool."""

    def __init__(self, scan: Scan, environment: ScanEnvironment, spool: DocumentSpool) -> None:
        super().__init__(scan, environment)
        self._spool = spool

    def batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        return self._decoded(self._spool.arrays())
