"""The interfaces through which the planner gets statistics. The engine implements them."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, Literal, NamedTuple, Protocol

from mongosql.capabilities import Capabilities
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.schema import Table

Mode = Literal["off", "auto", "max"]  # The `pushdown` option.
Document = dict[str, Any]


class FoldedConstants(NamedTuple):
    """Constants cast to a common type. Dates and times are microseconds since 1970."""

    type: str
    values: list[Any]


class IndexInfo(NamedTuple):
    """One index of a collection."""

    name: str
    keys: tuple[str, ...]
    ordered: bool  # It holds every document, in the order of its keys.
    partial: frozenset[str] = frozenset()  # It holds only documents with certain values there.
    not_null: frozenset[str] = frozenset()  # Those that CREATE UNIQUE INDEX tests only for null.


class Statistics(NamedTuple):
    """A table's estimated number of documents, and its indexes."""

    documents: int
    indexes: tuple[IndexInfo, ...] | None  # None if they may not be listed.


class NetworkLink(NamedTuple):
    """The latency and throughput of the connection to a server."""

    round_trip: float  # seconds
    speed: float  # bytes a second
    is_compressed: bool = False


class PipelineTrial(NamedTuple):
    """The time and output size of some stages, run on a collection's first documents."""

    documents: int
    seconds: float  # of the server's
    output: int
    output_of_half: int  # of the first half of those documents


class Verdict(Enum):
    """Who tests a conjunct. A limit, sort or aggregate is pushed only past exact ones."""

    EXACT = "exact"  # Only the table's source.
    SUPERSET = "superset"  # The source passes at least the right rows, and DuckDB tests again.
    NO = "no"  # Only DuckDB.


class StatisticsProvider(Protocol):
    """Answers the questions that need I/O, so that the planner itself does none."""

    def evaluate(self, list_sql: str, /) -> FoldedConstants | None:
        """The items of a constant list, or None if DuckDB cannot compute it."""

    def statistics(self, table: Table) -> Statistics: ...

    def capabilities(self, table: Table) -> Capabilities: ...

    def verdict(self, table: Table, filter: Document) -> Verdict:
        """How much of a filter in MongoDB's query language the table's source applies."""

    def sample(self, table: Table, unbiased: bool = False) -> DocumentSample:
        """Returns sampled documents.

        The sample that gave the schema was read in runs of `_id`. An `unbiased` one is random, and
        costs another read.
        """

    def holds_only_arrays(self, table: Table, key: str) -> bool:
        """Whether the server has found that no document has another value than an array there."""

    def link(self, table: Table, measures: bool = True) -> NetworkLink:
        """Unless it `measures`, it assumes the speed of a distant server's link."""

    def trial(self, table: Table, stages: Sequence[Document], documents: int) -> PipelineTrial: ...

    def cores(self, table: Table, is_shared: bool = True) -> int:
        """The cores for one scan. Its work `is_shared` with the client, or is the server's."""

    def runs_on_workers(self, table: Table) -> bool:
        """Whether a full scan of the table would run on a cluster."""
