"""The stored values of some rows as columns of their own, which a frame or a table can hold.

Such a column has the type byte and the BSON of each value. It is empty for a missing field, and
NULL for a value that was computed.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from mongosql import schema
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame, StoredColumn
from mongosql.errors import DataError, NotSupportedError
from mongosql.scan.bson import elements
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import RowLayout
from mongosql.schema import Field, Steps, Table, Type
from mongosql.sql.names import STORED, Name
from mongosql.sql.text import quote
from mongosql.writes.dml.new_rows import as_own_columns
from mongosql.writes.dml.values import CastRows
from mongosql.writes.encoding.documents import MISSING, StoredValue, as_stored
from mongosql.writes.encoding.encoders import storable
from mongosql.writes.lineage.origins import moved_in
from mongosql.writes.lineage.traced_query import OBJECT_ID_TEXT, TracedResult
from mongosql.writes.lineage.value_matcher import AMBIGUOUS
from mongosql.writes.send.writer import BATCH

_NO_DOCUMENT = elements.as_document([])


class StoredArray(NamedTuple):
    """The stored values of a column, and the column's type as it reads them."""

    values: pa.ChunkedArray
    type: Type


def excluded_frame(
    arrays: Sequence[pa.ChunkedArray], members: Mapping[str, str], stored: Mapping[str, StoredArray]
) -> Frame:
    """An upsert's new rows as the STRUCT `excluded`, so that a bare name means the old row.

    `members` has the SQL of each member, in which the arrays are c0, c1 and so on.
    """
    data = {f"c{at}": array for at, array in enumerate(arrays)}
    data["__row"] = pa.array(range(len(arrays[0]) if arrays else 1), pa.int64())
    hidden: dict[Name, StoredColumn] = {}
    for at, (name, (values, type)) in enumerate(stored.items()):
        data[f"{STORED}_new_{at}"] = values
        hidden["excluded", name] = StoredColumn(f"{STORED}_new_{at}", type)
    packed = ", ".join(f"{quote(name)} := {value}" for name, value in members.items())
    return Frame(pa.table(data), f"struct_pack({packed}) AS excluded, __row", stored=hidden)


def with_arrays(frame: Frame, arrays: Mapping[str, pa.ChunkedArray]) -> Frame:
    data = frame.data
    assert isinstance(data, pa.Table)
    for name, array in arrays.items():
        data = data.append_column(name, array)
    return Frame(data, ", ".join([frame.columns, *arrays]))


def stored_values(
    context: StatementContext, traced: TracedResult, positions: Sequence[int]
) -> dict[int, StoredArray]:
    """The stored values of those of the columns that have any."""
    kept = []
    for at in filter(traced.stored_types, positions):
        with contextlib.suppress(NotSupportedError):  # Such a column cannot be copied back.
            storable(traced.result_schema.types[at])
            kept.append(at)
    if not kept:
        return {}
    arrays = stored_arrays(context, as_own_columns(context, traced.select(kept), is_copy=False))
    return {kept[number]: array for number, array in arrays.items()}


def stored_arrays(context: StatementContext, part: CastRows) -> dict[int, StoredArray]:
    """By its position, the stored values of each column that may have any."""
    columns, rows, keeper = part
    arrays: dict[int, pa.ChunkedArray] = {}
    keys: dict[int, dict[int, str]] = {}  # The columns that are fields of each carrier's documents.
    chunks: dict[int, list[pa.Array]] = {}
    for at, column in enumerate(columns):
        moved = keeper.plain(at) if keeper else None
        if moved and isinstance(moved.carrier, int) and len(moved.path) == 1:
            if isinstance(moved.table, Table):
                keys.setdefault(moved.carrier, {})[at] = moved.path[0]
            else:
                arrays[at] = rows.table[moved.carrier]
        elif column.gets_object_ids or (keeper and at in keeper.lineage):
            chunks[at] = []
    for carrier, wanted in keys.items():
        fields = _fields(rows.table[carrier], list(wanted.values()))
        arrays.update(zip(wanted, fields, strict=True))
    if chunks:
        for chunk in rows.chunks(context.session, BATCH):
            for at, found in chunks.items():
                found.append(pa.array([_stored(part, at, row) for row in chunk], pa.binary()))
    arrays |= {at: pa.chunked_array(found, pa.binary()) for at, found in chunks.items()}
    return {at: StoredArray(values, _type(part, at)) for at, values in arrays.items()}


def _type(part: CastRows, at: int) -> Type:
    lineage = part.keeper.lineage.get(at) if part.keeper else None
    sources = [moved.type for moved in moved_in(lineage)]
    if part.columns[at].gets_object_ids:
        sources.append(OBJECT_ID_TEXT)
    return decoding_type(part.columns[at].type, sources)


def _fields(documents: pa.ChunkedArray, keys: Sequence[str]) -> Iterator[pa.ChunkedArray]:
    import pyarrow.compute as pc

    row = schema.struct(Field(str(at), (key,), schema.STORED) for at, key in enumerate(keys))
    layout = RowLayout(row, "replace")
    decode = decoder(layout)
    batches = []
    for chunk in documents.chunks:
        array = elements.as_array([d[1:] if d else _NO_DOCUMENT for d in chunk.to_pylist()])
        batches += [decoded.batch for decoded in decode(array)]
    for values in pa.Table.from_batches(batches, layout.schema).columns:
        yield pc.if_else(documents.is_valid(), values.fill_null(b""), None)


def _stored(part: CastRows, at: int, row: Sequence[Any]) -> bytes | None:
    column = part.columns[at]
    keeper = part.keeper
    try:
        value = keeper.value(at, row, {}) if keeper and at in keeper.lineage else row[at]
    except DataError:  # That matters only if the value is copied back to MongoDB.
        return AMBIGUOUS
    if value is MISSING:
        return b""
    if value is None or not (isinstance(value, StoredValue) or column.gets_object_ids):
        return None
    stored = as_stored(column.encoded(value))
    return bytes([stored.tag]) + stored.data


def decoding_type(type: Type, sources: Sequence[Type]) -> Type:
    """The SQL type, decoded so that it reads the stored values of all the source types."""
    if set(sources) == {sources[0]} and sources[0].sql == type.sql:
        return sources[0]
    every = [inner for source in sources for inner in source.walk()]

    def widened(steps: Steps, inner: Type) -> Type:
        alike = [other.decoding for other in every if other.name == inner.name]
        holds = frozenset().union(*(decoding.holds for decoding in alike))
        unseen = frozenset().union(*(decoding.unseen for decoding in alike))
        kinds = next((decoding.kinds for decoding in alike if decoding.kinds), ())
        return inner.with_decoding(holds=holds or inner.decoding.holds, unseen=unseen, kinds=kinds)

    return type.changed(widened)
