"""A query that DuckDB runs again and again on the calling thread, each time over a few new rows."""

import contextlib
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from mongosql.engine.duckdb.database import OPTIMIZER, EmbeddedDuckDB
from mongosql.engine.duckdb.scope import DuckDBScope, Frame, for_arrow
from mongosql.engine.duckdb.settings import Settings
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.sql.statements import Statement


class _Rows:
    """The data of a view, which can be replaced without a word to DuckDB."""

    def __init__(self, batch: pa.RecordBatch) -> None:
        self.batch = batch
        self._schema = batch.schema

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.batch.__arrow_c_stream__()


class PreparedSQL:
    """Keeps a cursor, the views and the bound query between runs."""

    def __init__(
        self, duck: EmbeddedDuckDB, settings: Settings, sql: str, views: Mapping[str, str]
    ) -> None:
        """`views` has the select list of each view, by its name."""
        self._scope = DuckDBScope(duck, settings)
        self._sql = sql
        self._is_prepared = False
        self.has_parameters = bool(Statement.of(sql).parameters)
        self._views = views
        self._rows: list[_Rows] = []
        self._relation: duckdb.DuckDBPyRelation | None = None
        self.interrupt = self._scope.interrupt

    def evaluate(self, list_sql: str, parameters: Mapping[str, Any]) -> FoldedConstants | None:
        return self._scope.values(f"SELECT unnest({list_sql})", parameters)

    def batches(
        self,
        inputs: Sequence[pa.RecordBatch],
        parameters: Mapping[str, Any],
        most: int,
        seconds: float | None,
    ) -> list[pa.RecordBatch] | None:
        """The result for one batch in each view. None if it fails, or is slow or large."""
        with self._attempt(inputs, seconds):
            if self._relation is None or self.has_parameters:
                self._relation = for_arrow(self._scope.relation(self._sql, parameters))
            result = []
            for batch in self._relation.to_arrow_reader(most + 1):
                result.append(batch)
                if (most := most - len(batch)) < 0:
                    return None
            return result
        return None

    def rows(
        self, inputs: Sequence[pa.RecordBatch], most: int, seconds: float | None
    ) -> list[tuple[Any, ...]] | None:
        """Like `batches`, in a third of the time, for a query that needs no optimizer."""
        cursor = self._scope.cursor
        with self._attempt(inputs, seconds):
            if not self._is_prepared:  # DuckDB keeps a plan only if it has not optimized it.
                cursor.execute(f"SET SESSION {OPTIMIZER} = false")
                try:
                    self._scope.execute(f"PREPARE __plan AS {self._sql}", {})
                finally:
                    cursor.execute(f"RESET SESSION {OPTIMIZER}")
                self._is_prepared = True
            if len(rows := cursor.execute("EXECUTE __plan").fetchmany(most + 1)) <= most:
                return rows
            cursor.abort()
        return None

    @contextlib.contextmanager
    def _attempt(self, inputs: Sequence[pa.RecordBatch], seconds: float | None) -> Iterator[None]:
        """Fills the views. It swallows DuckDB's errors, which the general path will report."""
        timer = threading.Timer(seconds, self.interrupt) if seconds else None
        if timer:
            timer.start()
        try:
            self._fill(inputs)
            yield
        except (duckdb.Error, OSError, pa.ArrowException):
            pass
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # So DuckDB's client reports Ctrl-C.
                raise KeyboardInterrupt from None
            raise
        finally:
            if timer:
                timer.cancel()

    def _fill(self, batches: Sequence[pa.RecordBatch]) -> None:
        if not self._rows:
            self._rows = list(map(_Rows, batches))
            for (view, columns), rows in zip(self._views.items(), self._rows, strict=True):
                self._scope.define((view,), Frame(rows, columns))
        for rows, batch in zip(self._rows, batches, strict=True):
            rows.batch = batch

    def close(self) -> None:
        self._relation = None
        self._scope.close()
