"""Stores a PartitionedQuery as compressed JSON since a pickle can run code."""

import base64
import json
import zlib
from dataclasses import replace

from bson import Timestamp

from mongosql.engine.context.statement_context import Pinned
from mongosql.errors import NotSupportedError
from mongosql.schema_format import check_version, decode_table, encode_table
from mongosql.sharing import released_formats
from mongosql.sharing.partitioned_query import PartitionedQuery

FORMAT = 2
MAX_BYTES = 380_000  # An item holds 400 KB.


def encode(partitioned: PartitionedQuery) -> tuple[bytes, PartitionedQuery]:
    """Returns the bytes and the query that they hold, with fewer cells if all did not fit."""
    moment = partitioned.pinned.moment
    tables = partitioned.pinned.tables
    plan = {
        "format": FORMAT,
        "tables": [[name, encode_table(table)] for name, table in tables.items()],
        "moment": moment and [moment.time, moment.inc],
        "split": partitioned.name,
        "identity": partitioned.identity,
        "now": partitioned.now,
    }
    while True:
        plan["points"] = [base64.b64encode(point).decode() for point in partitioned.points]
        if len(body := zlib.compress(json.dumps(plan).encode())) <= MAX_BYTES:
            return body, partitioned
        if not partitioned.points:
            raise NotSupportedError(
                "The schemas are too large for the lease table; name fewer columns in a mapping."
            )
        partitioned = replace(partitioned, points=partitioned.points[1::2])


def decode(body: bytes) -> PartitionedQuery:
    plan = json.loads(zlib.decompress(body))
    check_version("The job's plan", plan["format"], FORMAT)
    as_table = released_formats.decode_table if plan["format"] == 1 else decode_table
    tables = {tuple(name): as_table(table) for name, table in plan["tables"]}
    pinned = Pinned(tables, plan["moment"] and Timestamp(*plan["moment"]))
    points = tuple(map(base64.b64decode, plan["points"]))
    return PartitionedQuery(
        pinned, tuple(plan["split"]), plan["identity"], points, plan.get("now", "")
    )
