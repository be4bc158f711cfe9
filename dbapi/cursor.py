"""The cursor of PEP 249."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from mongosql.dbapi import frames
from mongosql.dbapi.row_factories import RowFactory, row_maker
from mongosql.dbapi.types import ColumnDescription
from mongosql.engine.interface import Fetch, Result, RowReader, RunningStatement, Session
from mongosql.errors import DataError, InterfaceError, ProgrammingError
from mongosql.extras import require
from mongosql.options import LEASE_SECONDS
from mongosql.sql.statements import Parameters

if TYPE_CHECKING:
    import pandas
    import polars

    from mongosql.dbapi.connection import Connection


class Cursor:
    """Runs statements and hands out their rows. Get one from a `Connection`."""

    def __init__(
        self, connection: Connection, session: Session, row_factory: RowFactory | None
    ) -> None:
        self.row_factory = row_factory
        self.connection = connection
        self.arraysize = 1
        self.rowcount = -1
        self.lastrowid: int | None = None  # The last inserted value of an identity column.
        self._session = session
        self._closed = False
        self._execution: RunningStatement | None = None
        self._rows: RowReader | None = None
        self._scans: Iterator[int] | None = None  # Counts the Arrow streams that read `_rows`.
        self._described: Sequence[str] | None = None  # The columns that `description` has shown.

    @property
    def closed(self) -> bool:
        """True once the cursor or its connection has been closed."""
        return self._closed or self._session.closed

    @property
    def description(self) -> list[ColumnDescription] | None:
        """The columns of the result, or None if the last statement gave no rows to fetch."""
        self._settle()
        return self._known_columns()

    def _settle(self) -> None:
        """Lets a large result look for rare fields, which may add columns."""
        if self._rows and not self._session.closed:
            self._rows.prepare(Fetch.COLUMNS)

    def _known_columns(self) -> list[ColumnDescription] | None:
        if self._rows is None:
            return None
        schema = self._rows.result_schema
        self._described = schema.names
        return list(map(ColumnDescription.of, schema.names, schema.types))

    def execute(self, sql: str, parameters: Parameters | None = ()) -> Self:
        """Run a statement with `?`, `$name` or `:name` parameters."""
        running = self._begin(self._session.start_execute)
        return self._show(self._session.execute(sql, parameters, running, awaits_fetch=True))

    def executemany(self, sql: str, parameter_sets: Iterable[Parameters]) -> Self:
        """Run a write for each set of parameters, in bulk."""
        return self._run(lambda running: self._session.execute_many(sql, parameter_sets, running))

    def execute_shared(
        self,
        sql: str,
        parameters: Parameters | None = (),
        *,
        job: str,
        partitions: int | None = None,
        lease_seconds: float = LEASE_SECONDS,
        snapshot: bool = True,
    ) -> Self:
        """Fetch this process's share of a query's rows. Among all, each row comes at least once."""
        from mongosql.sharing.job_member import JobOptions
        from mongosql.sharing.shared_rows import SharedRowReader

        options = JobOptions(job, partitions, lease_seconds, snapshot)
        execution = self._begin(self._session.start_statement)
        try:
            context = self._session.query_context(sql, parameters, execution)
            self._rows = SharedRowReader(context, options)
        except BaseException:
            execution.close()
            raise
        return self

    def _begin(self, start: Callable[[], RunningStatement]) -> RunningStatement:
        self._check_open()
        self._release()
        self.rowcount = -1
        self._execution = start()
        return self._execution

    def _run(self, start: Callable[[RunningStatement], Result]) -> Self:
        return self._show(start(self._begin(self._session.start_statement)))

    def _show(self, result: Result) -> Self:
        self.rowcount = result.rowcount
        self.lastrowid = result.lastrowid
        self._rows = self._session.rows(result)
        return self

    def cancel(self) -> None:
        """Stop the running statement, from any thread. Its caller gets an OperationalError."""
        if execution := self._execution:
            execution.cancel()

    def fetchone(self) -> Any:
        """Return the next row, or None after the last."""
        rows = self._take(1)
        return rows[0] if rows else None

    def fetchmany(self, size: int | None = None) -> list[Any]:
        """Return up to `size` further rows, by default `arraysize`."""
        return self._take(self.arraysize if size is None else size)

    def fetchall(self) -> list[Any]:
        """Return the remaining rows."""
        return self._take(None)

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        for row in self._take(1):
            return row
        raise StopIteration

    def _take(self, count: int | None) -> list[Any]:
        rows = self._open_rows(Fetch.ALL if count is None else Fetch.SOME)
        if self._described and self._described != rows.result_schema.names:
            self._release()
            raise DataError(
                "The result has a rare field that its description lacks; ANALYZE the table first,"
                " or run the query again now that the field is known."
            )
        if self.row_factory is None:
            return rows.take(count)
        make = row_maker(self.row_factory, tuple(rows.result_schema.names))
        return list(map(make, rows.take(count)))

    def fetch_record_batch(self, rows_per_batch: int = 1_000_000) -> pa.RecordBatchReader:
        """Return the remaining rows as an Arrow stream, in batches of at most `rows_per_batch`."""
        if rows_per_batch < 1:
            raise ProgrammingError("A batch must have at least one row.")
        rows = self._open_rows()
        return pa.RecordBatchReader.from_batches(rows.schema, rows.batches(rows_per_batch))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        """The remaining rows as an Arrow stream, which Polars, PyArrow or DuckDB can read once."""
        rows = self._open_rows()
        scans = self._scans = self._scans or itertools.count()

        def batches() -> Iterator[pa.RecordBatch]:
            if next(scans):  # A second scan would silently find no rows.
                raise ProgrammingError(
                    "A cursor's rows can be read only once; for a table that can be scanned"
                    " again, use lazy_frame or fetch_arrow_table."
                )
            yield from rows.batches()

        reader = pa.RecordBatchReader.from_batches(rows.schema, batches())
        return reader.__arrow_c_stream__(requested_schema)

    def fetch_arrow_table(self) -> pa.Table:
        """Return the remaining rows as an Arrow table."""
        return self._open_rows(Fetch.ALL).table()

    def df(self, *, decimals: frames.Decimals = "exact") -> pandas.DataFrame:
        """Return the remaining rows as a pandas frame.

        A DECIMAL becomes a `decimal.Decimal`, or with `decimals="float"` the nearest float.
        """
        if decimals not in ("exact", "float"):
            raise ProgrammingError(f"decimals takes 'exact' or 'float', not {decimals!r}.")
        require("pandas", "pandas")
        table = self.fetch_arrow_table()
        return frames.to_pandas(table, self._open_rows().result_schema, decimals=decimals)

    def pl(self) -> polars.DataFrame:
        """Return the remaining rows as a Polars frame."""
        require("polars", "polars")
        return frames.to_polars(self.fetch_arrow_table(), self._open_rows().result_schema)

    def setinputsizes(self, sizes: Any) -> None:
        """Has no effect, as PEP 249 allows."""

    def setoutputsize(self, size: int, column: int | None = None) -> None:
        """Has no effect, as PEP 249 allows."""

    def close(self) -> None:
        """Close the cursor, and stop any scan that its result still has open."""
        self._closed = True
        self._release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _release(self) -> None:
        rows = self._rows
        self._rows = self._scans = self._described = None
        if rows:
            rows.close()

    def _check_open(self) -> None:
        if self._closed or self._session.closed:
            raise InterfaceError(f"The {'cursor' if self._closed else 'connection'} is closed.")

    def _open_rows(self, fetch: Fetch = Fetch.SOME) -> RowReader:
        self._check_open()
        if self._rows is None:
            raise ProgrammingError("There are no rows to fetch; execute a query first.")
        self._rows.prepare(fetch)
        return self._rows


def started(cursor: Cursor, start: Callable[[RunningStatement], Result]) -> Cursor:
    """Gives the cursor a result that comes from no SQL text, such as that of a partition."""
    return cursor._run(start)  # noqa: SLF001


def settle(cursor: Cursor) -> None:
    """Does the part of `description` that may wait."""
    cursor._settle()  # noqa: SLF001


def known_columns(cursor: Cursor) -> list[ColumnDescription] | None:
    """Does the rest of `description`."""
    return cursor._known_columns()  # noqa: SLF001


def is_at_rest(cursor: Cursor) -> bool:
    """Whether the cursor's statement has ended, so that no scan of it is open."""
    rows = cursor._rows  # noqa: SLF001
    return rows is None or not rows.running


def has_rows_at_hand(cursor: Cursor, count: int | None) -> bool:
    """Whether a fetch of so many rows, or of all, has nothing to wait for or to convert."""
    rows = cursor._rows  # noqa: SLF001
    return rows is not None and rows.has_at_hand(count)
