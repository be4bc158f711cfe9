"""Boolean Arrow arrays that are built from row positions."""

from collections.abc import Iterable

import pyarrow as pa


def bitmap(rows: int, positions: Iterable[int]) -> pa.BooleanArray:
    """An array of so many rows, which is true at the given positions."""
    bits = bytearray(rows // 8 + 1)
    for position in positions:
        bits[position >> 3] |= 1 << (position & 7)
    return pa.Array.from_buffers(pa.bool_(), rows, [None, pa.py_buffer(bits)], null_count=0)
