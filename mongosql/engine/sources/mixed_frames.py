"""Reads by kind a mixed field that has been copied to a temporary table or to an upsert's rows.

Such a frame keeps each value's BSON in a hidden column, from which the readings are decoded.
"""

import itertools

import pyarrow as pa

from mongosql import schema
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope, Frame
from mongosql.engine.kinds.scopes import type_from
from mongosql.engine.kinds.values import Value, lifted
from mongosql.engine.sources.native_tables import FrameProvider
from mongosql.engine.sources.provider import TableProvider
from mongosql.kinds import JSON, has_mixed
from mongosql.pushdown.plan import Scan
from mongosql.scan.bson import elements
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import RowLayout
from mongosql.schema import BsonType, Field, Origin, Table, TableSource, TableTraits, Type
from mongosql.sql import query_tree, syntax
from mongosql.sql.names import STORED, Name
from mongosql.sql.text import quote

_ROOT = "'$'"
_JSON_SCALARS = {name: name for name in ("VARCHAR", "BOOLEAN", "BIGINT", "DOUBLE")}
_JSON_SCALARS["UBIGINT"] = "BIGINT"
_serial = itertools.count()


def stored_table(context: StatementContext, name: Name, provider: TableProvider) -> Table | None:
    """The frame's stored columns that have mixed fields, by the names of their hidden columns."""
    stored = provider.frame.stored if provider.frame else {}
    fields = [Field(c.name, path, c.type) for path, c in stored.items() if has_mixed(c.type)]
    if not fields:
        return None
    return Table(
        TableSource("", getattr(provider.frame and provider.frame.data, "name", name[-1])),
        schema.struct(fields).in_zone(context.settings.zone),
        Origin.TABLE,
        mismatches_are_null=context.session.options.on_mismatch == "null",
        traits=TableTraits(is_native=True),
        zone=context.settings.zone,
    )


class FrameByKind(FrameProvider):
    """A frame in which some stored columns have the types in `row`, as `stored_table` lists it."""

    def __init__(
        self, context: StatementContext, plain: TableProvider, name: Name, row: Type
    ) -> None:
        assert plain.frame
        super().__init__(context, plain.frame)
        self._name = name[-1]
        self._fields = [field for field in row.fields if Value({}, field.type).has_mixed]

    def define_view(self, scope: DuckDBScope, name: Name, scan: Scan | None) -> None:
        source = f"{STORED}_frame_{next(_serial)}"
        hidden = {field.name: f"{field.name}_again" for field in self._fields}
        columns = [self.frame.columns, *(f"{old} AS {new}" for old, new in hidden.items())]
        scope.define((source,), self.frame._replace(columns=", ".join(columns)))
        query = f"FROM {source}"
        for field in self._fields:
            [column, *member] = map(quote, field.path)
            value = _read(scope, source, field, hidden[field.name])
            value = f"struct_update({column}, {member[0]} := {value})" if member else value
            star = f"* EXCLUDE ({hidden[field.name]}) REPLACE ({value} AS {column})"
            query = f"SELECT {star} FROM ({query})"
        scope.define_query(name, query)


def _read(scope: DuckDBScope, source: str, field: Field, hidden: str) -> str:
    """SQL for a column's readings. A value that was computed has the kind of its SQL type."""
    found = scope.relation(f"SELECT DISTINCT {hidden} FROM {source}", {}).fetchall()
    values = [value for (value,) in found if value and value[0]]
    documents = [
        elements.as_document([elements.Element(b"v", BsonType(v[0]), v[1:])]) for v in values
    ]
    layout = RowLayout(schema.struct([Field("readings", ("v",), field.type)]), "replace")
    batches: list[pa.RecordBatch] = []
    unfit: set[int] = set()
    for decoded in decoder(layout, lists_irregular=True)(elements.as_array(documents)):
        before = sum(batch.num_rows for batch in batches)
        unfit.update(before + row for row in decoded.irregular)
        batches.append(decoded.batch)
    keys = pa.array([None if at in unfit else v for at, v in enumerate(values)], pa.binary())
    table = f"{STORED}_readings_{next(_serial)}"
    rows = pa.Table.from_batches(batches, layout.schema).append_column("stored", keys)
    scope.define((table,), Frame(rows, f"readings::{field.type.sql} AS readings, stored"))
    otherwise = _computed(scope, f"{source} WHERE {hidden} IS NULL", field)
    return f"coalesce((SELECT d.readings FROM {table} d WHERE d.stored = {hidden}), {otherwise})"


def _computed(scope: DuckDBScope, rows: str, field: Field) -> str:
    column = ".".join(map(quote, field.path))

    def lifted_sql(sql: str) -> str:
        [type] = scope.relation(f"SELECT {sql} FROM {rows}", {}).types
        node = lifted(Value(query_tree.read_expression(sql), type_from(type)), [field.type])
        return query_tree.write(syntax.select([node])).sql.removeprefix("SELECT ")

    if not field.type.field(JSON):
        return lifted_sql(column)
    found = scope.relation(f"SELECT DISTINCT json_type({column}) FROM {rows}", {}).fetchall()
    cases = (
        f"WHEN json_type({column}) = '{name}' THEN {lifted_sql(f'({column} ->> {_ROOT})::{type}')}"
        for name, type in _JSON_SCALARS.items()
        if (name,) in found
    )
    return f"CASE WHEN false THEN NULL {' '.join(cases)} ELSE {lifted_sql(column)} END"
