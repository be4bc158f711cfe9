"""The ways around DuckDB, for queries that MongoDB answers whole."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from mongosql.engine.context import Context
from mongosql.engine.reading import member
from mongosql.engine.result import Heading, Result
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.planner import refilter
from mongosql.pushdown.query import Query
from mongosql.pushdown.scopes import Name
from mongosql.scan import wire
from mongosql.scan.control import Control
from mongosql.scan.decoder import decoder
from mongosql.scan.layout import Layout, arrow_type
from mongosql.schema import Table, Type

# Types that DuckDB's Arrow output has just as the decoder's does.
_DECODED = {
    "BOOLEAN",
    "BIGINT",
    "DOUBLE",
    "DECIMAL",
    "TIMESTAMP",
    "VARCHAR",
    "UUID",
    "BLOB",
    "JSON",
}
_DECODED |= {"STRUCT", "LIST", "MAP"}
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
        if type is None or not (type.name in _CAST or all(t.name in _DECODED for t in type.walk())):
            return None
        types.append(_CAST.get(type.name) or arrow_type(type))
    return pa.schema(zip(heading.names, types, strict=True))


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
        slow = context.options.snapshot or context.options.timeout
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
        self._query = query
        [(self._name, self._table)] = tables.items()
        self._plan = plan
        self._heading = heading
        self._schema = schema
        [self._scan] = plan.scans
        layout = Layout(self._scan.row)
        self._decode = decoder(layout)
        self._as_decoded = layout.schema == schema and plan.direct == tuple(zip(schema.names))
        self._find = wire.Finder(
            self._catalog.server.client,
            self._table.database,
            self._table.collection,
            self._scan.stages,
            self._scan.options,
        )

    def run(self, parameters: Mapping[str, Any], control: Control) -> Result | None:
        """None if this run needs the general way."""
        filter = refilter(self._query, self._scan, parameters)
        if filter is None or self._catalog.table(self._name, control) != self._table:
            return None
        array = self._find(filter, control)
        if array is None:
            return None
        batches = []
        for batch, misfits, _ in self._decode(array):
            if misfits:
                return None
            batches.append(
                batch if self._as_decoded else direct_batch(batch, self._plan, self._schema)
            )
        return Result(self._heading, self._schema, batches, sum(map(len, batches)))
