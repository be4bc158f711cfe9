"""Documents with awkward values, and random Polars predicates on their columns."""

import operator
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import polars as pl
from bson import Binary, Decimal128, ObjectId

NAN, INF = float("nan"), float("inf")
TEXTS = ["", "a", "A", "ab", "a b", "b", "é", "z", "\uffff", "😀", "%", "_", "a.", "\\", "a\n", "5"]
TEXTS += ["a\0", "' OR 1=1 --", "$s", "?", "$1"]
TIMES = [datetime(1969, 12, 31), datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 1000)]
TIMES += [datetime(2024, 6, 1, 23, 30)]
IDS = [ObjectId(bytes([n * 50] * 12)) for n in range(4)]
UUIDS = [uuid.UUID(int=n << 126 | 0xAB) for n in range(4)]
STORED = {
    "i": [-1, 0, 1, 2, 5, 2**53, 2**53 + 1, 2**63 - 1],
    "f": [-INF, -1.5, -0.0, 0.0, 0.1, 0.30000000000000004, 1, 2.0**53, INF, NAN],
    "d": list(map(Decimal128, ["-1.50", "0", "0.10", "1", "1.51"])),
    "s": TEXTS,
    "mixed": ["a", "5", 5, 10, 1.5, True],
    "b": [True, False],
    "t": TIMES,
    "o": IDS,
    "u": list(map(Binary.from_uuid, UUIDS)),
    "l": [[], [1], [1, 2], [None], [5, None]],
    "st": [{"n": 1, 'a"b': "a"}, {"n": None}, {"n": 5, 'a"b': "b"}],
}
# Computed columns, of the types that no collection has.
QUERY = """SELECT *, f::FLOAT AS f32, (i % 100)::TINYINT AS i8, abs(i)::UBIGINT AS u64, t::DATE AS day,
    t::TIMESTAMPTZ AS tz, t::TIMESTAMP_NS AS ns, t::TIMESTAMP_MS AS ms, to_json(s) AS j FROM things"""

NUMBERS = [-1, 0, 1, 2, 5, 300, 2**53, 2**53 + 1, 2**63 - 1, -0.0, 0.1, 0.30000000000000004, 1.5]
NUMBERS += [2.0**53, NAN, INF, -INF, Decimal("0.1"), Decimal("1.505"), Decimal("1.51")]
MOMENTS = [
    *TIMES,
    TIMES[1] + timedelta(microseconds=1),
    date(2024, 1, 1),
    datetime.min,
    datetime.max,
]
ZONED = [moment.replace(tzinfo=UTC) for moment in TIMES]
ZONED += [datetime(2024, 1, 1, 2, tzinfo=timezone(timedelta(hours=2)))]
CONSTANTS = {
    **dict.fromkeys(["i", "f", "d", "f32", "i8", "u64", "st.n"], NUMBERS),
    **dict.fromkeys(["s", 'st.a"b', "j"], (*TEXTS, '"a"')),
    **dict.fromkeys(["t", "day", "ns", "ms"], MOMENTS),
    "tz": ZONED,
    "mixed": ["a", "5", "10", "1.5", "true", "05"],
    "b": [True, False],
    "o": [*map(str, IDS), str(IDS[3]).upper(), "6", ""],
    "u": [*map(str, UUIDS), str(UUIDS[1]).upper(), "4"],
}
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
COMPARISONS += [pl.Expr.eq_missing, pl.Expr.ne_missing]


def documents(chance, count):
    for n in range(count):
        present = (name for name in STORED if chance.random() < 0.9)
        yield {"_id": n, **{name: chance.choice([*STORED[name], None]) for name in present}}


def predicate(chance, names, depth=2):
    """Polars refuses some of them, such as a list of mixed types, by raising."""
    kind = chance.randrange(7) if depth else 6

    def inner():
        return predicate(chance, names, depth - 1)

    if kind < 3:
        return chance.choice([operator.and_, operator.and_, operator.or_, operator.xor])(
            inner(), inner()
        )
    if kind == 3:
        return ~inner()
    if kind == 4 and chance.random() < 0.3:
        return pl.when(inner()).then(chance.choice([inner(), None, True])).otherwise(inner())
    return _test(chance, chance.choice([name for name in CONSTANTS if name.split(".")[0] in names]))


def _test(chance, name):
    first, _, member = name.partition(".")
    column = pl.col(first).struct.field(member) if member else pl.col(first)
    values = CONSTANTS[name]
    one, other = chance.choice(values), chance.choice(values)
    compare, kind = chance.choice(COMPARISONS), chance.randrange(12)
    if kind == 0:
        return chance.choice([column, pl.col("st"), pl.col("l")]).is_null()
    if kind in (1, 2):
        alike = [value for value in values if type(value) is type(one)] + [None]
        options = {"nulls_equal": True} if kind == 2 and chance.random() < 0.5 else {}
        return column.is_in(chance.choices(alike, k=chance.randrange(4)), **options)
    if kind == 3:
        closed = chance.choice(["both", "left", "right", "none"])
        return column.is_between(pl.lit(one), pl.lit(other), closed)
    if kind in (4, 5) and isinstance(one, str):
        text = column.str
        tests = [text.starts_with, text.ends_with, text.contains]
        return chance.choice([*tests, lambda part: text.contains(part, literal=True)])(one[:2])
    if kind == 4:
        return pl.col("l").list.contains(chance.choice([1, 5, None]))
    if kind == 5:
        return compare(column.cast(chance.choice([pl.Int8, pl.Float32]), strict=False), 1)
    if kind == 6:
        return column if name == "b" else compare(pl.lit(one), column)
    return compare(column, pl.lit(one))
