"""Encodes rows as new documents and inserts them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import bson
import pyarrow as pa

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.python_rows import python_rows, python_values
from mongosql.engine.results.result import Row
from mongosql.errors import DataError, IntegrityError
from mongosql.inference.columns import distinct_names
from mongosql.inference.mapping import DeclaredColumn
from mongosql.inference.shape import Shape
from mongosql.schema import BsonType, Field
from mongosql.writes.dml.values import CastRows, cast_to_columns
from mongosql.writes.encoding.batch_encoder import encode_batch
from mongosql.writes.encoding.documents import MAX_BYTES, MISSING, as_stored, encode, nest
from mongosql.writes.encoding.encoders import storable
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.stored_values import StoredValueKeeper
from mongosql.writes.lineage.traced_query import TracedResult
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import BATCH, DocumentWriter


def encoded_rows(
    context: StatementContext, writer: DocumentWriter, parts: Sequence[CastRows]
) -> Iterator[bytes]:
    for part in parts:
        build = builder_for(writer.target, part.columns, part.keeper, writer.returns)
        is_plain = not writer.returns and (_has_ids(part) or not _required_id(writer.target))
        yield from _documents(context, part, build, is_plain)


def insert_rows(
    context: StatementContext, writer: DocumentWriter, parts: Sequence[CastRows]
) -> None:
    encoded = encoded_rows(context, writer, parts)
    may_fail = any(part.keeper or any(column.json_of for column in part.columns) for part in parts)
    writer.insert(spooled(context, encoded) if may_fail else encoded)


def _has_ids(part: CastRows) -> bool:
    pairs = zip(part.columns, part.rows.table.columns, strict=False)
    return any(column.path == ("_id",) and not values.null_count for column, values in pairs)


def spooled(context: StatementContext, documents: Iterable[bytes]) -> Iterator[bytes]:
    """Spool all documents before yielding any, so that a bad value fails before the first write."""
    with tempfile.TemporaryFile(dir=context.session.duck.folder) as file:
        file.writelines(documents)
        file.seek(0)
        while head := file.read(4):
            yield head + file.read(int.from_bytes(head, "little") - 4)


def result_documents(context: StatementContext, source: TracedResult) -> Iterator[bytes]:
    """Encode a query's rows as documents. Values that the query only moved stay as stored."""
    part = as_own_columns(context, source, is_copy=True)
    return _documents(context, part, document_builder(part.columns, part.keeper), is_plain=True)


def as_own_columns(context: StatementContext, source: TracedResult, is_copy: bool) -> CastRows:
    """The rows as a table would get them that had the query's own names and types."""
    legacy, columns = context.catalog.names.servers[""].legacy_uuids, []
    for name, given in zip(
        distinct_names(source.result_schema.names), source.result_schema.types, strict=True
    ):
        type = storable(given).with_legacy_uuids(legacy)
        declared = DeclaredColumn(Field(name, (name,), type))
        columns.append(
            TargetColumn(name, (name,), type, Shape(), declared, is_copy, in_collection=False)
        )
    return cast_to_columns(context, columns, source)


def _documents(
    context: StatementContext, part: CastRows, build: Callable[[Row], bytes], is_plain: bool
) -> Iterator[bytes]:
    """`is_plain` says that `build` does nothing but encode the values."""
    schema, duck = part.rows.result_schema, context.session.duck
    for batch in part.rows.batches(BATCH):

        def values_of(at: int, batch: pa.RecordBatch = batch) -> list[Any]:
            return python_values(batch.column(at), schema.types[at], duck)

        documents = None
        if is_plain and part.keeper and _may_copy(part.columns, part.keeper):
            documents = part.keeper.whole_documents(batch)
        if is_plain and not documents:
            stored = part.keeper.stored_columns(batch) if part.keeper else {}
            if stored is not None:
                documents = encode_batch(part.columns, batch, values_of, stored)
        yield from documents or map(build, python_rows(batch, schema, duck))


def _may_copy(columns: Sequence[TargetColumn], keeper: StoredValueKeeper) -> bool:
    return keeper.width == len(columns) and any(column.path == ("_id",) for column in columns)


def builder_for(
    target: WriteTarget,
    columns: Sequence[TargetColumn],
    keeper: StoredValueKeeper | None = None,
    makes_id: bool = False,
) -> Callable[[Sequence[Any]], bytes]:
    """A function that encodes the values of these columns as a document for the table."""
    return document_builder(columns, keeper, _required_id(target), makes_id)


def _required_id(target: WriteTarget) -> Field | None:
    """The declared column for `_id`, if it cannot hold the ObjectId that MongoDB would generate."""
    mapping = target.resolved.mapping
    ids = (c.field for c in (mapping.columns if mapping else ()) if c.field.path == ("_id",))
    return next(
        (field for field in ids if BsonType.OBJECT_ID not in field.type.decoding.holds), None
    )


def document_builder(
    columns: Sequence[TargetColumn],
    keeper: StoredValueKeeper | None,
    needs_id: Field | None = None,
    makes_id: bool = False,
) -> Callable[[Sequence[Any]], bytes]:
    encoders = [(at, column.encoded) for at, column in enumerate(columns) if column.encode]
    keys = [column.path[0] for column in columns]
    paths = [column.path for column in columns]
    flat = all(len(path) == 1 for path in paths) and len(set(paths)) == len(paths)
    # A NULL is stored as null, except where a validator or MongoDB wants no field at all.
    omitted = {column.path[0] for column in columns if not column.shape.nullable} | {"_id"}
    omitted &= set(keys)
    copies = keeper is not None and _may_copy(columns, keeper)

    def build(row: Sequence[Any]) -> bytes:
        if copies and keeper and (whole := keeper.whole_document(row)):
            return whole
        if keeper or encoders:
            row = keeper(row) if keeper else list(row)
            for at, encoded in encoders:
                if row[at] is not None and row[at] is not MISSING:
                    row[at] = encoded(row[at])
        if flat:
            document = dict(zip(keys, row, strict=False))
            for key in omitted:
                if document[key] is None:
                    del document[key]
            if keeper:
                document = {key: value for key, value in document.items() if value is not MISSING}
        else:
            pairs = zip(paths, row, strict=False)
            document = nest(
                pair for pair in pairs if pair[1] is not None and pair[1] is not MISSING
            )
        if needs_id and "_id" not in document:
            raise IntegrityError(f'The column "{needs_id.name}" is the key, and needs a value.')
        if makes_id:
            document.setdefault("_id", bson.ObjectId())
        data = as_stored(document).data if keeper else encode(document)
        if len(data) > MAX_BYTES:
            raise DataError(f"A row of {len(data):,} bytes is too large; MongoDB's limit is 16 MB.")
        return data

    return build
