"""`TableProvider`: the one interface between the engine and every kind of table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
from bson import Timestamp

from mongosql.capabilities import Capabilities
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope, Frame
from mongosql.engine.mismatches.handler import MismatchHandler
from mongosql.engine.mismatches.inference import SchemaInference
from mongosql.engine.results.explain_formats import Line
from mongosql.lazy import cached_property
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.plan import Plan, Scan
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.pushdown.statistics import Document, Statistics, StatisticsProvider, Verdict
from mongosql.scan.bson.layout import RowLayout, layout_of
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType, Table, TableSource
from mongosql.sql.names import Name


class TableProvider(ABC):
    """One table as one attempt at a query sees it.

    The binder asks for its schema, the planner for statistics and for a verdict on each filter,
    and the executor for its scans.
    """

    is_native: bool = False  # DuckDB reads the table itself, through `define_view`.
    frame: Frame | None = None  # Set if it is a frame or a temporary table.
    _table: Table  # A provider sets it, unless it has a `schema` of its own.

    def schema(self) -> Table | None:
        """The table's columns and traits. None hides a native table from the planner."""
        return self._table

    @abstractmethod
    def statistics(self) -> Statistics:
        """Estimates. They may change a plan's cost, never its rows."""

    def capabilities(self) -> Capabilities:
        """What the table's server can be asked to do in this attempt."""
        return Capabilities()

    def sample(self, unbiased: bool) -> DocumentSample:
        """Some rows, from which the planner estimates the selectivity of filters."""
        return DocumentSample([])

    def verdict(self, filter: Document) -> Verdict:
        """How much of a filter its scans apply. DuckDB tests again all that are not EXACT."""
        return Verdict.NO

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        """A scan of the plan, which reads nothing until its batches are asked for."""
        return TableScan(scan, environment)

    def define_view(self, scope: DuckDBScope, name: Name, scan: Scan | None) -> None:
        """Make a native table readable as `name`, which without a scan is the user's own name."""
        return

    def inference(self) -> SchemaInference | None:
        """None unless the schema is inferred, and may therefore have to change."""
        return None

    def id_of_holder(
        self,
        path: tuple[str, ...],
        tag: BsonType,
        data: bytes | None,
        requests: Sequence[wire.AggregateRequest],
    ) -> str | None:
        """The `_id` of a document with this value or type at the path, among those just read."""
        return None

    def stored_documents(self, environment: ScanEnvironment, key: str | None) -> Iterator[bytes]:
        """Every document as BSON, with at least the top-level field `key`, for a copy's values."""
        return iter(())


@dataclass
class ScanEnvironment:
    """What the scans of one attempt share."""

    context: StatementContext
    cancel_scope: CancelScope  # It ends with the attempt, and the context's with the statement.
    stats: StatisticsProvider
    mismatches: MismatchHandler
    events: memoryview | None = None  # The batch that an endless table stands for in this attempt.
    snapshots: dict[str, Timestamp] = field(default_factory=dict)  # For each server.
    is_beside_copies: bool = False  # The snapshot is the cache's, so the query can do without it.
    cursors: dict[TableSource, Iterator[int]] = field(default_factory=dict)  # Counts those opened.


class TableScan:
    """One scan of a plan. Its batches have the Arrow schema of `layout`."""

    reader = "its source"  # What EXPLAIN names as the tester of a pushed filter.
    needs_copies_snapshot = False  # It has yet to read from MongoDB at the cached copies' time.

    def __init__(self, scan: Scan, environment: ScanEnvironment) -> None:
        self.scan = scan
        self._environment = environment
        # What it has done so far.
        self.access: AccessPath | None = None  # Set once it has started.
        self.requests: list[wire.AggregateRequest] = []  # Those that it has sent to MongoDB.
        self.documents = 0
        self.expected = 0
        self.bytes = 0
        self.seconds = 0.0
        self.example: pa.RecordBatch | None = None  # Rows that show that their fields exist.

    @cached_property
    def layout(self) -> RowLayout:
        return layout_of(self.scan.row, self.scan.table.text_errors)

    def batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        """`access` has the pushed filters and the join keys. It may be called more than once."""
        raise NotImplementedError

    def at_once(
        self, access: AccessPath, looked_up: Sequence[Scan]
    ) -> dict[int, pa.RecordBatch] | None:
        """Its rows and those of other scans by table reference, if one command can read them."""
        return None

    def frame(self) -> Frame | None:
        """All the rows at once, if they are at hand. DuckDB then reads them without `batches`."""
        return None

    def explain(self, plan: Plan, access: AccessPath) -> Iterator[str]:
        """EXPLAIN's lines on how the rows are read."""
        return iter(())

    def explain_analyze(self) -> Iterator[Line]:
        """EXPLAIN ANALYZE's lines on what the scan has cost."""
        amount = f"{self.documents:,} documents, {self.bytes:,} bytes"
        data = {"returned": self.documents, "bytes": self.bytes, "seconds": self.seconds}
        yield Line(f"returned: {amount}, in {self.seconds:.3f} s", data)
