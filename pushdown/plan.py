"""The plan of a query: the scans sent to MongoDB, and the SQL that DuckDB runs on their rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mongosql.pushdown.analysis.expressions import ColumnRef, Expr
from mongosql.pushdown.mql.other_types import OtherTypes
from mongosql.pushdown.statistics import Document, Verdict
from mongosql.schema import Kind, Table, Type
from mongosql.sql.text import quote

# A field that stages add. If it is ever true, MongoDB met a value that it may treat otherwise
# than SQL does, and the query is run again with nothing computed on the server.
FAULT = "__fault"
PART = "__part"
KEY_TYPES = ("BIGINT", "INTEGER", "VARCHAR")  # Python compares these as SQL does.


@dataclass(frozen=True)
class PushedFilter:
    """A conjunct as EXPLAIN shows it: its SQL, who applies it, and why if it is not exact."""

    sql: str
    verdict: Verdict
    why: str = ""


@dataclass(frozen=True)
class RuntimeFilter:
    """A join equality by which the values of `source` filter `target`, both cast to `type`."""

    source: ColumnRef
    target: ColumnRef
    type: str

    @property
    def has_plain_keys(self) -> bool:
        """Whether the source's values are the keys as they are, also as Python's values."""
        is_alike = self.source.type.sql == self.type and self.type in KEY_TYPES
        return is_alike and not self.source.array


@dataclass(frozen=True)
class TableReference:
    """One occurrence of a table in the query, with the filter that is pushed for it."""

    number: int
    alias: str
    match: Document
    filters: tuple[PushedFilter, ...]
    own_tests: tuple[str, ...] = ()  # Conjuncts left to DuckDB that need no other table.
    # The filters that this reference waits for. Their source scans run earlier.
    runtime_filters: tuple[RuntimeFilter, ...] = ()
    exact_conditions: tuple[Expr, ...] = ()  # Those that only the table's source tests.
    narrowing_conditions: tuple[Expr, ...] = ()  # Those of its filter that DuckDB tests again.


@dataclass(frozen=True)
class IndexTopN:
    """An ORDER BY with LIMIT that is answered from an index.

    MongoDB orders NULL and NaN differently from SQL, so the scan reads one range (`parts`) after
    another in SQL's order, until it has `rows` rows and any ties.
    """

    index: str
    column: ColumnRef
    parts: tuple[Document, ...]
    regular: Document  # The part that has all values but NULL and NaN.
    direction: int
    rows: int
    ties: bool
    mismatch_filter: Document  # Matches mismatches, which lie in none of the parts.
    # The other parts that come first, or that the sample shows to be empty. If they are, and
    # there is no mismatch, one command can read the regular part alone.
    unexpected: tuple[Document, ...]
    # MongoDB's own order gives the right rows, or else starts with a value that does not fit.
    sorts_alike: bool = False


class FirstRows(NamedTuple):
    """An ORDER BY with LIMIT whose first key is a stored field, so that an index could serve it."""

    column: ColumnRef
    rows: int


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
    examined: float | None = None  # In a join: the share of the collection that is looked at.
    fills_vectors: bool = False  # DuckDB gets whole vectors, as from a table of its own.
    work: float = 0  # The server's seconds per document for its stages, if they were timed.
    is_looked_up: bool = False  # The command of its runtime filter's source may read it too.
    is_bounded: bool = False  # A filter stands in for a limit, and may leave too few rows.
    order: FirstRows | None = None  # Set whether or not an index serves it.
    warnings: tuple[str, ...] = ()  # About costs that the user would not expect.

    @property
    def view(self) -> str:
        return view_name(self.references[0].number)

    @property
    def limit(self) -> int:
        return limit_of(self.stages, self.top_n)

    @property
    def is_grouped(self) -> bool:
        """Whether its rows are groups, which MongoDB or a cluster's workers have made."""
        return bool(self.reduction) or any("$group" in stage for stage in self.stages)


def limit_of(stages: Sequence[Document], top_n: IndexTopN | None) -> int:
    """The documents after which a scan may stop, or 0."""
    limits = (stage["$limit"] for stage in stages if "$limit" in stage)
    return top_n.rows if top_n else max(limits, default=0)


def whole_scan(table: Table, columns: str) -> Scan:
    return Scan(table, (TableReference(0, "", {}, ()),), table.row, columns)


def select_list(row: Type, beside_others: bool = False) -> str:
    """Returns the select list that casts the decoder's output to the schema's SQL types."""
    if row.as_decoded and not beside_others:
        return "*"
    return ", ".join(
        name if field.type.as_decoded else f"{name}::{field.type.sql} AS {name}"
        for field in row.fields
        for name in [quote(field.name)]
    )


def view_name(reference: int) -> str:
    return f"__scan_{reference}"


def column_values(column: ColumnRef, row: Type, view: str, alias: str, where: str = "TRUE") -> str:
    """A query for a column's values as `v`, with a row for each element of an array on its way."""
    rows, value, type = f"{quote(view)} AS {quote(alias)} WHERE {where}", quote(alias), row
    for count, name in enumerate(column.names, 1):
        field = type.field(name)
        assert field
        value, type = f"{value}.{quote(name)}", field.type
        is_entered = count < len(column.names) or column.array == column.path
        if type.kind is Kind.LIST and type.element and is_entered:
            rows, value, type = f"(SELECT unnest({value}) AS e FROM {rows})", "e", type.element
    return f"SELECT {value} AS v FROM {rows}"


class JoinStep(NamedTuple):
    """Joins the table reference of `right` to those before it."""

    left: ColumnRef
    right: ColumnRef
    is_outer: bool


@dataclass(frozen=True)
class Plan:
    """All that is needed to run a query, and all that EXPLAIN prints."""

    sql: str
    scans: tuple[Scan, ...] = ()  # In the order in which they are read.
    runtime_filters: tuple[RuntimeFilter, ...] = ()  # All that are valid, including unused ones.
    # The result's columns, if the SQL does no more than `joins`, `order` and `limit`. Few rows can
    # be joined and sorted without DuckDB.
    direct: tuple[ColumnRef, ...] = ()
    joins: tuple[JoinStep, ...] = ()
    order: tuple[tuple[ColumnRef, bool], ...] = ()  # Each key, and whether it descends.
    limit: int | None = None
    # For a query of aggregate calls alone: the fields that hold them if MongoDB sends one group.
    totals: tuple[str, ...] = ()
    repeatable: bool = False  # It is an index lookup whose parameters change only its filters.
    # Set if a limit lies below a join. With fewer rows in the result, more must be read.
    needed_rows: int = 0

    def looked_up_by(self, outer: Scan) -> list[Scan]:
        """The scans that the command of another one reads with `$lookup`."""
        inner = (scan for scan in self.scans if scan.is_looked_up)
        number = outer.references[0].number
        return [
            scan for scan in inner if scan.references[0].runtime_filters[0].source.ref == number
        ]

    def is_cut_short(self, rows: int, documents: Sequence[int]) -> bool:
        """Whether a result lacks rows because of that limit, given what each scan has read."""
        pairs = zip(self.scans, documents, strict=True)
        is_cut = any(scan.is_bounded or 0 < scan.limit <= read for scan, read in pairs)
        return is_cut and rows < self.needed_rows
