"""MySQL's system variables. A client may set only those that affect its own session."""

import platform
from collections.abc import Callable
from datetime import UTC, tzinfo
from typing import Any

from mongosql.dbapi.bridge.charsets import UTF8, Charset, find_charset
from mongosql.dbapi.bridge.mysql.clock import find_zone
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.settings import BridgeSettings
from mongosql.dbapi.bridge.stream import WRITE_TIMEOUT

VERSION = "8.0.40-mongosql"
CHARSET = UTF8.name
COLLATION = "utf8mb4_0900_bin"
CHARSETS = ("character_set_client", "character_set_connection", "character_set_results")
IDLE_TIMEOUT = 28_800  # seconds that a connection may be silent
NO_LIMIT = 2**64 - 1

# These SQL modes would change how a statement is parsed.
_UNSUPPORTED_MODES = {"ANSI", "NO_BACKSLASH_ESCAPES", "PIPES_AS_CONCAT", "ORACLE"}
_ALIASES = {"tx_isolation": "transaction_isolation", "tx_read_only": "transaction_read_only"}


def _flag(value: Any) -> int:
    return {"1": 1, "ON": 1, "TRUE": 1, "0": 0, "OFF": 0, "FALSE": 0}[str(value).upper()]


def _count(value: Any) -> int:
    return range(NO_LIMIT + 1).index(int(value))


def _positive(value: Any) -> int:
    return _count(int(value) - 1) + 1


def _fixed(names: str, kept: Any, *spellings: str) -> dict[str, tuple[Any, Callable[[Any], Any]]]:
    """Variables whose value never changes.

    SET accepts values that start with one of `spellings`.
    """

    def parse(value: Any) -> Any:
        if value is not None and not str(value).lower().startswith(spellings):
            raise ValueError(value)
        return kept

    return dict.fromkeys(names.split(), (kept, parse))


def _zone(value: Any) -> str:
    if not find_zone(str(value)):
        raise ValueError(value)
    return str(value)


def _charset(value: Any) -> str:
    return find_charset(value or CHARSET).name


def _collation(value: Any) -> str:
    find_charset(value.partition("_")[0])
    return str(value).lower()[:64]


def _mode(value: Any) -> str:
    if _UNSUPPORTED_MODES & set(map(str.strip, str(value).upper().split(","))):
        raise ValueError(value)
    return str(value)[:1000]


_SETTABLE: dict[str, tuple[Any, Callable[[Any], Any]]] = {
    "autocommit": (1, _flag),
    "transaction_read_only": (0, _flag),
    "sql_select_limit": (NO_LIMIT, _count),
    "sql_mode": ("ONLY_FULL_GROUP_BY,STRICT_TRANS_TABLES", _mode),
    **dict.fromkeys(CHARSETS, (CHARSET, _charset)),
    "collation_connection": (COLLATION, _collation),
    **_fixed("transaction_isolation", "READ-COMMITTED", "read", "repeatable"),
    **_fixed("div_precision_increment", 4, "4"),
    **_fixed("default_week_format", 0, "0"),
    **_fixed("lc_time_names lc_messages", "en_US", "en_us"),
    **_fixed("sql_auto_is_null sql_safe_updates", 0, "0", "off"),
    # Clients set these routinely, and lose nothing if the values are ignored.
    **_fixed("character_set_server", CHARSET, ""),
    **_fixed("collation_server", COLLATION, ""),
    **_fixed("net_read_timeout net_write_timeout", WRITE_TIMEOUT, ""),
    **_fixed("wait_timeout interactive_timeout", IDLE_TIMEOUT, ""),
    **_fixed("sql_quote_show_create sql_big_selects sql_notes foreign_key_checks", 1, ""),
    **_fixed("group_concat_max_len max_join_size", NO_LIMIT, ""),
    **_fixed("session_track_schema session_track_state_change", 0, ""),
    **_fixed("session_track_system_variables", "", ""),
    **_fixed("session_track_transaction_info session_track_gtids", "OFF", ""),
    **_fixed("information_schema_stats_expiry profiling", 0, ""),
}


class SystemVariables:
    """The system variables of one client's session."""

    def __init__(self, settings: BridgeSettings, charset: Charset) -> None:
        self._longest = settings.timeout
        # A client cannot lift the operator's limit, as 0 would in MySQL.
        self._settable = _SETTABLE | {
            "max_execution_time": (int(settings.timeout * 1000), _positive),
            "time_zone": (settings.options.get("timezone") or "+00:00", _zone),
        }
        self.values: dict[str, Any] = {
            **{name: default for name, (default, _) in self._settable.items()},
            **dict.fromkeys(CHARSETS, charset.name),
            "character_set_database": CHARSET,
            "collation_database": COLLATION,
            **dict.fromkeys(["performance_schema", "local_infile", "lower_case_table_names"], 0),
            **dict.fromkeys(["init_connect", "license", "socket", "hostname"], ""),
            "auto_increment_increment": 1,
            "character_set_system": "utf8mb3",
            "protocol_version": 10,
            "server_id": 1,
            "version_compile_machine": platform.machine(),
            "version_compile_os": platform.system(),
            "default_storage_engine": "MongoDB",
            "max_allowed_packet": settings.max_statement,
            "max_connections": settings.max_connections,
            "net_buffer_length": 16_384,
            "read_only": int(not settings.writable),
            "system_time_zone": "UTC",
            "version": VERSION,
            "version_comment": "mongosql bridge",
        }

    @property
    def timeout(self) -> float:
        return float(min(self.values["max_execution_time"] / 1000, self._longest))

    @property
    def zone(self) -> tzinfo:
        return find_zone(self.values["time_zone"]) or UTC

    @property
    def client_charset(self) -> Charset:
        return find_charset(self.values["character_set_client"])

    @property
    def results_charset(self) -> Charset:
        return find_charset(self.values["character_set_results"])

    @property
    def has_ansi_quotes(self) -> bool:
        return "ANSI_QUOTES" in self.values["sql_mode"].upper()

    def _canonical_name(self, given: str) -> str:
        name = _ALIASES.get(given.lower(), given.lower())
        if name not in self.values:
            raise MysqlError(ErrorCode.UNKNOWN_VARIABLE, f"Unknown system variable '{given}'.")
        return name

    def __getitem__(self, name: str) -> Any:
        return self.values[self._canonical_name(name)]

    def set(self, name: str, value: Any) -> None:
        """Set a variable. The value "DEFAULT" stands for the keyword, and restores the default."""
        if (name := self._canonical_name(name)) not in self._settable:
            raise MysqlError(ErrorCode.FORBIDDEN, f"Only the bridge's operator can change {name}.")
        default, parse = self._settable[name]
        try:
            self.values[name] = default if str(value).upper() == "DEFAULT" else parse(value)
        except (LookupError, ValueError, TypeError, AttributeError):
            raise MysqlError(
                ErrorCode.WRONG_VALUE,
                f"The bridge cannot set {name} to '{value}'; it is '{self[name]}'.",
            ) from None
