"""Boolean Arrow arrays that mark some rows of a table."""

from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc


def bitmap(rows: int, positions: Iterable[int]) -> pa.BooleanArray:
    """An array of so many rows, which is true at the given positions."""
    bits = bytearray(rows // 8 + 1)
    for position in positions:
        bits[position >> 3] |= 1 << (position & 7)
    return pa.Array.from_buffers(pa.bool_(), rows, [None, pa.py_buffer(bits)], null_count=0)


def without_rows(table: pa.Table, mask: pa.ChunkedArray) -> Iterator[pa.RecordBatch]:
    """The table's batches without the rows at which the mask is true, one at a time."""
    start = 0
    for batch in table.to_batches():
        own, start = mask.slice(start, len(batch)), start + len(batch)
        yield batch.filter(pc.invert(own.combine_chunks())) if pc.any(own).as_py() else batch
