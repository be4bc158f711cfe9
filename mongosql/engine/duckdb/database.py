"""A connection's DuckDB: how it is opened, set up and closed."""

import contextlib
import importlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import replace
from types import ModuleType
from typing import Any

import duckdb

from mongosql import forks
from mongosql.engine.duckdb.settings import DEFAULTS, Settings
from mongosql.engine.duckdb.spares import Spare, spares
from mongosql.lazy import cached_property
from mongosql.options import Options
from mongosql.sql.names import AS_DATE
from mongosql.sql.text import literal, quote

STREAM_BUFFER = "max_streaming_buffer_size"  # The setting for the rows that DuckDB computes ahead.
OPTIMIZER = "enable_optimizer"
CATALOG_NAME = "mongodb"  # In listings. Each database of MongoDB is a schema of this catalog.
# The driver's own SQL functions. An ObjectId starts with its time, as unsigned seconds since 1970.
DEFINE_FUNCTIONS = rf"""
    CREATE MACRO {AS_DATE}(utc) AS utc;
    CREATE MACRO objectid_timestamp(id VARCHAR) AS
    {AS_DATE}(make_timestamp(1000000 * TRY_CAST('0x' || regexp_extract(
        id, '^(?:\{{"\$oid":")?([[:xdigit:]]{{8}})[[:xdigit:]]{{16}}(?:"\}})?$', 1
    ) AS BIGINT)))
"""


def under_gevent() -> ModuleType | None:
    """The module `greenlets`, if gevent has replaced Python's threads."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("threading"):
        return importlib.import_module("mongosql.engine.duckdb.greenlets")
    return None


def _cooperative(cursor: duckdb.DuckDBPyConnection) -> duckdb.DuckDBPyConnection:
    greenlets = under_gevent()
    return greenlets.Cooperative(cursor, cursor.interrupt) if greenlets else cursor


class EmbeddedDuckDB:
    """A connection's in-memory DuckDB database, opened at first use with the user's limits."""

    def __init__(
        self,
        options: Options,
        spill_limit: int | None = None,
        owner: Hashable = None,
        current_schema: Callable[[], str | None] = lambda: None,
    ) -> None:
        """Only a connection with an equal `owner` can take the database over from this one."""
        self._key = owner, options.memory_limit, spill_limit, options.external_access
        self.current_schema = current_schema
        self._spill_limit = spill_limit
        self._options = options
        self._external = options.external_access
        self.settings = Settings(zone=options.timezone or "")  # The user's.
        # A forked child opens another database, and repeats these two.
        self._setup: list[str] = []  # The statements about extensions and secrets.
        self._resources: dict[str, str] = {}  # Options that only a whole database has.
        forks.renew(self)

    def after_fork(self) -> None:
        vars(self).pop("_root", None)
        vars(self).pop("folder", None)

    @cached_property
    def folder(self) -> str:
        """The temporary folder for data that does not fit in memory."""
        return tempfile.mkdtemp(prefix="mongosql-")

    @cached_property
    def _root(self) -> duckdb.DuckDBPyConnection:
        if "folder" not in vars(self) and (spare := spares.take(self._key)):
            with contextlib.suppress(OSError):  # Someone else may have made a file of that name.
                os.mkdir(spare.folder, 0o700)
                self.folder = spare.folder
                return spare.database
        config: dict[str, Any] = {"python_enable_replacements": False, **self._limits()}
        if not self._external:
            config |= {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        root = duckdb.connect(config=config)
        root.execute(f"SET GLOBAL TimeZone = 'UTC'; {DEFINE_FUNCTIONS}")
        if not self._external:
            root.execute(f"SET allowed_configs = ['{STREAM_BUFFER}', 'TimeZone', '{OPTIMIZER}']")
            root.execute("SET enable_external_access = false; SET lock_configuration = true")
        for statement in self._setup:
            with contextlib.suppress(duckdb.InvalidInputException):  # A stored secret is there.
                root.execute(statement)
        for name, value in self._resources.items():
            root.execute(f"SET GLOBAL {quote(name)} = {literal(value)}")
        return root

    def _limits(self) -> dict[str, str]:
        """The options that the database starts with, and that RESET brings back."""
        limits = {"temp_directory": self.folder}
        if self._options.memory_limit is not None:
            limits["memory_limit"] = limits["max_memory"] = f"{self._options.memory_limit}B"
        if self._spill_limit:
            limits["max_temp_directory_size"] = f"{self._spill_limit}B"
        return limits

    @property
    def has_semantic_settings(self) -> bool:
        return self.settings.are_semantic

    def cursor(self, settings: Settings = DEFAULTS) -> duckdb.DuckDBPyConnection:
        """Opens a cursor, whose settings, temporary views and registered objects are its own."""
        cursor = _cooperative(self._root.cursor())
        settings.apply(cursor)
        return cursor

    def set_up(self, sql: str, if_absent: bool) -> None:
        """Runs INSTALL, LOAD or a statement about secrets, which may say IF NOT EXISTS."""
        count = "SELECT count(*) FROM duckdb_secrets()"
        with self.cursor(self.settings) as cursor:
            before = cursor.execute(count).fetchone() if if_absent else None
            cursor.execute(sql)
            if if_absent and cursor.execute(count).fetchone() == before:
                return  # It had no effect here, so it must have none in a forked child.
        if sql in self._setup:
            self._setup.remove(sql)
        self._setup.append(sql)

    def change_option(
        self, name: str, verb: str, assignment: str, parameters: Mapping[str, Any]
    ) -> None:
        """Runs SET or RESET on a cursor, and keeps the values that the options then have."""
        with self.cursor(self.settings.for_query(assignment)) as cursor, self.cursor() as plain:
            try:
                cursor.execute(f"{verb} SESSION {assignment}", parameters)
            except duckdb.CatalogException as error:
                if "locally" not in str(error):
                    raise
                cursor.execute(f"{verb} GLOBAL {assignment}", parameters)
                if verb == "RESET" and (limit := self._limits().get(name)):
                    cursor.execute(f"SET GLOBAL {name} = {literal(limit)}")
                self._resources = _values(plain, [*self._resources, name])
                return
            # All are read again, since an option may have two names.
            values = _values(cursor, [*self.settings.options, name])
            defaults = _values(plain, values)
        changed = {each: value for each, value in values.items() if value != defaults.get(each)}
        self.settings = replace(self.settings, options=changed)

    def hand_on(self) -> None:
        """Closes, and keeps the database for a later connection. No cursor may be in use."""
        root = None if self._external else vars(self).pop("_root", None)  # SET may have changed it.
        self.close()
        if root:
            spares.put(Spare(self._key, root, vars(self).pop("folder")))

    def close(self) -> None:
        if "_root" in vars(self):
            _cooperative(self._root).close()
        if "folder" in vars(self):
            shutil.rmtree(self.folder, ignore_errors=True)


def _values(cursor: duckdb.DuckDBPyConnection, options: Iterable[str]) -> dict[str, str]:
    """The value of each option that has one, as text."""
    values = {}
    for name in options:
        [(value,)] = cursor.execute(f"SELECT current_setting({literal(name)})::VARCHAR").fetchall()
        if value is not None:
            values[name] = value
    return values
