"""One statement's place in DuckDB: its views, and the queries that it runs over them."""

import itertools
import re
from collections.abc import Mapping
from typing import Any

import duckdb
import pyarrow as pa

from mongosql.engine.duck import Duck
from mongosql.pushdown.facts import Folded
from mongosql.scan.control import Control
from mongosql.sqltext import quote

_serial = itertools.count()
_TIMES = re.compile(r"DATE|TIMESTAMP.*")


class Workspace:
    def __init__(self, duck: Duck, control: Control) -> None:
        self.cursor = duck.cursor()
        self._catalog = ""
        control.on_stop(self.cursor.interrupt)

    def define(
        self, name: tuple[str, ...], data: object, columns: str = "*", rows: int = 0
    ) -> None:
        """Make Arrow data a view. `rows` is how many a stream is thought to have."""
        source = f"__source_{next(_serial)}"
        self.cursor.register(source, data)
        query = f"SELECT {columns} FROM {source}"
        if rows > 1:
            # DuckDB takes a stream for one row, and would build its hash tables from it. This
            # product adds nothing, costs nothing, and is estimated at the size that we expect.
            self.cursor.register(f"{source}_none", _Nothing(data))
            many = f"(SELECT 1 AS __many FROM range({rows}))"
            query += f" UNION ALL SELECT {columns} FROM {source}_none, {many}"
        *schema, _ = map(quote, name)
        if schema and not self._catalog:
            # Temporary views cannot be put in a schema.
            self._catalog = f"__statement_{next(_serial)}"
            self.cursor.execute(f"ATTACH ':memory:' AS {self._catalog}; USE {self._catalog}")
        for depth in range(1, len(schema) + 1):
            self.cursor.execute(
                f"CREATE SCHEMA IF NOT EXISTS {self._catalog}.{'.'.join(schema[:depth])}"
            )
        place = f"VIEW {self._catalog}." if schema else "TEMP VIEW "
        self.cursor.execute(f"CREATE OR REPLACE {place}{'.'.join(map(quote, name))} AS {query}")

    def relation(self, sql: str, parameters: Mapping[str, Any]) -> duckdb.DuckDBPyRelation:
        """Bound, but not yet run."""
        names = set(re.findall(r"\$(\w+)", sql.lower())) if parameters else set()
        if names and re.search("['\"]|--|/\\*", sql):  # A dollar sign in quotes is no parameter.
            names = set(map(str.lower, self.cursor.extract_statements(sql)[-1].named_parameters))
        return self.cursor.sql(sql, params={k: v for k, v in parameters.items() if k in names})

    def values(self, sql: str, parameters: Mapping[str, Any]) -> Folded | None:
        """A query's one column, or None if DuckDB cannot compute it."""
        try:
            relation = self.relation(sql, parameters)
            type = str(relation.types[0])
            if not _TIMES.fullmatch(type):
                return Folded(type, [value for (value,) in relation.fetchall()])
            rows = relation.select("epoch_us(#1), #1 IS NULL").fetchall()
        except (duckdb.DataError, duckdb.ProgrammingError, duckdb.NotSupportedError):
            return None
        infinite = any(value is None and not is_null for value, is_null in rows)
        return None if infinite else Folded(type, [value for value, _ in rows])

    def close(self) -> None:
        if self._catalog:
            self.cursor.abort()
            self.cursor.execute(f"USE memory; DETACH {self._catalog}")
        self.cursor.close()


class _Nothing:
    """An empty stream with the columns of another."""

    def __init__(self, like: Any) -> None:
        self._schema = pa.schema(like)

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return pa.RecordBatchReader.from_batches(self._schema, []).__arrow_c_stream__()
