"""A change stream as a table: its columns, and the option that says where it starts."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any

from bson import Timestamp, json_util

from mongosql import schema
from mongosql.errors import ProgrammingError
from mongosql.scan.bson import elements
from mongosql.scan.cursors.wire import JSON_FAULTS
from mongosql.schema import BsonType, Field, Type

NOW = "now"
WHOLE_DATABASE = "*"  # In place of a collection's name.


def event_row(document: Type | None, whole_database: bool) -> Type:
    """The row type of change events. `document` is the collection's row type, if it is known."""

    def field(name: str, type: Type) -> Field:
        return Field(name, (name,), type)

    key = [member for member in document.fields if member.path == ("_id",)] if document else []
    namespace = schema.struct(field(name, schema.VARCHAR) for name in ("db", "coll"))
    return schema.struct(
        [
            field("operationType", schema.VARCHAR),
            Field("resumeToken", ("_id", "_data"), schema.VARCHAR),
            field("clusterTime", schema.JSON),
            field("wallTime", schema.TIMESTAMP),
            field("documentKey", schema.struct(key) if key else schema.JSON),
            field("fullDocument", document or schema.JSON),
            *([field("ns", namespace)] if whole_database else []),
        ]
    )


def documents_in(events: Iterable[bytes]) -> Iterator[bytes]:
    for event in events:
        for key, tag, value in elements.elements(event):
            if key in (b"documentKey", b"fullDocument") and tag is BsonType.OBJECT:
                yield value


def stream_options(start: str) -> dict[str, Any]:
    """The options of `$changeStream` for a value of the mapping option startAt."""
    return {"fullDocument": "updateLookup", **_start(start.strip())}


def _start(start: str) -> dict[str, Any]:
    if start.lower() == NOW:
        return {}
    if re.fullmatch(r"82([0-9A-F]{2}){10,}", start, re.IGNORECASE):
        return {"startAfter": {"_data": start.upper()}}
    if re.fullmatch(r"([0-9A-F]{2}){12,}", start, re.IGNORECASE):  # DocumentDB's, which is opaque.
        return {"startAfter": {"_data": start}}
    with contextlib.suppress(*JSON_FAULTS):
        if not start.startswith("{"):
            moment = datetime.fromisoformat(start)
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
            return {"startAtOperationTime": Timestamp(int(seconds), 0)}
        if isinstance(value := json_util.loads(start), Timestamp):
            return {"startAtOperationTime": value}
        return {"startAfter": {"_data": str(value["_data"])}}
    raise ProgrammingError(
        "The option startAt takes 'now', a time such as '2026-01-31 08:00:00', or a value of the"
        " column resumeToken or clusterTime."
    )
