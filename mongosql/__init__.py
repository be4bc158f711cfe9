"""Full SQL on MongoDB through a DB-API 2.0 driver."""

from mongosql.dbapi.connection import Connection, connect
from mongosql.dbapi.cursor import Cursor
from mongosql.dbapi.map_store.store import MapStore
from mongosql.dbapi.types import (
    BINARY,
    DATETIME,
    NUMBER,
    ROWID,
    STRING,
    Binary,
    Date,
    DateFromTicks,
    Time,
    TimeFromTicks,
    Timestamp,
    TimestampFromTicks,
)
from mongosql.errors import (
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Warning,
)
from mongosql.options import LeaseTable

apilevel = "2.0"
threadsafety = 1
paramstyle = "qmark"


def load_ipython_extension(shell: object) -> None:
    """For `%load_ext mongosql`."""
    from mongosql.dbapi.notebook.magic import register

    register(shell)


__all__ = [
    "BINARY",
    "DATETIME",
    "NUMBER",
    "ROWID",
    "STRING",
    "Binary",
    "Connection",
    "Cursor",
    "DataError",
    "DatabaseError",
    "Date",
    "DateFromTicks",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "LeaseTable",
    "MapStore",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "Time",
    "TimeFromTicks",
    "Timestamp",
    "TimestampFromTicks",
    "Warning",
    "apilevel",
    "connect",
    "paramstyle",
    "threadsafety",
]
