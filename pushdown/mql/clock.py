"""Converts between instants and wall-clock times by DuckDB's rules for a time zone."""

from collections.abc import Iterable
from dataclasses import dataclass

from mongosql.pushdown.analysis.expressions import Constant
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.schema import Table
from mongosql.sql.text import literal

_NEAR = 16 * 3600 * 1_000_000  # microseconds; more than any zone's offset
_OFFSETS = (
    "list_transform({}::BIGINT[], lambda __at:"
    " epoch_us(timezone({}, timezone('UTC', make_timestamp(__at)))) - __at)"
)


@dataclass(frozen=True)
class Clock:
    """A table's time zone. Times are microseconds since 1970.

    Near a change of the zone's offset, a conversion gives a candidate for each offset.
    """

    table: Table
    constants: ConstantFolder

    def walls(self, instant: int) -> set[int]:
        return {instant + offset for offset in self._offsets([instant - _NEAR, instant + _NEAR])}

    def instants(self, wall: int) -> set[int]:
        """The clock shows less than the time before all of these, and no less from the last on."""
        offsets = self._offsets([wall - _NEAR, wall + _NEAR])
        if len(offsets) > 1:
            offsets = self._offsets(wall - offset for offset in offsets)
        return {wall - offset for offset in offsets}

    def _offsets(self, instants: Iterable[int]) -> set[int]:
        if not self.table.has_local_times:
            return {0}
        sql = _OFFSETS.format(list(instants), literal(self.table.zone))
        return set(self.constants.beside([], [Constant(sql, spread=True)]).values)
