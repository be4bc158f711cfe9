"""The sampled schemas that the connections of a process share.

A new connection takes over another's sample only if a new sample would show no other fields or
types. It gets a copy, so what its own statements add to the schema stays its own.
"""

import time
from collections.abc import Callable

from bson import Timestamp

from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.catalog.names import ResolvedName
from mongosql.catalog.samples import OpenReader, draw_sample
from mongosql.catalog.server import Server
from mongosql.inference.sample import READ_WHOLE_FACTOR
from mongosql.options import Options


def infer(
    server: Server,
    resolved: ResolvedName,
    open_reader: OpenReader,
    options: Options,
    stored_sample: Callable[[Timestamp], list[bytes] | None],
) -> InferredSchema:
    """Returns a schema for one connection, from a shared sample or else from a new one.

    `stored_sample` gives what a new sample would be at a cluster time, if the cache knows that.
    """
    source, size = resolved.source, options.sample_size
    key = "schema", size, options.principal if source.hidden else None
    shared: InferredSchema | None = server.metadata.get(source, key)
    last_write = server.last_write()
    if shared and (
        shared.description != resolved.description
        or shared.made + options.schema_ttl < time.monotonic()
    ):
        shared = None
    is_current = shared and last_write is not None and last_write == shared.last_write
    if shared and not is_current and resolved.stored and not source.flatten:
        reader = open_reader(source)
        is_large = (reader.estimated_count() or 0) > size * READ_WHOLE_FACTOR
        is_current = is_large and shared.witnesses.still_hold(reader, size)
    if not (shared and is_current):
        stored = stored_sample(last_write) if last_write else None
        documents = stored or draw_sample(resolved, open_reader, size)
        if not (shared and shared.documents == documents):
            shared = InferredSchema(source, resolved.description, documents, 0, server.legacy_uuids)
            server.metadata.put(source, key, shared, size=shared.size)
    own = shared.copy(options.schema_ttl)
    shared.last_write = own.last_write = last_write
    return own
