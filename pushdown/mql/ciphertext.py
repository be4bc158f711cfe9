"""Widens a filter for a client that decrypts, where the server may see any value as ciphertext."""

from mongosql.pushdown.mql.match import ALWAYS, NEVER, Match, all_of, any_of
from mongosql.pushdown.statistics import Document

ENCRYPTED = "MongoDB cannot see an encrypted value"


def or_ciphertext(filter: Document) -> Document:
    """The filter, also passing each document in which a tested field or its parent is binary."""
    if filter == NEVER.filter:
        return filter
    parts = []
    for key, tests in filter.items():
        if key in ("$and", "$or"):
            inner = (Match(or_ciphertext(part)) for part in tests)
            parts.append(all_of(inner) if key == "$and" else any_of(inner))
        elif key.startswith("$"):
            parts.append(ALWAYS)
        else:
            keys = key.split(".")
            paths = (".".join(keys[: end + 1]) for end in range(len(keys)))
            binaries = (Match({path: {"$type": ["binData"]}}) for path in paths)
            parts.append(any_of([Match({key: tests}), *binaries]))
    return all_of(parts).filter
