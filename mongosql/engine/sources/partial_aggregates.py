"""The partial aggregates of a scan, as a worker computes them and as the query reads them."""

import contextlib
from collections.abc import Mapping
from typing import Any

import duckdb
import pyarrow as pa

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import DuckDBScope, Frame
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import ResultSchema
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.pushdown.plan import PART, Scan
from mongosql.scan.bson.layout import RowLayout

# Partial results that come back from Arrow as they were. A HUGEINT does so as text.
_FAITHFUL = {
    *("boolean", "tinyint", "smallint", "integer", "bigint", "hugeint", "float", "double"),
    *("decimal", "varchar", "date", "timestamp", "uuid"),
}


def reduce(
    duck: EmbeddedDuckDB, scan: Scan, rows: pa.Table, parameters: Mapping[str, Any]
) -> MaterializedResult:
    with contextlib.closing(DuckDBScope(duck)) as scope:
        scope.define((PART,), Frame(rows, scan.columns))
        relation = scope.relation(scan.reduction, parameters)
        columns = (
            f"#{number + 1}{'::VARCHAR' if type.id == 'hugeint' else ''} AS c{number}"
            for number, type in enumerate(relation.types)
        )
        table = relation.select(", ".join(columns)).to_arrow_table()
        return MaterializedResult(ResultSchema(relation.columns, relation.types), table)


def reduced_view(
    duck: EmbeddedDuckDB, scan: Scan, parameters: Mapping[str, Any]
) -> tuple[pa.Schema, str]:
    """The schema of what workers send, and the select list that restores its names and types."""
    try:
        empty = reduce(duck, scan, RowLayout(scan.row).schema.empty_table(), parameters)
    except duckdb.Error as error:
        raise Replan(ReplanReason.PUSHDOWN_FAILED) from error
    names = empty.result_schema.names
    types = empty.result_schema.types
    if any(type.id not in _FAITHFUL for type in types[len(scan.row.fields) :]):
        raise Replan(ReplanReason.PUSHDOWN_FAILED)
    return empty.table.schema, empty.frame(list(names)).columns
