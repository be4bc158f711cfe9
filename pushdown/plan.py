"""What MongoDB is asked, and the SQL that DuckDB runs on its answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.pushdown.mql.other_types import OtherTypes
from mongosql.pushdown.statistics import Document, Verdict
from mongosql.schema import Table, Type

# A field that stages add. If it is ever true, MongoDB met a value that it may treat otherwise
# than SQL does, and the query is run again with nothing computed on the server.
FAULT = "__fault"
PART = "__part"


@dataclass(frozen=True)
class PushedFilter:
    sql: str
    verdict: Verdict
    why: str = ""


@dataclass(frozen=True)
class RuntimeFilter:
    """A row is of no use unless its `target`, as a `type`, is among the values of `source`."""

    source: ColumnRef
    target: ColumnRef
    type: str


@dataclass(frozen=True)
class TableReference:
    """One mention of a collection in the query."""

    number: int
    alias: str
    match: Document
    filters: tuple[PushedFilter, ...]
    own_tests: tuple[str, ...] = ()  # Conjuncts left to DuckDB that need no other table.
    runtime_filters: tuple[
        RuntimeFilter, ...
    ] = ()  # Those whose keys may be sent; their scans come earlier.


@dataclass(frozen=True)
class IndexTopN:
    """Read along an index, one part of SQL's order after another, until `rows` and their ties."""

    index: str
    column: ColumnRef
    parts: tuple[Document, ...]
    regular: Document  # The part that has all values but NULL and NaN.
    direction: int
    rows: int
    ties: bool
    mismatch_filter: Document  # Matches mismatches, which lie in none of the parts.


@dataclass(frozen=True)
class Scan:
    """One read of a collection. DuckDB sees it as `SELECT columns` from rows of the type `row`."""

    table: Table
    references: tuple[TableReference, ...]
    row: Type
    columns: str
    stages: tuple[Document, ...] = ()  # After the filter.
    options: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()
    top_n: IndexTopN | None = None
    collated: bool = False  # The server compares strings by the collection's collation.
    divisible: bool = True  # Its stages may run on parts of the collection.
    staged: bool = False  # It is read to its end before DuckDB starts.
    rows: int = 0  # An estimate, for DuckDB's join order.
    # A query of `SELECT columns` as PART, which workers run. DuckDB then sees its rows instead.
    reduction: str = ""
    other_types: OtherTypes = field(default_factory=OtherTypes)  # It widens each filter.

    @property
    def view(self) -> str:
        return view_name(self.references[0].number)


def whole_scan(table: Table, columns: str) -> Scan:
    return Scan(table, (TableReference(0, "", {}, ()),), table.row, columns)


def view_name(reference: int) -> str:
    return f"__scan_{reference}"


@dataclass(frozen=True)
class Plan:
    sql: str
    scans: tuple[Scan, ...] = ()  # In the order in which they are read.
    runtime_filters: tuple[
        RuntimeFilter, ...
    ] = ()  # All that hold, whether or not their keys are sent.
    direct: tuple[tuple[str, ...], ...] = ()  # If DuckDB has nothing to do: the result's columns.
    repeatable: bool = False  # It is an index lookup whose parameters change only its filter.
