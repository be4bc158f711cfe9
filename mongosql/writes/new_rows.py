"""Rows as new documents."""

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

    doubtful = any(part.mover or any(slot.json_of for slot in part.slots) for part in parts)
    writer.insert(made_first(context, encoded()) if doubtful else encoded())


def made_first(context: StatementContext, documents: Iterable[bytes]) -> Iterator[bytes]:
    """Gives none until all are made, so that a bad value stops a statement before it writes."""
    with tempfile.TemporaryFile(dir=context.session.duck.folder) as file:
        file.writelines(documents)
        file.seek(0)
        yield from (bytes(d.raw) for d in bson.decode_file_iter(file, DEFAULT_RAW_BSON_OPTIONS))


def result_documents(context: StatementContext, source: TracedResult) -> Iterator[bytes]:
    """A document for each row of a query, in which each value that was only moved is as stored."""
    legacy, slots = context.catalog.names.servers[""].legacy_uuids, []
    for name, given in zip(
        distinct_names(source.result_schema.names), source.result_schema.types, strict=True
    ):
        type = storable(given).with_legacy_uuids(legacy)
        slots.append(
            TargetColumn(
                name, (name,), type, Shape(), DeclaredColumn(Field(name, (name,), type)), True
            )
        )
    part = cast_to_columns(context, slots, source)
    build = document_builder(part)
    for chunk in part.rows.chunks(context.session, BATCH):
        yield from map(build, chunk)


def builder_for(writer: DocumentWriter, part: CastRows) -> Callable[[Row], bytes]:
    """A function that makes a row of the part into a document for the writer's table."""
    mapping = writer.target.resolved.mapping
    ids = (c.field for c in (mapping.columns if mapping else ()) if c.field.path == ("_id",))
    needs_id = next((field for field in ids if BsonType.OBJECT_ID not in field.type.holds), None)
    return document_builder(part, needs_id, writer.returns)


def document_builder(
    part: CastRows, needs_id: Field | None = None, makes_id: bool = False
) -> Callable[[Row], bytes]:
    slots, _, mover = part
    encoders = [(at, slot.encoded) for at, slot in enumerate(slots) if slot.encode]
    flat = all(len(slot.path) == 1 for slot in slots) and len({s.path for s in slots}) == len(slots)
    keys = [slot.path[0] for slot in slots]
    paths = [slot.path for slot in slots]
    # A NULL is stored as null, except where a validator or MongoDB wants no field at all.
    omitted = {slot.path[0] for slot in slots if not slot.shape.nullable} | {"_id"}
    omitted &= set(keys)
    copies = mover is not None and mover.width == len(slots) and ("_id",) in paths

    def build(row: Sequence[Any]) -> bytes:
        if copies and mover and (whole := mover.whole_document(row)):
            return whole
        if mover or encoders:
            row = mover(row) if mover else list(row)
            for at, encoded in encoders:
                if row[at] is not None and row[at] is not MISSING:
                    row[at] = encoded(row[at])
        if flat:
            document = dict(zip(keys, row, strict=False))
            for key in omitted:
                if document[key] is None:
                    del document[key]
            if mover:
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
        data = as_stored(document).data if mover else encode(document)
        if len(data) > MAX_BYTES:
            raise DataError(f"A row of {len(data):,} bytes is too large; MongoDB's limit is 16 MB.")
        return data

    return build
