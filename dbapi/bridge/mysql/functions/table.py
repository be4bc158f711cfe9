"""The one table of MySQL's functions, and the two ways in which the other modules add to it."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from mongosql.dbapi.bridge.mysql import conversions
from mongosql.dbapi.bridge.mysql.values import Kind, Value, build, unsupported

F = TypeVar("F", bound=Callable[..., Value])

# A name's translations. The first that takes so many arguments applies.
FUNCTIONS: dict[str, list[tuple[inspect.Signature, Callable[..., Value]]]] = {}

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
            FUNCTIONS.setdefault(name, []).append((inspect.signature(bound), bound))
        return translate

    return add


def template(names: str, signature: str, sql: str) -> None:
    """Adds a function whose arguments are converted and then put into a template of `build`.

    A signature such as "text int -> text" gives the conversions and the kind of the result.
    """
    *parameters, _, result = signature.split()

    def translate(*arguments: Value) -> Value:
        pairs = zip(parameters, arguments, strict=True)
        return build(
            Kind[result.upper()], sql, *(_CONVERSIONS[kind](value) for kind, value in pairs)
        )

    positional = inspect.Parameter.POSITIONAL_ONLY
    listed = [inspect.Parameter(f"p{at}", positional) for at in range(len(parameters))]
    vars(translate)["__signature__"] = inspect.Signature(listed)
    function(names)(translate)


def call(name: str, *arguments: Value) -> Value:
    for signature, translate in FUNCTIONS[name]:
        try:
            signature.bind(*arguments)
        except TypeError:
            continue
        return translate(*arguments)
    return unsupported(f"{name}() with {len(arguments)} arguments")
