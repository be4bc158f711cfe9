"""Rows as new documents."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import bson
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS

from mongosql.engine.call import Call
from mongosql.engine.result import Row
from mongosql.errors import DataError, IntegrityError
from mongosql.schema import Tag
from mongosql.writes.documents import MISSING, as_stored, nest
from mongosql.writes.values import Conformed
from mongosql.writes.writer import BATCH, Writer

MAX_BYTES = 16 * 2**20


def insert_rows(call: Call, writer: Writer, parts: Sequence[Conformed]) -> None:
    def encoded() -> Iterator[bytes]:
        for part in parts:
            build = document_builder(writer, part)
            for chunk in part.rows.chunks(call.context, BATCH):
                yield from map(build, chunk)

    if not any(part.mover for part in parts):
        writer.insert(encoded())
        return
    # A value that cannot be kept as it is stored must stop the statement before its first write.
    with tempfile.TemporaryFile(dir=call.context.duck.folder) as checked:
        checked.writelines(encoded())
        checked.seek(0)
        writer.insert(
            bytes(d.raw) for d in bson.decode_file_iter(checked, DEFAULT_RAW_BSON_OPTIONS)
        )


def document_builder(writer: Writer, part: Conformed) -> Callable[[Row], bytes]:
    slots, _, mover = part
    encoders = [(at, slot.encoded) for at, slot in enumerate(slots) if slot.encode]
    flat = all(len(slot.path) == 1 for slot in slots) and len({s.path for s in slots}) == len(slots)
    keys = [slot.path[0] for slot in slots]
    paths = [slot.path for slot in slots]
    # A NULL is stored as null, except where a validator or MongoDB wants no field at all.
    omitted = {slot.path[0] for slot in slots if not slot.shape.nullable} | {"_id"}
    omitted &= set(keys)
    declared = writer.target.located.mapping.columns if writer.target.located.mapping else ()
    needs_id = next(
        (
            c.field
            for c in declared
            if c.field.path == ("_id",) and Tag.OBJECT_ID not in c.field.type.holds
        ),
        None,
    )
    makes_id = writer.returns

    copies = mover is not None and mover.width == len(slots) and ("_id",) in paths

    def build(row: Sequence[Any]) -> bytes:
        if copies and mover and (whole := mover.whole_document(row)):
            return whole
        if mover or encoders:
            row = mover(row) if mover else list(row)
            for at, encode in encoders:
                if row[at] is not None and row[at] is not MISSING:
                    row[at] = encode(row[at])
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
        data = as_stored(document).data if mover else bson.encode(document)
        if len(data) > MAX_BYTES:
            raise DataError(f"A row of {len(data):,} bytes is too large; MongoDB's limit is 16 MB.")
        return data

    return build
