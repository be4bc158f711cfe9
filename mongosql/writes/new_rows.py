"""Encodes rows as new documents and inserts them."""

import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import bson
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS

from mongosql.engine.context import StatementContext
from mongosql.engine.results.result import Row
from mongosql.errors import DataError, IntegrityError
from mongosql.inference.columns import distinct_names
from mongosql.inference.mapping import DeclaredColumn
from mongosql.inference.shape import Shape
from mongosql.schema import BsonType, Field
from mongosql.writes.documents import MISSING, as_stored, encode, nest
from mongosql.writes.encoders import storable
from mongosql.writes.origins import TracedResult
from mongosql.writes.target_column import TargetColumn
from mongosql.writes.values import CastRows, cast_to_columns
from mongosql.writes.writer import BATCH, DocumentWriter

MAX_BYTES = 16 * 2**20


def insert_rows(
    context: StatementContext, writer: DocumentWriter, parts: Sequence[CastRows]
) -> None:
    def encoded() -> Iterator[bytes]:
        for part in parts:
            build = builder_for(writer, part)
            for chunk in part.rows.chunks(context.session, BATCH):
                yield from map(build, chunk)

    may_fail = any(part.keeper or any(column.json_of for column in part.columns) for part in parts)
    writer.insert(made_first(context, encoded()) if may_fail else encoded())


def made_first(context: StatementContext, documents: Iterable[bytes]) -> Iterator[bytes]:
    """Spool all documents before yielding any, so that a bad value fails before the first write."""
    with tempfile.TemporaryFile(dir=context.session.duck.folder) as file:
        file.writelines(documents)
        file.seek(0)
        yield from (bytes(d.raw) for d in bson.decode_file_iter(file, DEFAULT_RAW_BSON_OPTIONS))


def result_documents(context: StatementContext, source: TracedResult) -> Iterator[bytes]:
    """Encode a query's rows as documents. Values that the query only moved stay as stored."""
    legacy, columns = context.catalog.names.servers[""].legacy_uuids, []
    for name, given in zip(
        distinct_names(source.result_schema.names), source.result_schema.types, strict=True
    ):
        type = storable(given).with_legacy_uuids(legacy)
        columns.append(
            TargetColumn(
                name, (name,), type, Shape(), DeclaredColumn(Field(name, (name,), type)), True
            )
        )
    part = cast_to_columns(context, columns, source)
    build = document_builder(part)
    for chunk in part.rows.chunks(context.session, BATCH):
        yield from map(build, chunk)


def builder_for(writer: DocumentWriter, part: CastRows) -> Callable[[Row], bytes]:
    """A function that encodes a row of `part` as a document for the writer's table."""
    mapping = writer.target.resolved.mapping
    ids = (c.field for c in (mapping.columns if mapping else ()) if c.field.path == ("_id",))
    needs_id = next((field for field in ids if BsonType.OBJECT_ID not in field.type.holds), None)
    return document_builder(part, needs_id, writer.returns)


def document_builder(
    part: CastRows, needs_id: Field | None = None, makes_id: bool = False
) -> Callable[[Row], bytes]:
    columns, _, keeper = part
    encoders = [(at, column.encoded) for at, column in enumerate(columns) if column.encode]
    keys = [column.path[0] for column in columns]
    paths = [column.path for column in columns]
    flat = all(len(path) == 1 for path in paths) and len(set(paths)) == len(paths)
    # A NULL is stored as null, except where a validator or MongoDB wants no field at all.
    omitted = {column.path[0] for column in columns if not column.shape.nullable} | {"_id"}
    omitted &= set(keys)
    copies = keeper is not None and keeper.width == len(columns) and ("_id",) in paths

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
