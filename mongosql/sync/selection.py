"""What a sync is asked to keep: one query, or the collections that match some patterns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from mongosql.engine.context.statement_context import StatementContext
from mongosql.schema import TableSource
from mongosql.sync.table_groups import TableGroup
from mongosql.sync.targets.target import SyncState


class Selection(ABC):
    """Decides which groups of tables a sync has."""

    matching = ""  # A regular expression, if collections of the database may join later.

    def __init__(self) -> None:
        self.groups: list[TableGroup] = []
        self.skipped: set[TableSource] = set()  # Collections that match, and cannot be followed.

    @abstractmethod
    def own(self, states: Mapping[str, SyncState]) -> dict[str, SyncState]:
        """The stored states of the tables that the selection names."""

    @abstractmethod
    def check(self, context: StatementContext, states: Mapping[str, SyncState]) -> list[str]:
        """Raises if the sync must not take the stored tables over, or else returns their names."""

    @abstractmethod
    def add_groups(self, context: StatementContext) -> None:
        """Adds and starts a group for all that the selection names, and that has none yet."""

    def check_caught_up(self) -> None:  # noqa: B027
        """Raises if a run that was to catch up could not do so."""
