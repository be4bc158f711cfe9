"""Rows on their way to a target, and the text under which a key is stored in a link."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import duckdb
import pyarrow as pa
from duckdb.sqltypes import DuckDBPyType

from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.engine.duckdb.scope import ArrowStream
from mongosql.engine.duckdb.spill import stage
from mongosql.sql.text import quote

HELD_BYTES = 4 * 2**20  # More goes to a temporary file, since a commit may have many tables.
_PLAIN = {pa.int64(): "BIGINT", pa.string(): "VARCHAR"}
NESTED = ("list", "struct", "map", "array", "union")


@dataclass(frozen=True)
class Rows:
    """Arrow data with the columns c0, c1 and so on, and the SQL that makes named columns of it."""

    data: pa.Table | ArrowStream
    count: int
    columns: Mapping[str, str]

    @classmethod
    def of(cls, table: pa.Table, types: Mapping[str, DuckDBPyType | str]) -> "Rows":
        """`types` has the names and the types of the first columns."""
        columns = {name: f"c{number}::{type}" for number, (name, type) in enumerate(types.items())}
        return cls(table.rename_columns(_numbered(table.num_columns)), len(table), columns)

    @classmethod
    def staged(
        cls, batches: Iterator[pa.RecordBatch], layout: pa.Schema, duck: EmbeddedDuckDB
    ) -> "Rows":
        """Holds the batches, without any named columns yet."""
        names = _numbered(len(layout))
        count = 0

        def renamed() -> Iterator[pa.RecordBatch]:
            nonlocal count
            for batch in batches:
                count += len(batch)
                yield batch.rename_columns(names)

        fields = (field.with_name(name) for field, name in zip(layout, names, strict=True))
        data = stage(renamed(), pa.schema(fields), duck, 8 * HELD_BYTES)
        return cls(data, count, {})

    @property
    def may_have_null(self) -> bool:
        """False only if the named columns are casts of data that is known to have no NULL."""
        sources = [sql.partition("::")[0] for sql in self.columns.values()]
        if not (isinstance(self.data, pa.Table) and set(sources) <= set(self.data.column_names)):
            return True
        return any(self.data[name].null_count for name in sources)

    def as_plain_values(self) -> list[tuple[object, ...]] | None:
        """The rows without DuckDB's help, if they are integers and texts that need no cast."""
        columns = []
        for sql in self.columns.values():
            name, *casts = sql.split("::")
            if not (isinstance(self.data, pa.Table) and name in self.data.column_names):
                return None
            if set(casts) != {_PLAIN.get(self.data[name].type)}:
                return None
            columns.append(self.data[name].to_pylist())
        return list(zip(*columns, strict=True))

    def select(self, names: Iterable[str]) -> "Rows":
        return replace(self, columns={name: self.columns[name] for name in names})

    def query(self, cursor: duckdb.DuckDBPyConnection, name: str = "__rows") -> str:
        """Registers the data under a name, and returns the SELECT that gives the rows."""
        cursor.register(name, self.data)
        columns = ", ".join(f"{sql} AS {quote(column)}" for column, sql in self.columns.items())
        return f"SELECT {columns} FROM {name}"

    def batches(self, duck: EmbeddedDuckDB, size: int) -> Iterator[pa.RecordBatch]:
        if self.count:
            with duck.cursor() as cursor:
                yield from cursor.sql(self.query(cursor)).to_arrow_reader(size)


def _numbered(count: int) -> list[str]:
    return [f"c{number}" for number in range(count)]


def key_as_text(rows: Rows, key: Mapping[str, DuckDBPyType]) -> str:
    """SQL on the rows' data. Equal keys have the same text. Several columns are a JSON array."""
    parts = []
    for name, type in key.items():
        value = rows.columns[name]
        if type.id in NESTED:
            value = f"to_json({value})"
        elif type.id in ("float", "double"):
            value = f"({value} + 0)"  # A negative zero becomes positive.
        elif type.id == "interval":
            value = f"normalized_interval({value})"
        parts.append(f"{value}::VARCHAR")
    return parts[0] if len(parts) == 1 else f"to_json([{', '.join(parts)}])::VARCHAR"


def keys_from_text(texts: pa.Array, key: Mapping[str, DuckDBPyType]) -> Rows:
    columns = {}
    for number, (name, type) in enumerate(key.items()):
        text = "c0" if len(key) == 1 else f"(c0->>{number})"
        columns[name] = f"{text}{'::JSON' if type.id in NESTED else ''}::{type}"
    return Rows(pa.table({"c0": texts}), len(texts), columns)
