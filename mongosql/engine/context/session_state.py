"""What the statements of one connection share."""

import threading
import weakref
from collections.abc import Callable, Hashable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from cachetools import TTLCache

from mongosql import forks
from mongosql.catalog.catalog import Catalog
from mongosql.catalog.deployment import ServerAddress
from mongosql.catalog.no_server import NoServer
from mongosql.catalog.server import Server
from mongosql.engine.context.shortcut import Shortcut
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import EmptyTables, Frame
from mongosql.engine.duckdb.temporary_tables import TemporaryTables
from mongosql.engine.results.result import ResultSchema
from mongosql.engine.runtime.running_statement import RunningStatement, close_all
from mongosql.options import Options
from mongosql.policy import Policy
from mongosql.pushdown.statistics import Mode
from mongosql.sql.duckdb_parser import parse_type
from mongosql.sql.names import Name
from mongosql.sql.statements import MAX_CACHED, Statement

if TYPE_CHECKING:
    from mongosql.cache.table_cache import TableCache

T = TypeVar("T")

MAX_SHORTCUTS = 500


class SessionState:
    """The catalog, the embedded DuckDB and the caches of one connection."""

    def __init__(
        self,
        uri: str | None,
        database: str | None,
        options: Options,
        client_options: Mapping[str, Any],
        policy: Policy | None = None,
    ) -> None:
        self.options = options
        self.policy = policy or Policy()
        self.address = ServerAddress(uri or "", tuple(client_options.items()))
        server = (
            NoServer(client_options, database)
            if uri is None
            else Server(uri, client_options, database)
        )
        self.catalog = Catalog(server, options, parse_type, self.policy)
        self._measured: TTLCache[Hashable, Any] = TTLCache(maxsize=1000, ttl=600)
        self.frames: dict[str, Frame] = {}  # With the temporary tables, by folded name.
        self.copies_results = False  # If set, no result may leave out a field that a sample missed.
        self.deployment = server.deployment
        owner = self.deployment, options.principal, self.policy.databases
        self.duck = EmbeddedDuckDB(options, self.policy.spill_limit, owner, lambda: server.database)
        self.temporary_tables = TemporaryTables(self.duck, self.frames)
        self._start_caches()
        self._finalizer = weakref.finalize(self, _abandon, self.catalog, self.duck)
        forks.renew(self)
        self.cache = self._open_cache() if options.cache and uri is not None else None

    def _open_cache(self) -> "TableCache":
        from mongosql.cache.table_cache import TableCache

        cache = TableCache(self.catalog, self.options, self.duck.cursor)
        self.catalog.stored_sample = cache.stored_sample
        return cache

    def _start_caches(self) -> None:
        self.shortcuts: dict[str, Shortcut] = {}  # By the statement's SQL.
        self.empty_tables = EmptyTables(self.duck)

    def after_fork(self) -> None:
        self._start_caches()

    def view_columns(self, name: Name, running: RunningStatement) -> ResultSchema:
        """Binds a view. `Session` does that, since it takes all stages of the engine."""
        raise NotImplementedError

    @property
    def mode(self) -> Mode:
        return "off" if self.duck.has_semantic_settings else self.options.pushdown

    def offer_shortcut(self, statement: Statement, make: Callable[[], Shortcut | None]) -> None:
        """Keeps a shortcut for the statement's next run, if this connection can take one."""
        is_wanted = self.takes_shortcuts and len(statement.sql) <= MAX_CACHED
        if is_wanted and (shortcut := make()):
            self.shortcuts[statement.sql] = shortcut
            if len(self.shortcuts) > MAX_SHORTCUTS:
                del self.shortcuts[next(iter(self.shortcuts))]

    @property
    def takes_shortcuts(self) -> bool:
        transaction = self.catalog.transaction
        return transaction.is_idle and not (
            transaction.covers_reads or self.duck.has_semantic_settings
        )

    def measure_once(self, key: Hashable, measure: Callable[[], T]) -> T:
        """Something costly, such as the schema of a file, which is then cached for ten minutes."""
        known: T | None = self._measured.get(key)
        if known is None:
            known = self._measured[key] = measure()
        return known

    def has_stuck_statement(self) -> bool:
        return False

    def close(self) -> None:
        if self._finalizer.detach():
            if not self.has_stuck_statement():
                if self.cache:
                    self.cache.close()
                self.empty_tables.close()
                if not self.temporary_tables.were_used:
                    self.duck.hand_on()
            _close(self.catalog, self.duck)


def _close(catalog: Catalog, duck: EmbeddedDuckDB) -> None:
    catalog.transaction.fail()
    for server in catalog.names.servers.values():
        server.close()
    duck.close()


def _abandon(catalog: Catalog, duck: EmbeddedDuckDB) -> None:
    """Closes on another thread, since the garbage collector may run under PyMongo's locks."""
    if threading.main_thread().is_alive():
        threading.Thread(target=_close, args=(catalog, duck), name="mongosql").start()
    else:
        close_all()
        _close(catalog, duck)
