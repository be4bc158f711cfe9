"""What the attempts at one statement have found out about values that do not fit."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from mongosql.engine.kinds.choices import KindChoices
from mongosql.engine.mismatches.reports import MismatchReport
from mongosql.kinds import ValueKind
from mongosql.schema import BsonType, Steps, Table, TableSource, Type


@dataclass
class Findings:
    """It lasts through all attempts."""

    kinds: KindChoices = field(default_factory=KindChoices)
    new_kind: MismatchReport | None = None  # The first value that made its column text or JSON.
    first_null: MismatchReport | None = None
    # The types that a declared column has read as NULL. The decoder then only counts them, so that
    # many of them cannot hide the few values that would widen another column.
    nulls: dict[tuple[TableSource, Steps], set[BsonType]] = field(default_factory=dict)
    has_undefined: set[TableSource] = field(default_factory=set)  # In a declared column.

    def add_nulls(self, table: Table, reports: Iterable[MismatchReport]) -> bool:
        """Notes the mismatches of declared types, and returns whether any was new."""
        readings = {kind.member for kind in ValueKind}
        is_new = False
        for mismatch in (report.mismatch for report in reports):
            if mismatch.expected and not mismatch.expected.decoding.unseen:
                steps = tuple(step for step in mismatch.steps if step not in readings)
                known = self.nulls.setdefault((table.source, steps), set())
                is_new |= mismatch.tag not in known
                known.add(mismatch.tag)
        return is_new

    def applied(self, table: Table) -> Table:
        skips = {BsonType.UNDEFINED} if table.source in self.has_undefined else set()
        if not (skips or (self.nulls and table.mismatches_are_null)):
            return table

        def counting(steps: Steps, type: Type) -> Type:
            if type.decoding.unseen or not steps:
                return type
            tags = frozenset(self.nulls.get((table.source, steps), ()))
            return type.with_decoding(nulls=tags, skips=type.decoding.skips | skips)

        return replace(table, row=table.row.changed(counting))
