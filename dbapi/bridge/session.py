"""What one client's statements share."""

import contextlib
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from mysql_mimic.types import ServerStatus
from pymongo.errors import ConnectionFailure

from mongosql import errors
from mongosql.dbapi.bridge.backend import for_login, open_backend
from mongosql.dbapi.bridge.connection_slots import (
    MAX_USER,
    ConnectionSlot,
    KillRequest,
    ServerNotices,
)
from mongosql.dbapi.bridge.guard import ProcessGuard
from mongosql.dbapi.bridge.login import Login, LoginRefused
from mongosql.dbapi.bridge.mysql.variables import SystemVariables
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, FatalMysqlError, MysqlError
from mongosql.dbapi.bridge.relations import Relation, Relations
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.shared_files import SharedFiles
from mongosql.dbapi.bridge.templates import Template
from mongosql.engine.interface import Session, translated
from mongosql.lazy import cached_property
from mongosql.sql.text import fold

INFORMATION = "information_schema"


class ServerShare(NamedTuple):
    """What all client processes have in common."""

    slots: Sequence[ConnectionSlot]
    notices: ServerNotices
    files: SharedFiles


class BridgeSession:
    """One client's database, variables and transaction, over a session of the engine."""

    def __init__(
        self,
        settings: BridgeSettings,
        login: Login,
        share: ServerShare,
        slot: ConnectionSlot,
        guard: ProcessGuard,
    ) -> None:
        self._operators_settings = settings
        self._seen = share.notices.reloads, share.notices.flushes
        try:
            self.settings = for_login(settings, login)
        except errors.Error as error:
            if login.credentials and not isinstance(error.__cause__, ConnectionFailure):
                raise LoginRefused(None) from None
            raise
        slot.user = login.account.encode()[:MAX_USER]
        self.login = login
        self.share = share
        self.slot = slot
        self.database = self.default_database
        self.variables = SystemVariables(settings, login.charset)
        self.user_variables: dict[str, Any] = {}
        self.prepared_texts: dict[str, str] = {}  # Those of SQL's PREPARE, by name.
        self.templates: dict[Hashable, Template] = {}  # Any other statement clears them.
        self.warnings: list[str] = []
        self.last_identity = 0
        self.begun: str | None = None  # The modes of an explicit transaction.
        self.savepoints: dict[str, int] = {}  # How many writes there had been at each.
        self.guard = guard

    @property
    def default_database(self) -> str:
        return next(iter(self.settings.databases), INFORMATION)

    @cached_property
    def engine(self) -> Session:
        return open_backend(
            self.settings, self.login, self.share.files, self.guard.check, self.warnings.append
        )

    def follow_server(self) -> None:
        """Takes over what SIGHUP or FLUSH SAMPLE has changed, unless a transaction is open."""
        notices = self.share.notices
        if self._seen == (now := (notices.reloads, notices.flushes)) or self.is_in_transaction:
            return
        if now[0] != self._seen[0]:
            with contextlib.suppress(errors.InterfaceError):  # The file is being edited again.
                self._operators_settings = self._operators_settings.with_files_read()
            users = self._operators_settings.users
            if not self.login.credentials and self.login.user not in users:
                raise FatalMysqlError(ErrorCode.ACCESS_DENIED, "The user has been removed.")
        self.settings, self._seen = for_login(self._operators_settings, self.login), now
        self.close()

    def flush_samples(self) -> None:
        self.share.files.clear()
        self.share.notices.flushes += 1

    def own_slots(self) -> list[ConnectionSlot]:
        """The connections of this client's user."""
        return [slot for slot in self.share.slots if slot.number and slot.user == self.slot.user]

    def kill(self, number: int, request: KillRequest) -> None:
        if not (found := [slot for slot in self.own_slots() if slot.number == number]):
            raise MysqlError(ErrorCode.UNKNOWN_CONNECTION, f"You have no connection {number}.")
        found[0].kill_request = max(found[0].kill_request, request)

    def is_stuck(self) -> bool:
        """Whether a statement that was stopped is still at work."""
        return "engine" in vars(self) and self.engine.has_stuck_statement()

    def served(self, name: str) -> str:
        """The database that a name means. No name is the current one."""
        known = [*self.settings.databases, INFORMATION]
        same = [database for database in known if fold(database) == fold(name or self.database)]
        if not same:
            raise MysqlError(ErrorCode.UNKNOWN_DATABASE, f"The bridge serves no database '{name}'.")
        return name if name in same else same[0]

    def use(self, name: str) -> None:
        self.database = self.served(name)
        self.templates.clear()
        self.slot.database = self.database.encode()[:256]

    def relations(self, database: str) -> list[Relation]:
        """The list is shared by all clients that have the same tables."""
        if database == INFORMATION:
            return []
        with translated():
            tables = self.engine.catalog.names.fingerprint(database)
        # The columns of a table with hidden documents depend on whose they are.
        is_personal = self.login.credentials or "ownerColumn" in str(tables)
        key = database, tables, self.login.account if is_personal else ""
        return self.share.files.get(
            key, lambda: self.engine.inspect(lambda c: list(Relations(c, database))), list
        )

    def relation(self, database: str, name: str, with_indexes: bool = False) -> Relation:
        database = self.served(database)
        found = self.engine.inspect(lambda c: Relations(c, database).find(name, with_indexes))
        if found is None:
            raise MysqlError(ErrorCode.UNKNOWN_TABLE, f"Table '{database}.{name}' doesn't exist.")
        return found

    @property
    def is_in_transaction(self) -> bool:
        is_writing = "engine" in vars(self) and self.engine.in_transaction
        return is_writing or self.begun is not None

    def status(self) -> ServerStatus:
        status = ServerStatus(0)
        if self.variables["autocommit"]:
            status |= ServerStatus.SERVER_STATUS_AUTOCOMMIT
        if self.is_in_transaction:
            status |= ServerStatus.SERVER_STATUS_IN_TRANS
        return status

    def begin_snapshot(self, modes: str) -> None:
        """Begins a transaction whose reads all see the data as it is now."""
        self.end_transaction(commit=True)
        with translated():
            database = self.default_database if self.database == INFORMATION else self.database
            kinds = self.engine.catalog.names.table_kinds(database)
            self.engine.catalog.transaction.begin_now(database, next(iter(kinds), "none"))
        self.begun = modes

    def end_transaction(self, commit: bool) -> None:
        self.begun = None
        self.savepoints.clear()
        if "engine" in vars(self):
            self.engine.commit() if commit else self.engine.rollback()

    def before_write(self) -> None:
        if not self.settings.writable:
            raise MysqlError(
                ErrorCode.READ_ONLY, "The bridge is read-only, unless it has --writable."
            )
        if self.variables["transaction_read_only"] or "READ ONLY" in (self.begun or ""):
            raise MysqlError(ErrorCode.READ_ONLY, "The transaction is read-only.")
        if self.begun is not None or not self.variables["autocommit"]:
            self.engine.begin()

    def reset(self) -> None:
        self.variables = SystemVariables(self.settings, self.login.charset)
        self.user_variables = {}
        self.prepared_texts.clear()
        self.templates.clear()
        self.end_transaction(commit=False)

    def close(self) -> None:
        self.templates.clear()
        if engine := vars(self).pop("engine", None):
            engine.close()
