"""The connection for asyncio, in the shape of psycopg 3's."""

import contextlib
import inspect
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Sequence
from typing import Any, ParamSpec, Protocol, Self, TypeVar

from mongosql.dbapi.asynchronous.cursor import AsyncCursor
from mongosql.dbapi.asynchronous.worker import Call, Worker, warn_in_task
from mongosql.dbapi.connection import Connection, ErrorClasses, connect, session_of
from mongosql.dbapi.paging import Page
from mongosql.dbapi.row_factories import RowFactory
from mongosql.errors import InterfaceError, NotSupportedError
from mongosql.sql.statements import Parameters

T = TypeVar("T")
P = ParamSpec("P")


class _AsyncConstructor(Protocol[P]):
    """An asynchronous class method that returns an instance. mypy loses `Self` in a decorator."""

    def __get__(self, instance: object, owner: type[T]) -> Callable[P, Coroutine[Any, Any, T]]: ...


def _with_parameters_of(model: Callable[P, object]) -> Callable[[Any], _AsyncConstructor[P]]:
    """Shows the parameters of `model` to type checkers and to `help` as a class method's own."""

    def decorate(method: Any) -> Any:
        own = inspect.signature(method.__func__)
        parameters = [own.parameters["cls"], *inspect.signature(model).parameters.values()]
        method.__func__.__signature__ = own.replace(parameters=parameters)
        return method

    return decorate


class AsyncConnection(ErrorClasses):
    """Like `Connection`, with methods to await. Tasks may share it, and then take turns.

    Cancelling a task stops its statement. A commit, a rollback and a close always run to their end.
    """

    def __init__(self, connection: Connection, worker: Worker) -> None:
        """Use `connect` instead."""
        self._connection = connection
        self._worker = worker
        self._session = session_of(connection)
        self._session.warn = warn_in_task

    @_with_parameters_of(connect)
    @classmethod
    async def connect(
        cls, uri: str | None = None, database: str | None = None, **options: Any
    ) -> Self:
        """Connect to MongoDB. The arguments are those of `mongosql.connect`."""
        worker = Worker()
        opened = contextlib.ExitStack()
        call = Call(lambda: opened.enter_context(Connection(uri, database, **options)))
        try:
            # Nothing can stop PyMongo's search for a server, so a cancelled task does not wait.
            connection = await worker.run(call, cancel_timeout=0)
        except BaseException:
            worker.close_after(Call(opened.close, stoppable=False))
            raise
        return cls(connection, worker)

    @property
    def closed(self) -> bool:
        """True once `close` has been called."""
        return self._worker.is_closed or self._connection.closed

    @property
    def autocommit(self) -> bool:
        """True if each statement outside BEGIN commits by itself."""
        return self._connection.autocommit

    async def set_autocommit(self, value: bool) -> None:
        """Change `autocommit`, once the statements before this call have run."""
        await self.run_sync(lambda connection: setattr(connection, "autocommit", value))

    @property
    def row_factory(self) -> RowFactory | None:
        """What builds the rows of new cursors, or None for tuples."""
        return self._connection.row_factory

    @row_factory.setter
    def row_factory(self, factory: RowFactory | None) -> None:
        self._connection.row_factory = factory

    def cursor(self, row_factory: RowFactory | None = None) -> AsyncCursor:
        """Return a new cursor. Its rows are tuples unless `row_factory` is `dict` or a class."""
        if self.closed:
            raise InterfaceError("The connection is closed.")
        return AsyncCursor(self, self._connection.cursor(row_factory), self._worker)

    async def execute(self, sql: str, parameters: Parameters | None = ()) -> AsyncCursor:
        """Run a statement on a new cursor, and return that cursor."""
        return await self.cursor().execute(sql, parameters)

    async def executemany(self, sql: str, parameter_sets: Iterable[Parameters]) -> AsyncCursor:
        """Run a write for each set of parameters on a new cursor, and return that cursor."""
        return await self.cursor().executemany(sql, parameter_sets)

    async def page(
        self,
        sql: str,
        parameters: Parameters | None = (),
        *,
        order_by: str | Sequence[str],
        size: int = 100,
        after: str | None = None,
    ) -> Page:
        """Return one page of a query, as `Connection.page` does."""
        return await self.run_sync(
            Connection.page, sql, parameters, order_by=order_by, size=size, after=after
        )

    async def register(self, name: str, frame: Any) -> None:
        """Let queries read a pandas, Polars or Arrow table by this name."""
        await self.run_sync(Connection.register, name, frame)

    async def unregister(self, name: str) -> None:
        """Remove a name that `register` gave."""
        await self.run_sync(Connection.unregister, name)

    async def run_sync(self, function: Callable[..., T], /, *arguments: Any, **named: Any) -> T:
        """Call `function` on this connection's thread, with the ordinary `Connection` first."""
        return await self._worker.run(Call(lambda: function(self._connection, *arguments, **named)))

    @contextlib.asynccontextmanager
    async def transaction(self) -> AsyncIterator[None]:
        """Run a block as after BEGIN. It commits at its end, or rolls back after an exception."""
        has_begun = False

        def begin() -> None:
            nonlocal has_begun
            if self._session.in_transaction or self._session.catalog.transaction.covers_reads:
                raise NotSupportedError(
                    "MongoDB has no savepoints, so transactions cannot be nested; commit or roll"
                    " back first."
                )
            self._session.begin()
            has_begun = True

        def undo() -> None:
            if has_begun:
                self._connection.rollback()

        await self._worker.run(Call(begin), undo)
        try:
            yield
        except BaseException:
            if not self.closed:
                await self.rollback()
            raise
        await self.commit()

    async def commit(self) -> None:
        """Commit the open transaction, if there is one."""
        await self._worker.run(Call(self._connection.commit, stoppable=False))

    async def rollback(self) -> None:
        """Roll back the open transaction, if there is one."""
        await self._worker.run(Call(self._connection.rollback, stoppable=False))

    async def close(self) -> None:
        """Stop every task's statements, and roll back. Closing again has no effect."""
        if not self._worker.is_closed:
            self._worker.stop_calls()
            await self._worker.run_last(Call(self._session.close, stoppable=False))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._worker.is_closed:
            return
        if kind:
            self._worker.stop_calls()
        await self._worker.run_last(Call(lambda: self._connection.__exit__(kind), stoppable=False))

    def __repr__(self) -> str:
        return f"<mongosql.AsyncConnection to {self._session.database!r}>"


def parts_of(connection: AsyncConnection) -> tuple[Connection, Worker]:
    """For the integrations. The parts are no part of the public API."""
    return connection._connection, connection._worker  # noqa: SLF001
