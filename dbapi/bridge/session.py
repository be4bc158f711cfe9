"""What one client's statements share."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from mysql_mimic.types import ServerStatus

from mongosql.dbapi.bridge.connection_slots import ConnectionSlot
from mongosql.dbapi.bridge.guard import ProcessGuard
from mongosql.dbapi.bridge.mysql.variables import SystemVariables
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.relations import Relation, Relations
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.connection import Connection
from mongosql.dbapi.cursor import Cursor
from mongosql.lazy import cached_property
from mongosql.sqltext import fold

T = TypeVar("T")

INFORMATION = "information_schema"
BUFFER_SIZE = 32 * 2**20


def connect(settings: BridgeSettings, user: str) -> Connection:
    return Connection(
        settings.uri,
        settings.databases[0],
        **settings.options,
        principal=user,
        autocommit=True,
        read_only=not settings.writable,
        memory_limit=settings.memory_limit,
        buffer_size=min(BUFFER_SIZE, settings.memory_limit),
        _served=settings.databases,
    )


class BridgeSession:
    def __init__(
        self,
        settings: BridgeSettings,
        user: str,
        slots: Sequence[ConnectionSlot],
        slot: ConnectionSlot,
        guard: ProcessGuard,
    ) -> None:
        self.settings = settings
        self.user = user
        self.slots = slots
        self.slot = slot
        self.database = settings.databases[0]
        self.variables = SystemVariables(settings)
        self.warnings: list[str] = []
        self.last_identity = 0
        self.begun: str | None = None  # The modes of an explicit transaction.
        self._guard = guard
        self._cursor: Cursor | None = None  # The last that had work to do.

    @cached_property
    def connection(self) -> Connection:
        connection = connect(self.settings, self.user)
        connection._watcher, connection._warn = self._guard.check, self.warnings.append
        return connection

    def execute(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Cursor:
        self._cursor = self.connection.cursor()
        return self._cursor.execute(sql, parameters or {})

    def fetch(self, cursor: Cursor, count: int) -> list[Any]:
        self._cursor = cursor
        return cursor.fetchmany(count)

    def is_stuck(self) -> bool:
        """Whether a statement that was stopped is still at work."""
        execution = self._cursor and self._cursor._execution
        return bool(
            execution and execution.cancel_scope.reason and not execution.cancel_scope.has_ended()
        )

    def served(self, name: str) -> str:
        """The database that a name means. No name is the current one."""
        known = [*self.settings.databases, INFORMATION]
        same = [database for database in known if fold(database) == fold(name or self.database)]
        if not same:
            raise MysqlError(ErrorCode.UNKNOWN_DATABASE, f"The bridge serves no database '{name}'.")
        return name if name in same else same[0]

    def use(self, name: str) -> None:
        self.database = self.served(name)

    def _with_relations(self, database: str, work: Callable[[Relations], T]) -> T:
        catalog = self.connection._session.catalog
        with contextlib.closing(self.connection._begin_execution()) as execution:
            return execution.call(
                lambda: work(Relations(catalog, execution.cancel_scope, database))
            )

    def relations(self, database: str) -> list[Relation]:
        return [] if database == INFORMATION else self._with_relations(database, list)

    def relation(self, database: str, name: str) -> Relation:
        database = self.served(database)
        found = self._with_relations(database, lambda relations: relations.find(name))
        if found is None:
            raise MysqlError(ErrorCode.UNKNOWN_TABLE, f"Table '{database}.{name}' doesn't exist.")
        return found

    def status(self) -> ServerStatus:
        writing = (
            "connection" in vars(self) and not self.connection._session.catalog.transaction.idle
        )
        return ServerStatus(
            ServerStatus.SERVER_STATUS_AUTOCOMMIT * self.variables["autocommit"]
            | ServerStatus.SERVER_STATUS_IN_TRANS * (writing or self.begun is not None)
        )

    def end_transaction(self, commit: bool) -> None:
        self.begun = None
        if "connection" in vars(self):
            self.connection.commit() if commit else self.connection.rollback()

    def before_write(self) -> None:
        if not self.settings.writable:
            raise MysqlError(
                ErrorCode.READ_ONLY, "The bridge is read-only, unless it has --writable."
            )
        if self.variables["transaction_read_only"] or "READ ONLY" in (self.begun or ""):
            raise MysqlError(ErrorCode.READ_ONLY, "The transaction is read-only.")
        if self.begun is not None or not self.variables["autocommit"]:
            self.connection._session.catalog.transaction.begin()

    def reset(self) -> None:
        self.variables = SystemVariables(self.settings)
        self.end_transaction(commit=False)

    def close(self) -> None:
        if "connection" in vars(self):
            self.connection.close()
