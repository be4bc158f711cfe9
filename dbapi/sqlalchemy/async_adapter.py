"""An `AsyncConnection` as the DB-API connection that SQLAlchemy's asyncio extension expects.

SQLAlchemy calls these methods in a greenlet, which `await_only` suspends.
"""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from sqlalchemy.engine import AdaptedConnection
from sqlalchemy.exc import MissingGreenlet
from sqlalchemy.util import await_only

from mongosql.dbapi.asynchronous.connection import AsyncConnection, parts_of
from mongosql.dbapi.asynchronous.cursor import AsyncCursor
from mongosql.dbapi.asynchronous.worker import Call
from mongosql.dbapi.connection import Connection, session_of
from mongosql.dbapi.cursor import Cursor, is_at_rest
from mongosql.dbapi.types import ColumnDescription
from mongosql.engine.interface import Row
from mongosql.sql.statements import Parameters

T = TypeVar("T")


def _wait(work: Coroutine[Any, Any, T]) -> T:
    with contextlib.closing(work):  # Outside a greenlet, SQLAlchemy 1.4 leaves it unawaited.
        return await_only(work)


def connect(
    *arguments: Any,
    async_creator_fn: Callable[..., Any] = AsyncConnection.connect,
    **options: Any,
) -> "ConnectionAdapter":
    """SQLAlchemy passes an engine's `async_creator` as `async_creator_fn`."""
    return ConnectionAdapter(await_only(async_creator_fn(*arguments, **options)))


class ConnectionAdapter(AdaptedConnection):
    """What the pool holds. Its `driver_connection` is the `AsyncConnection`."""

    _connection: Any

    def __init__(self, connection: AsyncConnection) -> None:
        self._connection = connection
        self._blocking, self._worker = parts_of(connection)
        self._session = session_of(self._blocking)  # Reflection looks for it here.

    @property
    def closed(self) -> bool:
        return bool(self._connection.closed)

    @property
    def autocommit(self) -> bool:
        return self._blocking.autocommit

    def run(self, work: Callable[[Connection], T]) -> T:
        """Does work that may block on the connection's thread."""
        if self._worker.is_current_thread:
            return work(self._blocking)
        result: T = _wait(self._connection.run_sync(work))
        return result

    def cursor(self, server_side: bool = False) -> "BufferedCursor | StreamingCursor":
        return StreamingCursor(self._connection.cursor()) if server_side else BufferedCursor(self)

    def commit(self) -> None:
        _wait(self._connection.commit())

    def rollback(self) -> None:
        _wait(self._connection.rollback())

    def close(self) -> None:
        try:
            _wait(self._connection.close())
        except MissingGreenlet:  # The garbage collector has found a connection that was lost.
            if not self._worker.is_closed:
                self._worker.close_after(Call(self._session.close, stoppable=False))


class BufferedCursor:
    """Fetches all rows with the statement, since SQLAlchemy reads them outside its greenlet."""

    def __init__(self, connection: ConnectionAdapter) -> None:
        self.description: list[ColumnDescription] | None = None
        self.rowcount = -1
        self.lastrowid: int | None = None
        self.arraysize = 1
        self._connection = connection
        self._rows: deque[Row] = deque()

    def execute(self, sql: str, parameters: Parameters | None = ()) -> None:
        self._run(lambda cursor: cursor.execute(sql, parameters))

    def executemany(self, sql: str, parameter_sets: Iterable[Parameters]) -> None:
        self._run(lambda cursor: cursor.executemany(sql, parameter_sets))

    def _run(self, start: Callable[[Cursor], object]) -> None:
        self._connection.run(functools.partial(self._fill, start))

    def _fill(self, start: Callable[[Cursor], object], connection: Connection) -> None:
        with connection.cursor() as cursor:
            start(cursor)
            # The columns of a result that streams may change until all its rows have been read.
            has_rows = not is_at_rest(cursor) or cursor.description is not None
            self._rows = deque(cursor.fetchall() if has_rows else ())
            self.description = cursor.description
            self.rowcount = cursor.rowcount
            self.lastrowid = cursor.lastrowid

    def fetchone(self) -> Row | None:
        return self._rows.popleft() if self._rows else None

    def fetchmany(self, size: int | None = None) -> list[Row]:
        count = min(self.arraysize if size is None else size, len(self._rows))
        return [self._rows.popleft() for _ in range(count)]

    def fetchall(self) -> list[Row]:
        rows = list(self._rows)
        self._rows.clear()
        return rows

    def close(self) -> None:
        self._rows.clear()

    async def _async_soft_close(self) -> None:
        """SQLAlchemy 2 awaits it after each statement. The driver's cursor is closed by then."""


class StreamingCursor:
    """For `stream()`. It has the attributes of an `AsyncCursor`, and waits for its methods."""

    _AWAITED = ("execute", "executemany", "fetchone", "fetchmany", "fetchall", "close")

    def __init__(self, cursor: AsyncCursor) -> None:
        self._cursor = cursor

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._cursor, name)
        if name in self._AWAITED:
            return lambda *arguments: _wait(found(*arguments))
        return found
