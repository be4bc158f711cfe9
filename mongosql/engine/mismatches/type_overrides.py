"""How one statement reads a column in which it has met a value of another kind.

Text among numbers changes the column for this statement only, so that no answer depends on what
the connection ran before. What it changes to depends on what the statement does with the column.
"""

from collections.abc import Callable, Set
from dataclasses import replace
from typing import NamedTuple

from mongosql import schema
from mongosql.engine.mismatches.reports import MismatchReport
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.errors import DataError
from mongosql.pushdown.analysis.column_uses import ColumnUse
from mongosql.schema import BINARIES, SCALARS, Casts, Kind, Steps, Table, TableSource, Type

Change = Callable[[Type], Type]

_NUMBERS = (Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL)
_PASSED_ON = {ColumnUse.RETURNED, ColumnUse.CAST}
MOST_NAMED = 3  # columns in the one warning


class _Decision(NamedTuple):
    """The type that a statement reads one column as, and the mismatch that led to it."""

    change: Change
    report: MismatchReport
    is_used: bool  # A column may be decoded though nothing comes of it.


def as_text(type: Type) -> Type:
    was = type if type.kind in _NUMBERS else None
    return schema.VARCHAR.with_decoding(
        holds=SCALARS, skips=type.decoding.skips, unseen=type.decoding.unseen - SCALARS, was=was
    )


def _as_json(type: Type) -> Type:
    return schema.JSON.with_decoding(
        holds=schema.ANYTHING - type.decoding.skips, skips=type.decoding.skips
    )


def _as_blob(type: Type) -> Type:
    return schema.BLOB.with_decoding(
        skips=type.decoding.skips, unseen=type.decoding.unseen - BINARIES
    )


def _casting_spellings(type: Type) -> Type:
    return type.with_decoding(casts=Casts.SPELLINGS)


# What the warning says of each. The mapping itself has asked for every cast.
_TOLD: dict[Change, str] = {
    as_text: "as text",
    _as_json: "as JSON",
    _as_blob: "as BLOB",
    _casting_spellings: "with that value cast",
}
_OTHER_TYPE = (as_text, _as_json, _as_blob)


class TypeOverrides:
    """The column types that one statement has overridden. They last through all its attempts."""

    def __init__(self) -> None:
        self._decisions: dict[tuple[TableSource, Steps], list[_Decision]] = {}
        self._keeps_types = False  # It has failed with a column of another type.

    def applied(self, table: Table) -> Table:
        if not (self._decisions and table.inferred):
            return table

        def change(steps: Steps, type: Type) -> Type:
            for decision in self._decisions.get((table.source, steps), ()):
                # Another name for the collection may declare the column, or have another rule.
                is_null = decision.change not in (*_TOLD, Type.casting)
                if table.mismatches_are_null if is_null else type.decoding.unseen:
                    type = decision.change(type)
            return type

        return replace(table, row=table.row.changed(change))

    def choose(self, report: MismatchReport, uses: Set[ColumnUse]) -> Change | None:
        """None if the statement would mean something else with any type that holds the value."""
        type, tag = report.mismatch.expected, report.mismatch.tag
        if type is None or not report.is_stray:
            return None
        if report.table.casts and type.is_castable and not type.decoding.casts:
            return Type.casting
        if uses - _PASSED_ON == {ColumnUse.EQUALITY}:
            return _casting_spellings if type.is_castable and not type.decoding.casts else None
        if self._keeps_types:
            return None
        if type.decoding.holds | {tag} <= SCALARS:
            return as_text if uses <= _PASSED_ON | {ColumnUse.TEXT} else None
        # As JSON a number is cast to what it was, but text gains quotes.
        is_number = (type.decoding.was or type).kind in _NUMBERS
        harmless = _PASSED_ON if is_number else {ColumnUse.RETURNED}
        if not uses <= harmless:
            return None
        return _as_blob if type.decoding.holds | {tag} <= BINARIES else _as_json

    def adopt(self, change: Change, report: MismatchReport, is_used: bool = True) -> None:
        decisions = self._decisions.setdefault((report.table.source, report.mismatch.steps), [])
        if all(decision.change is not change for decision in decisions):
            decisions.append(_Decision(change, report, is_used))

    def adopt_null(self, report: MismatchReport) -> None:
        """So that the many values of this type do not hide a few that would widen the schema."""
        tags = {report.mismatch.tag}
        self.adopt(lambda type: type.with_decoding(nulls=type.decoding.nulls | tags), report)

    def give_up_types(self, error: Exception, why: str) -> None:
        """After DuckDB's error. Returns only if no column had been given another type."""
        changed = [decision for decision in self._used() if decision.change in _OTHER_TYPE]
        if not changed:
            return
        report = changed[0].report
        if not all(decision.report.table.mismatches_are_null for decision in changed):
            raise DataError(
                f"{report.finding}, and the statement fails with the column"
                f" {_TOLD[changed[0].change]} ({why.rstrip('.')}); {report.cure}."
            ) from error
        self._decisions.clear()
        self._keeps_types = True
        raise Replan(ReplanReason.COLUMN_RETYPED)

    def first_null(self) -> MismatchReport | None:
        reports = (d.report for d in self._used() if d.change not in (*_TOLD, Type.casting))
        return next(reports, None)

    def notices(self) -> list[str]:
        told = {
            (decision.report.table.source, decision.report.mismatch.steps): decision
            for decision in self._used()
            if decision.change in _TOLD
        }
        sentences = [
            f"{report.finding}, so this statement reads the column {_TOLD[change]}; {report.cure}."
            for change, report, _ in list(told.values())[:MOST_NAMED]
        ]
        if others := [".".join(filter(None, steps)) for _, steps in told][MOST_NAMED:]:
            sentences.append(f"The same holds for {', '.join(others)}.")
        return [" ".join(sentences)] if sentences else []

    def _used(self) -> list[_Decision]:
        return [d for decisions in self._decisions.values() for d in decisions if d.is_used]
