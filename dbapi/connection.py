"""The connection of PEP 249."""

import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar

from mongosql import dispatch, errors
from mongosql.dbapi.cursor import Cursor
from mongosql.dbapi.dask_frames import lazy_frame
from mongosql.dbapi.paging import Page, read_page
from mongosql.dbapi.registered_frames import as_frame
from mongosql.dbapi.row_factories import RowFactory
from mongosql.engine.context import StatementContext
from mongosql.engine.error_translation import translated
from mongosql.engine.execution import RunningStatement, Watcher
from mongosql.engine.prepare.statements import Parameters
from mongosql.engine.state import SessionState
from mongosql.options import Options
from mongosql.scan.decoder import warn_if_slow
from mongosql.sharing import division, partition
from mongosql.sharing.partition import Partition
from mongosql.sqltext import fold
from mongosql.sync.loop import SyncLoop, SyncProgress, open_target

if TYPE_CHECKING:
    import dask.dataframe

T = TypeVar("T")


class Connection:
    """Use it from one thread at a time. Several of its cursors may have results open."""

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

    def __init__(self, uri: str, database: str | None = None, **options: Any) -> None:
        warn_if_slow()
        with translated():
            self._session = SessionState(uri, database, Options.take(options), options)
        self._executions: weakref.WeakSet[RunningStatement] = weakref.WeakSet()
        self._watcher: Watcher | None = None  # Set by the notebook and the command line.
        self._warn: Callable[[str], object] = errors.warn  # The bridge passes warnings on.
        self._dependants: set[Callable[[], object]] = set()  # They are closed first.
        self.closed = False
        self.row_factory: RowFactory | None = self._session.options.row_factory
        try:
            if path := self._session.options.mappings:
                dispatch.load_mappings(self._session, path, self._begin_execution())
        except BaseException:
            self.close()
            raise

    @property
    def autocommit(self) -> bool:
        return self._session.catalog.transaction.autocommit

    @autocommit.setter
    def autocommit(self, value: bool) -> None:
        transaction = self._session.catalog.transaction
        if not transaction.idle and value != transaction.autocommit:
            raise errors.ProgrammingError("Commit or roll back before you change autocommit.")
        transaction.autocommit = value

    def cursor(self, row_factory: RowFactory | None = None) -> Cursor:
        """Its rows are tuples, or what `row_factory` makes: `dict`, or a class with such fields."""
        self._check_open()
        return Cursor(self, row_factory or self.row_factory)

    def execute(self, sql: str, parameters: Parameters | None = ()) -> Cursor:
        return self.cursor().execute(sql, parameters)

    def executemany(self, sql: str, parameter_sets: Iterable[Parameters]) -> Cursor:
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
        """Some rows of a query, and the token that any connection can pass as `after` for more.

        `order_by` names columns of the result, each perhaps with DESC, that together are unique.
        """
        return read_page(self.cursor(), sql, parameters, order_by, size, after)

    def partitions(
        self, sql: str, count: int, parameters: Parameters | None = ()
    ) -> list[Partition]:
        """Up to `count` parts of a query, which together give each of its rows once."""
        return self._with_query(
            sql, parameters, lambda context: division.partitions(context, count)
        )

    def read_partition(self, part: Partition) -> Cursor:
        """The rows of a part that this connection or any other has made."""
        return self.cursor()._run(lambda execution: partition.read(self._session, part, execution))

    def dask_frame(
        self, sql: str, parameters: Parameters | None = (), *, partitions: int | None = None
    ) -> "dask.dataframe.DataFrame":
        """A lazy frame, whose partitions the workers read from MongoDB."""
        return self._with_query(sql, parameters, lambda context: lazy_frame(context, partitions))

    def sync(
        self,
        sql: str,
        *,
        into: str | os.PathLike[str],
        table: str,
        key: str,
        once: bool = False,
        restart: bool = False,
        on_progress: Callable[[SyncProgress], object] = lambda _: None,
        stop: threading.Event | None = None,
    ) -> SyncProgress:
        """Keep a table of `into` equal to a query, until `stop` is set or, with `once`, till now.

        `into` is a DuckDB file, a MongoDB URI or a SQLAlchemy URL.
        """
        self._check_open()
        with contextlib.closing(self._begin_execution()) as execution, translated():
            context = partition.query_call(self._session, sql, (), execution)
            with contextlib.closing(open_target(context, into, table)) as target:
                return SyncLoop(context, target, key, on_progress, stop or threading.Event()).run(
                    once, restart
                )

    def _with_query(
        self, sql: str, parameters: Parameters | None, work: Callable[[StatementContext], T]
    ) -> T:
        self._check_open()
        with contextlib.closing(self._begin_execution()) as execution:
            context = partition.query_call(self._session, sql, parameters, execution)
            return execution.call(lambda: work(context))

    def register(self, name: str, frame: Any) -> None:
        """Let queries read a pandas, Polars or Arrow table by this name."""
        self._check_open()
        with translated():
            self._session.frames[fold(name)] = as_frame(frame, self._session.duck)
        self._session.queries.clear()

    def unregister(self, name: str) -> None:
        self._session.frames.pop(fold(name), None)

    def commit(self) -> None:
        self._check_open()
        with translated():
            self._session.catalog.transaction.commit()

    def rollback(self) -> None:
        self._check_open()
        with translated():
            self._session.catalog.transaction.rollback()

    def close(self) -> None:
        """Rolls back what is not committed. Like any use of a closed connection, a second fails."""
        self._check_open()
        self.closed = True
        for execution in list(self._executions):
            execution.close("The connection is closed.")
        with contextlib.closing(self._session), contextlib.ExitStack() as closing:
            for close in self._dependants:
                closing.callback(close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if not self.closed:
            with contextlib.closing(self):
                self.rollback() if kind else self.commit()

    def __repr__(self) -> str:
        return f"<mongosql.Connection to {self._session.catalog.names.database!r}>"

    def _begin_execution(self) -> RunningStatement:
        execution = RunningStatement(self._session.options.timeout, self._watcher)
        execution.warn = self._warn
        self._executions.add(execution)
        return execution

    def _check_open(self) -> None:
        if self.closed:
            raise errors.InterfaceError("The connection is closed.")


def connect(uri: str, database: str | None = None, **options: Any) -> Connection:
    """Connect to MongoDB. The URI, and options that are not the driver's, go to PyMongo."""
    return Connection(uri, database, **options)
