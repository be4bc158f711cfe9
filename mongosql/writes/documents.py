"""Values at paths, as a new document or as the update of a stored one."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from mongosql.errors import DataError
from mongosql.schema import dotted, is_position

Path = tuple[str, ...]

MAX_POSITION = 100_000


class Computed(NamedTuple):
    """An aggregation expression over the document as it was."""

    expression: Any


REMOVE = Computed("$$REMOVE")


class _Branch(dict[str, Any]):
    """A container on the way to values, as opposed to a value that is a document."""


def _tree(values: Iterable[tuple[Path, Any]]) -> _Branch:
    root = _Branch()
    for path, value in values:
        branch: Any = root
        for key in path[:-1]:
            if branch.get(key) is None or branch[key] is REMOVE:
                branch[key] = _Branch()
            if not isinstance(branch := branch[key], _Branch):
                break
        if isinstance(branch, _Branch) and branch.get(path[-1]) is None:
            branch[path[-1]] = value
        elif value is not None and value is not REMOVE:
            raise DataError(f'Two columns give a value to "{".".join(path)}" or to its parent.')
    return root


def _is_array(branch: _Branch) -> bool:
    return all(is_position(key) and int(key) < MAX_POSITION for key in branch)


def nest(values: Iterable[tuple[Path, Any]]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        if not isinstance(value, _Branch):
            return value
        if _is_array(value):
            return [plain(value.get(str(at))) for at in range(max(map(int, value)) + 1)]
        return {key: plain(inner) for key, inner in value.items()}

    return {key: plain(value) for key, value in _tree(values).items()}


def update(values: list[tuple[Path, Any]]) -> dict[str, Any] | list[dict[str, Any]]:
    """All other fields stay, at every level. Keys and values are never read as operators."""
    if all(len(path) == 1 and dotted(path) and not isinstance(v, Computed) for path, v in values):
        return {"$set": {path[0]: value for path, value in values}}
    return [{"$replaceWith": _merged("$$ROOT", _tree(values))}]


def field_of(parent: Any, key: str) -> Any:
    return {"$getField": {"field": {"$literal": key}, "input": parent}}


def _expression(old: Any, value: Any) -> Any:
    if isinstance(value, Computed):
        return value.expression
    if not isinstance(value, _Branch):
        return {"$literal": value}
    inner = _merged("$$old", value)
    if _is_array(value):
        inner = {"$cond": [{"$eq": [{"$type": "$$old"}, "object"]}, inner, _spliced(value)]}
    return {"$let": {"vars": {"old": old}, "in": inner}}


def _merged(parent: str, branch: _Branch) -> Any:
    """The server refuses a parent that is no document, so such a value is never overwritten."""
    members = [
        {"k": {"$literal": key}, "v": _expression(field_of(parent, key), value)}
        for key, value in branch.items()
        if value is not REMOVE
    ]
    merged: Any = {"$mergeObjects": [parent, {"$arrayToObject": [members]}]}
    for key in [key for key, value in branch.items() if value is REMOVE]:
        merged = {"$unsetField": {"field": {"$literal": key}, "input": merged}}
    return merged


def _spliced(branch: _Branch) -> Any:
    items = {"$ifNull": ["$$old", []]}
    item = {"$arrayElemAt": [items, "$$this"]}
    cases = [
        {"case": {"$eq": ["$$this", int(key)]}, "then": _expression(item, value)}
        for key, value in branch.items()
    ]
    size = {"$max": [{"$size": items}, max(map(int, branch)) + 1]}
    chosen = {"$switch": {"branches": cases, "default": item}}
    return {"$map": {"input": {"$range": [0, size]}, "in": chosen}}
