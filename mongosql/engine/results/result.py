"""A statement's result: Arrow batches, of which the first are held and the rest still run."""

import functools
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, cast

import pyarrow as pa
from duckdb.sqltypes import BOOLEAN, VARCHAR, DuckDBPyType

from mongosql import forks
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.errors import NotSupportedError
from mongosql.lazy import cached_property
from mongosql.scan.client.tracing import StatementTrace, current_trace

Row = tuple[Any, ...]

# Arrow converts these to the same Python values as DuckDB does.
_ALIKE = {
    *("boolean", "tinyint", "smallint", "integer", "bigint", "float", "double", "decimal", "null"),
    *("utinyint", "usmallint", "uinteger", "ubigint", "varchar", "blob", "timestamp", "date"),
}


@dataclass(frozen=True)
class ResultSchema:
    """The columns of a result, as DuckDB names and types them."""

    names: Sequence[str]
    types: Sequence[DuckDBPyType]

    @cached_property
    def type_ids(self) -> list[str]:
        return [type.id for type in self.types]


def parts_of(type: DuckDBPyType) -> list[tuple[str, DuckDBPyType]]:
    """The members of a STRUCT, the item of a list, or the key and the value of a MAP."""
    return cast("list[tuple[str, DuckDBPyType]]", type.children)


def is_alike(type: DuckDBPyType, but: Sequence[str] = ()) -> bool:
    """Whether Arrow gives the same Python values as DuckDB. No part may be of a type in `but`."""
    if type.id in ("list", "struct"):
        return all(is_alike(inner, but) for _, inner in parts_of(type))
    return type.id in _ALIKE and type.id not in but


class Fetch(Enum):
    """What a caller asks of a result."""

    COLUMNS = auto()
    SOME = auto()  # of its rows
    ALL = auto()


class Result:
    """A statement's row count and Arrow batches. Later batches may still be computed on demand."""

    def __init__(
        self,
        result_schema: ResultSchema | None = None,
        schema: pa.Schema | None = None,
        batches: Iterable[pa.RecordBatch] = (),
        rowcount: int = -1,
    ) -> None:
        self.result_schema = result_schema
        self.schema = schema
        self.rowcount = rowcount
        self.lastrowid: int | None = None
        self.live = False  # Its rows come as they happen,
        self.endless = False  # and no LIMIT ends them.
        # In place of batches: the rows as Python values, and a way to their batch.
        self.converted: tuple[list[Row], Callable[[], pa.RecordBatch]] | None = None
        # Set while the query can still start again. It gives the result to read in place of this.
        self.on_first_fetch: Callable[[Fetch], Result | None] | None = None
        self._held = deque(batches)
        self._rest: tuple[RunningStatement, Iterator[pa.RecordBatch]] | None = None

    @property
    def running(self) -> bool:
        return self._rest is not None

    @property
    def is_exhausted(self) -> bool:
        """Whether every batch has been read."""
        return not (self.running or self._held)

    @property
    def held_rows(self) -> int:
        return sum(map(len, self._held))

    def continue_with(self, execution: RunningStatement, rest: Iterator[pa.RecordBatch]) -> None:
        self._rest = execution, rest
        self._trace = current_trace.get() or StatementTrace("")  # The rest runs at later fetches.
        self._trace.rows = self.held_rows
        forks.protect(rest)
        self._finalizer = weakref.finalize(self, execution.abandon)
        self._finalizer.atexit = False

    def prepared_for(self, fetch: Fetch) -> "Result":
        """This result, or another if the query had to start again. Call it before reading."""
        if not (self._rest and (prepare := self.on_first_fetch)):
            return self
        execution, _ = self._rest
        other = self._trace.run(execution.call, functools.partial(prepare, fetch))
        if other or fetch is not Fetch.COLUMNS:
            self.on_first_fetch = None
        if not other:
            return self
        self._finalizer.detach()
        if not other.running:
            self._trace.rows = other.held_rows
            execution.close()
        return other

    def next_batch(self) -> pa.RecordBatch | None:
        """Returns the next batch, or None at the end. After a failure, every call raises again."""
        if self._held:
            return self._held.popleft()
        if self._rest is None:
            return None
        execution, rest = self._rest
        batch = self._trace.run(execution.call, lambda: next(rest, None))
        if batch is None:
            self.close()
            self._rest = None
        else:
            self._trace.rows += len(batch)
        return batch

    def drain(self) -> None:
        """Run to the end on this thread, for a statement whose rows nobody will ask for."""
        self.require_end()
        if self._rest:
            self._finalizer.detach()
            self._trace.rows += self._trace.run(sum, map(len, self._rest[1]))

    def require_end(self) -> None:
        if self.endless:
            raise NotSupportedError(
                "A change stream has no end to wait for; fetch its rows as they come, or add LIMIT."
            )

    def followed_by(self, other: "Result") -> "Result":
        count = -1 if other.rowcount < 0 else self.rowcount + other.rowcount
        return Result(
            other.result_schema, other.schema, [*self._held, *iter(other.next_batch, None)], count
        )

    def put_back(self, batch: pa.RecordBatch) -> None:
        self._held.appendleft(batch)

    def close(self) -> None:
        if self._rest:
            self.on_first_fetch = None
            self._held.clear()
            self._finalizer.detach()
            self._rest[0].close()


def text_result(
    names: Sequence[str], rows: Sequence[Sequence[object]], flags: Sequence[str] = ()
) -> Result:
    """Every column is a VARCHAR, but those among `flags` are BOOLEAN."""
    schema = pa.schema((name, pa.bool_() if name in flags else pa.string()) for name in names)
    batch = pa.record_batch([[row[at] for row in rows] for at in range(len(names))], schema=schema)
    result_schema = ResultSchema(names, [BOOLEAN if name in flags else VARCHAR for name in names])
    return Result(result_schema, schema, [batch] if rows else [], len(rows))
