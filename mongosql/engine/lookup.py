"""Fast paths that bypass DuckDB, for queries that MongoDB answers completely."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from mongosql.catalog.server import Server
from mongosql.engine.results.result import Result, ResultSchema
from mongosql.engine.state import SessionState
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.scopes import Name
from mongosql.pushdown.lookup_filter import refilter
from mongosql.pushdown.plan import Plan
from mongosql.scan.cancel_scope import CancelScope
from mongosql.scan.decoder import decoder, row_decoder
from mongosql.scan.find_command import FindCommand
from mongosql.scan.layout import RowLayout, arrow_type, nested_column
from mongosql.schema import Table, Type

# DuckDB's Arrow output for the types that the decoder has no form of its own for.
_CAST = {
    "INTEGER": pa.int32(),
    "SMALLINT": pa.int16(),
    "TINYINT": pa.int8(),
    "DATE": pa.date32(),
    "TIMESTAMP WITH TIME ZONE": pa.timestamp("us", "UTC"),
}


def direct_schema(plan: Plan, result_schema: ResultSchema) -> pa.Schema | None:
    """The result's schema, if the decoder's batches can be the result."""
    if len(plan.direct) != len(result_schema.names):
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
    return pa.schema(zip(result_schema.names, types, strict=True))


def _is_unchanged(type: Type) -> bool:
    return bool(type.fields or type.element) or type.as_decoded or type.name in ("UUID", "JSON")


def direct_batch(batch: pa.RecordBatch, plan: Plan, schema: pa.Schema) -> pa.RecordBatch:
    arrays = [nested_column(batch, names) for names in plan.direct]
    return pa.RecordBatch.from_arrays(
        [
            a if a.type == f.type else a.cast(f.type, safe=False)
            for a, f in zip(arrays, schema, strict=True)
        ],
        schema=schema,
    )


class PointLookup:
    """A repeated lookup by an indexed key, as one find command on the caller's thread."""

    @classmethod
    def of(
        cls,
        session: SessionState,
        query: AnalyzedQuery,
        tables: Mapping[Name, Table],
        plan: Plan,
        result_schema: ResultSchema,
    ) -> PointLookup | None:
        schema = direct_schema(plan, result_schema)
        prefix = session.catalog.prefix(plan.scans[0].table.source)
        slow = session.options.snapshot or session.options.timeout or prefix
        return (
            cls(session, query, tables, plan, result_schema, schema)
            if schema and not slow
            else None
        )

    def __init__(
        self,
        session: SessionState,
        query: AnalyzedQuery,
        tables: Mapping[Name, Table],
        plan: Plan,
        result_schema: ResultSchema,
        schema: pa.Schema,
    ) -> None:
        self._catalog = session.catalog
        [(self._name, self._table)] = tables.items()
        self._recheck_seconds = min(session.options.schema_ttl, 0.1)
        self._plan = plan
        self._result_schema = result_schema
        self._schema = schema
        [self._scan] = plan.scans
        self._refilter = refilter(query, self._scan)
        # Until when, and for which state of the catalog, the table holds.
        self._checked: tuple[float, object] = (0.0, None)
        layout = RowLayout(self._scan.row, self._table.text_errors)
        self._layout = layout
        self._decode_rows = row_decoder(layout)
        names: list[Name] = [(name,) for name in layout.schema.names]
        flat = set(names) >= set(plan.direct)
        self._positions = [names.index(column) for column in plan.direct] if flat else []
        self._in_order = list(plan.direct) == names
        self._find = FindCommand(
            self._catalog.server(self._table.source).client,
            self._table.source.database,
            self._table.source.collection,
            self._scan.stages,
            self._scan.options,
        )

    def run(self, parameters: Mapping[str, Any], cancel_scope: CancelScope) -> Result | None:
        """Runs the lookup, or returns None if these parameters need the general path."""
        until, version = self._checked
        if until < time.monotonic() or version != (self._catalog.version, Server.generation):
            if self._catalog.table(self._name, cancel_scope) != self._table:
                return None
            self._checked = (
                time.monotonic() + self._recheck_seconds,
                (self._catalog.version, Server.generation),
            )
        filter = self._refilter(parameters)
        array = None if filter is None else self._find(filter, cancel_scope)
        if array is None:
            return None
        rows = self._decode_rows(array) if self._positions else None
        if rows is None:
            batch = self._batch(array)
            return (
                None
                if batch is None
                else Result(self._result_schema, self._schema, [batch], len(batch))
            )
        result = Result(self._result_schema, self._schema, (), len(rows))
        ordered = (
            rows if self._in_order else [tuple([row[at] for at in self._positions]) for row in rows]
        )
        result.converted = ordered, lambda: self._batch(array)
        return result

    def _batch(self, array: memoryview) -> pa.RecordBatch | None:
        decoded = list(decoder(self._layout)(array))
        if not all(part.is_whole for part in decoded) or len(decoded) > 1:
            return None
        batch = decoded[0].batch if decoded else pa.RecordBatch.from_pylist([], self._layout.schema)
        return direct_batch(batch, self._plan, self._schema)
