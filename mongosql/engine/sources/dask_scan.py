"""Scans as tasks of a Dask cluster. Dask places them, and runs again those of a dead worker."""

import atexit
import contextlib
import pickle
import threading
from collections.abc import Generator, Mapping
from concurrent import futures
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from cachetools import cached

from mongosql import errors
from mongosql.catalog.deployment import ServerAddress
from mongosql.catalog.server import Server
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.runtime.error_translation import translated
from mongosql.engine.sources.document_scan import DecodedBatch, decode_arrays
from mongosql.engine.sources.partial_aggregates import reduce
from mongosql.engine.sources.source_check import SourceCheck
from mongosql.options import Options
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.statistics import StatisticsProvider
from mongosql.scan.bson.layout import DecodeResult, RowLayout
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.client.tracing import StatementTrace, current_trace
from mongosql.scan.cursors import reader, wire

TASK_BYTES = 32 * 2**20
TASK_DOCUMENTS = 250_000
MAX_TASKS = 10_000


def threads(client: Any) -> int:
    if client.status != "running":
        raise errors.OperationalError(f"The executor's Dask client is {client.status}.")
    return max(int(sum(client.nthreads().values())), 2)


def task_count(client: Any, scan: Scan, stats: StatisticsProvider) -> int:
    documents = stats.statistics(scan.table).documents
    size = stats.sample(scan.table).bytes(field.path for field in scan.row.fields)
    needed = int(max(documents * size / TASK_BYTES, documents / TASK_DOCUMENTS)) + 1
    return min(max(needed, 2 * threads(client)), MAX_TASKS)


@cached({}, key=pickle.dumps, lock=threading.Lock())
def worker_context(address: ServerAddress) -> tuple[Server, EmbeddedDuckDB]:
    """Returns the server and the DuckDB that the threads of this worker process share."""
    duck = EmbeddedDuckDB(Options())
    with translated():
        server = Server(address.uri, dict(address.options))
        duck.cursor().close()  # It is set up at its first use.
    atexit.register(duck.close)
    atexit.register(server.close)
    return server, duck


@dataclass(frozen=True, repr=False)
class _Task:
    """The request and the settings that a Dask worker needs to read one range."""

    address: ServerAddress
    scan: Scan
    options: Mapping[str, Any]
    parameters: Mapping[str, Any]
    outline: str  # The comment for its commands.
    request: wire.AggregateRequest


def scan_range(task: _Task) -> list[DecodedBatch]:
    return StatementTrace(task.outline).run(_scan_range, task)


def _scan_range(task: _Task) -> list[DecodedBatch]:
    server, duck = worker_context(task.address)
    scan = task.scan
    source, layout = scan.table.source, RowLayout(scan.row, scan.table.text_errors)
    collection = wire.raw_collection(server.client, source.database, source.collection)
    check = SourceCheck(server, replace(scan, staged=False), lambda: False)
    cursors = wire.CollectionReader(collection, CancelScope(), task.options, on_open=check.opened)
    found = list(decode_arrays(layout, reader.read(cursors, [task.request])))
    if not (scan.reduction and found):
        return found
    batches, mismatches, culprits, nulled, novel, _ = zip(*(p.decoded for p in found), strict=True)
    if any(mismatches) and not scan.table.mismatches_are_null:
        return [piece for piece in found if piece.decoded.mismatches][:1]  # It ends the attempt.
    with translated():
        table = reduce(duck, scan, pa.Table.from_batches(batches), task.parameters).table
    batch = pa.record_batch([column.combine_chunks() for column in table.columns], table.schema)
    decoded = DecodeResult(
        batch, sum(mismatches), [*chain(*culprits)], sum(nulled), [*chain(*novel)]
    )
    return [DecodedBatch(decoded, sum(p.documents for p in found), sum(p.bytes for p in found))]


def read_on_workers(
    context: StatementContext,
    scan: Scan,
    collection: wire.CollectionReader,
    requests: list[wire.AggregateRequest],
) -> Generator[DecodedBatch]:
    """Runs a task for each request. Only a few are ahead of the consumer, which bounds memory."""
    client = context.session.options.executor
    common = context.session.address, scan, collection.options, context.parameters
    trace = current_trace.get() or StatementTrace("")
    ahead = 2 * threads(client)
    waiting = iter(requests)
    executor = client.get_executor(pure=False)
    running: set[futures.Future[list[DecodedBatch]]] = set()
    try:
        while True:
            for request in islice(waiting, ahead - len(running)):
                running.add(executor.submit(scan_range, _Task(*common, trace.outline, request)))
            if not running:
                return
            done, running = futures.wait(running, 0.1, futures.FIRST_COMPLETED)
            collection.cancel_scope.check()
            if not done and client.status != "running":
                threads(client)
            for future in done:
                yield from _result(future)
    finally:
        for future in running:
            with contextlib.suppress(RuntimeError):  # The client is closed.
                future.cancel()


def _result(future: futures.Future[list[DecodedBatch]]) -> list[DecodedBatch]:
    try:
        return future.result()
    except Exception as error:
        if type(error).__module__.partition(".")[0] in ("mongosql", "pymongo", "bson"):
            raise
        raise errors.OperationalError(f"A task on the Dask cluster failed: {error!r}.") from error
