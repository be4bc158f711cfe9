"""Collects batches in memory, or in a temporary file if they are large."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator

import pyarrow as pa

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import ArrowStream

HELD_BYTES = 128 * 2**20


def collect(batches: Iterator[pa.RecordBatch], schema: pa.Schema, duck: EmbeddedDuckDB) -> pa.Table:
    return stage(batches, schema, duck, None)


def stage(
    batches: Iterator[pa.RecordBatch],
    schema: pa.Schema,
    duck: EmbeddedDuckDB,
    memory_limit: int | None,
) -> pa.Table | ArrowStream:
    """Collects a scan's batches for DuckDB to read.

    Under a memory limit the file is not mapped, since its pages would count as used memory.
    """
    most = HELD_BYTES if memory_limit is None else min(memory_limit // 8, HELD_BYTES)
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
        if memory_limit is None:
            return pa.ipc.open_file(pa.memory_map(path)).read_all()
        file = pa.ipc.open_file(pa.OSFile(path))
        return ArrowStream(schema, lambda: map(file.get_batch, range(file.num_record_batches)))
    finally:
        with contextlib.suppress(PermissionError):  # Windows keeps it until the folder goes.
            os.unlink(path)
