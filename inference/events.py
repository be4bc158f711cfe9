"""A change stream as a table: its columns, and the options that say where it starts and stops."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime

from bson import Timestamp, json_util

from mongosql import schema
from mongosql.errors import ProgrammingError
from mongosql.scan.bson import elements
from mongosql.scan.cursors.wire import JSON_FAULTS
from mongosql.schema import BsonType, Field, Type

NOW = "now"
WHOLE_DATABASE = "*"  # In place of a collection's name.
DOCUMENT_KEYS = ("documentKey", "fullDocument", "fullDocumentBeforeChange")  # Of an event.
# An endless stream has these columns only if a query names them, since they make events large.
OPTIONAL_COLUMNS = frozenset({"updateDescription", "fullDocumentBeforeChange"})


def event_row(document: Type | None, whole_database: bool) -> Type:
    """The row type of change events. `document` is the collection's row type, if it is known."""

    def field(name: str, type: Type) -> Field:
        return Field(name, (name,), type)

    key = [member for member in document.fields if member.path == ("_id",)] if document else []
    namespace = schema.struct(field(name, schema.VARCHAR) for name in ("db", "coll"))
    truncation = schema.struct([field("field", schema.VARCHAR), field("newSize", schema.BIGINT)])
    update = [
        field("updatedFields", schema.JSON),
        field("removedFields", schema.list_of(schema.VARCHAR)),
        field("truncatedArrays", schema.list_of(truncation)),
    ]
    return schema.struct(
        [
            field("operationType", schema.VARCHAR),
            Field("resumeToken", ("_id", "_data"), schema.VARCHAR),
            field("clusterTime", schema.JSON),
            field("wallTime", schema.TIMESTAMP),
            field("documentKey", schema.struct(key) if key else schema.JSON),
            field("fullDocument", document or schema.JSON),
            *([field("ns", namespace)] if whole_database else []),
            field("updateDescription", schema.struct(update)),
            field("fullDocumentBeforeChange", document or schema.JSON),
        ]
    )


def documents_in(events: Iterable[bytes]) -> Iterator[bytes]:
    for event in events:
        for key, tag, value in elements.elements(event):
            if tag is BsonType.OBJECT and elements.key(key) in DOCUMENT_KEYS:
                yield value


def parse_position(value: str, option: str) -> Timestamp | str | None:
    """The cluster time or the resume token that startAt or stopAt gives. None is now."""
    value = value.strip()
    if value.lower() == NOW:
        return None
    if re.fullmatch(r"82([0-9A-F]{2}){10,}", value, re.IGNORECASE):
        return value.upper()
    if re.fullmatch(r"([0-9A-F]{2}){12,}", value, re.IGNORECASE):  # DocumentDB's, which is opaque.
        return value
    with contextlib.suppress(*JSON_FAULTS):
        if not value.startswith("{"):
            moment = datetime.fromisoformat(value)
            return Timestamp(int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()), 0)
        parsed = json_util.loads(value)
        return parsed if isinstance(parsed, Timestamp) else str(parsed["_data"])
    raise ProgrammingError(
        f"The option {option} takes 'now', a time such as '2026-01-31 08:00:00', or a value of the"
        " column resumeToken or clusterTime."
    )
