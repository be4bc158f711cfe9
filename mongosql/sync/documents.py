"""Reads documents by the ids that the change feed gives, which are JSON texts."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import bson
import pyarrow as pa
import pyarrow.compute as pc
from bson import json_util

from mongosql import schema
from mongosql.engine.context.statement_context import StatementContext
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import layout_of
from mongosql.scan.changes.cluster_times import as_timestamp
from mongosql.scan.cursors import resume, wire
from mongosql.scan.spool import DocumentSpool
from mongosql.schema import Field, TableSource

CHUNK = 50_000
CHUNK_BYTES = 4 * 2**20


def chunks(texts: pa.Array) -> Iterator[pa.Array]:
    """Each fits in one command."""
    if len(texts) > CHUNK or (len(texts) > 1 and texts.nbytes > CHUNK_BYTES):
        yield from chunks(texts[: len(texts) // 2])
        yield from chunks(texts[len(texts) // 2 :])
    elif len(texts):
        yield texts


def as_values(ids: pa.Array) -> list[Any]:
    listed = f"[{','.join(ids.to_pylist())}]"
    return list(json_util.loads(listed, json_options=wire.EXTENDED_JSON))


def as_column(ids: pa.Array, field: Field) -> pa.Table:
    """The ids as SQL values. One that does not fit the column has no row, and is left out."""
    layout = layout_of(schema.struct([field]))
    decode = decoder(layout)
    batches = []
    for chunk in chunks(ids):
        array = bson.encode({str(at): {"_id": id} for at, id in enumerate(as_values(chunk))})
        batches += [part.batch for part in decode(array)]
    table = pa.Table.from_batches(batches, layout.schema)
    return table.filter(pc.or_(table.column(0).is_valid(), pc.equal(ids, "null")))


def fetch(
    context: StatementContext,
    source: TableSource,
    ids: pa.Array | None,
    spool: DocumentSpool,
    moment: int | None,
    between: Callable[[], object] = lambda: None,
) -> None:
    """Adds the documents with these ids, or else all, as they are at a cluster time.

    Without a time, each is read as it is now or later. `between` is called after each batch.
    """
    server = context.catalog.server(source)
    concern: dict[str, Any] = {"level": "snapshot", "atClusterTime": as_timestamp(moment or 0)}
    if moment is None:
        concern = {"level": "majority", "afterClusterTime": server.cluster_time()}
    reader = replace(context.catalog.open_reader(source, context.cancel_scope), shared=None)
    reader = replace(reader, options={"readConcern": concern})
    for chunk in [None] if ids is None else chunks(ids):
        stages = [] if chunk is None else [{"$match": {"_id": {"$in": as_values(chunk)}}}]
        request = wire.AggregateRequest(stages, resumed=resume.by_ids)
        for array, _ in reader.batches(request, lambda: wire.LATER_BATCHES):
            spool.add([array])
            between()
