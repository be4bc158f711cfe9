"""Reads the tables that release 0.1 has stored: in jobs, in sync states and in pickles."""

import dataclasses
import sys
from dataclasses import replace
from types import ModuleType
from typing import Any

from mongosql.engine.context.statement_context import Pinned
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

# The pickles name these classes, which have since moved. A pickle names Partition before them,
# and its module imports this one.
_MOVED = [
    ("mongosql.engine.call", "Pinned", Pinned),
    ("mongosql.engine.context", "Pinned", Pinned),
    ("mongosql.schema", "Tag", BsonType),
    ("mongosql.schema", "Place", TableSource),
]
for _module, _name, _class in _MOVED:
    setattr(sys.modules.setdefault(_module, ModuleType(_module)), _name, _class)

_RENAMED = {"place": "source", "misfits_are_null": "mismatches_are_null"}


def unpickled_table(old: Table) -> Table:
    """Rebuilds a table to which pickle has given the attributes that the class had then."""
    attributes = {_RENAMED.get(name, name): value for name, value in vars(old).items()}
    return Table(**{**attributes, "row": _unpickled_type(old.row)})


def _unpickled_type(old: Type) -> Type:
    """A type then had the attributes of its Decoding itself."""
    attributes = dict(vars(old))
    attributes["fields"] = tuple(replace(f, type=_unpickled_type(f.type)) for f in old.fields)
    attributes["element"] = old.element and _unpickled_type(old.element)

    def of(kind: type[Any]) -> dict[str, Any]:
        names = {field.name for field in dataclasses.fields(kind)}
        return {name: value for name, value in attributes.items() if name in names}

    return Type(decoding=Decoding(**of(Decoding)), **of(Type))


def decode_table(stored: dict[str, Any], may_grow: bool = False) -> Table:
    """Decodes version 1. With `may_grow`, any sampled document may get new fields."""
    source = replace(TableSource(*stored["place"]), flatten=_tags(stored["flatten"]))
    table = Table(source, _type(stored["row"]), Origin[stored["origin"]], *stored["flags"])

    def guessed(steps: Steps, type: Type) -> Type:
        paths = (field.path[:end] for field in type.fields for end in range(len(field.path)))
        unseen = ANYTHING - type.decoding.holds - type.decoding.skips
        return type.with_decoding(unseen=unseen, open=frozenset(paths if may_grow else ()))

    reading = stored.get("reading")  # The first builds did not write it.
    if reading is None:
        is_sampled = table.origin is Origin.SAMPLE
        return replace(table, row=table.row.changed(guessed)) if is_sampled else table
    details = dict(zip((steps for steps, _ in table.row.paths()), reading["types"], strict=True))

    def detailed(steps: Steps, type: Type) -> Type:
        unseen, casts, _, open = details[steps]
        type = type.with_decoding(open=frozenset(map(tuple, open)))
        return type.with_decoding(unseen=_tags(unseen), casts=Casts[casts])

    row = table.row.changed(detailed).with_legacy_uuids(reading["legacy_uuids"])
    return replace(table, row=row, casts=reading["casts"], text_errors=reading["text_errors"])


def _type(stored: list[Any]) -> Type:
    kind, name, holds, members, element, precision, scale, (least, most), skips = stored
    fields = tuple(Field(name, tuple(path), _type(type)) for name, path, type in members)
    inner = _type(element) if element else None
    decoding = Decoding(_tags(holds), _tags(skips))
    return Type(Kind[kind], name, decoding, fields, inner, precision, scale, (least, most))


def _tags(names: list[str]) -> frozenset[BsonType]:
    return frozenset(BsonType[name] for name in names)
