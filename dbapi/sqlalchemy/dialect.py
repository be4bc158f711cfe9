"""The SQLAlchemy dialect, for `mongosql://` and `mongosql+srv://` on SQLAlchemy 1.4 and 2."""

import contextlib
import importlib
from dataclasses import fields
from decimal import Decimal
from typing import Any, ClassVar
from urllib.parse import quote, urlencode

from pymongo.errors import ConnectionFailure
from sqlalchemy import exc, types
from sqlalchemy.engine import URL, CursorResult, default
from sqlalchemy.sql import compiler

import mongosql
from mongosql.dbapi.sqlalchemy import column_types, compilers
from mongosql.dbapi.sqlalchemy.large_results import FEWEST_ROWS, LargeResult
from mongosql.dbapi.sqlalchemy.reflection import Reflection, driver_session
from mongosql.engine.interface import translated
from mongosql.options import Options
from mongosql.scan.client.retry import retried
from mongosql.writes.untyped import UntypedParameter

with contextlib.suppress(ImportError):  # Alembic knows a dialect once its class has been defined.
    importlib.import_module("mongosql.dbapi.sqlalchemy.migrations")

_LEVELS = ("READ COMMITTED", "SNAPSHOT", "AUTOCOMMIT")
_NO_TEXT = (dict, list, tuple, bytes, bytearray, Decimal)


class ExecutionContext(default.DefaultExecutionContext):
    """Hooks into each execution, for large results and for the values that pandas inserts."""

    def _setup_result_proxy(self) -> Any:
        rows = self.cursor.rowcount  # It is -1 for a result that streams, and may have no end.
        result = super()._setup_result_proxy()  # type: ignore[no-untyped-call]
        if rows >= FEWEST_ROWS and type(result) is CursorResult:
            result.__class__ = LargeResult
        return result

    def pre_exec(self) -> None:
        """Marks the dicts, lists and other values of an INSERT that pandas has bound as TEXT."""
        compiled: Any = self.compiled
        if not self.isinsert or getattr(compiled, "_insertmanyvalues", None):
            return
        if compiled.literal_execute_params or compiled.post_compile_params:
            return  # The parameters are no longer at the positions of their binds.
        binds = (compiled.binds[name] for name in compiled.positiontup or ())
        texts = [at for at, bind in enumerate(binds) if type(bind.type) is types.Text]
        if texts:
            self.parameters = [_marked(values, texts) for values in self.parameters]


def _marked(values: Any, positions: list[int]) -> Any:
    for at in positions:
        is_array = getattr(values[at], "ndim", 0) > 0  # One of NumPy's.
        if is_array or isinstance(values[at], _NO_TEXT):
            values = (*values[:at], UntypedParameter(values[at]), *values[at + 1 :])
    return values


class Dialect(Reflection, default.DefaultDialect):
    """The SQLAlchemy dialect for `mongosql://` URLs, which list their hosts."""

    name = "mongosql"
    driver = "pymongo"
    scheme = "mongodb"
    default_paramstyle = "qmark"
    supports_statement_cache = True

    execution_ctx_cls = ExecutionContext
    statement_compiler = compilers.StatementCompiler
    ddl_compiler = compilers.DDLCompiler
    type_compiler = type_compiler_cls = column_types.TypeCompiler
    preparer = compilers.Preparer  # type: ignore[assignment]
    colspecs: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        types.JSON: column_types.JSON,
        types.JSON.JSONIndexType: column_types.JSONIndex,
        types.JSON.JSONPathType: column_types.JSONPath,
        types.Interval: column_types.Interval,
        types.Numeric: column_types.Numeric,
        types.Float: column_types.Float,
    }

    supports_alter = False
    supports_default_values = supports_default_metavalue = True
    supports_empty_insert = False
    supports_identity_columns = True
    supports_multivalues_insert = True
    supports_native_boolean = supports_native_decimal = supports_native_uuid = True
    returns_native_bytes = True
    div_is_floordiv = False

    implicit_returning = True  # SQLAlchemy 1.4
    insert_returning = update_returning = delete_returning = True
    use_insertmanyvalues = True
    if hasattr(compiler, "InsertmanyvaluesSentinelOpts"):  # Identities follow the order of VALUES.
        insertmanyvalues_implicit_sentinel = compiler.InsertmanyvaluesSentinelOpts.ANY_AUTOINCREMENT
    else:
        full_returning = True

    def __init__(
        self,
        json_serializer: Any = None,
        json_deserializer: Any = None,
        isolation_level: Any = None,
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self._level = isolation_level and isolation_level.replace("_", " ").upper()
        self._on_connect_isolation_level = self._level
        self._json_serializer = json_serializer
        self._json_deserializer = json_deserializer

    @classmethod
    def import_dbapi(cls) -> Any:
        return mongosql

    dbapi = import_dbapi  # type: ignore[assignment]  # Its name in SQLAlchemy 1.4.

    @classmethod
    def get_async_dialect_cls(cls, url: URL) -> type["Dialect"]:
        """SQLAlchemy 2 asks for it in `create_async_engine`."""
        from mongosql.dbapi.sqlalchemy.async_dialect import AsyncDialect, AsyncSrvDialect

        return AsyncSrvDialect if cls.scheme == SrvDialect.scheme else AsyncDialect

    def create_connect_args(self, url: URL) -> tuple[list[Any], dict[str, Any]]:
        """SQLAlchemy's URLs have one port, so further hosts come as `host=` or in brackets."""
        query = dict(url.normalized_query)
        host = url.host or ""
        host = f"[{host}]" if host.count(":") > 1 and "," not in host else host
        hosts = [f"{host}:{url.port}" if url.port else host, *query.pop("host", ())]
        if "namespaces" in query:  # Each one counts, since it may leave collections out.
            query["namespaces"] = (",".join(query["namespaces"]),)
        ours = {f.name: query.pop(f.name)[-1] for f in fields(Options) if f.name in query}
        login = ":".join(quote(part, safe="") for part in (url.username, url.password) if part)
        address = ",".join(filter(None, hosts)) or "localhost"
        if login:
            address = f"{login}@{address}"
        options = urlencode(query, doseq=True, quote_via=quote, safe=":,")
        return [
            f"{self.scheme}://{address}/{quote(url.database or '')}?{options}".rstrip("?")
        ], ours

    def _get_server_version_info(self, connection: Any) -> tuple[int, ...]:
        with translated():
            client = driver_session(connection.connection).catalog.names.servers[""].client
            info = retried(
                lambda: client.admin.command("buildInfo", read_preference=client.read_preference)
            )
        return tuple(info["versionArray"][:3])

    def do_ping(self, dbapi_connection: Any) -> bool:
        """SELECT 1 would never leave this process."""
        session = driver_session(dbapi_connection)
        try:
            session.check_open()
            with translated():
                session.catalog.names.servers[""].ping()
        except mongosql.Error as error:
            if self.is_disconnect(error, dbapi_connection, None):
                return False
            raise
        return True

    def is_disconnect(self, e: Exception, connection: Any, cursor: Any) -> bool:
        closed = isinstance(e, mongosql.InterfaceError) and "connection is closed" in str(e)
        return closed or isinstance(e.__cause__, ConnectionFailure)

    def do_close(self, dbapi_connection: Any) -> None:
        if not dbapi_connection.closed:
            dbapi_connection.close()

    def get_isolation_level_values(self, dbapi_conn: Any) -> Any:
        return _LEVELS

    def get_isolation_level(self, dbapi_connection: Any) -> Any:
        transaction = driver_session(dbapi_connection).catalog.transaction
        if transaction.autocommit:
            return "AUTOCOMMIT"
        return "SNAPSHOT" if transaction.isolated else "READ COMMITTED"

    def detect_autocommit_setting(self, dbapi_conn: Any) -> bool:
        return bool(dbapi_conn.autocommit)

    def set_isolation_level(self, dbapi_connection: Any, level: str) -> None:
        session = driver_session(dbapi_connection)
        session.autocommit = level == "AUTOCOMMIT"
        session.catalog.transaction.isolated = level == "SNAPSHOT"

    def on_connect(self) -> Any:
        def set_level(connection: Any) -> None:
            if self._level not in _LEVELS:
                connection.close()
                raise exc.ArgumentError(
                    f"Invalid value {self._level!r} for isolation_level. Valid isolation levels"
                    f" for {self.name!r} are {', '.join(_LEVELS)}"
                )
            self.set_isolation_level(connection, self._level)

        return self._level and set_level


class SrvDialect(Dialect):
    """The dialect for `mongosql+srv://` URLs, which find their hosts in DNS."""

    driver = "srv"
    scheme = "mongodb+srv"
    # SQLAlchemy looks for these in the class itself.
    supports_statement_cache = True
    import_dbapi = vars(Dialect)["import_dbapi"]
