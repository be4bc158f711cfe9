"""The interface of the stores that a sync writes to."""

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

# The state table, with a row for each synced table: name, owner, definition and position.
STATES = "_mongosql_sync"
ROWS_AT_ONCE = 10_000


class SyncState(NamedTuple):
    """What a target stores about a sync: its encoded definition and how far it has come."""

    definition: str
    position: str  # The cluster time at which the table equals the query, as in a resume token.


class SyncTarget(ABC):
    """A table in another store that a sync keeps up to date.

    Each write is one transaction, which fails unless this object made the latest claim on the
    table.
    """

    most = 1_000_000  # documents per transaction; with more, the table is reloaded
    takes_documents = False  # If set, each delta has its rows as BSON too.

    def __init__(self, table: str, duck: EmbeddedDuckDB) -> None:
        self.table = table
        self.links = f"{STATES}_{hashlib.sha256(table.encode()).hexdigest()[:12]}"
        self.owner = str(uuid.uuid4())
        self._duck = duck

    @abstractmethod
    def state(self) -> SyncState | None:
        """The stored state, or None if no load has finished.

        Raises `foreign()` if the table exists but no sync created it.
        """

    @abstractmethod
    def is_intact(self, columns: Sequence[str]) -> bool:
        """Whether the table and its links exist, with these columns if the store has a schema."""

    @abstractmethod
    def claim(self) -> None:
        """Become the table's only writer, fencing off any earlier sync."""

    @abstractmethod
    def recall(self, part: int, ids: pa.Array) -> pa.Table:
        """The stored links (see `delta.LINKS`) for some ids of a part."""

    @abstractmethod
    def load(self, bound: BoundSyncQuery, delta: Delta, state: SyncState) -> None:
        """Replace the table's whole contents."""

    @abstractmethod
    def apply(self, bound: BoundSyncQuery, delta: Delta | None, position: str) -> None: ...

    def close(self) -> None:
        self.rest()

    def rest(self) -> None:  # noqa: B027
        """Release the store while the sync is idle, so that other processes can use it."""

    def foreign(self) -> errors.Error:
        return errors.ProgrammingError(
            f'The target has a table "{self.table}" that no sync has made; drop it or choose'
            " another name."
        )

    def overtaken(self) -> errors.Error:
        return errors.OperationalError(f'Another sync has taken over the table "{self.table}".')

    def python_rows(self, rows: MaterializedResult, casts: Sequence[str]) -> Iterator[list[Row]]:
        """Yield the rows in chunks. The casts are SQL on the columns c0, c1 and so on."""
        data, columns, *_ = rows.frame()
        with self._duck.cursor() as cursor:
            cursor.register("data", data)
            cursor.execute(f"SELECT {', '.join(casts)} FROM (SELECT {columns} FROM data)")
            yield from iter(lambda: cursor.fetchmany(ROWS_AT_ONCE), [])
