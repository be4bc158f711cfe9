"""Asks the server whether the fields that a statement has found nowhere still exist.

A sampled schema outlives a field that another client renames or removes. The column would then read
as NULL in every row, and a statement would act on that.
"""

from collections.abc import Collection, Iterator
from typing import Any

import pyarrow as pa

from mongosql.catalog.catalog import Catalog
from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.inference import sample, search
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.scan.cursors import wire
from mongosql.schema import Kind, Origin, Table, Type, dotted

USUAL_SHARE = 0.1  # A field is usual if this share of the sampled documents has a value in it.
EXAMINED = 200  # sampled documents

Path = tuple[str, ...]


def paths_of(type: Type, values: pa.Array | None = None, path: Path = ()) -> Iterator[Path]:
    """The path of each column and member of a row type. With `values`, of those that have one."""
    if values is not None and values.null_count == len(values):
        return
    if path:
        yield path
    if type.kind is Kind.LIST and type.element:
        yield from paths_of(type.element, values and values.values, path)
    for at, field in enumerate(type.fields):
        if field.type.kind is not Kind.STORED:
            yield from paths_of(field.type, values and values.field(at), path + field.path)


def has_vanished(
    catalog: Catalog,
    cancel_scope: CancelScope,
    table: Table,
    unseen: Collection[Path],
    needed: Collection[Path] = (),
) -> bool:
    """Whether a usual field among `unseen` is gone. Those in `needed` count however rare they are.

    If so, or if the server does not answer in time, the table's cached schema is dropped.
    """
    schema = catalog.inferred_schema(table)
    if not (unseen and schema) or table.origin is not Origin.SAMPLE:
        return False
    if schema.made > cancel_scope.started:
        return False
    sampled = {*paths_of(schema.row)} - {("_id",)}
    paths = [
        path
        for path in sampled.intersection(unseen)
        if dotted(path) and (path in needed or _is_usual(schema, path))
    ]
    reader = catalog.open_reader(table.source, cancel_scope, aside=True)
    holders = {document for path in paths for document in _holders(schema, path)[-1:]}
    current = sample.with_ids(reader, list(holders)) if holders and table.stored else []
    documents = list(map(wire.as_values, current))
    for path in paths:
        if any(_values_at(document, path) for document in documents):
            continue
        if found := search.first_match(reader, {".".join(path): {"$exists": True}}):
            schema.holders[path] = [*_holders(schema, path)[1:], *found]
            documents += map(wire.as_values, found)
        elif found is None or _is_gone(catalog, reader, table, schema, path):
            catalog.invalidate(table.source)
            return True
    return False


def _is_usual(schema: InferredSchema, path: Path) -> bool:
    examined = min(len(schema.documents), EXAMINED)
    return len(_holders(schema, path)) >= max(examined * USUAL_SHARE, 1)


def _holders(schema: InferredSchema, path: Path) -> list[bytes]:
    """The documents that are known to have a value at the path, the latest last."""
    if path not in schema.holders:
        step = len(schema.documents) // EXAMINED or 1
        pairs = zip(schema.documents[::step], schema.sample.documents[::step], strict=True)
        schema.holders[path] = [
            document
            for document, values in pairs
            if any(value is not None for value in _values_at(values, path))
        ]
    return schema.holders[path]


def _is_gone(
    catalog: Catalog,
    reader: wire.CollectionReader,
    table: Table,
    schema: InferredSchema,
    path: Path,
) -> bool:
    """Whether a field that no document has was taken out of them, and not deleted with them."""
    holders = _holders(schema, path)
    remaining = search.first_match(reader, {})
    if not remaining:
        return remaining is None
    if not (holders and table.stored) or sample.with_ids(reader, holders):
        return True
    # The documents that had the field were deleted. Their successors may call it something else.
    schema.holders[path] = []
    return catalog.widen(table, remaining)


def _values_at(value: Any, path: Path) -> list[Any]:
    """The values that MongoDB's dot notation finds at the path."""
    if not path:
        return [value]
    if isinstance(value, dict):
        return _values_at(value[path[0]], path[1:]) if path[0] in value else []
    if not isinstance(value, list):
        return []
    by_position = {str(at): item for at, item in enumerate(value)}
    return [found for item in (by_position, *value) for found in _values_at(item, path)]
