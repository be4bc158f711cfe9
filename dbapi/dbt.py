"""A plugin for dbt-duckdb, which reads sources from MongoDB and writes models back."""

import contextlib
import mmap
import os
import re
import tempfile
import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import duckdb
import pyarrow as pa
from dbt.adapters.duckdb.plugins import BasePlugin
from dbt.adapters.events.logging import AdapterLogger

from mongosql.dbapi.connection import Connection, connect
from mongosql.dbapi.dbt_store import ModelOutput, store
from mongosql.errors import ProgrammingError
from mongosql.sql.text import literal, quote

_URI_VARIABLE = "MONGOSQL_URI"
_SECRET_PREFIX = "DBT_ENV_SECRET"  # dbt masks the values of these variables in all its output.
_URI_PASSWORDS = re.compile(r"://[^/:@]*:([^/]+)@|[?&;]\w*password=([^&;]+)", re.IGNORECASE)
_LOAD = re.compile(r"CREATE OR REPLACE \w+ \S+ AS SELECT \* FROM \S+_df")
_BATCH_ROWS = 122_880  # A row group of DuckDB.


class Plugin(BasePlugin):  # type: ignore[misc]
    """Its configuration is `uri` and the other arguments of `connect`.

    dbt calls it from several threads, so each call opens a connection of its own.
    """

    def initialize(self, plugin_config: Mapping[str, Any]) -> None:
        # dbt mixes the profile's settings for DuckDB into the plugin's configuration.
        self._settings = getattr(self.creds, "settings", None) or {}
        self._options = {k: v for k, v in plugin_config.items() if self._settings.get(k) != v}
        self._load_lock = threading.Lock()
        if _has_unmasked_password(self._options):
            AdapterLogger("mongosql").warning(
                "`dbt debug` prints the password in this profile. Take it from a variable whose"
                f" name starts with {_SECRET_PREFIX}_, or put the URI in {_URI_VARIABLE}."
            )

    def configure_connection(self, conn: duckdb.DuckDBPyConnection) -> None:
        self._duck = conn

    def modify_cursor(self, cursor: Any) -> "_SerialLoadCursor":
        return _SerialLoadCursor(cursor, self._load_lock)

    def load(self, source_config: Any) -> pa.Table:
        query, parameters = source_config.get("query"), source_config.get("params")
        if query and "collection" in source_config:
            raise ProgrammingError(
                f'The source "{source_config.name}" has a query and a collection; give only one.'
            )
        table = quote(source_config.get("collection", source_config.identifier))
        with self._connect(source_config.get("database"), read_only=True) as con:
            cursor = con.execute(query or f"FROM {table}", parameters)
            return _spooled(cursor.fetch_record_batch(_BATCH_ROWS), cursor.description or [])

    def store(self, target_config: Any) -> None:
        """Read the model from dbt's database, which knows its files, their format and its types."""
        config = target_config.config
        meta = config.get("meta") or {}

        def setting(name: str) -> Any:
            return meta[name] if name in meta else config.get(name)

        with self._duck.cursor() as duck, self._connect(meta.get("database")) as con:
            for name, value in self._settings.items():  # As dbt does for each of its cursors.
                duck.execute(f"SET {name} = {literal(str(value))}")
            model = duck.sql(f"FROM {target_config.relation}")
            con.register("__model", model.to_arrow_table())
            output = ModelOutput(
                setting("collection") or target_config.relation.identifier,
                f"SELECT {_casts(model.description)} FROM __model",
                _names(setting("unique_key")),
                _names(setting("object_ids")),
            )
            store(con, output)

    def _connect(self, database: str | None, **fixed: Any) -> Connection:
        options = self._options | fixed
        if database:
            options["database"] = database
        if not (uri := options.pop("uri", None) or os.environ.get(_URI_VARIABLE)):
            raise ProgrammingError(
                f'The plugin "{self.name}" needs a uri in its config, or the variable'
                f" {_URI_VARIABLE}."
            )
        return connect(uri, **options)


class _SerialLoadCursor:
    """A DuckDB cursor that creates one source's table at a time.

    dbt loads a source for each node that names it, and DuckDB fails one of two threads that
    replace the same table.
    """

    def __init__(self, cursor: Any, lock: threading.Lock) -> None:
        self._cursor = cursor
        self._lock = lock

    def execute(self, sql: str, *parameters: Any, **options: Any) -> Any:
        with self._lock if _LOAD.fullmatch(str(sql)) else contextlib.nullcontext():
            return self._cursor.execute(sql, *parameters, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cursor, name)


def _has_unmasked_password(options: Mapping[str, Any]) -> bool:
    passwords = [*map("".join, _URI_PASSWORDS.findall(str(options.get("uri"))))]
    passwords += [str(value) for name, value in options.items() if "password" in name.lower()]
    secrets = [value for name, value in os.environ.items() if name.startswith(_SECRET_PREFIX)]
    return not all(any(password in secret for secret in secrets) for password in passwords)


def _names(setting: str | Iterable[str] | None) -> list[str]:
    return [setting] if isinstance(setting, str) else list(setting or ())


def _casts(description: Sequence[Sequence[Any]]) -> str:
    """A select list that restores the types that Arrow has replaced, such as JSON and UUID."""
    return ", ".join(
        f"CAST(#{number} AS {column[1]}) AS {quote(column[0])}"
        for number, column in enumerate(description, 1)
    )


def _spooled(batches: pa.RecordBatchReader, description: Sequence[Sequence[Any]]) -> pa.Table:
    """The rows in a memory-mapped temporary file.

    dbt scans a source again for a view or a retry, and would find a stream empty.
    """
    with duckdb.connect(config={"arrow_lossless_conversion": True}) as duck:
        casts = _casts(description)

        def typed(rows: pa.RecordBatch | pa.Table) -> pa.Table:
            return duck.from_arrow(rows).project(casts).to_arrow_table()

        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, typed(batches.schema.empty_table()).schema) as writer:
                for batch in batches:
                    writer.write_table(typed(batch))
            file.flush()
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return pa.ipc.open_stream(pa.py_buffer(mapped)).read_all()
