"""Keeps one table for a user's query."""

from collections.abc import Mapping, Sequence

from mongosql import errors
from mongosql.engine.context.statement_context import StatementContext
from mongosql.schema import Table
from mongosql.sql import query_tree
from mongosql.sql.names import Name
from mongosql.sql.text import fold
from mongosql.sync import definition
from mongosql.sync.binding import BoundSyncQuery, bind, split_key
from mongosql.sync.definition import SyncDefinition
from mongosql.sync.selection import Selection
from mongosql.sync.steps import step
from mongosql.sync.table_groups import MAIN, TableGroup
from mongosql.sync.targets.target import STATES, SyncState, SyncTarget


class QuerySelection(Selection):
    """The statement of the sync's context, under a table name and with a key."""

    def __init__(self, target: SyncTarget, table: str, key: Sequence[str], restart: bool) -> None:
        super().__init__()
        if not table or table.lower().startswith(STATES):
            raise errors.ProgrammingError(f'"{table}" cannot be the name of the table.')
        self._target = target
        self._table = table
        self._key = key
        self._restart = restart

    def own(self, states: Mapping[str, SyncState]) -> dict[str, SyncState]:
        return {name: state for name, state in states.items() if name == self._table}

    def check(self, context: StatementContext, states: Mapping[str, SyncState]) -> list[str]:
        state = states.get(self._table)
        sql = context.statement.sql
        if self._target.is_foreign(self._table, states):
            raise errors.ProgrammingError(self._target.foreign(self._table) + ".")
        if self._restart or not state:
            bind(context, sql, self._key)
            return [self._table]
        stored = state.definition
        key = map(fold, split_key(self._key, list(stored.columns)))
        is_same_key = list(dict.fromkeys(key)) == list(map(fold, stored.key))
        if stored.collection or not (is_same_key and query_tree.is_same(stored.sql, sql)):
            raise definition.of_another_query(self._table)
        return [self._table]

    def add_groups(self, context: StatementContext) -> None:
        if not self.groups:
            stored = self.own(self._target.states())
            group = _QueryTable(self._target, stored, self._restart, self._table, self._key)
            step(context, group.start)
            self.groups.append(group)

    def check_caught_up(self) -> None:
        if any(group.is_gone for group in self.groups):
            raise errors.DataError(
                f'The table "{self._table}" cannot catch up, since a collection of its query was'
                " dropped or renamed. It is loaded again once that collection is back."
            )


class _QueryTable(TableGroup):
    """The one table of a query. A change of schema may change any value, so it causes a load."""

    def __init__(
        self,
        target: SyncTarget,
        stored: Mapping[str, SyncState],
        restart: bool,
        name: str,
        key: Sequence[str],
    ) -> None:
        super().__init__(target, stored, restart)
        self._name = name
        self._key = key

    def _source_names(self, context: StatementContext) -> Sequence[Name]:
        return list(bind(context, context.statement.sql, self._key).tables)

    def _define(
        self, context: StatementContext, schemas: Mapping[Name, Table]
    ) -> Mapping[Name, tuple[SyncDefinition, BoundSyncQuery]]:
        sql = context.statement.sql
        bound = bind(context, sql, self._key, schemas)
        defined = SyncDefinition(sql, bound.key, schemas, self.versions, bound.columns)
        return {MAIN: (defined, bound)}

    def _table_name(self, array: Name) -> str:
        return self._name
