"""The state that the planner's passes work on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from mongosql.lazy import cached_property
from mongosql.pushdown.conditions import Conditions
from mongosql.pushdown.constants import Constants
from mongosql.pushdown.cost import Costs
from mongosql.pushdown.facts import Document, Facts
from mongosql.pushdown.match import Match, all_of
from mongosql.pushdown.other_types import OtherTypes
from mongosql.pushdown.plan import Feed, Filter, Walk
from mongosql.pushdown.query import Query
from mongosql.pushdown.scopes import Scope, Site, Source
from mongosql.pushdown.text import Edit
from mongosql.schema import Table, Type

Mode = Literal["off", "auto", "max"]


@dataclass(eq=False)
class Draft:
    """What is settled so far for one table reference."""

    number: int
    source: Source
    table: Table
    row: Type
    facts: Facts
    collated: bool = False
    matches: dict[Site, Match] = field(default_factory=dict)
    carried: list[tuple[Filter, Match]] = field(default_factory=list)
    stages: list[Document] = field(default_factory=list)
    # Set where the stages give other rows than the table's: their type, and the view's columns.
    output: tuple[Type, str] | None = None
    reduction: str = ""
    walk: Walk | None = None
    other_types: OtherTypes = field(default_factory=OtherTypes)
    limited: bool = False
    skips: bool = True  # If it is limited: MongoDB applies the OFFSET too.
    divisible: bool = True
    notes: list[str] = field(default_factory=list)
    feeds: list[Feed] = field(default_factory=list)

    @property
    def filter(self) -> Document:
        return all_of([*self.matches.values(), *(match for _, match in self.carried)]).filter

    @property
    def plain(self) -> bool:
        """Whether it asks for nothing but the documents that pass a filter."""
        return not (self.limited or self.output)

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.facts, self.table)


@dataclass(eq=False)
class Read:
    """The references that one scan serves."""

    drafts: list[Draft]
    row: Type
    staged: bool = False
    rows: int = 0


class Planning:
    def __init__(
        self, query: Query, parameters: Mapping[str, Any], facts: Facts, mode: Mode, compute: bool
    ) -> None:
        self.query = query
        self.facts = facts
        self.mode = mode
        self.compute = compute  # False once the server has met a value that it cannot be left with.
        self.constants = Constants(parameters, facts.evaluate)
        self.drafts = [
            Draft(number, source, table, table.row, facts)
            for number, (source, table) in enumerate(query.scopes.refs)
        ]
        self.exact: set[Site] = set()
        self.edits: list[Edit] = []
        self.feeds: list[Feed] = []
        self.reads: list[Read] = []

    def conditions(self, draft: Draft, compute: bool = False) -> Conditions:
        # MongoDB might compute before it leaves out hidden documents, and quote one in an error.
        compute = compute and not draft.table.place.hidden
        return Conditions(draft.number, draft.table, self.constants, draft.collated, compute)

    def sole_draft(self, scope: Scope) -> Draft | None:
        """The one collection that a SELECT reads directly, if MongoDB alone applies its WHERE."""
        ref = scope.sources[0].ref if len(scope.sources) == 1 else None
        return self.drafts[ref] if ref is not None and self.exact.issuperset(scope.sites) else None
