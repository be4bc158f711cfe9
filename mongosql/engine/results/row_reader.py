"""A position in a result, from which it is read as Python rows or as Arrow batches."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.results.python_rows import python_rows, python_values
from mongosql.engine.results.result import Fetch, Result, ResultSchema, Row
from mongosql.engine.runtime.error_translation import translated

CELLS_AT_ONCE = 500_000


class HasDuckDB(Protocol):
    """A session. Its reader keeps it alive, since a session that is dropped closes its DuckDB."""

    duck: EmbeddedDuckDB


class RowReader:
    """Reads a Result from start to end, as Python rows or as Arrow batches."""

    def __init__(self, result: Result, result_schema: ResultSchema, session: HasDuckDB) -> None:
        self.result_schema = result_schema
        self.schema = result.schema
        self._result = result
        self._session = session
        self._batch: Callable[[], pa.RecordBatch]  # That of the converted rows.
        self._converted, self._batch = result.converted or ([], lambda: None)
        self._at = 0

    @property
    def endless(self) -> bool:
        return self._result.endless

    @property
    def running(self) -> bool:
        return self._result.running

    def has_at_hand(self, count: int | None) -> bool:
        """Whether `take` has nothing to wait for or to convert."""
        if count is not None and 0 < count <= len(self._converted) - self._at:
            return True
        return self._result.is_exhausted

    def prepare(self, fetch: Fetch) -> None:
        """Lets a large result start again if it must, which may change its columns."""
        if not self._result.on_first_fetch:
            return
        self._result = result = self._result.prepared_for(fetch)
        assert result.result_schema
        self.result_schema = result.result_schema
        self.schema = result.schema

    def take(self, count: int | None) -> list[Row]:
        if count is not None and 0 < count <= len(self._converted) - self._at:
            self._at += count
            return self._converted[self._at - count : self._at]
        if count is None:
            self._result.require_end()
        taken: list[Row] = []
        while (count is None or len(taken) < count) and self._has_row():
            end = len(self._converted) if count is None else self._at + count - len(taken)
            taken += self._converted[self._at : end]
            self._at = end
            if self._result.live and count is not None:
                break
        return taken

    def batches(self, most: int | None = None) -> Iterator[pa.RecordBatch]:
        while True:
            if self._at < len(self._converted):
                self._result.put_back(self._batch().slice(self._at))
            self._converted = []
            if (batch := self._next(most)) is None:
                return
            yield batch

    def values(self, array: pa.Array, type: DuckDBPyType) -> list[Any]:
        """The Python values of a column of a batch, or of a part of such a column."""
        with translated():
            return python_values(array, type, self._session.duck)

    def table(self) -> pa.Table:
        self._result.require_end()
        return pa.Table.from_batches(list(self.batches()), self.schema)

    def close(self) -> None:
        self._result.close()

    def _next(self, most: int | None) -> pa.RecordBatch | None:
        batch = self._result.next_batch()
        if batch is None or most is None or batch.num_rows <= most:
            return batch
        self._result.put_back(batch.slice(most))
        return batch.slice(0, most)

    def _has_row(self) -> bool:
        while self._at >= len(self._converted):
            batch = self._next(CELLS_AT_ONCE // len(self.result_schema.types) + 1)
            if batch is None:
                return False
            try:
                self._converted, self._at = self._convert(batch), 0
                self._batch = functools.partial(batch.slice, 0)
            except BaseException:
                self._result.put_back(batch)
                raise
        return True

    def _convert(self, batch: pa.RecordBatch) -> list[Row]:
        with translated():
            return python_rows(batch, self.result_schema, self._session.duck)
