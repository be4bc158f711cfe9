"""Random polymorphic collections: events whose `type` mostly decides the kinds of their fields."""

from datetime import datetime

import bson
from bson import Decimal128, Int64, ObjectId
from bson.raw_bson import RawBSONDocument
from differential.oracle import UNDEFINED

TYPES = ["buy", "view", "rate", "tag"]
# The least sample takes one document at each of ten evenly spaced values of _id.
SAMPLED_IDS = range(0, 10_000, 1000)
OTHER_IDS = range(250, 9000, 500)
SCALARS = {
    "number": [7, 25, 100, -3, Int64(9), 0.4, 9.4, 12.5, 25.0, Decimal128("9.40")],
    "text": ["red", "darkred", "Red", "n/a", "", "12.5", "12.50", "25", "true", "2024-03-01"],
    "time": [datetime(2024, 3, 1), datetime(2023, 12, 31, 23, 30), datetime(2024, 7, 4, 12)],
    "boolean": [True, False],
}
KINDS = ["number", "number", "text", "text", "time", "boolean", "document", "array", "array"]
# The table `u`, to join with. Only `k` is mixed.
KEYS = [
    {"_id": 1, "n": 25, "d": 12.5, "s": "red", "k": 25},
    {"_id": 2, "n": 9, "d": 9.4, "s": "12.5", "k": "red"},
    {"_id": 3, "n": 0, "d": 25.0, "s": "7", "k": "12.5"},
    {"_id": 4, "n": 12, "d": 0.0, "s": "true", "k": True},
    {"_id": 5, "n": 7, "d": 0.4, "s": "n/a", "k": datetime(2024, 7, 4, 12)},
    {"_id": 6, "n": 100, "d": 7.0, "s": "25", "k": 9.4},
]


class Field:
    """The values at one path."""

    def __init__(self, chance):
        self.chance = chance
        kinds = chance.sample(KINDS, chance.choice([2, 3, 3, 4]))
        self.kinds = {type: kinds[at % len(kinds)] for at, type in enumerate(TYPES)}
        self.inner = chance.sample(
            ["number", "text", "text", "time", "document"], chance.choice([1, 2, 2])
        )
        self.scalars = SCALARS | {
            "number": SCALARS["number"][: chance.choice([5, 9, 10])],
            "text": SCALARS["text"] + [ObjectId("ab" * 12)] * chance.randrange(2),
        }
        self.noise = chance.choice([0, 0, 0.1])

    def draw(self, type, is_usual):
        roll = self.chance.random()
        if roll < 0.12:
            return self.chance.choice([None] if is_usual else [None, UNDEFINED])
        is_stray = roll > 1 - self.noise and not is_usual
        return self._of(self.chance.choice(KINDS) if is_stray else self.kinds[type])

    def _of(self, kind):
        pick = self.chance.choice
        if kind == "document":
            return {"a": self._of(pick(["number", "number", "text"]))} if pick(range(6)) else {}
        if kind == "array":
            odd = [pick([None, [7]])] if self.chance.random() < 0.05 else []
            return [self._of(pick(self.inner)) for _ in range(pick(range(4)))] + odd
        return pick(self.scalars[kind])


def draw(chance, is_whole):
    """Unless the collection is read whole, its sample has only the first type of event."""
    fields = {name: Field(chance) for name in ("v", "w", "payload", "items")}
    odd_payloads = chance.choice([[], [], ["none"], [[]], [[], [{"v": 7}], 5]])

    def event(id):
        is_usual = id in SAMPLED_IDS and not is_whole
        type = TYPES[0] if is_usual else chance.choice(TYPES)

        def holding(name, field):
            return {name: fields[field].draw(type, is_usual)} if chance.random() < 0.93 else {}

        payload = {"n": id % 7} | holding("v", "payload")
        if odd_payloads and type == TYPES[-1]:
            payload = chance.choice(odd_payloads)
        items = [{"n": at} | holding("v", "items") for at in range(chance.randrange(3))]
        rest = {"payload": payload, "items": items, "mark": 0.5}
        return {"_id": id, "type": type} | holding("v", "v") | holding("w", "w") | rest

    return [event(id) for id in sorted([*SAMPLED_IDS, *OTHER_IDS])]


def encoded(document):
    """PyMongo cannot write BSON's undefined."""

    def element(key, value):
        if value is UNDEFINED:
            return b"\x06" + key.encode() + b"\0"
        if not isinstance(value, dict | list):
            return bson.encode({key: value})[4:-1]
        tag = b"\x03" if isinstance(value, dict) else b"\x04"
        return tag + key.encode() + b"\0" + container(value)

    def container(value):
        pairs = value.items() if isinstance(value, dict) else enumerate(value)
        body = b"".join(element(str(key), inner) for key, inner in pairs)
        return (len(body) + 5).to_bytes(4, "little") + body + b"\0"

    return RawBSONDocument(container(document))
