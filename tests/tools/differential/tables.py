"""Random documents, and the table that the documented type rules make of them.

Nothing here uses the driver: each kind of column states its SQL type and its values' SQL forms.
"""

import json
import math
import uuid
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

import pyarrow as pa
from bson import Binary, Decimal128, Int64, ObjectId

MISSING = object()
SAMPLE = 30
# A sample of so many takes three documents at each of ten evenly spaced values of _id.
SAMPLED_IDS = [0, 1, 2, *(1000 * place + n for place in range(1, 10) for n in (2, 3, 4))]
SMALL = [0, 1, 2, 3, 5, -1, -2, 10]
HUGE = [2**53, 2**53 + 1, 2**63 - 1, -(2**63) + 1, 2**31, -(2**31) - 1, 2**62]
DOUBLES = [0.5, 0.0, -0.0, 1.0, 2.5, -1.5, 0.1, 3.0, 1e18, math.nan, math.inf, -math.inf]
DECIMALS = ["1.25", "0.10", "-0.00", "2.50", "2.5", "3", "-1.01", "1E+1", "123456789012345678.91"]
STRINGS = [
    *["a", "A", "", "b", "ab", "aB", "abc", "á", "É", "é", "ß", "İ", "\u212a", "k", "a b", " a"],
    *["a\nb", "a%", "a_c", "a.c", "a\\", "$s", "😀", "\uffff", "1", "1.0", "true", "it's", "a\0"],
]
IDS = [ObjectId(f"{n:02x}" * 12) for n in (0, 1, 10, 171, 255)]
UUIDS = [uuid.UUID(int=n * 2**120 + 1) for n in (0, 1, 127, 128, 255)]
TIMES = [
    *[datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 0, 0, 1000), datetime(2024, 2, 29, 12, 30)],
    *[datetime(2023, 12, 31, 23, 59, 59, 999000), datetime(1969, 12, 31, 23, 59, 59, 500000)],
    *[
        datetime(1970, 1, 1),
        datetime(2024, 4, 1),
        datetime(2025, 6, 15, 1, 2, 3),
        datetime(1900, 3, 1, 5),
    ],
]


class Scalar(NamedTuple):
    sql: str
    arrow: pa.DataType
    pairs: list  # Each stored value with its SQL value.

    def draw(self, chance):
        return chance.choice(self.pairs)

    def anchors(self):
        """Values that together settle the column's type."""
        return self.pairs


class Array(NamedTuple):
    item: object

    @property
    def sql(self):
        return f"{self.item.sql}[]"

    @property
    def arrow(self):
        return pa.list_(self.item.arrow)

    def draw(self, chance):
        pairs = [maybe(self.item, chance, False) for _ in range(chance.randrange(4))]
        return [stored for stored, _ in pairs], [value for _, value in pairs]

    def anchors(self):
        return [tuple(map(list, zip(*self.item.anchors(), strict=True)))]


class Document(NamedTuple):
    members: dict

    @property
    def sql(self):
        return f"STRUCT({', '.join(f'{name} {kind.sql}' for name, kind in self.members.items())})"

    @property
    def arrow(self):
        return pa.struct({name: kind.arrow for name, kind in self.members.items()})

    def draw(self, chance):
        return self._of({name: maybe(kind, chance) for name, kind in self.members.items()})

    def anchors(self):
        known = {name: kind.anchors() for name, kind in self.members.items()}
        return [
            self._of({name: pairs[at % len(pairs)] for name, pairs in known.items()})
            for at in range(max(map(len, known.values())))
        ]

    def _of(self, pairs):
        stored = {name: value for name, (value, _) in pairs.items() if value is not MISSING}
        return stored, {name: value for name, (_, value) in pairs.items()}


def maybe(kind, chance, missing=True):
    if chance.random() < 0.2:
        return MISSING if missing and chance.random() < 0.5 else None, None
    return kind.draw(chance)


def same(values):
    return [(value, value) for value in values]


def row_kind(chance, wild=False):
    """Half of the tables are tame, so that the server is also seen to finish what it starts."""
    wild = chance.random() < 0.5 or wild
    small = Scalar("BIGINT", pa.int64(), [*same(SMALL), (Int64(2), 2)])
    words = STRINGS if wild else [s for s in STRINGS if s.isascii()]
    text = Scalar("VARCHAR", pa.string(), same(words))
    doubles = [*same(DOUBLES if wild else DOUBLES[:8]), (2, 2.0)] + [(2**53, 2.0**53)] * wild
    decimals = [*((Decimal128(d), Decimal(d)) for d in DECIMALS), (2, Decimal(2))]
    whole = [(Decimal128(str(n)), Decimal(n)) for n in (0, 1, 2, 3, -1)]
    ids = [(value, str(value)) for value in IDS]
    anything = [1, "a", [1, 2], [], [None], {"k": 1}, [[1]], True]
    as_json = [(value, json.dumps(value, separators=(",", ":"))) for value in anything]
    return Document(
        {
            "n": small,
            "i": Scalar("BIGINT", pa.int64(), same(SMALL + HUGE * wild)),
            "x": Scalar("DOUBLE", pa.float64(), doubles),
            "y": Scalar("DOUBLE", pa.float64(), [*same([0.1, 2.5, -1.5, 1.25]), (2, 2.0)]),
            "e": Scalar("DECIMAL(38,0)", pa.decimal128(38, 0), whole),
            "d": Scalar("DECIMAL(38,2)", pa.decimal128(38, 2), decimals),
            "s": text,
            "w": Scalar("VARCHAR", pa.string(), same(["a", "A", "á", "b", "ab"])),
            "o": Scalar("VARCHAR", pa.string(), ids),
            "os": Scalar("VARCHAR", pa.string(), [*ids, *same([str(IDS[1]), str(IDS[3]), "a"])]),
            "b": Scalar("BOOLEAN", pa.bool_(), same([True, False])),
            "ts": Scalar("TIMESTAMP", pa.timestamp("us"), same(TIMES)),
            "g": Scalar("UUID", pa.string(), [(Binary.from_uuid(u), str(u)) for u in UUIDS]),
            "j": Scalar("JSON", pa.string(), as_json),
            "ns": Array(small),
            "tags": Array(text),
            "st": Document({"p": small, "q": text}),
            "items": Array(Document({"k": small, "v": text})),
            "links": Document({"ids": Array(Scalar("VARCHAR", pa.string(), ids))}),
        }
    )


def mapped(kind):
    """Other types by hand, and mismatches that read as NULL."""
    members = dict(kind.members)
    members["n"] = members["n"]._replace(sql="INTEGER")
    members["ts"] = members["ts"]._replace(sql="DATE")
    members["x"] = members["x"]._replace(pairs=[*members["x"].pairs, (Decimal128("0.1"), 0.1)])
    members["i"] = members["i"]._replace(pairs=[*members["i"].pairs, (3.0, 3)])
    members["s"] = members["s"]._replace(pairs=[*members["s"].pairs, (1, "1")])
    return members


def with_mismatches(members):
    for name, mismatches in {
        "n": ["1", [1], 1.5],
        "s": [["a"], {"k": 1}],
        "x": ["a", [0.5]],
        "b": [1],
    }.items():
        members[name] = members[name]._replace(
            pairs=[*members[name].pairs, *((m, None) for m in mismatches)]
        )
    return members


class Loaded(NamedTuple):
    """A collection, with the SQL that makes its table of `rows` under the name "stored"."""

    rows: pa.Table
    columns: str
    setup: list  # The statements that a connection needs.
    is_stored: bool
    odd_field: str | None
    odd_ids: list

    @property
    def usual(self):
        return f"SELECT {self.columns} FROM stored WHERE NOT {self._is_odd}"

    def read_as(self, odd, other, odd_rows=True):
        if not self.odd_ids:
            return self.usual
        value = f"CASE WHEN {self._is_odd} THEN {odd} ELSE {other} END AS {self.odd_field}"
        known = self.odd_field in self.rows.column_names
        columns = f"* REPLACE ({value})" if known else f"*, {value}"
        where = "" if odd_rows else f" WHERE NOT {self._is_odd}"
        return f"SELECT {columns} FROM (SELECT {self.columns} FROM stored){where}"

    @property
    def _is_odd(self):
        return f"list_contains({self.odd_ids}::BIGINT[], _id)"


def load(chance, database, name, oddity=None):
    """Fill a collection. With an oddity it is larger than the sample, which misses that."""
    kind, setup = row_kind(chance, bool(oddity) and oddity.field == "i"), []
    others = (
        ["collated"] if oddity else ["collated", "view", "collated view", "mapped", "mismatches"]
    )
    flavour = chance.choice(["plain"] * 5 + others)
    if flavour in ("mapped", "mismatches"):
        members = mapped(kind)
        kind = Document(with_mismatches(members) if flavour == "mismatches" else members)
        columns = ", ".join(f"{column} {type.sql}" for column, type in kind.members.items())
        options = " OPTIONS ('onMismatch' = 'null')" * (flavour == "mismatches")
        setup.append(f"CREATE TEMPORARY MAPPING {name} (_id BIGINT, {columns}){options}")
    pairs = [*kind.anchors(), *(kind.draw(chance) for _ in range(30))]
    ids, odd_ids = list(range(len(pairs))), []
    if oddity:
        odd_ids = [4998, 4999][: chance.randint(1, 2)]
        odd = [kind.draw(chance) for _ in odd_ids]
        odd = [(stored | {oddity.field: oddity.stored}, value) for stored, value in odd]
        pairs += [({}, {})] * (5 * SAMPLE + 1 - len(pairs))
        ids = [*SAMPLED_IDS, *range(5, 5 + len(pairs) - SAMPLE), *odd_ids]
        pairs += odd
    collation = {"collation": {"locale": "en", "strength": 1}} if "collated" in flavour else {}
    collection = database.create_collection(
        f"{name}_base" if "view" in flavour else name, **collation
    )
    collection.insert_many({"_id": n, **stored} for n, (stored, _) in zip(ids, pairs, strict=True))
    if "view" in flavour:
        database.create_collection(name, viewOn=collection.name, pipeline=[], **collation)
    keys = ["n", "i", "x", "d", "s", "w", "o", "os", "ts", "b", "ns", "st.p", [("w", 1), ("x", -1)]]
    for key in chance.sample(keys, chance.choice([0, 2, 5])):
        collection.create_index(key)
    if oddity and chance.random() < 0.4:
        collection.create_index(oddity.field)
    rows = pa.Table.from_struct_array(pa.array([value for _, value in pairs], kind.arrow))
    casts = ", ".join(f"{column}::{type.sql} AS {column}" for column, type in kind.members.items())
    numbered = rows.add_column(0, "_id", pa.array(ids))
    is_stored = "view" not in flavour
    return Loaded(numbered, f"_id, {casts}", setup, is_stored, oddity and oddity.field, odd_ids)
