"""Syncs into PostgreSQL: with COPY, with ALTER for new types, and without NUL characters."""

import contextlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa
from sqlalchemy.engine import Connection

from mongosql import errors
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.sql.text import literal, quote
from mongosql.sync.rows import Rows
from mongosql.sync.targets.postgresql_views import drop_views, restore_views, run
from mongosql.sync.targets.sql_database import SQLTarget
from mongosql.sync.targets.sql_types import column_type
from mongosql.sync.targets.target import ROWS_AT_ONCE, TableChange, Types

_CSV = pyarrow.csv.WriteOptions(include_header=False)
_NUL_IN_LINKS = "\ufdd0"  # Unicode keeps this code point for a program's own use.
_COLUMN_TYPES = """
    SELECT attname::text, atttypid::regtype::text FROM pg_attribute
    WHERE attrelid = CAST(:table AS regclass) AND attnum > 0 AND NOT attisdropped
"""
_PRIMARY_KEY = """
    SELECT conname::text FROM pg_constraint
    WHERE conrelid = CAST(:table AS regclass) AND contype = 'p'
"""


class PostgreSQLTarget(SQLTarget):
    """A schema of a PostgreSQL database."""

    _compares_text_exactly = True

    def __init__(
        self, url: sa.engine.URL, schema: str | None, duck: EmbeddedDuckDB, replace_nul: str | None
    ) -> None:
        super().__init__(url, schema, duck)
        self._replace_nul = replace_nul

    def can_alter(self, old: Types, new: Types) -> bool:
        """The JSON of the stored rows would lack a new member."""
        return not any(
            type != new[name] and column_type(new[name]).is_json for name, type in old.items()
        )

    def _retype(
        self,
        connection: Connection,
        table: sa.Table,
        columns: "Sequence[sa.Column[Any]]",
        at_end: contextlib.ExitStack,
    ) -> None:
        views = drop_views(connection, _name(table), [column.name for column in columns])
        changes = []
        for column in columns:
            name = quote(column.name)
            type = column.type.compile(self._engine.dialect)
            changes.append(f"ALTER {name} TYPE {type} USING {name}::text::{type}")
        run(connection, f"ALTER TABLE {_name(table)} {', '.join(changes)}")
        # A materialized view must see the new rows of all tables.
        at_end.push(lambda failure, *_: None if failure else restore_views(connection, views))

    def _allow_null_keys(self, connection: Connection, table: sa.Table) -> None:
        """A unique constraint takes the place of the primary key."""
        key = [quote(column.name) for column in table.info["key"]]
        for name in (
            connection.execute(sa.text(_PRIMARY_KEY), {"table": _name(table)}).scalars().all()
        ):
            run(connection, f"ALTER TABLE {_name(table)} DROP CONSTRAINT {quote(name)}")
            nullable = "".join(f"ALTER {column} DROP NOT NULL, " for column in key)
            run(connection, f"ALTER TABLE {_name(table)} {nullable} ADD UNIQUE ({', '.join(key)})")

    def recall(self, table: str, part: int, column: str, values: pa.Array) -> pa.Table:
        stored = pc.replace_substring(values, "\0", _NUL_IN_LINKS)
        links = super().recall(table, part, column, stored)
        return links.set_column(
            2, "value", pc.replace_substring(links["value"], _NUL_IN_LINKS, "\0")
        )

    def _casts(self, rows: Rows, types: Types) -> Rows:
        rows = super()._casts(rows, types)
        if self._replace_nul is None:
            return rows
        columns = dict(rows.columns)
        for name, sql in rows.columns.items():
            if column_type(types[name]).is_json:
                # Escaped backslashes are set aside, since one may come before the letters u0000.
                escaped = literal(json.dumps(self._replace_nul)[1:-1])
                sql = rf"replace(replace({sql}, '\\', chr(1)), '\u0000', {escaped})"
                columns[name] = rf"replace({sql}, chr(1), '\\')"
            elif types[name].id == "varchar":
                columns[name] = f"replace({sql}, chr(0), {literal(self._replace_nul)})"
        return replace(rows, columns=columns)

    def _insert(
        self,
        connection: Connection,
        table: sa.Table,
        rows: Rows,
        types: Types,
        change: TableChange | None,
    ) -> None:
        if not change:
            value = f"replace({rows.columns['value']}, chr(0), {literal(_NUL_IN_LINKS)})"
            rows = replace(rows, columns={**rows.columns, "value": value})
        casts = self._casts(rows, types).columns
        texts = {name: _as_text(casts[name], type.id) for name, type in types.items()}
        has_copy = self._engine.dialect.driver == "psycopg"
        for batch in replace(rows, columns=texts).batches(self._duck, ROWS_AT_ONCE):
            if change:
                _refuse_nul(connection, table, batch, change)
            if has_copy:
                self._copy(connection, table, batch)
        if not has_copy:
            super()._insert(connection, table, rows, types, change)

    def _copy(self, connection: Connection, table: sa.Table, batch: pa.RecordBatch) -> None:
        columns = ", ".join(quote(column.name) for column in table.columns)
        sql = f"COPY {_name(table)} ({columns}) FROM STDIN (FORMAT csv, ENCODING 'UTF8')"
        csv = pa.BufferOutputStream()
        driver = self._engine.dialect.dbapi
        pyarrow.csv.write_csv(batch, csv, _CSV)
        assert driver
        raw: Any = connection.connection
        try:
            with raw.cursor() as cursor, cursor.copy(sql) as copy:
                copy.write(memoryview(csv.getvalue()))
        except driver.Error as error:
            raise sa.exc.DBAPIError.instance(None, None, error, driver.Error) from None


def _name(table: sa.Table) -> str:
    return ".".join(map(quote, filter(None, [table.schema, table.name])))


def _as_text(sql: str, type_id: str) -> str:
    """SQL for a value as PostgreSQL reads it."""
    if type_id == "blob":
        return rf"'\x' || hex({sql})"
    if type_id.startswith(("date", "timestamp")):
        return rf"regexp_replace(({sql})::VARCHAR, ' \(BC\)(.*)', '\1 BC')"
    return f"({sql})::DOUBLE::VARCHAR" if type_id == "float" else f"({sql})::VARCHAR"


def _refuse_nul(
    connection: Connection, table: sa.Table, batch: pa.RecordBatch, change: TableChange
) -> None:
    """Raises for the first NUL character. Only a column of the type json can hold one."""
    for column, (name, type) in zip(table.columns, change.bound.types.items(), strict=True):
        is_json = column_type(type).is_json
        if not (is_json or type.id == "varchar"):
            continue
        suspects = batch.filter(pc.match_substring(batch[name], r"\u0000" if is_json else "\0"))
        if len(suspects) and is_json and _type_of(connection, table, column.name) == "json":
            continue
        for row in suspects.to_pylist():
            for path in _paths_of_nul(json.loads(row[name]) if is_json else row[name], name):
                key = ["_id"] if "_id" in row else change.bound.key
                document = " and ".join(f"{each} {row[each]!r}" for each in key)
                raise errors.DataError(
                    f'In "{change.name}", the field "{path}" of the document with {document} has a'
                    " NUL character, which PostgreSQL cannot store. Mend the document, or give"
                    " --replace-nul (replace_nul=) the text to store in its place."
                )


def _type_of(connection: Connection, table: sa.Table, column: str) -> str:
    found = connection.execute(sa.text(_COLUMN_TYPES), {"table": _name(table)})
    return str(next(type for name, type in found if name == column))


def _paths_of_nul(value: object, path: str) -> Iterator[str]:
    if isinstance(value, dict):
        for key, member in value.items():
            yield from _paths_of_nul(member, f"{path}.{key}")
    elif isinstance(value, list):
        for at, element in enumerate(value):
            yield from _paths_of_nul(element, f"{path}.{at}")
    elif isinstance(value, str) and "\0" in value:
        yield path
