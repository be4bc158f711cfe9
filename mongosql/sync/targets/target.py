"""The interface of the stores that a sync writes to."""

import hashlib
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from mongosql import errors
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.sync import definition
from mongosql.sync.binding import BoundSyncQuery
from mongosql.sync.definition import SyncDefinition
from mongosql.sync.delta import Delta
from mongosql.sync.maintenance_plan import MaintenancePlan

# The state table, with a row for each synced table: name, owner, definition and position.
STATES = "_mongosql_sync"
ROWS_AT_ONCE = 10_000

Types = Mapping[str, DuckDBPyType]


class SyncState(NamedTuple):
    """What a target stores about a table: its definition and how far it has come."""

    definition: SyncDefinition
    position: int  # The cluster time at which the table equals its query.


class TableChange(NamedTuple):
    """What one commit does to one table."""

    name: str
    bound: BoundSyncQuery
    delta: Delta
    definition: SyncDefinition
    stored: SyncDefinition | None  # The definition that the target has so far.

    @property
    def is_load(self) -> bool:
        """Whether the delta replaces all rows."""
        return self.delta.gone is None

    @property
    def is_redefined(self) -> bool:
        return self.definition != self.stored


class SyncTarget(ABC):
    """A schema of another store, in which a sync keeps tables up to date.

    Each commit is one transaction, which fails unless this object made the latest claim on each of
    its tables.
    """

    most = 1_000_000  # documents of a table per transaction; with more, the table is reloaded
    takes_documents = False  # If set, each delta has its rows as BSON too.
    has_schemas = True

    def __init__(self, duck: EmbeddedDuckDB) -> None:
        self.owner = str(uuid.uuid4())
        self._duck = duck

    @abstractmethod
    def _state_rows(self) -> Iterable[tuple[str, str | None, str | None]]:
        """The name, the definition and the position of each row of the state table."""

    @abstractmethod
    def _columns(self, table: str) -> list[str] | None:
        """None if the table does not exist."""

    @abstractmethod
    def claim(self, tables: Sequence[str]) -> None:
        """Become the tables' only writer, fencing off any earlier sync."""

    @abstractmethod
    def recall(self, table: str, part: int, column: str, values: pa.Array) -> pa.Table:
        """The stored links (see `delta.LINKS`) of a part that have some ids or values."""

    @abstractmethod
    def commit(self, changes: Sequence[TableChange], tables: Sequence[str], position: int) -> None:
        """Applies the changes, and gives all `tables` the new position."""

    @abstractmethod
    def count(self, table: str) -> int: ...

    def states(self) -> dict[str, SyncState]:
        """The state of each table that has been loaded."""
        return {
            name: SyncState(SyncDefinition.decode(text), int(position, 16))
            for name, text, position in self._state_rows()
            if text and position
        }

    def exists(self, table: str) -> bool:
        return self._columns(table) is not None

    def is_foreign(self, table: str, states: Mapping[str, SyncState]) -> bool:
        """Whether the table exists although no sync has created it."""
        # Another sync may have created the table and its state since `states` was read.
        return table not in states and self.exists(table) and table not in self.states()

    def is_intact(self, table: str, columns: Sequence[str], plan: MaintenancePlan) -> bool:
        """Whether the table has its columns and its links. Raises if a load would lose a column."""
        found, expected = set(self._columns(table) or ()), set(map(self._stored_name, columns))
        for column in found - expected:
            raise definition.changed(f'the column "{column}" was added to "{table}" in the target')
        return found == expected and (not plan.has_links or self.exists(links_of(table)))

    def _stored_name(self, name: str) -> str:
        return name

    def can_alter(self, old: Types, new: Types) -> bool:
        """Whether a table can get new columns and wider types, and keep its rows."""
        return False

    def close(self) -> None:
        self.rest()

    def rest(self) -> None:  # noqa: B027
        """Release the store while the sync is idle, so that other processes can use it."""

    def foreign(self, table: str) -> str:
        return f'The target has a table "{table}" that no sync has made; drop or rename it'

    def overtaken(self, tables: Sequence[str]) -> errors.Error:
        what = f'the table "{tables[0]}"' if len(tables) == 1 else "one of this sync's tables"
        return errors.OperationalError(f"Another sync has taken over {what}.")


def links_of(table: str) -> str:
    return f"{STATES}_{hashlib.sha256(table.encode()).hexdigest()[:12]}"
