"""The small language that conditions and values are translated from."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from mongosql.schema import Type, dotted, is_position


class Reach(IntEnum):
    """What a condition on a column may do to the scan that the column comes from."""

    NONE = 0  # Dropping rows there could change the answer.
    NARROW = 1  # An outer join brings dropped rows back as NULLs, which the condition must reject.
    FULL = 2


@dataclass(frozen=True)
class Column:
    """A column of the table reference numbered `ref`, or a member inside one."""

    ref: int
    names: tuple[str, ...]
    path: tuple[str, ...]
    type: Type
    array: tuple[str, ...] = ()  # After UNNEST: the path of the array whose elements it is in.
    reach: Reach = field(default=Reach.FULL, compare=False)

    @property
    def key(self) -> str:
        """The path as MongoDB writes it."""
        key = dotted(self.path)
        if key is None:
            raise Unpushable(f'MongoDB has no path for the key of "{self.names[-1]}"')
        return key

    @property
    def among_others(self) -> bool:
        """Whether MongoDB's path may also reach other values than the column's."""
        return bool(self.array) or any(map(is_position, self.path[1:]))


@dataclass(frozen=True)
class Constant:
    """An expression without columns. `literal` holds its value where that needs no DuckDB."""

    sql: str
    literal: tuple[object, ...] = ()
    parameter: str | None = None
    spread: bool = False  # It is a list that stands for its items, as in `x IN ?`.


@dataclass(frozen=True)
class Call:
    name: str
    args: tuple[Term, ...]


@dataclass(frozen=True)
class Opaque:
    why: str


Term = Column | Constant | Call | Opaque


class Unpushable(Exception):
    """MongoDB cannot be trusted with this. The message is the reason that EXPLAIN gives."""


def call(name: str, *args: Term) -> Call:
    return Call(name, args)


def walk(term: Term) -> Iterator[Term]:
    yield term
    for argument in term.args if isinstance(term, Call) else ():
        yield from walk(argument)


def columns(term: Term) -> Iterator[Column]:
    return (inner for inner in walk(term) if isinstance(inner, Column))


def substitute(term: Term, change: Callable[[Column], Term]) -> Term:
    if isinstance(term, Call):
        return Call(term.name, tuple(substitute(argument, change) for argument in term.args))
    return change(term) if isinstance(term, Column) else term
