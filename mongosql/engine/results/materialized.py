"""A result that is held whole, in memory or in a temporary file."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.results.result import Result, ResultSchema, Row
from mongosql.engine.results.row_reader import HasDuckDB, RowReader
from mongosql.sql.text import quote

CHUNK_BYTES = 32 * 2**20


class MaterializedResult(NamedTuple):
    """All rows of a result as one Arrow table, with their SQL types."""

    result_schema: ResultSchema
    table: pa.Table

    def result(self) -> Result:
        batches = [batch for batch in self.table.to_batches() if batch.num_rows]
        return Result(self.result_schema, self.table.schema, batches, self.table.num_rows)

    def select(self, positions: Sequence[int]) -> "MaterializedResult":
        names, types = self.result_schema.names, self.result_schema.types
        result_schema = ResultSchema(
            [names[at] for at in positions], [types[at] for at in positions]
        )
        return MaterializedResult(result_schema, self.table.select(positions))

    def chunks(self, session: HasDuckDB, size: int) -> Iterator[list[Row]]:
        """Yields the rows in chunks of `size`, or of fewer if the rows are large."""
        rows = RowReader(self.result(), self.result_schema, session)
        size = self._fitting(size)
        while chunk := rows.take(size):
            yield chunk

    def batches(self, size: int) -> Iterator[pa.RecordBatch]:
        """Yields batches of at most `size` rows, and of fewer if the rows are large."""
        return (batch for batch in self.table.to_batches(self._fitting(size)) if batch.num_rows)

    def _fitting(self, rows: int) -> int:
        return min(rows, CHUNK_BYTES * len(self.table) // (self.table.nbytes + 1) + 1)

    def frame(self, names: list[str] | None = None) -> Frame:
        """Returns the rows as a Frame with their SQL types, by default with columns c0, c1, ..."""
        numbered = [f"c{number}" for number in range(len(self.result_schema.types))]
        columns = zip(numbered, self.result_schema.types, names or numbered, strict=True)
        casts = ", ".join(f"{column}::{type} AS {quote(name)}" for column, type, name in columns)
        return Frame(self.table.rename_columns(numbered), casts)
