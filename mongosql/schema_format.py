"""The stored form of a Type and of a Table, for the cache, jobs, sync states and partitions.

It is JSON. An object has a member for each attribute that is not at its default, and an enum is
stored by its name. So the names of those attributes and enum members are part of the format.
"""

import base64
import dataclasses
import functools
import json
import typing
from enum import Enum
from types import UnionType
from typing import Any

from mongosql.errors import NotSupportedError
from mongosql.process_cache import bounded_cache
from mongosql.schema import MAX_CACHED_CHARACTERS, Table, Type, cached_by_type

VERSION = 2  # sharing/released_formats.py reads version 1.

_annotations = functools.cache(typing.get_type_hints)


def check_version(what: str, found: int, latest: int) -> None:
    if found > latest:
        raise NotSupportedError(
            f"{what} has the format {found}, and this release knows {latest};"
            " upgrade mongosql-dbapi."
        )


@cached_by_type
def encode_type(type: Type) -> str:
    """Equal types give the same text."""
    return json.dumps({"version": VERSION, **_members(type)}, separators=(",", ":"))


@bounded_cache(10 * MAX_CACHED_CHARACTERS, len)
def decode_type(text: str) -> Type:
    stored = json.loads(text)
    check_version("A stored type", stored.pop("version"), VERSION)
    type: Type = _decode(Type, stored)
    return type


def encode_table(table: Table) -> dict[str, Any]:
    """The row is text, so that the many partitions of a query can share it."""
    return _members(table, row=encode_type(table.row))


def decode_table(stored: dict[str, Any]) -> Table:
    row = decode_type(stored["row"])
    table: Table = _decode(Table, {**stored, "row": None})
    return dataclasses.replace(table, row=row)


def _encode(value: Any) -> Any:
    match value:
        case Enum():
            return value.name
        case bytes():
            return base64.b64encode(value).decode()
        case frozenset():
            return sorted(map(_encode, value))
        case tuple():
            return list(map(_encode, value))
        case str() | int() | float() | None:
            return value
    return _members(value)


def _members(instance: Any, **encoded: Any) -> dict[str, Any]:
    for field in dataclasses.fields(instance):
        value = getattr(instance, field.name)
        if field.name not in encoded and value != field.default:
            encoded[field.name] = _encode(value)
    return encoded


def _decode(annotation: Any, stored: Any) -> Any:
    """Of a union, only the first member can be stored."""
    if stored is None:
        return None
    if container := typing.get_origin(annotation):
        first = typing.get_args(annotation)[0]
        if container in (UnionType, typing.Union):
            return _decode(first, stored)
        return container(_decode(first, item) for item in stored)
    if issubclass(annotation, Enum):
        return annotation[stored]
    if annotation is bytes:
        return base64.b64decode(stored)
    if isinstance(stored, dict):
        members = _annotations(annotation)
        return annotation(**{name: _decode(members[name], each) for name, each in stored.items()})
    return stored
