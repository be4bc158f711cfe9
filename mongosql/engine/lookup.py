"""The ways around DuckDB, for queries that MongoDB answers whole."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from mongosql.catalog.server import Server
from mongosql.engine.context import Context
from mongosql.engine.reading import member
from mongosql.engine.result import Heading, Result
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.query import Query
from mongosql.pushdown.repeat import refilter
from mongosql.pushdown.scopes import Name
from mongosql.scan.control import Control
from mongosql.scan.decoder import decoder, row_decoder
from mongosql.scan.finder import Finder
from mongosql.scan.layout import Layout, arrow_type
from mongosql.schema import Table, Type

# DuckDB's Arrow output for the types that the decoder has no form of its own for.
_CAST = {
    "INTEGER": pa.int32(),
    "SMALLINT": pa.int16(),
    "TINYINT": pa.int8(),
    "DATE": pa.date32(),
    "TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC"),
}


def direct_schema(plan: Plan, heading: Heading) -> pa.Schema | None:
    """The result's schema, if the decoder's batches can be the result."""
    if len(plan.direct) != len(heading.names):
        return None
    types = []
    for names in plan.direct:
        type: Type | None = plan.scans[0].row
        for name in names:
            field = type.field(name) if type else None
            type = field.type if field else None
        if type is None or not (type.name in _CAST or all(map(_is_unchanged, type.walk()))):
            return None
        types.append(_CAST.get(type.name) or arrow_type(type))
    return pa.schema(zip(heading.names, types, strict=True))


def _is_unchanged(type: Type) -> bool:
    return bool(type.fields or type.element) or type.as_decoded or type.name in ("UUID", "JSON")


def direct_batch(batch: pa.RecordBatch, plan: Plan, schema: pa.Schema) -> pa.RecordBatch:
    arrays = [member(batch, names) for names in plan.direct]
    return pa.RecordBatch.from_arrays(
        [
            a if a.type == f.type else a.cast(f.type, safe=False)
            for a, f in zip(arrays, schema, strict=True)
        ],
        schema=schema,
    )


class Lookup:
    """A repeated lookup by an indexed key, as one find command on the caller's thread."""

    @classmethod
    def of(
        cls,
        context: Context,
        query: Query,
        tables: Mapping[Name, Table],
        plan: Plan,
        heading: Heading,
    ) -> Lookup | None:
        schema = direct_schema(plan, heading)
        prefix = context.catalog.prefix(plan.scans[0].table.place)
        slow = context.options.snapshot or context.options.timeout or prefix
        return cls(context, query, tables, plan, heading, schema) if schema and not slow else None

    def __init__(
        self,
        context: Context,
        query: Query,
        tables: Mapping[Name, Table],
        plan: Plan,
        heading: Heading,
        schema: pa.Schema,
    ) -> None:
        self._catalog = context.catalog
        [(self._name, self._table)] = tables.items()
        self._patience = min(context.options.schema_ttl, 0.1)
        self._plan = plan
        self._heading = heading
        self._schema = schema
        [self._scan] = plan.scans
        self._refilter = refilter(query, self._scan)
        # Until when, and for which state of the catalog, the table holds.
        self._checked: tuple[float, object] = (0.0, None)
        layout = Layout(self._scan.row, self._table.text_errors)
        self._layout = layout
        self._decode_rows = row_decoder(layout)
        names: list[Name] = [(name,) for name in layout.schema.names]
        flat = set(names) >= set(plan.direct)
        self._places = [names.index(column) for column in plan.direct] if flat else []
        self._in_order = list(plan.direct) == names
        self._find = Finder(
            self._catalog.server(self._table.place).client,
            self._table.place.database,
            self._table.place.collection,
            self._scan.stages,
            self._scan.options,
        )

    def run(self, parameters: Mapping[str, Any], control: Control) -> Result | None:
        """None if this run needs the general way."""
        until, version = self._checked
        if until < time.monotonic() or version != (self._catalog.version, Server.era):
            if self._catalog.table(self._name, control) != self._table:
                return None
            self._checked = time.monotonic() + self._patience, (self._catalog.version, Server.era)
        filter = self._refilter(parameters)
        array = None if filter is None else self._find(filter, control)
        if array is None:
            return None
        rows = self._decode_rows(array) if self._places else None
        if rows is None:
            batch = self._batch(array)
            return (
                None if batch is None else Result(self._heading, self._schema, [batch], len(batch))
            )
        result = Result(self._heading, self._schema, (), len(rows))
        ordered = (
            rows if self._in_order else [tuple([row[at] for at in self._places]) for row in rows]
        )
        result.converted = ordered, lambda: self._batch(array)
        return result

    def _batch(self, array: memoryview) -> pa.RecordBatch | None:
        decoded = list(decoder(self._layout)(array))
        if not all(part.is_whole for part in decoded) or len(decoded) > 1:
            return None
        batch = decoded[0].batch if decoded else pa.RecordBatch.from_pylist([], self._layout.schema)
        return direct_batch(batch, self._plan, self._schema)
