"""What one client's statements share."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from mysql_mimic.types import ServerStatus

from mongosql.dbapi.bridge.connection_slots import ConnectionSlot
from mongosql.dbapi.bridge.guard import ProcessGuard
from mongosql.dbapi.bridge.mysql.variables import SystemVariables
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.policy import BridgePolicy
from mongosql.dbapi.bridge.relations import Relation, Relations
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.connection import Connection
from mongosql.dbapi.cursor import Cursor
from mongosql.dbapi.sessions import open_session, session_of
from mongosql.lazy import cached_property
from mongosql.sqltext import fold

T = TypeVar("T")

INFORMATION = "information_schema"
BUFFER_SIZE = 32 * 2**20


def connect(settings: BridgeSettings, user: str) -> Connection:
    options = {
        **settings.options,
        "principal": user,
        "autocommit": True,
        "read_only": not settings.writable,
        "memory_limit": settings.memory_limit,
        "buffer_size": min(BUFFER_SIZE, settings.memory_limit),
    }
    policy = BridgePolicy(settings.databases, settings.memory_limit)
    return Connection(open_session(settings.uri, settings.databases[0], options, policy))


class BridgeSession:
    """One client's database, variables and transaction, over a connection of the driver."""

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

    @cached_property
    def connection(self) -> Connection:
        connection = connect(self.settings, self.user)
        engine = session_of(connection)
        engine.watcher, engine.warn = self._guard.check, self.warnings.append
        return connection

    def execute(self, sql: str, parameters: Mapping[str, Any] | None = None) -> Cursor:
        return self.connection.execute(sql, parameters or {})

    def fetch(self, cursor: Cursor, count: int) -> list[Any]:
        return cursor.fetchmany(count)

    def is_stuck(self) -> bool:
        """Whether a statement that was stopped is still at work."""
        return "connection" in vars(self) and session_of(self.connection).has_stuck_statement()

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
        engine = session_of(self.connection)
        with contextlib.closing(engine.start_statement()) as execution:
            return execution.call(
                lambda: work(Relations(engine.catalog, execution.cancel_scope, database))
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
        writing = "connection" in vars(self) and session_of(self.connection).in_transaction
        status = ServerStatus(0)
        if self.variables["autocommit"]:
            status |= ServerStatus.SERVER_STATUS_AUTOCOMMIT
        if writing or self.begun is not None:
            status |= ServerStatus.SERVER_STATUS_IN_TRANS
        return status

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
            session_of(self.connection).begin()

    def reset(self) -> None:
        self.variables = SystemVariables(self.settings)
        self.end_transaction(commit=False)

    def close(self) -> None:
        if "connection" in vars(self):
            self.connection.close()
