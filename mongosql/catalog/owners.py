"""Row ownership. A mapping's `ownerColumn` applies to its collection under any name."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from mongosql.catalog.server import CollectionInfo
from mongosql.errors import ProgrammingError
from mongosql.inference.mapping import READERS, parse_pipeline
from mongosql.schema import Ownership, TableSource

Rules = Callable[[str], Ownership | None]  # For each collection of one database.

_NAMING = ("viewOn", "from", "coll", "$unionWith")  # Keys whose value may be a collection.


def strictest(source: TableSource, rules: Iterable[Ownership]) -> Ownership | None:
    rules = sorted(rules, key=lambda rule: rule.hidden)
    if len(fields := sorted({rule.field for rule in rules})) > 1:
        raise ProgrammingError(
            f'The mappings of {source} name two owner fields, "{fields[0]}" and "{fields[1]}";'
            " drop one of them."
        )
    return rules[-1] if rules else None


def check_sources(
    source: TableSource,
    members: list[str],
    rules: Rules,
    describe: Callable[[str], CollectionInfo | None],
) -> None:
    """Refuses a view, pipeline or pattern that reads a collection with hidden documents.

    The owner filter cannot be placed before such a read.
    """
    stages = parse_pipeline(source.pipeline or "[]")
    names = [*members, *named_collections(stages), *_sources(describe(source.collection))]
    for name in names:
        if (rule := rules(name)) and rule.hidden:
            raise ProgrammingError(
                f'A view, pipeline or pattern cannot read "{name}", whose documents are hidden'
                " from all but their owners; query that table itself."
            )
        names += set(_sources(describe(name))) - set(names)


def _sources(description: CollectionInfo | None) -> Iterator[str]:
    if description and description.kind == "view":
        if description.options is None:
            raise ProgrammingError(
                f'The view "{description.name}" may read hidden documents; it takes the privilege'
                " listCollections to tell."
            )
        yield from named_collections(description.options)


def named_collections(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for item in value:
            yield from named_collections(item)
    elif isinstance(value, Mapping):
        for key, inner in value.items():
            if key in _NAMING and isinstance(inner, str):
                yield inner.removeprefix("system.buckets.")
            yield from named_collections(inner)


def owned(field: str, principal: str) -> dict[str, Any]:
    return {field: {**_is(principal), "$not": {"$type": "array"}}}


def visible(field: str, principal: str) -> dict[str, Any]:
    return {"$or": [owned(field, principal), {READERS: {"$elemMatch": _is(principal)}}]}


def _is(principal: str) -> dict[str, Any]:
    # Under a collation, $eq may take "ALICE" for "alice". A pattern never does.
    return {"$eq": principal, "$regex": rf"\A{re.escape(principal)}\z"}
