"""Random BSON of every type, written and compared by the specification and not by the driver."""

import struct

from bson import Decimal128
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS, RawBSONDocument

DOUBLE, STRING, OBJECT, ARRAY, BINARY, DATE, NULL, INT, LONG = 1, 2, 3, 4, 5, 9, 10, 16, 18


def string(text):
    data = text.encode() + b"\0"
    return struct.pack("<i", len(data)) + data


def document(members):
    """`members` has a type byte and the data for each key."""
    body = b"".join(bytes([t]) + key.encode() + b"\0" + data for key, (t, data) in members.items())
    return struct.pack("<i", len(body) + 5) + body + b"\0"


def array(items):
    return ARRAY, document({str(at): item for at, item in enumerate(items)})


def _binary(rng):
    subtype, data = rng.choice([0, 0, 3, 4, 5, 128]), rng.randbytes(16)
    return BINARY, struct.pack("<iB", len(data), subtype) + data


def _code_with_scope(rng):
    body = string("x + 1") + document({"x": (INT, struct.pack("<i", rng.randrange(9)))})
    return 15, struct.pack("<i", len(body) + 4) + body


_TEXTS = ["", "a", "5", "true", "ab" * 12, "2024-03-01 12:00:00", 'two\n"lines"', "é", "NaN"]
_DOUBLES = [0.5, 5.0, -0.0, 0.1, 1e300, float("inf"), float("nan")]
_MILLISECONDS = [0, 1709294400000, 1709294400123, -(10**12), 4 * 10**14, 2**62]
SCALARS = [
    lambda rng: (DOUBLE, struct.pack("<d", rng.choice(_DOUBLES))),
    lambda rng: (STRING, string(rng.choice(_TEXTS))),
    _binary,
    lambda rng: (7, rng.randbytes(12)),
    lambda rng: (8, bytes([rng.randrange(2)])),
    lambda rng: (DATE, struct.pack("<q", rng.choice(_MILLISECONDS))),
    lambda rng: (INT, struct.pack("<i", rng.randrange(-9, 999))),
    lambda rng: (LONG, struct.pack("<q", rng.choice([5, 2**40, 2**53 + 1]))),
    lambda rng: (19, Decimal128(rng.choice(["1.50", "5", "-0.001", "1E+40", "NaN"])).bid),
    lambda rng: (6, b""),
    lambda rng: (NULL, b""),
    lambda rng: (11, b"^a.b\0im\0"),
    lambda rng: (12, string("shop.t") + rng.randbytes(12)),
    lambda rng: (13, string("f()")),
    lambda rng: (14, string("symbol")),
    _code_with_scope,
    lambda rng: (17, struct.pack("<II", 1, rng.randrange(1, 2**31))),
    lambda rng: (255, b""),
    lambda rng: (127, b""),
]


def maker(rng, depth=0):
    """A function that makes values of one shape."""
    choice = rng.random() if depth < 2 else 1
    if choice < 0.25:
        members = {key: maker(rng, depth + 1) for key in rng.sample("abcd", rng.randint(1, 3))}
        return lambda r: (OBJECT, document({key: make(r) for key, make in members.items()}))
    if choice < 0.4:
        item = maker(rng, depth + 1)
        return lambda r: array([item(r) for _ in range(r.randrange(4))])
    return rng.choice(SCALARS[:9] if rng.random() < 0.8 else SCALARS)


def oddly(rng, value):
    """The value with another type, or with a member more or less, somewhere in it."""
    type, data = value
    if type not in (OBJECT, ARRAY) or rng.random() < 0.15:
        return maker(rng, 1)(rng)
    members = members_of(data)
    key = rng.choice([*members, "rare"])
    if key in members and rng.random() < 0.2:
        del members[key]
    else:
        members[key] = oddly(rng, members.get(key, (NULL, b"")))
    return (OBJECT, document(members)) if type == OBJECT else array(members.values())


_SIZES = {1: 8, 6: 0, 7: 12, 8: 1, 9: 8, 10: 0, 16: 4, 17: 8, 18: 8, 19: 16, 127: 0, 255: 0}
_BEYOND_LENGTH = {2: 4, 3: 0, 4: 0, 5: 5, 12: 16, 13: 4, 14: 4, 15: 0}


def members_of(data):
    members, at = {}, 4
    while type := data[at]:
        start = data.index(0, at + 1) + 1
        if type in _BEYOND_LENGTH:
            end = start + struct.unpack_from("<i", data, start)[0] + _BEYOND_LENGTH[type]
        else:
            end = (
                start + _SIZES[type] if type != 11 else data.index(0, data.index(0, start) + 1) + 1
            )
        members[data[at + 1 : start - 1].decode()], at = (type, data[start:end]), end
    return members


def tree(data):
    """Two documents have equal trees if only the order of their keys differs."""
    return {
        key: (type, tree(value) if type in (OBJECT, ARRAY) else value)
        for key, (type, value) in members_of(data).items()
    }


def insert(collection, documents):
    collection.insert_many(RawBSONDocument(document(members)) for members in documents)


def stored(collection):
    """The tree of each document, in the order of `_id`."""
    raw = collection.with_options(DEFAULT_RAW_BSON_OPTIONS)
    return [tree(bytes(found.raw)) for found in raw.find().sort("_id")]
