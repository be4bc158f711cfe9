"""The DuckDB databases of closed connections. Opening one takes longer than a small query."""

from collections import deque
from collections.abc import Hashable
from typing import NamedTuple

import duckdb

from mongosql import forks

KEPT = 4


class Spare(NamedTuple):
    """An empty database, and the path of its temporary folder, which has been removed."""

    key: Hashable  # Its settings, and who may use it next.
    database: duckdb.DuckDBPyConnection
    folder: str


class _Spares:
    """The latest spares. One that drops out is closed by its destructor."""

    def __init__(self) -> None:
        self._kept: deque[Spare] = deque(maxlen=KEPT)
        self._lock = forks.lock()
        forks.renew(self)

    def after_fork(self) -> None:
        self._kept = deque(maxlen=KEPT)

    def put(self, spare: Spare) -> None:
        with self._lock:
            self._kept.append(spare)

    def take(self, key: Hashable) -> Spare | None:
        with self._lock:
            found = next((spare for spare in self._kept if spare.key == key), None)
            if found:
                self._kept.remove(found)
        return found


spares = _Spares()
