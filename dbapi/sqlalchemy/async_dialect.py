"""The dialect behind `create_async_engine`. It is the ordinary one, on an `AsyncConnection`."""

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from sqlalchemy.engine import URL, Connection
from sqlalchemy.pool import AsyncAdaptedQueuePool, Pool

import mongosql
from mongosql.dbapi.sqlalchemy import async_adapter
from mongosql.dbapi.sqlalchemy.dialect import Dialect, ExecutionContext, SrvDialect
from mongosql.dbapi.sqlalchemy.reflection import Reflection

_DBAPI = SimpleNamespace(**{name: getattr(mongosql, name) for name in mongosql.__all__})
_DBAPI.connect = async_adapter.connect


def _on_connections_thread(method: Callable[..., Any]) -> Any:
    """For a method that asks MongoDB without a cursor, and so would block the event loop."""

    @functools.wraps(method)
    def awaiting(self: Any, connection: Any, *arguments: Any, **named: Any) -> Any:
        pooled = connection.connection if isinstance(connection, Connection) else connection
        adapter: Any = getattr(pooled, "dbapi_connection", pooled)
        if adapter.closed:  # The method knows what to say, and has nothing to wait for.
            return method(self, connection, *arguments, **named)
        return adapter.run(lambda _: method(self, connection, *arguments, **named))

    return awaiting


class AsyncExecutionContext(ExecutionContext):
    """Gives `stream()` a cursor that fetches as it is read."""

    def create_server_side_cursor(self) -> Any:
        return self._dbapi_connection.cursor(server_side=True)


class AsyncDialect(Dialect):
    """The dialect for `mongosql+asyncio://`, and in SQLAlchemy 2 for an async `mongosql://`."""

    driver = "asyncio"
    is_async = True
    has_terminate = True
    supports_server_side_cursors = True
    supports_statement_cache = True
    execution_ctx_cls = AsyncExecutionContext

    do_ping = _on_connections_thread(Dialect.do_ping)
    _get_server_version_info = _on_connections_thread(Dialect._get_server_version_info)  # noqa: SLF001

    @classmethod
    def import_dbapi(cls) -> Any:
        return _DBAPI

    dbapi = import_dbapi  # Its name in SQLAlchemy 1.4.

    @classmethod
    def get_pool_class(cls, url: URL) -> type[Pool]:
        return AsyncAdaptedQueuePool

    def get_driver_connection(self, connection: Any) -> Any:
        return connection.driver_connection


for _name in vars(Reflection):
    if _name.startswith(("get_", "has_")):
        setattr(AsyncDialect, _name, _on_connections_thread(getattr(Dialect, _name)))


class AsyncSrvDialect(AsyncDialect):
    """The dialect for `mongosql+srv_asyncio://`, and for an async `mongosql+srv://`."""

    driver = "srv_asyncio"
    scheme = SrvDialect.scheme
    # SQLAlchemy looks for these in the class itself.
    supports_statement_cache = True
    import_dbapi = vars(AsyncDialect)["import_dbapi"]
