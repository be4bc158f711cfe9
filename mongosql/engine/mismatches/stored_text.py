"""Applies the rule for ordering a stray value to a temporary table that holds it as text."""

from collections.abc import Mapping

from mongosql.engine.duckdb.scope import Frame
from mongosql.errors import DataError
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_uses import ColumnUse, uses
from mongosql.schema import SCALARS, Steps
from mongosql.sql.names import Name


def retyped_paths(frame: Frame | None) -> list[Steps]:
    """The columns and members that are text only because some value was of another kind."""
    return [
        (*name, *steps)
        for name, stored in (frame.stored if frame else {}).items()
        for steps, type in stored.type.paths()
        if type.name == "VARCHAR" and type.decoding.holds == SCALARS and type.decoding.unseen
    ]


def refuse_ordering(query: AnalyzedQuery, paths: Mapping[Name, list[Steps]]) -> None:
    for name, found in paths.items():
        for steps in found:
            if ColumnUse.ORDERED in uses(query, [name], steps):
                raise DataError(
                    f'The temporary table holds "{".".join(filter(None, steps))}" as text, since'
                    " it has values of other kinds, and the statement orders the column; cast it."
                )
