"""Fetches a large result through SQLAlchemy without the garbage collector's passes over it."""

import gc
from collections.abc import Sequence
from typing import Any

from sqlalchemy.engine import CursorResult

FEWEST_ROWS = 20_000


class LargeResult(CursorResult):  # type: ignore[type-arg]
    """SQLAlchemy makes a Row of each tuple. The collections that this sets off double the time."""

    __slots__ = ()

    def fetchall(self) -> Sequence[Any]:
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return super().fetchall()
        finally:
            if was_enabled:
                gc.enable()
