"""What a sync needs of the store that it writes to."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from mongosql import errors
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Row
from mongosql.sync.definition import BoundSyncQuery
from mongosql.sync.delta import Delta

STATES = "_mongosql_sync"  # A row for each table: name, owner, definition and position.
ROWS_AT_ONCE = 10_000


class SyncState(NamedTuple):
    definition: str
    position: str  # The cluster time at which the table equals the query, as in a resume token.


class SyncTarget(ABC):
    """Each write is one transaction, which fails unless this object made the latest claim."""

    most = 1_000_000  # documents in a transaction; past that the table is loaded afresh
    takes_documents = False  # If set, each delta has its rows as BSON too.

    def __init__(self, table: str, duck: EmbeddedDuckDB) -> None:
        self.table = table
        self.links = f"{STATES}_{hashlib.sha256(table.encode()).hexdigest()[:12]}"
        self.owner = str(uuid.uuid4())
        self._duck = duck

    @abstractmethod
    def state(self) -> SyncState | None:
        """None if no load has ended. Raises `foreign` if a table of the name is not a sync's."""

    @abstractmethod
    def is_intact(self, columns: Sequence[str]) -> bool: ...

    @abstractmethod
    def claim(self) -> None: ...

    @abstractmethod
    def recall(self, part: int, ids: pa.Array) -> pa.Table: ...

    @abstractmethod
    def load(self, bound: BoundSyncQuery, delta: Delta, state: SyncState) -> None:
        """Replace all that the table holds."""

    @abstractmethod
    def apply(self, bound: BoundSyncQuery, delta: Delta | None, position: str) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def rest(self) -> None:  # noqa: B027
        """Nothing will be asked for a moment."""

    def foreign(self) -> errors.Error:
        return errors.ProgrammingError(
            f'The target has a table "{self.table}" that no sync has made; drop it or choose'
            " another name."
        )

    def overtaken(self) -> errors.Error:
        return errors.OperationalError(f'Another sync has taken over the table "{self.table}".')

    def python_rows(self, rows: MaterializedResult, casts: Sequence[str]) -> Iterator[list[Row]]:
        """Each cast is SQL with {} for its column."""
        data, columns = rows.frame()
        chosen = ", ".join(cast.replace("{}", f"c{at}", 1) for at, cast in enumerate(casts))
        with self._duck.cursor() as cursor:
            cursor.register("data", data)
            cursor.execute(f"SELECT {chosen} FROM (SELECT {columns} FROM data)")
            yield from iter(lambda: cursor.fetchmany(ROWS_AT_ONCE), [])
