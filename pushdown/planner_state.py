"""The state that the planner's passes work on."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sqlglot import exp

from mongosql.capabilities import Capabilities
from mongosql.lazy import cached_property
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import Expr, Unpushable
from mongosql.pushdown.analysis.scopes import Conjunct, FromItem, SelectScope, has_only
from mongosql.pushdown.cost.model import SMALL, CostModel
from mongosql.pushdown.mql.ciphertext import ENCRYPTED
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.pushdown.mql.filter_translator import FilterTranslator
from mongosql.pushdown.mql.match import Match, all_of
from mongosql.pushdown.mql.other_types import OtherTypes
from mongosql.pushdown.plan import FirstRows, IndexTopN, PushedFilter, RuntimeFilter, limit_of
from mongosql.pushdown.statistics import Document, Mode, StatisticsProvider
from mongosql.schema import CACHED_TRAITS, Table, TableSource, Type
from mongosql.sql.edits import Edit
from mongosql.sql.parsed_sql import Node

MAX_ROWS = 2**31 - 1


class PropagatedFilter(NamedTuple):
    """A condition on another table, which a join equality has carried to this one."""

    condition: Expr
    match: Match
    report: PushedFilter


@dataclass(eq=False)
class ScanBuilder:
    """The passes' decisions so far about one table reference."""

    number: int
    source: FromItem
    table: Table
    row: Type  # Only the columns and members that the query uses.
    stats: StatisticsProvider
    collated: bool = False
    matches: dict[Conjunct, Match] = field(default_factory=dict)
    propagated: list[PropagatedFilter] = field(default_factory=list)
    stages: list[Document] = field(default_factory=list)
    # Set if the stages change the row type: the new type, and the select list that reads it.
    output: tuple[Type, str] | None = None
    reduction: str = ""
    unnest: str = ""  # An item for the select list of its view, in place of an UNNEST in FROM.
    top_n: IndexTopN | None = None
    order: FirstRows | None = None
    other_types: OtherTypes = field(default_factory=OtherTypes)
    work: float = 0  # The server's seconds per document for its stages, if they were timed.
    computed: Document = field(default_factory=dict)  # Smaller values for some fields, by key.
    limited: bool = False
    bounded: int = 0  # If a bound stands in for its limit: the documents expected within it.
    is_looked_up: bool = False
    applies_offset: bool = True  # False if the LIMIT is pushed and the OFFSET is not.
    divisible: bool = True
    staged: bool = False  # It must be read to its end before DuckDB starts.
    fills_vectors: bool = False
    is_read_twice: bool = False  # The edited SQL mentions its view once more than the user's.
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    runtime_filters: list[RuntimeFilter] = field(default_factory=list)

    @property
    def filter(self) -> Document:
        return all_of([*self.matches.values(), *(each.match for each in self.propagated)]).filter

    @property
    def passing(self) -> float:
        """The documents that pass its filter. For a small collection, that is not estimated."""
        documents = self.costs.documents
        return documents * self.costs.selectivity(self.filter) if documents > SMALL else 0

    @property
    def limit(self) -> int:
        return self.bounded or limit_of(self.stages, self.top_n)

    @property
    def is_filter_only(self) -> bool:
        """Whether nothing but a filter has been pushed into the scan."""
        return not (self.limited or self.output or self.stages)

    @property
    def options(self) -> Document:
        """Those of its command. A table's own collation is used only if it has been chosen."""
        is_simple = self.table.collated and not (self.collated or self.table.keeps_collation)
        return {"collation": {"locale": "simple"}} if is_simple else {}

    @cached_property
    def costs(self) -> CostModel:
        return CostModel(self.stats, self.table)

    @cached_property
    def capabilities(self) -> Capabilities:
        return self.stats.capabilities(self.table)

    @contextlib.contextmanager
    def trying(self, otherwise: str) -> Iterator[None]:
        """Turns Unpushable into a note for EXPLAIN, which starts with what happens instead."""
        try:
            yield
        except Unpushable as refusal:
            self.notes.append(f"{otherwise}: {refusal}")

    def require(self, mql: object, options: Mapping[str, Any] | None = None) -> None:
        """Raise Unpushable unless the server can compute these stages or expressions."""
        if self.capabilities.is_encrypted:
            raise Unpushable(ENCRYPTED)
        if feature := self.capabilities.lacking(mql, options):
            raise Unpushable(f"the server lacks {feature}")


@dataclass(eq=False)
class SharedScan:
    """One scan, and the table references that read from it."""

    builders: list[ScanBuilder]
    merged_row: Type | None = None  # The columns of all the references, if there are several.
    merged_table: Table | None = None  # With those columns, if the references' tables differ.
    rows: int = 0
    examined: float | None = None

    @property
    def row(self) -> Type:
        return self.merged_row or self.builders[0].row


class PlannerState:
    """The query being planned, its statistics, and all that the passes have decided."""

    def __init__(
        self,
        query: AnalyzedQuery,
        parameters: Mapping[str, Any],
        stats: StatisticsProvider,
        mode: Mode,
        compute: bool,
        copied: frozenset[TableSource] = frozenset(),
        read_ahead: int = 1,
        max_rows: int | None = None,
    ) -> None:
        self.query = query
        self.stats = stats
        self.mode = mode
        self.compute = compute  # False on a retry after a pushed computation failed.
        self.constants = ConstantFolder(parameters, stats.evaluate)
        self.copied = copied
        self.builders = [self._builder(number) for number in range(len(query.scopes.refs))]
        self.exact: set[Conjunct] = set()
        self.edits: list[Edit] = []
        self.has_filter_values = False  # A stage has the values of a filter's parameters built in.
        self.read_ahead = read_ahead  # By this factor, a limit below a join exceeds its estimate.
        self.max_rows = max_rows  # A larger result is an error, which one more row shows.
        self.totals: dict[int, str] = {}  # By the id of an aggregate call, a group's field for it.
        self.needed_rows = 0  # Set if fewer rows in the result may be due to such a limit.
        self.runtime_filters: list[RuntimeFilter] = []
        self.scans = [SharedScan([builder]) for builder in self.builders]

    def _builder(self, number: int) -> ScanBuilder:
        source, table = self.query.scopes.refs[number]
        if table.source in self.copied:
            table = replace(table, traits=CACHED_TRAITS)
        rows = self.query.used_rows if table.traits.is_cached else self.query.scanned_rows
        return ScanBuilder(number, source, table, rows[number], self.stats)

    def filter_translator(self, builder: ScanBuilder, compute: bool = False) -> FilterTranslator:
        # MongoDB might compute before it leaves out hidden documents, and quote one in an error.
        compute = compute and not builder.table.source.hidden
        return FilterTranslator(
            builder.number, builder.table, self.constants, builder.collated, compute
        )

    def sole_builder(self, scope: SelectScope) -> ScanBuilder | None:
        """Returns the scan of a single-table SELECT whose whole WHERE is pushed exactly."""
        ref = scope.sole_ref
        if ref is None or not self.builders[ref].table.traits.runs_pipelines:
            return None
        return self.builders[ref] if self.exact.issuperset(scope.conjuncts) else None

    def scan_behind(self, scope: SelectScope, *clauses: str) -> ScanBuilder | None:
        """The scan whose documents map one to one to the SELECT's rows, but for its `clauses`."""
        if len(scope.sources) != 1 or not self.query.names.preserves_rows(scope, *clauses):
            return None
        inner = scope.sources[0].inner
        if inner and self.exact.issuperset(scope.conjuncts):
            return self.scan_behind(inner)
        return self.sole_builder(scope)

    def weigh(
        self, builder: ScanBuilder, stages: list[Document], passing: float | None = None
    ) -> None:
        """Raise Unpushable if the stages cost more than sending the `passing` documents would."""
        if self.mode == "auto":
            passing = builder.passing if passing is None else passing
            cursors = self.stats.cores(builder.table, is_shared=False) if builder.divisible else 1
            builder.work = builder.costs.weigh(builder.row, passing, stages, cursors)

    def row_count(self, scope: SelectScope, clause: Node) -> int:
        """The number in a LIMIT or an OFFSET."""
        key = "count" if isinstance(clause, exp.Fetch) else "expression"
        options = clause.args.get("limit_options")
        if not has_only(clause, key, "direction", "limit_options") or (
            options and not has_only(options, "rows")
        ):
            raise Unpushable("it is not a plain number of rows")
        node = clause.args.get(key)
        expr = self.query.expr_builder(scope)(node) if node else None
        number = self.constants.value("BIGINT", expr) if expr else None
        if number is None or not 0 <= number <= MAX_ROWS:
            raise Unpushable("it is not a plain number of rows")
        return int(number)
