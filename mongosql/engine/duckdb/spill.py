"""Collects batches in memory, or in a temporary file if they are large."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Callable, Iterator

import pyarrow as pa

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import ArrowStream

HELD_BYTES = 128 * 2**20


def collect(batches: Iterator[pa.RecordBatch], schema: pa.Schema, duck: EmbeddedDuckDB) -> pa.Table:
    kept = _buffered(batches, schema, duck, HELD_BYTES, pa.memory_map)
    return kept if isinstance(kept, pa.Table) else kept.read_all()


def stage(
    batches: Iterator[pa.RecordBatch],
    schema: pa.Schema,
    duck: EmbeddedDuckDB,
    memory_limit: int | None,
) -> pa.Table | ArrowStream:
    """Collects a scan's batches for DuckDB to read.

    Under a memory limit the file is not mapped, since its pages would count as used memory.
    """
    if memory_limit is None:
        return collect(batches, schema, duck)
    kept = _buffered(batches, schema, duck, min(memory_limit // 8, HELD_BYTES), pa.OSFile)
    if isinstance(kept, pa.Table):
        return kept
    return ArrowStream(schema, lambda: map(kept.get_batch, range(kept.num_record_batches)))


def _buffered(
    batches: Iterator[pa.RecordBatch],
    schema: pa.Schema,
    duck: EmbeddedDuckDB,
    most: int,
    open_file: Callable[[str], pa.NativeFile],
) -> pa.Table | pa.ipc.RecordBatchFileReader:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.get_total_buffer_size()) > most:
            break
    else:
        return pa.Table.from_batches(held, schema)
    handle, path = tempfile.mkstemp(dir=duck.folder)
    os.close(handle)
    try:
        with pa.ipc.new_file(path, schema) as writer:
            for batch in itertools.chain(held, batches):
                writer.write(batch)
        return pa.ipc.open_file(open_file(path))
    finally:
        with contextlib.suppress(PermissionError):  # Windows keeps it until the folder goes.
            os.unlink(path)
