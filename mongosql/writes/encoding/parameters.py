"""Keeps what the conversion of a parameter to a SQL value loses, where no field has a type yet."""

import itertools
from collections.abc import Iterator, Mapping, Sequence, Set
from typing import Any

from bson import ObjectId

from mongosql.errors import DataError
from mongosql.inference.shape import Shape
from mongosql.lazy import cached_property
from mongosql.schema import BsonType, Kind, Type
from mongosql.sql.statements import BoundValues

_OF_INTEREST = (ObjectId, dict, list, tuple)
_TEXT = {BsonType.STRING, BsonType.OBJECT_ID}


class GivenParameters:
    """The parameters of a statement as its caller gave them."""

    def __init__(self, sets: Sequence[Mapping[str, Any]]) -> None:
        self._given = [each.given for each in sets if isinstance(each, BoundValues)]

    @cached_property
    def _parts(self) -> list[Any]:
        """All values at any depth, unless none can matter. An executemany may have millions."""
        values = itertools.chain.from_iterable(map(dict.values, self._given))
        if not any(issubclass(each, _OF_INTEREST) for each in set(map(type, values))):
            return []
        return [part for given in self._given for part in _parts(given)]

    @cached_property
    def _object_ids(self) -> frozenset[str]:
        return frozenset(str(part) for part in self._parts if isinstance(part, ObjectId))

    def object_ids_for(self, type: Type, shape: Shape) -> frozenset[str]:
        """The text of their ObjectIds, if the type has text where the shape has no values."""
        if not (self._given and any(not known.tags for _, known in _texts(type, shape))):
            return frozenset()
        return self._object_ids

    def check_lists(self, name: str, type: Type, shape: Shape) -> None:
        """DuckDB gives a list's items one type. That is right only for an array of strings."""
        items = (known.tags for is_item, known in _texts(type, shape) if is_item)
        may_lose = self._given and any(not tags or tags - _TEXT for tags in items)
        if may_lose and any(map(_is_mixed_list, self._parts)):
            raise DataError(
                f'A list parameter mixes text with other values, which "{name}" would get as text;'
                " to keep their types, pass Extended JSON as ?::JSON."
            )


def with_object_ids(value: Any, shape: Shape, ids: Set[str]) -> Any:
    if isinstance(value, dict):
        return {key: with_object_ids(item, shape.at([key]), ids) for key, item in value.items()}
    if isinstance(value, list):
        return [with_object_ids(item, shape.items or Shape(), ids) for item in value]
    is_free = not shape.tags and BsonType.OBJECT_ID in shape.allowed
    return ObjectId(value) if isinstance(value, str) and is_free and value in ids else value


def _texts(type: Type, shape: Shape, is_item: bool = False) -> Iterator[tuple[bool, Shape]]:
    """For each VARCHAR in the type, whether it is a list's item, and the shape in its place."""
    if type.name == "VARCHAR":
        yield is_item, shape
    if type.element:
        is_list = type.kind is Kind.LIST
        inner = shape.items if is_list else shape.values
        yield from _texts(type.element, inner or Shape(), is_list)
    for field in type.fields:
        yield from _texts(field.type, shape.at(field.path))


def _parts(value: Any) -> Iterator[Any]:
    yield value
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _parts(inner)


def _is_mixed_list(value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return False
    return len({isinstance(item, str | ObjectId) for item in value if item is not None}) > 1
