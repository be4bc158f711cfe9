"""What the scan of a change stream asks MongoDB for."""

from typing import NamedTuple

from mongosql.capabilities import PRE_IMAGES, Capabilities
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.projection import with_ids
from mongosql.pushdown.statistics import Document
from mongosql.schema import DOCUMENT


class EventRequest(NamedTuple):
    """The options of `$changeStream`, other than its start, and the stages that follow it."""

    options: Document
    stages: list[Document]


def event_request(scan: Scan, filter: Document, server: Capabilities) -> EventRequest:
    """Asks for no document that the scan does not read. MongoDB insists on `_id`, the token."""
    reads_all = any(field.type == DOCUMENT for field in scan.row.fields)
    row = scan.table.row if reads_all else scan.row
    keys = {field.path[0] for field in row.fields if field.path}
    options: Document = {}
    if "fullDocument" in keys:
        options["fullDocument"] = "updateLookup"
    if PRE_IMAGES in keys and server.has(PRE_IMAGES):
        options[PRE_IMAGES] = "whenAvailable"
    wider = scan.other_types.widen(filter)
    stages = [*([{"$match": wider}] if wider else []), *with_ids(scan.stages)]
    if not (scan.stages or "updateDescription" in keys):
        # Beside the whole document, it can take an event past 16 MB.
        stages.append({"$project": {"updateDescription": 0}})
    return EventRequest(options, stages)
