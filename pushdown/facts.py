"""What the planner may ask of the world. The engine answers, and does the I/O."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from mongosql.schema import Table

Document = dict[str, Any]


@dataclass(frozen=True)
class Functions:
    """Names of DuckDB's functions and macros that are more than a value from values."""

    aggregate: frozenset[str]
    volatile: frozenset[str]
    unnesting: frozenset[str]


class Folded(NamedTuple):
    """Constants cast to a common type. Dates and times are microseconds since 1970."""

    type: str
    values: list[Any]


class Index(NamedTuple):
    name: str
    keys: tuple[str, ...]


@dataclass(frozen=True)
class Statistics:
    count: int
    document_bytes: float
    indexes: tuple[Index, ...]  # Those that order every document by their keys.
    sample: Sequence[Mapping[str, Any]]


class Link(NamedTuple):
    round_trip: float  # seconds
    speed: float  # bytes a second


class Trial(NamedTuple):
    """Per document that went into some stages: the server's seconds, and documents that came out."""

    seconds: float
    output: float


class Facts(Protocol):
    def evaluate(self, list_sql: str) -> Folded | None:
        """The items of a constant list, or None if DuckDB cannot compute it."""

    def statistics(self, table: Table, unbiased: bool = False) -> Statistics:
        """`unbiased` is worth a read: the sample that gave the schema comes in runs of `_id`."""

    def link(self, table: Table) -> Link: ...

    def trial(self, table: Table, stages: Sequence[Document]) -> Trial: ...

    def cores(self) -> int:
        """Those that can work on a scan at once."""
