"""The cursor for asyncio."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable
from typing import TYPE_CHECKING, Any, Self, TypeVar

import pyarrow as pa

from mongosql.dbapi.asynchronous.worker import Call, Worker
from mongosql.dbapi.cursor import Cursor, has_rows_at_hand, is_at_rest, known_columns, settle
from mongosql.dbapi.frames import Decimals
from mongosql.dbapi.row_factories import RowFactory
from mongosql.dbapi.types import ColumnDescription
from mongosql.engine.interface import CANCELLED
from mongosql.errors import OperationalError
from mongosql.sql.statements import Parameters

if TYPE_CHECKING:
    import pandas
    import polars

    from mongosql.dbapi.asynchronous.connection import AsyncConnection

T = TypeVar("T")

ROWS_PER_TURN = 1_000  # After so many rows that needed no waiting, other tasks get their turn.


class AsyncCursor:
    """Like `Cursor`, with methods to await. Get one from an `AsyncConnection`."""

    def __init__(self, connection: AsyncConnection, cursor: Cursor, worker: Worker) -> None:
        self.connection = connection
        self._cursor = cursor
        self._worker = worker
        self._has_lost_rows = False  # A cancelled task has taken some, or has ended their scan.
        self._rows_left_in_turn = ROWS_PER_TURN

    @property
    def closed(self) -> bool:
        """True once the cursor or its connection has been closed."""
        return self._cursor.closed or self._worker.is_closed

    @property
    def description(self) -> list[ColumnDescription] | None:
        """The columns of the result, or None if the last statement gave no rows to fetch."""
        return known_columns(self._cursor)

    @property
    def rowcount(self) -> int:
        """The rows that the last statement returned or wrote, or -1 if that is unknown."""
        return self._cursor.rowcount

    @property
    def lastrowid(self) -> int | None:
        """The last inserted value of an identity column."""
        return self._cursor.lastrowid

    @property
    def arraysize(self) -> int:
        """The default size for `fetchmany`."""
        return self._cursor.arraysize

    @arraysize.setter
    def arraysize(self, size: int) -> None:
        self._cursor.arraysize = size

    @property
    def row_factory(self) -> RowFactory | None:
        """What builds each row, or None for tuples."""
        return self._cursor.row_factory

    @row_factory.setter
    def row_factory(self, factory: RowFactory | None) -> None:
        self._cursor.row_factory = factory

    async def execute(self, sql: str, parameters: Parameters | None = ()) -> Self:
        """Run a statement with `?`, `$name` or `:name` parameters."""
        return await self._start(lambda: self._cursor.execute(sql, parameters))

    async def executemany(self, sql: str, parameter_sets: Iterable[Parameters]) -> Self:
        """Run a write for each set of parameters, in bulk."""
        return await self._start(lambda: self._cursor.executemany(sql, parameter_sets))

    async def stream(self, sql: str, parameters: Parameters | None = ()) -> AsyncIterator[Any]:
        """Run a query, and yield its rows."""
        async for row in await self.execute(sql, parameters):
            yield row

    def cancel(self) -> None:
        """Stop the statement, without waiting. A task that awaits it gets an OperationalError."""
        if not self._worker.is_closed:
            self._worker.stop_calls(self)
            self._worker.submit(Call(self._cursor.cancel, self, stoppable=False))

    async def fetchone(self) -> Any:
        """Return the next row, or None after the last."""
        return await self._take(self._cursor.fetchone, 1)

    async def fetchmany(self, size: int | None = None) -> list[Any]:
        """Return up to `size` further rows, by default `arraysize`."""
        count = self.arraysize if size is None else size
        return await self._take(lambda: self._cursor.fetchmany(count), count)

    async def fetchall(self) -> list[Any]:
        """Return the remaining rows."""
        return await self._take(self._cursor.fetchall, None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        for row in await self.fetchmany(1):
            return row
        raise StopAsyncIteration

    async def fetch_record_batch(
        self, rows_per_batch: int = 1_000_000
    ) -> AsyncIterator[pa.RecordBatch]:
        """Yield the remaining rows as Arrow batches of at most `rows_per_batch`."""
        reader = await self._fetch(lambda: self._cursor.fetch_record_batch(rows_per_batch))
        while (batch := await self._fetch(lambda: next(reader, None))) is not None:
            yield batch

    async def fetch_arrow_table(self) -> pa.Table:
        """Return the remaining rows as an Arrow table."""
        return await self._fetch(self._cursor.fetch_arrow_table)

    async def df(self, *, decimals: Decimals = "exact") -> pandas.DataFrame:
        """Return the remaining rows as a pandas frame, as `Cursor.df` does."""
        return await self._fetch(lambda: self._cursor.df(decimals=decimals))

    async def pl(self) -> polars.DataFrame:
        """Return the remaining rows as a Polars frame."""
        return await self._fetch(self._cursor.pl)

    async def close(self) -> None:
        """Close the cursor, and stop any scan that its result still has open."""
        if self._worker.is_closed:
            return
        if is_at_rest(self._cursor) and not self._worker.is_busy_with(self):
            self._cursor.close()
            return
        self._worker.stop_calls(self)
        await self._worker.run(Call(self._cursor.close, self, stoppable=False))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    async def _start(self, execute: Callable[[], object]) -> Self:
        def start() -> None:
            self._has_lost_rows = False
            execute()
            settle(self._cursor)  # `description` cannot wait.

        await self._run(start)
        return self

    async def _take(self, fetch: Callable[[], T], count: int | None) -> T:
        """Rows that are at hand are taken here, since the way to the thread costs far more."""
        wanted = self.rowcount if count is None else count
        is_free = not (self._has_lost_rows or self.closed or self._worker.is_busy_with(self))
        if is_free and wanted <= self._rows_left_in_turn and has_rows_at_hand(self._cursor, count):
            self._rows_left_in_turn -= max(wanted, 1)
            return fetch()
        return await self._fetch(fetch)

    async def _fetch(self, fetch: Callable[[], T]) -> T:
        def checked() -> T:
            if self._has_lost_rows:
                raise OperationalError(CANCELLED)
            return fetch()

        return await self._run(checked)

    async def _run(self, work: Callable[[], T]) -> T:
        self._rows_left_in_turn = ROWS_PER_TURN
        return await self._worker.run(Call(work, self), undo=self._give_up_rows)

    def _give_up_rows(self) -> None:
        self._has_lost_rows = True
        self._cursor.cancel()
