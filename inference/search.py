"""Look on the server, for a limited time, for fields that a sample has missed."""

import contextlib
from collections.abc import Iterator, Set
from dataclasses import replace
from typing import Any

from pymongo.errors import OperationFailure

from mongosql.inference.exact import other_types
from mongosql.inference.shape import Shape
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType, Kind, Type, aliases, dotted
from mongosql.sql.text import fold

SEARCH_MILLIS = 2_000
MAX_PATHS = 50

Path = tuple[str, ...]


def with_field(reader: wire.CollectionReader, row: Type, name: str, nested: bool) -> list[bytes]:
    """Documents that have the name as a column or, if `nested`, as a member inside one."""
    parents = [
        path
        for path, type in _paths(row, ())
        if type.kind is Kind.STRUCT and bool(path) == nested and not type.field(name)
    ][:MAX_PATHS]
    # The first test is quick and can use an index; the second ignores case, as SQL does.
    exact = [
        {key: {"$exists": True}}
        for parent in parents
        if parent and (key := dotted((*parent, name)))
    ]
    if not nested and dotted(tuple(name.split("."))):  # It may be a flattened column.
        exact.append({name: {"$exists": True}})
    loose = [{"$expr": _has_key(parent, name)} for parent in parents]
    return _first(reader, exact) or _first(reader, loose)


def with_other_types(
    reader: wire.CollectionReader, row: Type, shape: Shape, names: Set[str]
) -> list[bytes]:
    """Documents in which a named field has a type that it has not been seen with.

    `names` are case-folded field names.
    """
    seen: dict[Path, set[BsonType]] = {}
    for path, type in _paths(row, ()):
        if path and fold(path[-1]) in names:
            tags = seen.setdefault(path, {BsonType.NULL, *type.decoding.skips})
            tags.update(() if type.decoding.kinds else type.decoding.holds)
    tests = [
        {".".join(path): {"$type": others}}
        for path, tags in seen.items()
        if (others := sorted(set(aliases(BsonType)) - set(aliases(tags))))
    ]
    found = first_match(reader, {"$or": tests[:MAX_PATHS]}) if tests else []
    # Those tests can use an index, but do not tell a value from an item of an array.
    if found is not None and (unlike := other_types(reader.capabilities, shape, names)):
        found += first_match(reader, unlike) or []
    return found or []


def first_match(reader: wire.CollectionReader, filter: dict[str, Any]) -> list[bytes] | None:
    """At most one document. None if the server is too slow, or will not search."""
    stages: list[wire.Stage] = [{"$match": filter}, {"$limit": 1}]
    outside = replace(reader, shared=None)  # A failure would abort a transaction.
    with contextlib.suppress(OperationFailure):
        return list(outside.documents(wire.AggregateRequest(stages, {"maxTimeMS": SEARCH_MILLIS})))
    return None


def _paths(type: Type, path: Path) -> Iterator[tuple[Path, Type]]:
    yield path, type
    if type.kind is Kind.LIST and type.element:
        yield from _paths(type.element, path)
    for field in (*type.fields, *type.decoding.kinds):
        if not field.path or dotted(field.path):
            yield from _paths(field.type, path + field.path)


def _has_key(parent: Path, name: str) -> dict[str, Any]:
    value = "$" + ".".join(parent) if parent else "$$ROOT"
    members = {"$objectToArray": {"$cond": [{"$eq": [{"$type": value}, "object"]}, value, {}]}}
    keys = {"$map": {"input": members, "in": {"$toLower": "$$this.k"}}}
    return {"$in": [{"$literal": fold(name)}, keys]}


def _first(reader: wire.CollectionReader, tests: list[dict[str, Any]]) -> list[bytes]:
    return (first_match(reader, {"$or": tests}) or []) if tests else []
