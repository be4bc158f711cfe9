"""Fetches a large result through SQLAlchemy, as rows that the garbage collector need not visit."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy.engine import CursorResult

from mongosql.dbapi.types import BINARY, DATETIME, NUMBER, STRING
from mongosql.scan.bson import compiled

FEWEST_ROWS = 20_000
CHUNK = 500  # rows. So few seldom outlive a pass of the collector.

_SCALARS = (STRING, NUMBER, DATETIME, BINARY)


class LargeResult(CursorResult):  # type: ignore[type-arg]
    """SQLAlchemy makes a Row of each tuple. The collector's passes over them add a third."""

    __slots__ = ()

    def fetchall(self) -> Sequence[Any]:
        columns = self.context.cursor.description or ()
        is_flat = all(column[1] in _SCALARS for column in columns)
        # A list, a dict or what a type's processor returns could form a cycle with its row.
        if not (compiled.AVAILABLE and is_flat) or any(self._metadata._processors):  # noqa: SLF001
            return super().fetchall()
        rows: list[Any] = []
        while chunk := self.fetchmany(CHUNK):
            rows += compiled.untracked(lambda row: row, chunk)  # type: ignore[arg-type]
        return rows
