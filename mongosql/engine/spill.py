"""Batches gathered into a table, which lies in a temporary file if it is large."""

import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterator

import pyarrow as pa

HELD_BYTES = 128 * 2**20


def collect(batches: Iterator[pa.RecordBatch], schema: pa.Schema, folder: str) -> pa.Table:
    held, size = [], 0
    for batch in batches:
        held.append(batch)
        if (size := size + batch.get_total_buffer_size()) > HELD_BYTES:
            break
    else:
        return pa.Table.from_batches(held, schema)
    handle, path = tempfile.mkstemp(dir=folder)
    os.close(handle)
    try:
        with pa.ipc.new_stream(path, schema) as writer:
            for batch in itertools.chain(held, batches):
                writer.write(batch)
        return pa.ipc.open_stream(pa.memory_map(path)).read_all()
    finally:
        with contextlib.suppress(PermissionError):  # Windows keeps it until the folder goes.
            os.unlink(path)
