"""The state that the planner's passes work on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from mongosql.lazy import cached_property
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.parsed_sql import Edit
from mongosql.pushdown.analysis.scopes import Conjunct, FromItem, SelectScope
from mongosql.pushdown.cost.model import CostModel
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.pushdown.mql.filter_translator import FilterTranslator
from mongosql.pushdown.mql.match import Match, all_of
from mongosql.pushdown.mql.other_types import OtherTypes
from mongosql.pushdown.plan import IndexTopN, PushedFilter, RuntimeFilter
from mongosql.pushdown.statistics import Document, StatisticsProvider
from mongosql.schema import Table, Type

Mode = Literal["off", "auto", "max"]


@dataclass(eq=False)
class ScanBuilder:
    """What is settled so far for one table reference."""

    number: int
    source: FromItem
    table: Table
    row: Type
    stats: StatisticsProvider
    collated: bool = False
    matches: dict[Conjunct, Match] = field(default_factory=dict)
    carried: list[tuple[PushedFilter, Match]] = field(default_factory=list)
    stages: list[Document] = field(default_factory=list)
    # Set where the stages give other rows than the table's: their type, and the view's columns.
    output: tuple[Type, str] | None = None
    reduction: str = ""
    top_n: IndexTopN | None = None
    other_types: OtherTypes = field(default_factory=OtherTypes)
    limited: bool = False
    skips: bool = True  # If it is limited: MongoDB applies the OFFSET too.
    divisible: bool = True
    notes: list[str] = field(default_factory=list)
    runtime_filters: list[RuntimeFilter] = field(default_factory=list)

    @property
    def filter(self) -> Document:
        return all_of([*self.matches.values(), *(match for _, match in self.carried)]).filter

    @property
    def plain(self) -> bool:
        """Whether it asks for nothing but the documents that pass a filter."""
        return not (self.limited or self.output)

    @cached_property
    def costs(self) -> CostModel:
        return CostModel(self.stats, self.table)


@dataclass(eq=False)
class SharedScan:
    """The references that one scan serves."""

    builders: list[ScanBuilder]
    row: Type
    staged: bool = False
    rows: int = 0


class PlannerState:
    def __init__(
        self,
        query: AnalyzedQuery,
        parameters: Mapping[str, Any],
        stats: StatisticsProvider,
        mode: Mode,
        compute: bool,
    ) -> None:
        self.query = query
        self.stats = stats
        self.mode = mode
        self.compute = compute  # False once the server has met a value that it cannot be left with.
        self.constants = ConstantFolder(parameters, stats.evaluate)
        self.builders = [
            ScanBuilder(number, source, table, table.row, stats)
            for number, (source, table) in enumerate(query.scopes.refs)
        ]
        self.exact: set[Conjunct] = set()
        self.edits: list[Edit] = []
        self.runtime_filters: list[RuntimeFilter] = []
        self.reads: list[SharedScan] = []

    def conditions(self, builder: ScanBuilder, compute: bool = False) -> FilterTranslator:
        # MongoDB might compute before it leaves out hidden documents, and quote one in an error.
        compute = compute and not builder.table.source.hidden
        return FilterTranslator(
            builder.number, builder.table, self.constants, builder.collated, compute
        )

    def sole_builder(self, scope: SelectScope) -> ScanBuilder | None:
        """The one collection that a SELECT reads directly, if MongoDB alone applies its WHERE."""
        ref = scope.sources[0].ref if len(scope.sources) == 1 else None
        if ref is None or not self.builders[ref].table.traits.runs_pipelines:
            return None
        return self.builders[ref] if self.exact.issuperset(scope.conjuncts) else None
