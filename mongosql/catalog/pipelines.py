"""Stages of the user's own, from `read_pipeline` or from a mapping's option `pipeline`."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from bson import json_util

from mongosql.errors import NotSupportedError
from mongosql.inference.mapping import parse_pipeline

Stage = Mapping[str, Any]

_ATLAS_SEARCHES = ("$search", "$vectorSearch")
# These choose or order documents, and change none.
_SELECTING = (*_ATLAS_SEARCHES, "$match", "$sort", "$skip", "$limit", "$sample")
_SCORES = ("textScore", "searchScore", "vectorSearchScore", "score", "geoNearDistance")
# The starts of the names of stages that tell of the server, and not only of one collection.
_REPORTING = ("$list", "$currentOp", "$query", "$sharded", "$changeStream", "$mergeCursors", "$_")


def as_name(stages: str) -> str:
    """The stages as part of a table's name. SQL ignores case in a name, and the digest does not."""
    return f"{hashlib.sha256(stages.encode()).hexdigest()[:16]} {stages}"


def from_name(part: str) -> str:
    return part.partition(" ")[2]


def joined(first: str, second: str) -> str:
    """Two pipelines in Extended JSON as one. The first may be empty."""
    if not first:
        return second
    stages = [*parse_pipeline(first), *parse_pipeline(second)]
    return json_util.dumps(stages, json_options=json_util.CANONICAL_JSON_OPTIONS)


def _members(value: object) -> Iterator[tuple[str, Any]]:
    """The keys at any depth, each with its value."""
    if isinstance(value, list):
        for item in value:
            yield from _members(item)
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            yield key, inner
            yield from _members(inner)


def reporting_stage(stages: Sequence[Stage]) -> str | None:
    return next((key for key, _ in _members(list(stages)) if key.startswith(_REPORTING)), None)


def other_collections(stages: Sequence[Stage], database: str) -> Iterator[tuple[str, str]]:
    """The database and the name of each collection that the stages join or append."""
    for key, stage in _members(list(stages)):
        if key in ("$lookup", "$graphLookup", "$unionWith"):
            place = stage if isinstance(stage, Mapping) else {"coll": stage}
            place = {**place, **place["from"]} if isinstance(place.get("from"), Mapping) else place
            for name in (place.get("from"), place.get("coll")):
                if name is not None and not isinstance(name, Mapping):
                    yield str(place.get("db", database)), str(name)


def with_filter(stages: Sequence[Stage], filter: Mapping[str, Any]) -> list[Stage]:
    """The stages, run only on the documents that pass. MongoDB wants a search to stay first."""
    match stages:
        case [{"$match": Mapping() as own}, *rest]:
            return [{"$match": {"$and": [own, filter]}}, *rest]
        case [{"$geoNear": Mapping() as near}, *rest]:
            query = {"$and": [near.get("query", {}), filter]}
            return [{"$geoNear": {**near, "query": query}}, *rest]
        case [first, *rest] if any(name in first for name in _ATLAS_SEARCHES):
            if "$$SEARCH_META" in json_util.dumps(rest):
                raise NotSupportedError("$$SEARCH_META would count documents of other owners.")
            return [first, {"$match": filter}, *rest]
    return [{"$match": filter}, *stages]


def without_selection(stages: Sequence[Stage]) -> list[Stage]:
    """Stages that give documents of the same shape, even where the original ones find none."""
    kept: list[Stage] = []
    for stage in stages:
        match stage:
            case {"$geoNear": Mapping() as near}:
                location = f"${near['key']}" if "key" in near else None
                added = {near.get("distanceField"): 0.0, near.get("includeLocs"): location}
                kept.append({"$addFields": {name: value for name, value in added.items() if name}})
            case _ if not any(name in stage for name in _SELECTING):
                kept.append(_without_metadata(stage))
    return kept


def _without_metadata(value: Any) -> Any:
    """Replaces `$meta`, which only a search can fill."""
    match value:
        case {"$meta": name}:
            return {"$literal": 0.0 if name in _SCORES else None}
        case dict():
            return {key: _without_metadata(inner) for key, inner in value.items()}
        case list():
            return list(map(_without_metadata, value))
    return value
