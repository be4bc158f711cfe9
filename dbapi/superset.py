"""The engine spec that Apache Superset finds by its entry point."""

import re
import time
from datetime import datetime
from typing import Any, ClassVar

import sqlalchemy
from sqlalchemy import types
from sqlglot import Dialects
from superset import db
from superset.common.db_query_status import QueryStatus
from superset.constants import TimeGrain
from superset.db_engine_specs.base import BaseEngineSpec
from superset.errors import SupersetErrorType as ErrorType
from superset.sql.parse import SQLGLOT_DIALECTS
from superset.utils.core import GenericDataType

from mongosql.dbapi.connection import session_of
from mongosql.errors import OperationalError

# Superset parses each statement, and writes it again with its row limit.
SQLGLOT_DIALECTS.setdefault("mongosql", Dialects.DUCKDB)

LOOK_EVERY = 1  # seconds between looks at whether the user has pressed Stop

_SUNDAY = "date_trunc('week', {col} + INTERVAL 1 DAY) - INTERVAL 1 DAY"
_TRUNCATED = ("SECOND", "MINUTE", "HOUR", "DAY", "WEEK", "MONTH", "QUARTER", "YEAR")
_BUCKETS = {
    TimeGrain.FIVE_SECONDS: "5 SECONDS",
    TimeGrain.THIRTY_SECONDS: "30 SECONDS",
    TimeGrain.FIVE_MINUTES: "5 MINUTES",
    TimeGrain.TEN_MINUTES: "10 MINUTES",
    TimeGrain.FIFTEEN_MINUTES: "15 MINUTES",
    TimeGrain.THIRTY_MINUTES: "30 MINUTES",
    TimeGrain.SIX_HOURS: "6 HOURS",
}
# The driver's own sentence stays the message.
_ERRORS = {
    "There is no column": ErrorType.COLUMN_DOES_NOT_EXIST_ERROR,
    "There is no table": ErrorType.TABLE_DOES_NOT_EXIST_ERROR,
    "Syntax error": ErrorType.SYNTAX_ERROR,
    "Cannot reach MongoDB": ErrorType.CONNECTION_HOST_DOWN_ERROR,
    "MongoDB refused the login": ErrorType.CONNECTION_ACCESS_DENIED_ERROR,
    "MongoDB refused access": ErrorType.CONNECTION_DATABASE_PERMISSIONS_ERROR,
}


class EngineSpec(BaseEngineSpec):  # type: ignore[misc]
    """Tells Apache Superset how to connect through mongosql, and which SQL to write."""

    engine = "mongosql"
    engine_name = "MongoDB (mongosql)"
    default_driver = "pymongo"
    drivers: ClassVar = {"pymongo": "A list of hosts", "srv": "A DNS seed list"}
    sqlalchemy_uri_placeholder = "mongosql://user:password@host:27017/database"
    # They would open the files of Superset's machine to whoever may add a database.
    disallow_uri_query_params: ClassVar = {
        name: {"external_access", "mappings"} for name in drivers
    }

    _time_grain_expressions: ClassVar = {
        None: "{col}",
        **{TimeGrain[unit]: f"date_trunc('{unit.lower()}', {{col}})" for unit in _TRUNCATED},
        **{grain: f"time_bucket(INTERVAL {width}, {{col}})" for grain, width in _BUCKETS.items()},
        TimeGrain.WEEK_STARTING_MONDAY: "date_trunc('week', {col})",
        TimeGrain.WEEK_ENDING_SUNDAY: "date_trunc('week', {col}) + INTERVAL 6 DAYS",
        TimeGrain.WEEK_STARTING_SUNDAY: _SUNDAY,
        TimeGrain.WEEK_ENDING_SATURDAY: f"{_SUNDAY} + INTERVAL 6 DAYS",
    }
    # Before Superset's own, which would take a BIGINT[] for a number.
    column_type_mappings = tuple(
        (re.compile(pattern, re.IGNORECASE | re.DOTALL), type, generic)
        for pattern, type, generic in [
            (
                r".*\]$|STRUCT|MAP|JSON|UUID|BLOB|ENUM|INTERVAL",
                types.String(),
                GenericDataType.STRING,
            ),
            (
                r"U?(TINY|HUGE)INT|USMALLINT|UINTEGER|UBIGINT",
                types.BigInteger(),
                GenericDataType.NUMERIC,
            ),
            (r"DOUBLE", types.Float(), GenericDataType.NUMERIC),
        ]
    )
    custom_errors: ClassVar[dict[Any, Any]] = {
        re.compile(start): ("", type, {}) for start, type in _ERRORS.items()
    }

    @classmethod
    def epoch_to_dttm(cls) -> str:
        return "to_timestamp({col})::TIMESTAMP"

    @classmethod
    def convert_dttm(cls, target_type: str, dttm: datetime, db_extra: Any = None) -> str | None:
        type = cls.get_sqla_column_type(target_type)
        if isinstance(type, types.Date):
            return f"DATE '{dttm.date()}'"
        return f"TIMESTAMP '{dttm}'" if isinstance(type, types.DateTime) else None

    @classmethod
    def _extract_error_message(cls, ex: Exception) -> str:
        """Without SQLAlchemy's wrapping."""
        return str(getattr(ex, "orig", None) or ex)

    @staticmethod
    def get_extra_params(database: Any, source: Any = None) -> dict[str, Any]:
        """Superset does not take DROP MAPPING for a change, so the driver has to refuse it."""
        extra: dict[str, Any] = BaseEngineSpec.get_extra_params(database, source)
        if not (database.allow_dml or database.allow_ctas or database.allow_file_upload):
            extra.setdefault("engine_params", {}).setdefault("connect_args", {})["read_only"] = True
        return extra

    @classmethod
    def has_implicit_cancel(cls) -> bool:
        """The query runs in a process of Superset's, which only its own database can reach."""
        return True

    @classmethod
    def execute_with_cursor(cls, cursor: Any, sql: str, query: Any) -> None:
        table, looked = query.__table__, time.monotonic()
        status = sqlalchemy.select(table.c.status).where(table.c.id == query.id)

        def watch(progress: object) -> None:
            nonlocal looked
            if time.monotonic() - looked > LOOK_EVERY:
                looked = time.monotonic()
                with db.engine.connect() as metadata:
                    if metadata.execute(status).scalar() == QueryStatus.STOPPED:
                        raise OperationalError("The query was stopped.")

        session_of(cursor.connection).watcher = watch  # It stays while the rows are fetched.
        super().execute_with_cursor(cursor, sql, query)
