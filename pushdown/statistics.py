"""What the planner may ask of the world. The engine answers, and does the I/O."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol

from mongosql.pushdown.cost.selectivity import DocumentSample
from mongosql.schema import Table

Document = dict[str, Any]
Syntax = dict[str, Any]  # An expression in DuckDB's own syntax tree, as its JSON has it.


class ExpressionParser(Protocol):
    """DuckDB's parser. Each method gives None where DuckDB refuses."""

    def parse(self, sql: str) -> Syntax | None: ...

    def write(self, expression: Syntax) -> str | None:
        """The expression as SQL, which is also the name that it gives a column."""


@dataclass(frozen=True)
class FunctionKinds:
    """Names of DuckDB's functions and macros that are more than a value from values."""

    aggregate: frozenset[str]
    volatile: frozenset[str]
    unnesting: frozenset[str]
    momentary: frozenset[str]  # Such as now(): the same within a query, but not between two.


class FoldedConstants(NamedTuple):
    """Constants cast to a common type. Dates and times are microseconds since 1970."""

    type: str
    values: list[Any]


class IndexInfo(NamedTuple):
    name: str
    keys: tuple[str, ...]
    ordered: bool  # It holds every document, in the order of its keys.
    partial: frozenset[str] = frozenset()  # It holds only documents with certain values there.


class Statistics(NamedTuple):
    documents: int
    indexes: tuple[IndexInfo, ...] | None  # None if they may not be listed.


class NetworkLink(NamedTuple):
    round_trip: float  # seconds
    speed: float  # bytes a second


class PipelineTrial(NamedTuple):
    """What some stages made of a collection's first documents."""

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
    def evaluate(self, list_sql: str) -> FoldedConstants | None:
        """The items of a constant list, or None if DuckDB cannot compute it."""

    def statistics(self, table: Table) -> Statistics: ...

    def verdict(self, table: Table, filter: Document) -> Verdict:
        """How much of a filter in MongoDB's query language the table's source applies."""

    def sample(self, table: Table, unbiased: bool = False) -> DocumentSample:
        """`unbiased` costs a read: the sample that gave the schema comes in runs of `_id`."""

    def link(self, table: Table) -> NetworkLink: ...

    def trial(self, table: Table, stages: Sequence[Document], documents: int) -> PipelineTrial: ...

    def cores(self, table: Table) -> int:
        """Those that can work on a scan at once."""

    def on_workers(self, table: Table) -> bool:
        """Whether a scan of all of it would run on a cluster."""
