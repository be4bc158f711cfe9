"""Flattening: nested values become columns that are named by their paths.

>>> flatten_maps(flatten_arrays({"a": [{"foo": 1}]}))
{'a.0.foo': 1}
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from mongosql import schema
from mongosql.errors import DataError, NotSupportedError
from mongosql.inference.columns import row_type
from mongosql.inference.shape import Shape
from mongosql.scan.bson import elements as bson
from mongosql.schema import BsonType, Type

__all__ = ["flatten_all", "flatten_arrays", "flatten_maps"]

T = TypeVar("T")
Path = tuple[str, ...]

MAX_COLUMNS = 2_000
STEPS = {
    "maps": frozenset({BsonType.OBJECT}),
    "arrays": frozenset({BsonType.ARRAY}),
    "all": frozenset({BsonType.OBJECT, BsonType.ARRAY}),
}


def flatten_maps(document: Mapping[str, Any]) -> dict[str, Any]:
    """{"m": {"foo": 1}} becomes {"m.foo": 1}. Arrays stay as they are."""
    return _flatten(document, STEPS["maps"])


def flatten_arrays(document: Mapping[str, Any]) -> dict[str, Any]:
    """{"a": [x, y]} becomes {"a.0": x, "a.1": y}. Documents stay as they are."""
    return _flatten(document, STEPS["arrays"])


def flatten_all(document: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten both documents and arrays, until nothing is nested."""
    return _flatten(document, STEPS["all"])


def _flatten(document: Mapping[str, Any], spread: frozenset[BsonType]) -> dict[str, Any]:
    def inside(path: Path, value: Any) -> Iterable[tuple[str, Any]] | None:
        if isinstance(value, Mapping) and BsonType.OBJECT in spread:
            return ((str(key), item) for key, item in value.items())
        if isinstance(value, list | tuple) and BsonType.ARRAY in spread:
            return ((str(at), item) for at, item in enumerate(value))
        return None

    paths: dict[str, Path] = {}
    return {_name(path, paths): value for path, value in _leaves(document.items(), inside, ())}


def _leaves(
    items: Iterable[tuple[str, T]],
    inside: Callable[[Path, T], Iterable[tuple[str, T]] | None],
    parent: Path,
) -> Iterator[tuple[Path, T]]:
    for key, value in items:
        path = (*parent, key)
        if (inner := inside(path, value)) is None:
            yield path, value
        else:
            yield from _leaves(inner, inside, path)


def _name(path: Path, paths: dict[str, Path]) -> str:
    name = ".".join(path)
    if paths.setdefault(name, path) != path:
        raise DataError(
            f'Flattening gives the name "{name}" to both {list(paths[name])} and {list(path)};'
            " name the columns in the mapping instead."
        )
    if len(paths) > MAX_COLUMNS:
        raise NotSupportedError(
            f'Flattening gives more than {MAX_COLUMNS:,} columns, such as "{name}";'
            " name the columns in the mapping, or use UNNEST."
        )
    return name


class FlattenedShape:
    """The shape of documents after flattening, in which each array position has its own type."""

    def __init__(self, spread: frozenset[BsonType]) -> None:
        self._spread = spread
        self.shape = Shape()
        self._paths: dict[str, Path] = {}
        self._containers: dict[Path, set[BsonType]] = {}

    def learn(self, documents: Iterable[bytes], is_sample: bool = False) -> None:
        for document in documents:
            for path, (_, tag, value) in _leaves(_items(document), self._inside, ()):
                new = Shape(legacy_uuids=self.shape.legacy_uuids)
                member = self.shape.members.setdefault(_name(path, self._paths), new)
                member.observe(tag, [value], 1, is_sample)
        self.shape.learn([])

    def _inside(
        self, path: Path, element: bson.Element
    ) -> Iterable[tuple[str, bson.Element]] | None:
        if element.tag in STEPS["all"]:
            self._containers.setdefault(path, set()).add(element.tag)
        return _items(element.value) if element.tag in self._spread else None

    def row(self) -> Type:
        shape = replace(self.shape, members=dict(self.shape.members))
        for name, member in self.shape.members.items():
            # A null in place of a document needs no column: its members' columns are NULL.
            if not member.tags and self._containers.get(self._paths[name], set()) & self._spread:
                del shape.members[name]
        spread = [path for path, tags in self._containers.items() if tags & self._spread]
        row = schema.struct(map(self._with_source_path, row_type(shape).fields))
        return row.with_decoding(open=frozenset({(), *spread}))

    def _with_source_path(self, field: schema.Field) -> schema.Field:
        path = self._paths.get(field.path[0], field.path)
        skips = self._containers.get(path, set()) & self._spread
        holds = field.type.decoding.holds - self._spread
        for end in range(1, len(path)):
            if BsonType.ARRAY in self._containers[path[:end]] and not schema.is_position(path[end]):
                skips.add(BsonType.ARRAY)
        skips |= field.type.decoding.skips
        unseen = field.type.decoding.unseen - skips
        type = field.type.with_decoding(holds=holds, skips=frozenset(skips), unseen=unseen)
        return schema.Field(field.name, path, type)


def _items(container: bytes) -> Iterator[tuple[str, bson.Element]]:
    return ((bson.key(element.key), element) for element in bson.elements(container))
