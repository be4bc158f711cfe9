"""The join keys that scans which have been read can send to those which have not."""

from collections.abc import Collection, Mapping
from typing import Any

from mongosql.engine.workspace import Workspace
from mongosql.pushdown.access import MAX_KEYS, Keys
from mongosql.pushdown.plan import Feed, Plan, Reference, Scan
from mongosql.pushdown.terms import Column
from mongosql.schema import Kind
from mongosql.sqltext import quote


class KeyFinder:
    def __init__(self, plan: Plan, workspace: Workspace, parameters: Mapping[str, Any]) -> None:
        self._plan = plan
        self._workspace = workspace
        self._parameters = parameters
        self._references: dict[int, tuple[Scan, Reference]] = {
            reference.number: (scan, reference)
            for scan in plan.scans
            for reference in scan.references
        }

    def keys(self, feed: Feed, ready: Collection[int]) -> Keys | None:
        """`ready` are the references whose views exist. None if DuckDB cannot compute the keys."""
        values = f"(SELECT v::{feed.type} AS k FROM ({self._values(feed.source, set(ready))}))"
        query = f"SELECT DISTINCT k FROM {values} WHERE k IS NOT NULL"
        found = self._workspace.values(f"{query} ORDER BY k LIMIT {MAX_KEYS + 1}", self._parameters)
        if found and len(found.values) > MAX_KEYS:
            ends = f"SELECT unnest([min(k), max(k)]) FROM {values}"
            found = self._workspace.values(ends, self._parameters)
            return Keys(found, whole=False) if found else None
        return Keys(found, whole=True) if found else None

    def _values(self, column: Column, unused: set[int]) -> str:
        """A column's values in the rows that the other tables read so far leave of use."""
        scan, reference = self._references[column.ref]
        unused.discard(column.ref)
        tests = [f"({test})" for test in reference.own_tests]
        for feed in self._plan.feeds:
            if (
                feed.target.ref == column.ref
                and feed.source.ref in unused
                and not feed.target.array
            ):
                subject = ".".join(map(quote, (reference.alias, *feed.target.names)))
                tests.append(f"{subject} IN ({self._values(feed.source, unused)})")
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
