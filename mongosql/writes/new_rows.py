"""Rows as new documents."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import bson

from mongosql.engine.call import Call
from mongosql.engine.result import Row
from mongosql.errors import DataError, IntegrityError
from mongosql.schema import Tag
from mongosql.writes.documents import nest
from mongosql.writes.target import Slot
from mongosql.writes.values import Conformed
from mongosql.writes.writer import BATCH, Writer

MAX_BYTES = 16 * 2**20


def insert_rows(call: Call, writer: Writer, parts: Sequence[Conformed]) -> None:
    def encoded() -> Iterator[bytes]:
        for slots, rows in parts:
            build = document_builder(writer, slots)
            for chunk in rows.chunks(call.context, BATCH):
                yield from map(build, chunk)

    writer.insert(encoded())


def document_builder(writer: Writer, slots: Sequence[Slot]) -> Callable[[Row], bytes]:
    encoders = [(at, slot.encode) for at, slot in enumerate(slots) if slot.encode]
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

    def build(row: Sequence[Any]) -> bytes:
        if encoders:
            row = list(row)
            for at, encode in encoders:
                if row[at] is not None:
                    row[at] = encode(row[at])
        if flat:
            document = dict(zip(keys, row, strict=False))
            for key in omitted:
                if document[key] is None:
                    del document[key]
        else:
            document = nest(pair for pair in zip(paths, row, strict=False) if pair[1] is not None)
        if needs_id and "_id" not in document:
            raise IntegrityError(f'The column "{needs_id.name}" is the key, and needs a value.')
        if makes_id:
            document.setdefault("_id", bson.ObjectId())
        data = bson.encode(document)
        if len(data) > MAX_BYTES:
            raise DataError(f"A row of {len(data):,} bytes is too large; MongoDB's limit is 16 MB.")
        return data

    return build
