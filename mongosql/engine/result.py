"""A statement's result: Arrow batches, of which the first are held and the rest still run."""

import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
from duckdb.sqltypes import VARCHAR, DuckDBPyType

from mongosql.engine.execution import Execution

Row = tuple[Any, ...]

# Arrow converts these to the same Python values as DuckDB does.
_ALIKE = {
    *("boolean", "tinyint", "smallint", "integer", "bigint", "float", "double", "decimal", "null"),
    *("utinyint", "usmallint", "uinteger", "ubigint", "varchar", "blob", "timestamp", "date"),
}


@dataclass(frozen=True)
class Heading:
    """The columns of a result, as DuckDB names and types them."""

    names: Sequence[str]
    types: Sequence[DuckDBPyType]

    @cached_property
    def arrow_converts(self) -> bool:
        return all(type.id == "hugeint" or _is_alike(type) for type in self.types)


def _is_alike(type: object) -> bool:
    assert isinstance(type, DuckDBPyType)
    if type.id in ("list", "struct"):
        return all(_is_alike(inner) for _, inner in type.children)
    return type.id in _ALIKE


class Result:
    def __init__(
        self,
        heading: Heading | None = None,
        schema: pa.Schema | None = None,
        batches: Iterable[pa.RecordBatch] = (),
        rowcount: int = -1,
    ) -> None:
        self.heading = heading
        self.schema = schema
        self.rowcount = rowcount
        # In place of batches: the rows as Python values, and a way to their batch.
        self.converted: tuple[list[Row], Callable[[], pa.RecordBatch]] | None = None
        self._held = deque(batches)
        self._rest: tuple[Execution, Iterator[pa.RecordBatch]] | None = None

    @property
    def running(self) -> bool:
        return self._rest is not None

    def continue_with(self, execution: Execution, rest: Iterator[pa.RecordBatch]) -> None:
        self._rest = execution, rest
        self._finalizer = weakref.finalize(self, execution.abandon)
        self._finalizer.atexit = False

    def next_batch(self) -> pa.RecordBatch | None:
        """None at the end. After a failure every call fails, so the end is never faked."""
        if self._held:
            return self._held.popleft()
        if self._rest is None:
            return None
        execution, rest = self._rest
        batch = execution.call(lambda: next(rest, None))
        if batch is None:
            self.close()
            self._rest = None
        return batch

    def put_back(self, batch: pa.RecordBatch) -> None:
        self._held.appendleft(batch)

    def close(self) -> None:
        if self._rest:
            self._held.clear()
            self._finalizer.detach()
            self._rest[0].close()


def text_result(names: Sequence[str], rows: Sequence[Sequence[str | None]]) -> Result:
    columns = [pa.array([row[at] for row in rows], pa.string()) for at in range(len(names))]
    batch = pa.record_batch(columns, names)
    heading = Heading(names, [VARCHAR] * len(names))
    return Result(heading, batch.schema, [batch] if rows else [], len(rows))
