"""Where a statement starts and stops reading a change stream, and the function `stream_end`."""

from collections.abc import Generator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from bson import Timestamp, json_util

from mongosql.catalog.server import Server
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.sources.native_tables import FrameProvider
from mongosql.engine.sources.provider import TableProvider
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.events import WHOLE_DATABASE, parse_position
from mongosql.scan.changes import change_stream
from mongosql.scan.changes.event_range import Position, sort_key
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.cursors import wire
from mongosql.schema import TableSource


def _server(context: StatementContext, source: TableSource) -> Server:
    server = context.catalog.server(source)
    if server.is_standalone:
        raise NotSupportedError(
            "A change stream needs a replica set, and this server is standalone."
        )
    return server


def open_stream(
    context: StatementContext,
    source: TableSource,
    options: Mapping[str, Any],
    stages: Sequence[wire.Stage],
    cancel_scope: CancelScope,
    wait: float,
) -> Generator[change_stream.EventBatch]:
    client = _server(context, source).client
    is_of_database = source.collection == WHOLE_DATABASE
    names = [source.database] if is_of_database else [source.database, source.collection]
    return change_stream.watch(client, names, options, stages, cancel_scope, wait)


def bounds(context: StatementContext, source: TableSource) -> tuple[Position, Position]:
    """The positions of startAt and stopAt."""
    start = parse_position(source.start, "startAt") or _now(context, source)
    stop = parse_position(source.stop, "stopAt") or _now(context, source)
    return start, stop


def _now(context: StatementContext, source: TableSource) -> Timestamp:
    """The position after the server's latest write. A statement or a transaction has only one."""
    own = context.execution.stream_times
    if source.server not in own:
        shared = context.catalog.transaction.shared
        known = shared.stream_times if shared else own
        snapshot = context.pinned.moment if context.pinned and not source.server else None
        latest = known.get(source.server) or snapshot or _server(context, source).latest_time()
        # Of two scans that ask at once, the first to get here decides.
        own.setdefault(source.server, known.setdefault(source.server, latest))
    latest = own[source.server]
    return Timestamp(latest.time, latest.inc + 1)


def open_stream_end(context: StatementContext, table: str) -> TableProvider:
    """One row, with the startAt that continues where the statement stops reading the table."""
    source = context.catalog.require(tuple(table.split("."))).source
    if not source.stop:
        raise ProgrammingError(f'"{table}" is not a change stream with the option stopAt.')
    end = max(bounds(context, source), key=sort_key)
    text = end if isinstance(end, str) else json_util.dumps(end)
    return FrameProvider(context, Frame(pa.table({"position": [text]})))
