"""Syncs into a SQLite file."""

import contextlib
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import sqlalchemy as sa
from sqlalchemy.engine import Connection

from mongosql import errors
from mongosql.engine.duckdb.database import EmbeddedDuckDB
from mongosql.schema import INT64
from mongosql.sync.rows import Rows
from mongosql.sync.targets.sql_database import SQLTarget
from mongosql.sync.targets.target import Types

BUSY_TIMEOUT = 60  # seconds for which SQLite waits for its readers
_MAY_ROUND = ("decimal", "double", "float", "hugeint", "ubigint")


class SQLiteTarget(SQLTarget):
    """A SQLite database, which cannot change a column's type or keep every number."""

    has_schemas = False
    _has_null_in_primary_keys = True
    _compares_text_exactly = True

    def __init__(self, url: sa.engine.URL, duck: EmbeddedDuckDB) -> None:
        super().__init__(url, None, duck, timeout=BUSY_TIMEOUT)

    def _retype(
        self,
        connection: Connection,
        table: sa.Table,
        columns: "Sequence[sa.Column[Any]]",
        at_end: contextlib.ExitStack,
    ) -> None:
        listing = (
            "SELECT sql FROM sqlite_master WHERE tbl_name = ? AND type != 'table' AND sql > ''"
        )
        indexes_and_triggers = connection.exec_driver_sql(listing, (table.name,)).fetchall()
        table.drop(connection)
        table.create(connection)
        for (sql,) in indexes_and_triggers:
            connection.exec_driver_sql(sql)

    def _values(self, rows: Rows, types: Types, where: str = "true") -> Iterator[list[Any]]:
        risky = [(at, name) for at, name in enumerate(rows.columns) if types[name].id in _MAY_ROUND]
        for chunk in super()._values(rows, types, where):
            for at, name in risky:
                for number in (row[at] for row in chunk if not _is_kept(row[at])):
                    raise errors.DataError(
                        f'SQLite cannot keep the number {number}; cast "{name}" to VARCHAR.'
                    )
            yield chunk


def _is_kept(number: float | Decimal | None) -> bool:
    """Whether SQLite stores the number exactly. It rounds decimals and turns NaN into NULL."""
    if isinstance(number, Decimal):
        return Decimal(repr(float(number))) == number
    return INT64[0] <= number <= INT64[1] if isinstance(number, int) else number == number
