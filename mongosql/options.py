"""The options of `connect` that are ours and not PyMongo's."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Literal

from mongosql.errors import ProgrammingError

LEASE_SECONDS = 30  # The default length of a lease on a partition.

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([KMGT])I?)?B?", re.IGNORECASE)


@dataclass(frozen=True)
class LeaseTable:
    """A DynamoDB table's name, and the settings that it gets if it has to be created."""

    name: str
    _: KW_ONLY
    kms_key: str | None = None  # Without one, DynamoDB encrypts with a key of its own.
    keep_days: float | None = None  # After a job's end, until TTL may delete its items.
    point_in_time_recovery: bool = False
    tags: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[\w.-]{3,255}", self.name, re.A)):
            raise ProgrammingError(
                "A lease table's name is 3 to 255 letters, digits, dots, dashes and underscores,"
                f" not {self.name!r}."
            )
        days = self.keep_days
        if days is not None and not (isinstance(days, int | float) and 0 < days < 100_000):
            raise ProgrammingError(f"keep_days takes a positive number of days, not {days!r}.")


@dataclass(frozen=True)
class Options:
    """The driver's options, validated. docs/connecting.md describes each one."""

    pushdown: Literal["off", "auto", "max"] = "auto"
    sample_size: int = 1000
    schema_ttl: float = 300
    on_mismatch: Literal["error", "null"] = "error"
    buffer_size: int = 256 * 2**20
    readers: int | None = None
    snapshot: bool = False
    autocommit: bool = False
    read_only: bool = False
    timeout: float | None = None
    memory_limit: int | None = None
    external_access: bool = False
    mappings: str | None = None
    row_factory: Any = None
    lease_table: LeaseTable | None = None
    application: str = "mongosql"
    executor: Any = None
    principal: str | None = None
    cache: bool | str = False  # Or the path of its folder.
    cache_size: int = 10 * 2**30
    max_staleness: float = 0

    @classmethod
    def take(cls, given: dict[str, Any]) -> "Options":
        """Removes the driver's options from `given`. Values may be text, as they are in a URL."""
        values = {}
        for name in [field.name for field in fields(cls) if field.name in given]:
            parse, expected = _PARSERS[name]
            if (value := given.pop(name)) is not None:
                try:
                    values[name] = parse(value)
                except (ValueError, TypeError, KeyError):
                    raise ProgrammingError(
                        f"The option {name} takes {expected}, not {value!r}."
                    ) from None
        return cls(**values)


Parser = tuple[Callable[[Any], Any], str]


def _choice(*choices: str) -> Parser:
    return {choice: choice for choice in choices}.__getitem__, " or ".join(map(repr, choices))


def _at_least(least: float, number: Callable[[str], float]) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        if not number(str(value)) >= least:
            raise ValueError(value)
        return number(str(value))

    return parse


def parse_size(value: Any) -> int:
    if not (size := _SIZE.fullmatch(str(value))):
        raise ValueError(value)
    return int(float(size[1]) * 1024 ** " KMGT".index((size[2] or " ").upper()))


def _lease_table(value: Any) -> LeaseTable:
    return value if isinstance(value, LeaseTable) else LeaseTable(value)


def _executor(value: Any) -> Any:
    if not hasattr(value, "get_executor"):
        raise TypeError(value)
    return value


def _principal(value: Any) -> str:
    if not (isinstance(value, str) and value.isprintable() and 0 < len(value) <= 1000):
        raise ValueError(value)
    return value


def _cache(value: Any) -> bool | str:
    if isinstance(value, str | int) and str(value).lower() in _TRUTHS:
        return _TRUTHS[str(value).lower()]
    if not (path := os.fsdecode(value)) or "\0" in path:
        raise ValueError(value)
    return os.path.abspath(os.path.expanduser(path))


_TRUTHS = {"true": True, "1": True, "false": False, "0": False}
_FLAG: Parser = (lambda value: _TRUTHS[str(value).lower()], "True or False")
_COUNT: Parser = (_at_least(1, int), "a whole number from 1")
_BYTES: Parser = (parse_size, "a number of bytes or a size such as '2GB'")
_PARSERS: dict[str, Parser] = {
    "pushdown": _choice("off", "auto", "max"),
    "on_mismatch": _choice("error", "null"),
    "mappings": (os.fspath, "the path of a file"),
    "row_factory": (lambda factory: factory, ""),
    "lease_table": (_lease_table, "a name or a LeaseTable"),
    "principal": (_principal, "a name of 1 to 1,000 printable characters"),
    "application": (str, "a name"),
    "executor": (_executor, "a dask.distributed Client"),
    "cache": (_cache, "True, False or the path of a folder"),
    **dict.fromkeys(["schema_ttl", "max_staleness"], (_at_least(0, float), "a number of seconds")),
    "timeout": (_at_least(1e-6, float), "a positive number of seconds"),
    **dict.fromkeys(["sample_size", "readers"], _COUNT),
    **dict.fromkeys(["buffer_size", "memory_limit", "cache_size"], _BYTES),
    **dict.fromkeys(["snapshot", "autocommit", "read_only", "external_access"], _FLAG),
}
