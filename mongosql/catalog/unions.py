"""Several collections as one table, with a column that names each document's source."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import bson
from bson import json_util

from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.scan import elements
from mongosql.schema import Place

MAX_COLLECTIONS = 500  # A pipeline has at most 1,000 stages.


def place(pattern: Place, collections: Sequence[str], source: str) -> Place:
    if len(collections) > MAX_COLLECTIONS:
        raise NotSupportedError(
            f'"{pattern.collection}" matches {len(collections):,} collections, and the limit is'
            f" {MAX_COLLECTIONS}."
        )

    def naming(collection: str) -> dict[str, Any]:
        return {"$set": {source: {"$literal": collection}}}

    first, *others = collections
    stages = [naming(first)]
    stages += [{"$unionWith": {"coll": name, "pipeline": [naming(name)]}} for name in others]
    return replace(pattern, collection=first, pipeline=json_util.dumps(stages))


def labelled(document: bytes, member: Place, source: str) -> bytes:
    """A sampled document as the pipeline will give it."""
    if any(element.key == source.encode() for element in elements.elements(document)):
        raise ProgrammingError(
            f'{member} has a field "{source}"; give read_collections another name for the source'
            " column as its second argument."
        )
    body = document[4:-1] + bson.encode({source: member.collection})[4:]
    return (len(body) + 4).to_bytes(4, "little") + body
