"""The table function `profile`: the BSON types at each path of a collection."""

import contextlib

import pyarrow as pa

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.sources.native_tables import FrameProvider
from mongosql.engine.sources.provider import TableProvider
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.profile import TypeProfile
from mongosql.inference.shape import TooWide
from mongosql.scan.cursors import wire

_SCHEMA = pa.schema(
    [
        ("path", pa.string()),
        *((name, pa.int64()) for name in ("present", "missing", "nulls")),
        ("types", pa.map_(pa.string(), pa.int64())),
        ("examples", pa.map_(pa.string(), pa.string())),
    ]
)


def open_profile(context: StatementContext, table: str, sample_size: str = "") -> TableProvider:
    size = sample_size.replace("_", "")
    if sample_size and not (size.isascii() and size.isdigit() and len(size) < 19 and int(size)):
        raise ProgrammingError("The sample size of profile must be a whole number from 1.")
    catalog, cancel_scope = context.catalog, context.cancel_scope
    resolved = catalog.require(tuple(table.split(".")))
    if resolved.mapping and resolved.mapping.is_stream:
        raise NotSupportedError(f'"{table}" is a change stream; profile its collection.')
    source, stages = resolved.source, [{"$sample": {"size": int(size)}}] if size else []
    batches = catalog.open_reader(source, cancel_scope).batches(wire.AggregateRequest(stages))
    try:
        with contextlib.closing(batches):
            profile = TypeProfile(array for array, _ in batches)
    except TooWide as what:
        raise NotSupportedError(f"The documents of {source} have {what}.") from None
    rows = pa.Table.from_pylist([row._asdict() for row in profile.rows()], _SCHEMA)
    return FrameProvider(context, Frame(rows))
