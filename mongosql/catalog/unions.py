"""Several collections as one table, with a column that names each document's source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import bson
from bson import json_util

from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.scan.bson import elements
from mongosql.schema import TableSource

MAX_COLLECTIONS = 500  # A pipeline has at most 1,000 stages.


def union_source(
    pattern: TableSource, collections: Sequence[str], source_column: str
) -> TableSource:
    if len(collections) > MAX_COLLECTIONS:
        raise NotSupportedError(
            f'"{pattern.collection}" matches {len(collections):,} collections, and the limit is'
            f" {MAX_COLLECTIONS}."
        )
    first, *others = collections
    stages = _naming(first, source_column)
    stages += [
        {"$unionWith": {"coll": name, "pipeline": _naming(name, source_column)}} for name in others
    ]
    return replace(
        pattern,
        collection=first,
        pipeline=json_util.dumps(stages),
        members=tuple(collections),
        member_column=source_column,
    )


def member_prefixes(source: TableSource) -> dict[str, list[dict[str, Any]]]:
    """For each collection of a union, the stages that give its part of the table."""
    return {name: _naming(name, source.member_column) for name in source.members}


def _naming(collection: str, source_column: str) -> list[dict[str, Any]]:
    return [{"$addFields": {source_column: {"$literal": collection}}}]


def labelled(document: bytes, member: TableSource, source_column: str) -> bytes:
    """Adds the source column to a sampled document, as the pipeline does."""
    if elements.find(document, source_column.encode()):
        raise ProgrammingError(
            f'{member} has a field "{source_column}"; give read_collections another name for the'
            " source column as its second argument."
        )
    label = bson.encode({source_column: member.collection})
    return elements.as_document([*elements.elements(document), *elements.elements(label)])
