"""Arrow columns of the flat types, with the values at which a converter may go wrong."""

import pyarrow as pa
from hypothesis import strategies as st

DAY = 86_400_000_000
EDGES = [-719_163, -719_162, -1, 0, 59, 11_016, 11_017, 47_540, 2_932_896, 2_932_897]  # days
_days = st.sampled_from(EDGES) | st.integers(-719_162, 2_932_896)

VALUES = {
    pa.bool_(): st.booleans(),
    pa.int16(): st.integers(-(2**15), 2**15 - 1),
    pa.int64(): st.integers(-(2**63), 2**63 - 1)
    | st.sampled_from([2**31 - 1, 2**31, -(2**31), -(2**31) - 1]),
    pa.float32(): st.floats(width=32),
    pa.float64(): st.floats(),
    pa.string(): st.text(max_size=30) | st.sampled_from(["", "a", "\0", "Aa", "BB", "a" * 24]),
    pa.binary(): st.binary(max_size=5),
    pa.date32(): _days,
    pa.timestamp("us"): st.builds(
        lambda day, time: day * DAY + time, _days, st.integers(0, DAY - 1)
    ),
    pa.decimal128(9, 2): st.decimals(-100, 100, places=2),
    pa.list_(pa.int64()): st.lists(st.integers(0, 9), max_size=2),
}


@st.composite
def batches(draw):
    """A slice of a batch, so that its buffers have an offset."""
    rows, skipped = draw(st.integers(1, 12)), draw(st.integers(0, 9))
    types = draw(st.lists(st.sampled_from(list(VALUES)), min_size=1, max_size=5))
    arrays = [
        pa.array(
            [None] * skipped
            + draw(st.lists(st.none() | VALUES[type], min_size=rows, max_size=rows)),
            type,
        )
        for type in types
    ]
    return pa.record_batch(arrays, [f"c{at}" for at in range(len(types))]).slice(skipped)
