"""Builds an update from pairs of a path and a value. No key or value is read as an operator.

Operators such as `$set` come first: every deployment has them, and change streams show just the
fields that they change. An update is a pipeline only where they cannot express it.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bson import ObjectId

from mongosql.pushdown.statistics import Document
from mongosql.pushdown.write_commands import ServerExpression
from mongosql.schema import BsonType, dotted
from mongosql.writes.encoding.documents import (
    REMOVE,
    Branch,
    MemberKey,
    Path,
    StoredValue,
    is_array,
    sendable,
    tree,
)

Values = Sequence[tuple[Path, Any]]


class ObjectIdOrText(NamedTuple):
    """Hex text that is stored as text where it replaces text, and else as an ObjectId."""

    text: str


class Pushed(NamedTuple):
    """Items to add to an array."""

    items: list[Any]
    at_front: bool


class _NewDocument(Branch):
    """A branch that also removes the members which it does not name."""


def new_document(members: Iterable[tuple[Path, Any]]) -> dict[str, Any]:
    """A value that replaces a stored document, though its members may depend on the old ones."""
    given = {key: value for key, value in tree(members).items() if value is not REMOVE}
    if any(isinstance(value, Branch | ObjectIdOrText) for value in given.values()):
        return _NewDocument({MemberKey(key): value for key, value in given.items()})
    return given


def update(values: Values) -> Document | list[Document]:
    """An update that is right for any document. It keeps all other fields, at every level."""
    return (not parents(values) and with_operators(values)) or as_pipeline(values)


def parents(values: Values) -> set[Path]:
    return {path[:end] for path, _ in values for end in range(1, len(path))}


def with_operators(values: Values) -> Document | None:
    """The update as operators, if they can express it.

    It is right only for a document in which all `parents` are there, and no field that is
    incremented or pushed to is null or missing.
    """
    operators: dict[str, Document] = {}
    for path, value in _leaves(tree(values)):
        if not (key := dotted(path)) or isinstance(value, ObjectIdOrText | _NewDocument):
            return None
        if value is REMOVE:
            operators.setdefault("$unset", {})[key] = ""
        elif isinstance(value, Pushed):
            position = {"$position": 0} if value.at_front else {}
            operators.setdefault("$push", {})[key] = {"$each": value.items, **position}
        elif not isinstance(value, ServerExpression):
            operators.setdefault("$set", {})[key] = value
        elif value.increment is not None:
            operators.setdefault("$inc", {})[key] = value.increment
        else:
            return None
    return {name: sendable(fields) for name, fields in operators.items()} or {"$set": {}}


def _leaves(branch: Branch, above: Path = ()) -> Iterator[tuple[Path, Any]]:
    for key, value in branch.items():
        path = (*above, key)
        yield from _leaves(value, path) if type(value) is Branch else [(path, value)]


def for_document(
    values: Values, old: Mapping[str, StoredValue]
) -> tuple[Document, Document] | None:
    """Operators for a document whose fields were `old`, and a filter that they are still right."""
    fitted: list[tuple[Path, Any]] = []
    unchanged: Document = {}

    def fit(path: Path, stored: StoredValue | None, value: Any) -> bool:
        tag, key = stored.tag if stored else BsonType.NULL, ".".join(path)
        if isinstance(value, ObjectIdOrText) and tag is BsonType.STRING:
            fitted.append((path, value.text))
        elif not isinstance(value, Branch):
            fitted.append((path, _new(value)))
        elif tag is BsonType.NULL:
            unchanged[key] = {"$eq": None}
            fitted.append((path, _new(value)))
        elif stored and (tag is BsonType.OBJECT or (tag is BsonType.ARRAY and is_array(value))):
            array = {"$type": "array"}
            unchanged[key] = array if tag is BsonType.ARRAY else {"$type": "object", "$not": array}
            if isinstance(value, _NewDocument):
                value = dict.fromkeys(stored.members, REMOVE) | value
            return all(fit((*path, k), stored.members.get(k), v) for k, v in value.items())
        else:
            return False
        return True

    fits = all(fit((key,), old.get(key), value) for key, value in tree(values).items())
    operators = with_operators(fitted) if fits else None
    return (operators, unchanged) if operators else None


def _new(value: Any) -> Any:
    """What is stored where there was nothing."""
    if not isinstance(value, Branch):
        return ObjectId(value.text) if isinstance(value, ObjectIdOrText) else value
    members = {key: _new(inner) for key, inner in value.items() if inner is not REMOVE}
    if is_array(value):
        return [members.get(str(at)) for at in range(max(map(int, value)) + 1)]
    return members


def as_pipeline(values: Values) -> list[Document]:
    root = tree(values)
    if not all(dotted((key,)) for key in root):  # No stage can name such a field.
        return [{"$replaceRoot": {"newRoot": changed_document(values)}}]
    added = {key: _expression(f"${key}", v) for key, v in root.items() if v is not REMOVE}
    stages = {"$addFields": added, "$project": {key: 0 for key in root if key not in added}}
    return [{name: fields} for name, fields in stages.items() if fields]


def changed_document(values: Values) -> Any:
    """An expression for the whole document after the update."""
    return _merged("$$ROOT", tree(values)) if values else "$$ROOT"


def field_of(parent: str, key: str) -> Any:
    """An expression for a member of the document in the variable `parent`, whatever its key."""
    if dotted((key,)):
        return f"{parent}.{key}"
    is_it = {"$eq": ["$$this.k", {"$literal": key}]}
    found = {"$filter": {"input": {"$objectToArray": parent}, "cond": is_it}}
    return {"$arrayElemAt": [{"$map": {"input": found, "in": "$$this.v"}}, 0]}


def exists(path: Path, is_there: bool) -> Document:
    """A filter on whether a field exists. If the path cannot be dotted, it tests the first key."""
    if key := dotted(path):
        return {key: {"$exists": is_there}}
    found = {"$type": field_of("$$ROOT", path[0])}
    return {"$expr": {"$ne" if is_there else "$eq": [found, "missing"]}}


def renaming(old: str, new: str) -> list[Document]:
    """An update that renames a top-level field in its place. `$rename` would move it to the end."""
    renamed = {"k": {"$literal": new}, "v": "$$this.v"}
    member = {"$cond": [{"$eq": ["$$this.k", {"$literal": old}]}, renamed, "$$this"]}
    members = {"$map": {"input": {"$objectToArray": "$$ROOT"}, "in": member}}
    return [{"$replaceRoot": {"newRoot": {"$arrayToObject": members}}}]


def _expression(old: Any, value: Any) -> Any:
    if isinstance(value, ServerExpression):
        return value.expression
    if isinstance(value, Pushed):
        parts = [old, sendable({"$literal": value.items})]
        return {"$concatArrays": parts[::-1] if value.at_front else parts}
    if isinstance(value, ObjectIdOrText):
        return {"$cond": [{"$eq": [{"$type": old}, "string"]}, value.text, ObjectId(value.text)]}
    if not isinstance(value, Branch):
        return sendable({"$literal": None if value is REMOVE else value})
    inner = _merged("$$old", value)
    if is_array(value):
        inner = {"$cond": [{"$eq": [{"$type": "$$old"}, "object"]}, inner, _spliced(value)]}
    return {"$let": {"vars": {"old": old}, "in": inner}}


def _merged(parent: str, branch: Branch) -> Any:
    """An expression that merges a branch into `parent`.

    The server raises an error if the parent is not a document, so a scalar is never overwritten.
    """
    members = [
        {"k": {"$literal": key}, "v": _expression(field_of(parent, key), value)}
        for key, value in branch.items()
        if value is not REMOVE
    ]
    if isinstance(branch, _NewDocument):
        return {"$arrayToObject": [members]}
    merged = {"$mergeObjects": [parent, {"$arrayToObject": [members]}]}
    if not (removed := [key for key, value in branch.items() if value is REMOVE]):
        return merged
    stays = {"$not": [{"$in": ["$$this.k", {"$literal": removed}]}]}
    return {"$arrayToObject": {"$filter": {"input": {"$objectToArray": merged}, "cond": stays}}}


def _spliced(branch: Branch) -> Any:
    items = {"$ifNull": ["$$old", []]}
    item = {"$arrayElemAt": [items, "$$this"]}
    cases = [
        {"case": {"$eq": ["$$this", int(key)]}, "then": _expression(item, value)}
        for key, value in branch.items()
    ]
    size = {"$max": [{"$size": items}, max(map(int, branch)) + 1]}
    chosen = {"$switch": {"branches": cases, "default": item}}
    return {"$map": {"input": {"$range": [0, size]}, "in": chosen}}
