"""The options of `connect` that are ours and not PyMongo's."""

# ruff: noqa: RUF009  # `_option` returns a field, which is no shared default.

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, Protocol

from mongosql.errors import ProgrammingError
from mongosql.zones import zone_name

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


class DaskClient(Protocol):
    """A `dask.distributed.Client`, for programs that are checked without Dask installed."""

    def get_executor(self) -> Any: ...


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


def _zone(value: Any) -> str:
    if not (name := zone_name(str(value))):
        raise ValueError(value)
    return name


def _patterns(value: Any) -> tuple[str, ...]:
    texts = [value] if isinstance(value, str) else list(value)
    if not (texts and all(isinstance(text, str) for text in texts)):
        raise ValueError(value)
    return tuple(pattern.strip() for text in texts for pattern in text.split(","))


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
_SECONDS: Parser = (_at_least(0, float), "a number of seconds")


def _option(default: object, parse: Callable[[Any], Any], expected: str) -> Any:
    """A field of Options. `expected` says what `parse` takes, for the error if it raises."""
    return field(default=default, metadata={"parse": parse, "expected": expected})


@dataclass(frozen=True)
class Options:
    """The driver's options, validated. docs/reference/connections.md describes each one."""

    pushdown: Literal["off", "auto", "max"] = _option("auto", *_choice("off", "auto", "max"))
    sample_size: int = _option(1000, *_COUNT)
    schema_ttl: float = _option(300, *_SECONDS)
    on_mismatch: Literal["error", "null"] = _option("error", *_choice("error", "null"))
    timezone: str | None = _option(None, _zone, "the name of a zone, such as 'Europe/Berlin'")
    buffer_size: int = _option(256 * 2**20, *_BYTES)
    readers: int | None = _option(None, *_COUNT)
    prepare: bool = _option(True, *_FLAG)
    snapshot: bool = _option(False, *_FLAG)
    autocommit: bool = _option(False, *_FLAG)
    read_only: bool = _option(False, *_FLAG)
    max_rows: int | None = _option(None, *_COUNT)
    namespaces: tuple[str, ...] | None = _option(None, _patterns, "patterns such as 'shop.*'")
    timeout: float | None = _option(None, _at_least(1e-6, float), "a positive number of seconds")
    memory_limit: int | None = _option(None, *_BYTES)
    external_access: bool = _option(False, *_FLAG)
    mappings: str | None = _option(None, os.fspath, "the path of a file")
    row_factory: Any = _option(None, lambda factory: factory, "")
    lease_table: LeaseTable | None = _option(None, _lease_table, "a name or a LeaseTable")
    application: str = _option("mongosql", str, "a name")
    executor: Any = _option(None, _executor, "a dask.distributed Client")
    principal: str | None = _option(None, _principal, "a name of 1 to 1,000 printable characters")
    cache: bool | str = _option(False, _cache, "True, False or the path of a folder")
    cache_size: int = _option(10 * 2**30, *_BYTES)
    max_staleness: float = _option(0, *_SECONDS)

    @classmethod
    def take(cls, given: dict[str, Any]) -> "Options":
        """Removes the driver's options from `given`. Values may be text, as they are in a URL."""
        values = {}
        for option in fields(cls):
            if (value := given.pop(option.name, None)) is not None:
                try:
                    values[option.name] = option.metadata["parse"](value)
                except (ValueError, TypeError, KeyError):
                    expected = option.metadata["expected"]
                    raise ProgrammingError(
                        f"The option {option.name} takes {expected}, not {value!r}."
                    ) from None
        return cls(**values)
