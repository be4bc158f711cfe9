"""Keeps the schema of a synced collection exact while its documents change."""

from dataclasses import replace

from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.catalog.server import CollectionInfo
from mongosql.inference.columns import with_distinct_names
from mongosql.inference.shape import MAX_MEMBERS
from mongosql.kinds import ValueKind, by_kind, type_of_kind
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import layout_of
from mongosql.scan.spool import DocumentSpool
from mongosql.schema import Kind, Table, Type, cached_by_type

_CONTAINERS = (Kind.STRUCT, Kind.LIST, Kind.MAP, Kind.JSON)
_WIDER = {
    (Kind.INTEGER, Kind.DOUBLE),
    (Kind.INTEGER, Kind.DECIMAL),
    (Kind.DECIMAL, Kind.DECIMAL),
    (Kind.TEXT, Kind.TEXT),
}


def with_new_fields(
    table: Table, documents: DocumentSpool, legacy_uuids: int, may_grow: bool
) -> Table | None:
    """The table with the fields that these documents add, or None if one differs in another way.

    No other document has such a field, so its type needs no scan of the collection.
    """
    description = CollectionInfo(table.source.collection, options={})
    for array in documents.arrays():
        while misfits := _misfits(table, array):
            learned = InferredSchema(table.source, description, misfits, 0, legacy_uuids)
            row = merged(table.row, learned.row.in_zone(table.zone))
            if not (may_grow and row != table.row and extends(table.row, row)):
                return None
            table = replace(table, row=row)
    return table


def _misfits(table: Table, array: memoryview) -> list[bytes]:
    """Some documents with a new field, or with a value that the schema does not describe."""
    parts = decoder(layout_of(_with_every_kind(table.row), table.text_errors))(array)
    return [document for part in parts for document in (*part.novel, *part.culprits)]


@cached_by_type
def _with_every_kind(row: Type) -> Type:
    return by_kind(row, lambda *_: 0)


def merged(old: Type, new: Type) -> Type:
    """A type for the values of `new`, which keeps the fields and the wider types of `old`."""
    if not (old.decoding.holds and new.decoding.holds):
        return new if new.decoding.holds else old
    if old.kind is new.kind is Kind.STRUCT:
        found = {field.path: field for field in new.fields}
        fields = [
            replace(field, type=merged(field.type, found.pop(field.path, field).type))
            for field in old.fields
        ]
        return replace(old, fields=with_distinct_names([*fields, *found.values()]))
    if old.kind is new.kind and old.element and new.element:
        return replace(old, element=merged(old.element, new.element))
    if new.decoding.kinds or new.kind in _CONTAINERS:
        is_same = old.sql == new.sql and set(old.decoding.kinds) == set(new.decoding.kinds)
        return old if is_same and old.decoding.holds == new.decoding.holds else new
    own = type_of_kind(old, ValueKind.of_type(new)) if old.decoding.kinds else old
    fits = own and new.decoding.holds <= own.decoding.holds and new.scale <= own.scale
    return old if fits else new


def extends(old: Type, new: Type, may_widen: bool = False) -> bool:
    """Whether `new` only adds fields to `old`, or with `may_widen` also has wider scalars.

    A cast then gives each old value what the new type would have read.
    """
    if old == new or not old.decoding.holds:
        return True
    if old.decoding.kinds or new.decoding.kinds:
        return False
    if old.kind is new.kind is Kind.STRUCT:
        found = {(field.name, field.path): field.type for field in new.fields}
        pairs = ((field.type, found.get((field.name, field.path))) for field in old.fields)
        is_struct = len(found) <= MAX_MEMBERS  # With more members it would be inferred as a MAP.
        return is_struct and all(now and extends(was, now, may_widen) for was, now in pairs)
    if old.kind is new.kind and old.element and new.element:
        return extends(old.element, new.element, may_widen)
    return may_widen and (old.kind, new.kind) in _WIDER and new.scale >= old.scale
