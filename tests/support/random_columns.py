"""Arrow columns of flat and nested types, with the values at which a converter may go wrong."""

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
    pa.float64(): st.floats() | st.sampled_from([1e-4, 9e-5, 1e-7, -0.0, 1e10, 1e15, 1e16, 2.5]),
    pa.string(): st.text(max_size=30)
    | st.sampled_from(["", "a", "\0", "Aa", "BB", "1e5", " =", '"\\\n,', "a" * 24]),
    pa.binary(): st.binary(max_size=5),
    pa.date32(): _days,
    pa.timestamp("us"): st.builds(
        lambda day, time: day * DAY + time, _days, st.integers(0, DAY - 1)
    ),
    pa.decimal128(9, 2): st.decimals(-100, 100, places=2),
    pa.decimal128(20, 10): st.decimals("-0.00001", "0.00001", places=10),
    pa.list_(pa.int64()): st.lists(st.integers(0, 9), max_size=2),
}


def _nested(inner):
    def as_struct(pairs):
        names = ["a", 'b"\\', "é"][: len(pairs)]
        types = [(name, type) for name, (type, _) in zip(names, pairs, strict=True)]
        members = {name: st.none() | each for name, (_, each) in zip(names, pairs, strict=True)}
        return pa.struct(types), st.fixed_dictionaries(members)

    def as_list(pair):
        return pa.list_(pair[0]), st.lists(st.none() | pair[1], max_size=3)

    def as_map(pair):
        entries = st.dictionaries(st.text(max_size=2), st.none() | pair[1], max_size=2)
        return pa.map_(pa.string(), pair[0]), entries.map(lambda each: list(each.items()))

    return (
        st.lists(inner, min_size=1, max_size=3).map(as_struct)
        | inner.map(as_list)
        | inner.map(as_map)
    )


FLAT = st.sampled_from(list(VALUES.items()))
NESTED = st.recursive(FLAT, _nested, max_leaves=4)


@st.composite
def batches(draw, kinds=FLAT):
    """A slice of a batch, so that its buffers have an offset."""
    rows, skipped = draw(st.integers(1, 12)), draw(st.integers(0, 9))
    types = draw(st.lists(kinds, min_size=1, max_size=5))
    arrays = [
        pa.array(
            [draw(st.none() | values)] * skipped
            + draw(st.lists(st.none() | values, min_size=rows, max_size=rows)),
            type,
        )
        for type, values in types
    ]
    return pa.record_batch(arrays, [f"c{at}" for at in range(len(types))]).slice(skipped)
