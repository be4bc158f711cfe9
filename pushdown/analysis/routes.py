"""The ways by which a table's rows get to a SELECT one by one, through joins and subqueries."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlglot import exp

from mongosql.pushdown.analysis.column_names import ColumnResolver
from mongosql.pushdown.analysis.expressions import Reach
from mongosql.pushdown.analysis.scopes import ROW_BY_ROW, Conjunct, FromItem, SelectScope, has_only


class Route(NamedTuple):
    """What one row of the table becomes does not depend on the table's other rows."""

    ref: int
    sources: tuple[FromItem, ...]  # The table, and then each subquery that passes its rows on.

    @property
    def scopes(self) -> list[SelectScope]:
        return [source.scope for source in self.sources]

    @property
    def conjuncts(self) -> list[Conjunct]:
        return [conjunct for scope in self.scopes for conjunct in scope.conjuncts]

    @property
    def is_inner(self) -> bool:
        """Whether no outer join adds rows without one of the table's."""
        return all(source.scope.reach[source] is Reach.FULL for source in self.sources)


def routes_to(scope: SelectScope, names: ColumnResolver) -> Iterator[Route]:
    if scope.natural or Reach.NONE in scope.reach.values():
        return
    for source in scope.reach:
        if source.ref is not None:
            yield Route(source.ref, (source,))
        elif source.inner and _is_row_by_row(source.inner, names):
            for ref, sources in routes_to(source.inner, names):
                yield Route(ref, (*sources, source))


def _is_row_by_row(scope: SelectScope, names: ColumnResolver) -> bool:
    return (
        len(scope.readers) == 1
        and has_only(scope.select, *ROW_BY_ROW)
        and not names.is_aggregation(scope)
        and not any(isinstance(node, exp.Window) for node in scope.own_nodes())
    )
