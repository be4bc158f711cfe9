"""Look on the server, for a limited time, for fields that a sample has missed."""

import contextlib
from collections.abc import Iterator
from typing import Any

from pymongo.errors import ExecutionTimeout

from mongosql.scan import wire
from mongosql.schema import BsonType, Kind, Type, dotted
from mongosql.sqltext import fold

SEARCH_MILLIS = 2_000
MAX_PLACES = 50

Path = tuple[str, ...]


def with_field(channel: wire.CollectionReader, row: Type, name: str, nested: bool) -> list[bytes]:
    """Documents that have the name as a column or, if `nested`, as a member inside one."""
    parents = [
        path
        for path, type in _places(row, ())
        if type.kind is Kind.STRUCT and bool(path) == nested and not type.field(name)
    ][:MAX_PLACES]
    # The first test is quick and can use an index; the second ignores case, as SQL does.
    exact = [
        {key: {"$exists": True}}
        for parent in parents
        if parent and (key := dotted((*parent, name)))
    ]
    if not nested and dotted(tuple(name.split("."))):  # It may be a flattened column.
        exact.append({name: {"$exists": True}})
    loose = [{"$expr": _has_key(parent, name)} for parent in parents]
    return _first(channel, exact) or _first(channel, loose)


def with_values(channel: wire.CollectionReader, row: Type, names: set[str]) -> list[bytes]:
    """Documents with a value in a field of one of these folded names that was always null."""
    tests = [
        {".".join(path): {"$exists": True, "$nin": [None, []]}}
        for path, type in _places(row, ())
        if not type.holds and fold(path[-1]) in names
    ]
    return [document for test in tests[:MAX_PLACES] for document in _first(channel, [test])]


def with_type(channel: wire.CollectionReader, key: str, tag: BsonType) -> list[bytes]:
    """A document with a value of the type at the path."""
    return _first(channel, [{key: {"$type": tag.alias}}])


def is_absent(channel: wire.CollectionReader, key: str) -> bool:
    """Whether no document has the path. False if the search takes too long to tell."""
    with contextlib.suppress(ExecutionTimeout):
        return not _found(channel, [{key: {"$exists": True}}])
    return False


def _places(type: Type, path: Path) -> Iterator[tuple[Path, Type]]:
    yield path, type
    if type.kind is Kind.LIST and type.element:
        yield from _places(type.element, path)
    for field in type.fields:
        if dotted(field.path):
            yield from _places(field.type, path + field.path)


def _has_key(parent: Path, name: str) -> dict[str, Any]:
    value = "$" + ".".join(parent) if parent else "$$ROOT"
    members = {"$objectToArray": {"$cond": [{"$eq": [{"$type": value}, "object"]}, value, {}]}}
    keys = {"$map": {"input": members, "in": {"$toLower": "$$this.k"}}}
    return {"$in": [{"$literal": fold(name)}, keys]}


def _first(channel: wire.CollectionReader, tests: list[dict[str, Any]]) -> list[bytes]:
    with contextlib.suppress(ExecutionTimeout):
        return _found(channel, tests) if tests else []
    return []


def _found(channel: wire.CollectionReader, tests: list[dict[str, Any]]) -> list[bytes]:
    stages: list[wire.Stage] = [{"$match": {"$or": tests}}, {"$limit": 1}]
    return list(channel.documents(wire.AggregateRequest(stages, {"maxTimeMS": SEARCH_MILLIS})))
