"""What happens when a value does not fit its column."""

import contextlib
from collections import Counter
from typing import Any

from bson import json_util

from mongosql.catalog.catalog import Catalog
from mongosql.errors import DataError
from mongosql.scan import reference, wire
from mongosql.scan.layout import Decoded, Layout
from mongosql.schema import Origin, Table, dotted


class Widened(Exception):
    """A table's schema has changed, so the statement starts again."""

    def __init__(self, table: Table) -> None:
        self.table = table


class Misfits:
    """For one run of a statement."""

    def __init__(self, catalog: Catalog, may_restart: bool) -> None:
        self._catalog = catalog
        self.may_restart = may_restart  # Until a row is handed out.
        self._nulled: Counter[str] = Counter()

    def meet(self, table: Table, layout: Layout, decoded: Decoded, channel: wire.Channel) -> None:
        """Returns only if the misfits may stay NULL."""
        widened = self._catalog.widen(table, decoded.culprits)
        if widened and self.may_restart:
            raise Widened(table)
        if not table.misfits_are_null:
            raise _error(table, layout, decoded.culprits[0], channel, widened)
        self._nulled[str(table.place)] += decoded.misfits

    def notices(self) -> list[str]:
        counts = ", ".join(f"{count:,} in {name}" for name, count in self._nulled.items())
        return [f"Values that do not fit their columns were read as NULL: {counts}."] * bool(counts)


def _error(
    table: Table, layout: Layout, document: bytes, channel: wire.Channel, widened: bool
) -> DataError:
    misfit = reference.read(layout.root, document)[1][0]
    path = tuple(key.decode(errors="replace") for key in misfit.path)
    values = wire.as_values(document)
    if "_id" not in values:
        values = _whole(channel, layout, values, path)
    identity = (
        f"the document with _id {json_util.dumps(values['_id'])}"
        if "_id" in values
        else "a document"
    )
    if widened:
        cure = "run the query again now that the column is wider, or ANALYZE the table first"
    elif table.origin is Origin.MAPPING:
        cure = 'give the column a wider type in the mapping, or connect with on_mismatch="null"'
    else:
        cure = 'name a wider type with CREATE TEMPORARY MAPPING, or connect with on_mismatch="null"'
    expected = (
        "a path to a single value" if misfit.expected is layout.root.type else misfit.expected.sql
    )
    return DataError(
        f'In {table.place}, the field "{".".join(path)}" of {identity} holds a value of type'
        f" {misfit.tag.alias} that does not fit {expected}; {cure}."
    )


def _whole(
    channel: wire.Channel, layout: Layout, value: Any, path: tuple[str, ...]
) -> dict[str, Any]:
    """Scans leave `_id` out unless it is used, so a document with this misfit is looked up."""
    depth = 0
    while depth < len(path) and isinstance(value, dict) and path[depth] in value:
        value, depth = value[path[depth]], depth + 1
    if key := dotted(path[:depth]):
        request = wire.Request([{"$match": {key: {"$eq": value}}}])
        with contextlib.closing(channel.documents(request, lambda: 100)) as documents:
            for document in documents:
                if reference.read(layout.root, document)[1]:
                    return wire.as_values(document)
    return {}
