"""Widens a filter for a client that decrypts, where the server may see any value as ciphertext."""

from mongosql.pushdown.mql.match import ALWAYS, Match, any_of, with_each_test
from mongosql.pushdown.statistics import Document

ENCRYPTED = "MongoDB cannot see an encrypted value"


def or_ciphertext(filter: Document) -> Document:
    """The filter, also passing each document in which a tested field or its parent is binary."""
    return with_each_test(filter, _or_binary)


def _or_binary(key: str, tests: object) -> Match:
    if key.startswith("$"):
        return ALWAYS
    keys = key.split(".")
    paths = (".".join(keys[: end + 1]) for end in range(len(keys)))
    binaries = (Match({path: {"$type": ["binData"]}}) for path in paths)
    return any_of([Match({key: tests}), *binaries])
