"""Computes the values of runtime filters from the scans that have been read."""

from collections.abc import Collection, Mapping
from typing import Any

from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.pushdown.cost.access_paths import MAX_KEYS, JoinKeys
from mongosql.pushdown.plan import Plan, RuntimeFilter, Scan, TableReference
from mongosql.schema import Kind
from mongosql.sqltext import quote


class JoinKeyFinder:
    """Queries the views of finished scans for the distinct values of a runtime filter's source."""

    def __init__(
        self, plan: Plan, duckdb_scope: DuckDBScope, parameters: Mapping[str, Any]
    ) -> None:
        self._plan = plan
        self._duckdb_scope = duckdb_scope
        self._parameters = parameters
        self._references: dict[int, tuple[Scan, TableReference]] = {
            reference.number: (scan, reference)
            for scan in plan.scans
            for reference in scan.references
        }

    def keys(self, runtime_filter: RuntimeFilter, ready: Collection[int]) -> JoinKeys | None:
        """Returns the keys, or None if DuckDB fails. `ready` lists the finished references."""
        source = self._values(runtime_filter.source, set(ready))
        values = f"(SELECT v::{runtime_filter.type} AS k FROM ({source}))"
        query = f"SELECT DISTINCT k FROM {values} WHERE k IS NOT NULL"
        found = self._duckdb_scope.values(
            f"{query} ORDER BY k LIMIT {MAX_KEYS + 1}", self._parameters
        )
        if found and len(found.values) > MAX_KEYS:
            ends = f"SELECT unnest([min(k), max(k)]) FROM {values}"
            found = self._duckdb_scope.values(ends, self._parameters)
            return JoinKeys(found, whole=False) if found else None
        return JoinKeys(found, whole=True) if found else None

    def _values(self, column: ColumnRef, unused: set[int]) -> str:
        """Returns SQL for a column's values, in the rows that join to the other finished scans."""
        scan, reference = self._references[column.ref]
        unused.discard(column.ref)
        tests = [f"({test})" for test in reference.own_tests]
        for runtime_filter in self._plan.runtime_filters:
            if (
                runtime_filter.target.ref == column.ref
                and runtime_filter.source.ref in unused
                and not runtime_filter.target.array
            ):
                subject = ".".join(map(quote, (reference.alias, *runtime_filter.target.names)))
                tests.append(f"{subject} IN ({self._values(runtime_filter.source, unused)})")
        rows = (
            f"{quote(scan.view)} AS {quote(reference.alias)} WHERE {' AND '.join(tests) or 'TRUE'}"
        )
        value, type = quote(reference.alias), scan.table.row
        for name in column.names:
            field = type.field(name)
            assert field
            value, type = f"{value}.{quote(name)}", field.type
            if type.kind is Kind.LIST and type.element:
                rows, value, type = f"(SELECT unnest({value}) AS e FROM {rows})", "e", type.element
        return f"SELECT {value} AS v FROM {rows}"
