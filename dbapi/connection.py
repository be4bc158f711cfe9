"""The connection of PEP 249."""

from __future__ import annotations

import contextlib
import os
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self

from mongosql import errors
from mongosql.catalog.policy import UNRESTRICTED
from mongosql.dbapi.cursor import Cursor, started
from mongosql.dbapi.paging import Page, read_page
from mongosql.dbapi.registered_frames import as_frame
from mongosql.dbapi.row_factories import RowFactory
from mongosql.dbapi.sessions import open_session
from mongosql.engine.interface import Session, translated, under_gevent
from mongosql.extras import require
from mongosql.options import DaskClient, LeaseTable
from mongosql.sql.statements import Parameters

if TYPE_CHECKING:
    from zoneinfo import ZoneInfo

    import dask.dataframe
    import polars

    from mongosql.sharing.partition import Partition
    from mongosql.sync.loop import SyncProgress
    from mongosql.sync.status import TableStatus


class ErrorClasses:
    """PEP 249's exceptions as the attributes of a connection."""

    Warning = errors.Warning
    Error = errors.Error
    InterfaceError = errors.InterfaceError
    DatabaseError = errors.DatabaseError
    DataError = errors.DataError
    OperationalError = errors.OperationalError
    IntegrityError = errors.IntegrityError
    InternalError = errors.InternalError
    ProgrammingError = errors.ProgrammingError
    NotSupportedError = errors.NotSupportedError


class Connection(ErrorClasses):
    """A connection to MongoDB. Use it from one thread at a time.

    Several of its cursors may have results open.
    """

    def __init__(self, uri: str | None = None, database: str | None = None, **options: Any) -> None:
        """The arguments are those of `connect`."""
        self._session = open_session(uri, database, options, UNRESTRICTED)
        self.row_factory: RowFactory | None = self._session.options.row_factory
        self._scan_lock: threading.Lock | None = None  # That of its lazy frames, if it has any.

    @property
    def closed(self) -> bool:
        """True once `close` has been called."""
        return self._session.closed

    @property
    def autocommit(self) -> bool:
        """True if each statement outside BEGIN commits by itself."""
        return self._session.autocommit

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        self._session.autocommit = value

    def cursor(self, row_factory: RowFactory | None = None) -> Cursor:
        """Return a new cursor. Its rows are tuples unless `row_factory` is `dict` or a class."""
        self._session.check_open()
        return Cursor(self, self._session, row_factory or self.row_factory)

    def execute(self, sql: str, parameters: Parameters | None = ()) -> Cursor:
        """Run a statement on a new cursor, and return that cursor."""
        return self.cursor().execute(sql, parameters)

    def executemany(self, sql: str, parameter_sets: Iterable[Parameters]) -> Cursor:
        """Run a write for each set of parameters on a new cursor, and return that cursor."""
        return self.cursor().executemany(sql, parameter_sets)

    def page(
        self,
        sql: str,
        parameters: Parameters | None = (),
        *,
        order_by: str | Sequence[str],
        size: int = 100,
        after: str | None = None,
    ) -> Page:
        """Return one page of a query. Any connection can pass its token as `after` for the next.

        `order_by` names result columns, each optionally with DESC, that together are unique.
        """
        return read_page(self.cursor(), sql, parameters, order_by, size, after)

    def partitions(
        self, sql: str, count: int, parameters: Parameters | None = ()
    ) -> list[Partition]:
        """Split a query into at most `count` partitions, which together give each row once."""
        from mongosql.sharing.partitioned_query import divide

        snapshot = self._session.options.snapshot
        return self._session.with_query(
            sql, parameters, lambda context: divide(context, count, snapshot).partitions(context)
        )

    def read_partition(self, part: Partition) -> Cursor:
        """Return a cursor on the rows of a partition, which any connection may have made."""
        from mongosql.sharing import partition

        return started(self.cursor(), lambda running: partition.read(self._session, part, running))

    def dask_frame(
        self, sql: str, parameters: Parameters | None = (), *, partitions: int | None = None
    ) -> dask.dataframe.DataFrame:
        """Return a lazy Dask frame, whose partitions the workers read from MongoDB."""
        from mongosql.dbapi.dask_frames import lazy_frame

        return self._session.with_query(
            sql, parameters, lambda context: lazy_frame(self._session, context, partitions)
        )

    def lazy_frame(
        self, table_or_query: str, parameters: Parameters | None = None
    ) -> polars.LazyFrame:
        """Return a Polars LazyFrame whose columns, filters and limit are sent to MongoDB.

        Polars and DuckDB can scan it any number of times while this connection is open.
        """
        self._session.check_open()
        if under_gevent():
            raise errors.NotSupportedError(
                "Polars scans a lazy frame on threads that cannot use gevent's sockets; run the"
                " query and call pl() instead."
            )
        require("polars", "polars")
        from mongosql.dbapi.lazy_frames import lazy_frame

        self._scan_lock = self._scan_lock or threading.Lock()
        return lazy_frame(self._session, self._scan_lock, table_or_query, parameters)

    def sync(
        self,
        sql: str | None = None,
        *,
        into: str | os.PathLike[str],
        table: str | None = None,
        key: str | Sequence[str] | None = None,
        collections: str | Sequence[str] | None = None,
        flatten: bool = False,
        schema: str | None = None,
        replace_nul: str | None = None,
        once: bool = False,
        restart: bool = False,
        on_progress: Callable[[SyncProgress], object] = lambda _: None,
        stop: threading.Event | None = None,
    ) -> SyncProgress:
        """Keep tables of `into` current until `stop` is set, or with `once` catch up and return.

        Give either `sql`, `table` and `key`, or the patterns `collections`. `into` is a DuckDB
        file, a MongoDB URI or a SQLAlchemy URL.
        """
        from mongosql.sync.request import SyncRequest

        request = SyncRequest(into, schema, table, collections, sql, key, flatten, replace_nul)
        return request.run(self._session, once, restart, on_progress, stop or threading.Event())

    def sync_status(
        self,
        into: str | os.PathLike[str],
        *,
        table: str | None = None,
        collections: str | Sequence[str] | None = None,
        schema: str | None = None,
    ) -> list[TableStatus]:
        """The rows and the lag of the synced tables in `into`: of all, or of those named."""
        from mongosql.sync.request import SyncRequest

        return SyncRequest(into, schema, table, collections).status(self._session)

    def register(self, name: str, frame: Any) -> None:
        """Let queries read a pandas, Polars or Arrow table by this name."""
        self._session.check_open()
        if self._scan_lock:
            from mongosql.dbapi.lazy_frames import reads_python_source

            # Its scan would need this connection in the middle of the statement that reads it.
            frame = frame.collect() if reads_python_source(frame) else frame
        with translated():
            self._session.register(name, as_frame(frame, self._session.duck))

    def unregister(self, name: str) -> None:
        """Remove a name that `register` gave."""
        self._session.unregister(name)

    def commit(self) -> None:
        """Commit the open transaction, if there is one."""
        self._session.commit()

    def rollback(self) -> None:
        """Roll back the open transaction, if there is one."""
        self._session.rollback()

    def close(self) -> None:
        """Roll back what is not committed. Closing a closed connection is an error."""
        self._session.check_open()
        self._session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if not self.closed:
            with contextlib.closing(self):
                self.rollback() if kind else self.commit()

    def __repr__(self) -> str:
        return f"<mongosql.Connection to {self._session.database!r}>"


def session_of(connection: Connection) -> Session:
    """For the integrations. The session is no part of the public API."""
    return connection._session  # noqa: SLF001


def connect(
    uri: str | None = None,
    database: str | None = None,
    *,
    pushdown: Literal["off", "auto", "max"] = "auto",
    sample_size: int = 1000,
    schema_ttl: float = 300,
    on_mismatch: Literal["error", "null"] = "error",
    timezone: str | ZoneInfo | None = None,
    buffer_size: int | str = "256MB",
    readers: int | None = None,
    prepare: bool = True,
    snapshot: bool = False,
    autocommit: bool = False,
    read_only: bool = False,
    max_rows: int | None = None,
    namespaces: str | Iterable[str] | None = None,
    timeout: float | None = None,
    memory_limit: int | str | None = None,
    external_access: bool = False,
    mappings: str | os.PathLike[str] | None = None,
    row_factory: RowFactory | None = None,
    lease_table: str | LeaseTable | None = None,
    application: str = "mongosql",
    executor: DaskClient | None = None,
    principal: str | None = None,
    cache: bool | str | os.PathLike[str] = False,
    cache_size: int | str = "10GB",
    max_staleness: float = 0,
    **client_options: Any,
) -> Connection:
    """Connect to MongoDB. The URI and `client_options` go to PyMongo's `MongoClient`.

    Without a URI there is no server, and queries can read only files and registered frames.
    """
    given = locals()
    changed = {name: given[name] for name in _DEFAULTS if given[name] is not _DEFAULTS[name]}
    return Connection(uri, database, **changed, **client_options)


# `Options` has the same defaults, so only the other values need to be parsed.
_DEFAULTS = connect.__kwdefaults__ or {}
