"""Finds the rows of a segment that have certain ids."""

import bisect
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

# A binary search in Python costs about as much as testing so many ids in Arrow.
ROWS_PER_SEARCH = 2_000
FEWEST_ROWS = 100_000  # in a segment that gets an index
BATCH_ROWS = 2**16

INDEX = pa.schema([("id", pa.binary()), ("position", pa.int64())])


def index_pays(rows: int, sought: int) -> bool:
    return rows >= max(FEWEST_ROWS, sought * ROWS_PER_SEARCH)


def with_positions(ids: pa.ChunkedArray) -> pa.RecordBatchReader:
    """Streams the ids with their positions, as rows of INDEX."""

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for chunk in ids.chunks:
            ones = pa.repeat(pa.scalar(1, pa.int64()), len(chunk))
            yield pa.record_batch([chunk, pc.cumulative_sum(ones, start=start - 1)], schema=INDEX)
            start += len(chunk)

    return pa.RecordBatchReader.from_batches(INDEX, batches())


def index_batches(ids: pa.ChunkedArray, cursor: DuckDBPyConnection) -> Iterator[pa.RecordBatch]:
    """The ids in order, with their positions. DuckDB can sort more than fits in memory."""
    cursor.register("ids", with_positions(ids))
    for batch in cursor.sql("FROM ids ORDER BY id").to_arrow_reader(BATCH_ROWS):
        yield batch.cast(INDEX)


def search(index: pa.Table, sought: pa.Array) -> Iterator[int]:
    """All positions of the sought ids. On a sharded cluster, an id may have several."""
    chunks = list(zip(index["id"].chunks, index["position"].chunks, strict=True))
    for id in sought.to_pylist():
        number = bisect.bisect_left(chunks, id, key=lambda chunk: chunk[0][0].as_py())
        for ids, positions in chunks[max(number - 1, 0) :]:
            at = bisect.bisect_left(ids, id, key=lambda scalar: scalar.as_py())
            while at < len(ids) and ids[at].as_py() == id:
                yield positions[at].as_py()
                at += 1
            if at < len(ids):
                break


def scan(ids: pa.ChunkedArray, sought: pa.Array) -> list[int]:
    """The same without an index."""
    found = pc.is_in(ids, sought).combine_chunks()
    return list(pc.indices_nonzero(found).to_pylist())
