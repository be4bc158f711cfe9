"""Rows as dicts, or as instances of a class."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any

from mongosql.engine.interface import Row
from mongosql.errors import ProgrammingError

RowFactory = Callable[..., Any]  # It is called with the columns as keyword arguments.


@functools.lru_cache(maxsize=64)
def row_maker(factory: RowFactory, names: tuple[str, ...]) -> Callable[[Row], Any]:
    if factory is tuple:
        return tuple
    if twice := [name for name in names if names.count(name) > 1]:
        raise ProgrammingError(f'The result has two columns "{twice[0]}"; give one an alias.')
    if dataclasses.is_dataclass(factory):
        try:
            inspect.signature(factory).bind(**dict.fromkeys(names))
        except TypeError as error:
            raise ProgrammingError(f"The columns do not fit {factory.__name__}: {error}.") from None
    return lambda row: factory(**dict(zip(names, row, strict=True)))
