"""The partial aggregates of a scan, as a worker computes them and as the query reads them."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import duckdb
import pyarrow as pa

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import DuckDBScope, Frame
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.pushdown.plan import PART, Scan
from mongosql.scan.bson.layout import RowLayout
from mongosql.sql.text import quote

# Partial results that come back from Arrow as they were. A HUGEINT does so as text.
_FAITHFUL = {
    *("boolean", "tinyint", "smallint", "integer", "bigint", "hugeint", "float", "double"),
    *("decimal", "varchar", "date", "timestamp", "uuid"),
}


@contextlib.contextmanager
def _relation(
    duck: EmbeddedDuckDB, scan: Scan, rows: pa.Table, parameters: Mapping[str, Any]
) -> Iterator[duckdb.DuckDBPyRelation]:
    with contextlib.closing(DuckDBScope(duck)) as duckdb_scope:
        duckdb_scope.define((PART,), Frame(rows, scan.columns))
        yield duckdb_scope.relation(scan.reduction, parameters)


def _as_arrow(relation: duckdb.DuckDBPyRelation) -> pa.Table:
    columns = (
        f"#{number}{'::VARCHAR' if type.id == 'hugeint' else ''} AS c{number}"
        for number, type in enumerate(relation.types, 1)
    )
    return relation.select(", ".join(columns)).to_arrow_table()


def reduce(
    duck: EmbeddedDuckDB, scan: Scan, rows: pa.Table, parameters: Mapping[str, Any]
) -> pa.Table:
    with _relation(duck, scan, rows, parameters) as relation:
        return _as_arrow(relation)


def reduced_view(
    duck: EmbeddedDuckDB, scan: Scan, parameters: Mapping[str, Any]
) -> tuple[pa.Schema, str]:
    """The schema of what workers send, and the select list that restores its names and types."""
    try:
        with _relation(
            duck, scan, RowLayout(scan.row).schema.empty_table(), parameters
        ) as relation:
            names, types, schema = relation.columns, relation.types, _as_arrow(relation).schema
    except duckdb.Error as error:
        raise Replan(ReplanReason.PUSHDOWN_FAILED) from error
    if any(type.id not in _FAITHFUL for type in types[len(scan.row.fields) :]):
        raise Replan(ReplanReason.PUSHDOWN_FAILED)
    columns = enumerate(zip(names, types, strict=True), 1)
    return schema, ", ".join(f"c{n}::{type} AS {quote(name)}" for n, (name, type) in columns)
