"""The one table of MySQL's functions, and the two ways in which the other modules add to it."""

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from inspect import Parameter, Signature
from typing import TypeVar

from mongosql.dbapi.bridge.mysql import conversions, operators
from mongosql.dbapi.bridge.mysql.values import Kind, Value, build, unsupported

F = TypeVar("F", bound=Callable[..., Value])

# A name's translations. The first that takes so many arguments applies.
FUNCTIONS: dict[str, list[tuple[Signature, Callable[..., Value]]]] = {}

# MySQL has these too. DuckDB or sqlglot would take some of them for functions of their own.
UNTRANSLATED = frozenset(
    """AES_DECRYPT AES_ENCRYPT BENCHMARK BIN_TO_UUID CHARSET COERCIBILITY COLLATION COMPRESS
    CURRENT_ROLE EXTRACTVALUE FORMAT_BYTES FORMAT_PICO_TIME FOUND_ROWS GET_LOCK
    INET6_ATON INET6_NTOA IS_FREE_LOCK IS_IPV6 IS_USED_LOCK LOAD_FILE NAME_CONST RANDOM_BYTES
    RELEASE_LOCK ROW_COUNT SOUNDEX UNCOMPRESS UNCOMPRESSED_LENGTH UPDATEXML UUID_SHORT UUID_TO_BIN
    WEIGHT_STRING""".split()  # noqa: SIM905
)

_CONVERSIONS: dict[str, Callable[[Value], Value]] = {
    "any": lambda value: value,
    # A binary string has positions in bytes, so it must be ASCII to stand for a text.
    "text": lambda value: conversions.to_text(replace(value, origin=None)),
    "bytes": conversions.to_binary,
    "int": conversions.to_int,
    "unsigned": operators.unsigned,
    "double": conversions.to_double,
    "date": conversions.to_date,
    "datetime": conversions.to_datetime,
    "time": conversions.to_time,
}


def function(names: str, *first: object) -> Callable[[F], F]:
    """Adds a Python function of `Value`s under some names. `first` goes before those arguments."""

    def add(translate: F) -> F:
        bound = functools.partial(translate, *first)
        for name in names.split():
            FUNCTIONS.setdefault(name, []).append((Signature.from_callable(bound), bound))
        return translate

    return add


def templates(table: Mapping[str, str]) -> None:
    """Adds functions whose arguments are converted and then put into a template of `build`.

    A key such as "MID SUBSTR(text, int) -> text" has the names, the conversions and the result.
    """
    for key, sql in table.items():
        *parameters, result = re.findall(r"[a-z]+", key)
        translate = functools.partial(_filled, parameters, Kind[result.upper()], sql)
        listed = [Parameter(f"p{at}", Parameter.POSITIONAL_ONLY) for at in range(len(parameters))]
        for name in key.partition("(")[0].split():
            FUNCTIONS.setdefault(name, []).append((Signature(listed), translate))


def _filled(parameters: list[str], result: Kind, sql: str, *arguments: Value) -> Value:
    pairs = zip(parameters, arguments, strict=True)
    return build(result, sql, *(_CONVERSIONS[kind](value) for kind, value in pairs))


def call(name: str, *arguments: Value) -> Value:
    for signature, translate in FUNCTIONS[name]:
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return translate(*arguments)
    return unsupported(f"{name}() with {len(arguments)} arguments")
