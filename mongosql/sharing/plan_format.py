"""Stores a PartitionedQuery as compressed JSON since a pickle can run code."""

import base64
import json
import zlib
from dataclasses import replace
from typing import Any

from bson import Timestamp

from mongosql.engine.context.statement_context import Pinned
from mongosql.errors import NotSupportedError
from mongosql.schema import (
    ANYTHING,
    BsonType,
    Casts,
    Decoding,
    Field,
    Kind,
    Origin,
    Steps,
    Table,
    TableSource,
    Type,
)
from mongosql.sharing.partitioned_query import PartitionedQuery

FORMAT = 1
MAX_BYTES = 380_000  # An item holds 400 KB.


def encode(partitioned: PartitionedQuery) -> tuple[bytes, PartitionedQuery]:
    """Returns the bytes and the query that they hold, with fewer cells if all did not fit."""
    moment = partitioned.pinned.moment
    plan = {
        "format": FORMAT,
        "tables": [[name, from_table(table)] for name, table in partitioned.pinned.tables.items()],
        "moment": moment and [moment.time, moment.inc],
        "split": partitioned.name,
        "identity": partitioned.identity,
    }
    while True:
        plan["points"] = [base64.b64encode(point).decode() for point in partitioned.points]
        if len(body := zlib.compress(json.dumps(plan).encode())) <= MAX_BYTES:
            return body, partitioned
        if not partitioned.points:
            raise NotSupportedError(
                "The schemas are too large for the lease table; name fewer columns in a mapping."
            )
        partitioned = replace(partitioned, points=partitioned.points[1::2])


def decode(body: bytes) -> PartitionedQuery:
    plan = json.loads(zlib.decompress(body))
    if plan["format"] != FORMAT:
        raise NotSupportedError(
            f"The job's plan has the format {plan['format']}, and this release knows {FORMAT};"
            " upgrade mongosql-dbapi."
        )
    tables = {tuple(name): as_table(table) for name, table in plan["tables"]}
    pinned = Pinned(tables, plan["moment"] and Timestamp(*plan["moment"]))
    points = tuple(map(base64.b64decode, plan["points"]))
    return PartitionedQuery(pinned, tuple(plan["split"]), plan["identity"], points)


def from_table(table: Table) -> dict[str, Any]:
    source = table.source
    return {
        "place": [source.database, source.collection, source.server, source.pipeline],
        "flatten": _from_tags(source.flatten),
        "row": _from_type(table.row),
        "origin": table.origin.name,
        "flags": [table.stored, table.collated, table.mismatches_are_null],
        # The first release wrote no "reading", and ignores it.
        "reading": {
            "casts": table.casts,
            "text_errors": table.text_errors,
            "legacy_uuids": max(type.decoding.legacy_uuids for type in table.row.walk()),
            "types": [
                [
                    _from_tags(type.decoding.unseen),
                    type.decoding.casts.name,
                    type.decoding.was and _from_type(type.decoding.was),
                    sorted(type.decoding.open),
                ]
                for type in table.row.walk()
            ],
        },
    }


def as_table(stored: dict[str, Any]) -> Table:
    source = replace(TableSource(*stored["place"]), flatten=_tags(stored["flatten"]))
    table = Table(source, _type(stored["row"]), Origin[stored["origin"]], *stored["flags"])
    if (reading := stored.get("reading")) is None:
        return (
            replace(table, row=table.row.changed(_guessed))
            if table.origin is Origin.SAMPLE
            else table
        )
    details = dict(zip((steps for steps, _ in table.row.paths()), reading["types"], strict=True))

    def detailed(steps: Steps, type: Type) -> Type:
        unseen, casts, was, open = details[steps]
        type = type.with_decoding(open=frozenset(map(tuple, open)))
        return type.with_decoding(unseen=_tags(unseen), casts=Casts[casts], was=was and _type(was))

    row = table.row.changed(detailed).with_legacy_uuids(reading["legacy_uuids"])
    return replace(table, row=row, casts=reading["casts"], text_errors=reading["text_errors"])


def _guessed(steps: Steps, type: Type) -> Type:
    return type.with_decoding(unseen=ANYTHING - type.decoding.holds - type.decoding.skips)


def _from_type(type: Type) -> list[Any]:
    return [
        type.kind.name,
        type.name,
        _from_tags(type.decoding.holds),
        [[field.name, field.path, _from_type(field.type)] for field in type.fields],
        type.element and _from_type(type.element),
        type.precision,
        type.scale,
        type.bounds,
        _from_tags(type.decoding.skips),
    ]


def _type(stored: list[Any]) -> Type:
    kind, name, holds, members, element, precision, scale, (least, most), skips = stored
    fields = tuple(Field(name, tuple(path), _type(type)) for name, path, type in members)
    inner = _type(element) if element else None
    return Type(
        Kind[kind],
        name,
        Decoding(_tags(holds), _tags(skips)),
        fields,
        inner,
        precision,
        scale,
        (least, most),
    )


def _from_tags(tags: frozenset[BsonType]) -> list[str]:
    return sorted(tag.name for tag in tags)


def _tags(names: list[str]) -> frozenset[BsonType]:
    return frozenset(BsonType[name] for name in names)
