"""A position in a result, from which it is read as Python rows or as Arrow batches."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from mongosql.engine.context import Context
from mongosql.engine.result import Heading, Result
from mongosql.engine.translate import translated

Row = tuple[Any, ...]

# Arrow converts these as DuckDB does, and for few rows much sooner than DuckDB can be asked.
_ALIKE = {
    *("boolean", "tinyint", "smallint", "integer", "bigint", "float", "double", "decimal"),
    *(
        "utinyint",
        "usmallint",
        "uinteger",
        "ubigint",
        "varchar",
        "blob",
        "timestamp",
        "date",
        "null",
    ),
}
FEW_CELLS = 10_000
CELLS_AT_ONCE = 500_000


class Rows:
    def __init__(self, result: Result, heading: Heading, context: Context) -> None:
        self.heading = heading
        self.schema = result.schema
        self._result = result
        self._context = context
        self._batch: pa.RecordBatch | None = None
        self._converted: list[Row] = []  # The rows of `_batch`.
        self._at = 0

    def take(self, count: int | None) -> list[Row]:
        taken: list[Row] = []
        while (count is None or len(taken) < count) and self._has_row():
            end = len(self._converted) if count is None else self._at + count - len(taken)
            taken += self._converted[self._at : end]
            self._at = end
        return taken

    def batches(self, most: int | None = None) -> Iterator[pa.RecordBatch]:
        while True:
            if self._batch is not None and self._at < len(self._converted):
                self._result.put_back(self._batch.slice(self._at))
            self._batch, self._converted = None, []
            if (batch := self._next(most)) is None:
                return
            yield batch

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
            batch = self._next(CELLS_AT_ONCE // len(self.heading.types) + 1)
            if batch is None:
                return False
            try:
                self._batch, self._converted, self._at = batch, self._convert(batch), 0
            except BaseException:
                self._result.put_back(batch)
                raise
        return True

    def _convert(self, batch: pa.RecordBatch) -> list[Row]:
        types = self.heading.types
        if batch.num_rows * len(types) <= FEW_CELLS and all(map(_is_alike, types)):
            try:
                return list(zip(*[column.to_pylist() for column in batch.columns], strict=True))
            except (OverflowError, ValueError):
                pass  # A date outside Python's calendar.
        casts = ", ".join(f"c{number}::{type}" for number, type in enumerate(types))
        with translated(), self._context.duck.cursor() as cursor:
            table = pa.table(batch.columns, [f"c{number}" for number in range(len(types))])
            return cursor.from_arrow(table).select(casts).fetchall()


def _is_alike(type: DuckDBPyType) -> bool:
    if type.id in ("list", "struct"):
        return all(
            isinstance(inner, DuckDBPyType) and _is_alike(inner) for _, inner in type.children
        )
    return type.id in _ALIKE
