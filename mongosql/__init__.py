"""Full SQL on MongoDB through a DB-API 2.0 driver."""

from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from mongosql.dbapi.asynchronous.connection import AsyncConnection
    from mongosql.dbapi.asynchronous.cursor import AsyncCursor
else:

    def __getattr__(name: str) -> object:
        """Imports the classes for asyncio at their first use."""
        if name not in ("AsyncConnection", "AsyncCursor"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from mongosql.dbapi.asynchronous import connection

        return getattr(connection, name)


__version__ = "0.2.0"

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
    "AsyncConnection",
    "AsyncCursor",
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
    "__version__",
    "apilevel",
    "connect",
    "paramstyle",
    "threadsafety",
]
