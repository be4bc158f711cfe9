"""Documents numbered by `n`, whose `_id` values are of every type that one may be."""

import uuid
from datetime import datetime, timedelta

from bson import Binary, Decimal128, Int64, MaxKey, MinKey, ObjectId, Timestamp

_SINGLE = [None, True, False, MinKey(), MaxKey(), float("nan"), float("inf"), "", {}]
_KINDS = [
    int,
    lambda n: n + 0.5,
    lambda n: Int64(2**60 + n),
    lambda n: Decimal128(f"{n}.25"),
    lambda n: f"$key {n}",
    lambda n: ObjectId(n.to_bytes(12)),
    lambda n: datetime(2020, 1, 1) + timedelta(hours=n),
    lambda n: Binary.from_uuid(uuid.UUID(int=n)),
    lambda n: n.to_bytes(4),
    lambda n: {"a": Int64(n), "b": [n]},
    lambda n: Timestamp(n, 1),
]


def documents(count):
    ids = [*_SINGLE, *(_KINDS[n % len(_KINDS)](n) for n in range(len(_SINGLE), count))]
    return [{"_id": id, "n": n} for n, id in enumerate(ids)]
