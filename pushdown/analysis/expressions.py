"""The planner's expression tree, from which MongoDB's filters and expressions are built."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from mongosql.schema import Type, dotted, is_position


class Reach(IntEnum):
    """Whether a condition on a column may filter the scan that the column comes from."""

    NONE = 0  # Dropping rows there could change the answer.
    NARROW = 1  # An outer join brings dropped rows back as NULLs, which the condition must reject.
    FULL = 2


@dataclass(frozen=True)
class ColumnRef:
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
    def may_reach_others(self) -> bool:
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
class FunctionCall:
    """An operator or function that the planner knows, with its arguments."""

    name: str
    args: tuple[Expr, ...]


@dataclass(frozen=True)
class OpaqueExpr:
    """An expression that cannot be pushed, with the reason that EXPLAIN gives."""

    why: str


Expr = ColumnRef | Constant | FunctionCall | OpaqueExpr


class Unpushable(Exception):
    """Raised for work that must stay in DuckDB. The message is the reason that EXPLAIN gives."""


def call(name: str, *args: Expr) -> FunctionCall:
    return FunctionCall(name, args)


def walk(expr: Expr) -> Iterator[Expr]:
    yield expr
    for argument in expr.args if isinstance(expr, FunctionCall) else ():
        yield from walk(argument)


def columns(expr: Expr) -> Iterator[ColumnRef]:
    return (inner for inner in walk(expr) if isinstance(inner, ColumnRef))


def substitute(expr: Expr, change: Callable[[ColumnRef], Expr]) -> Expr:
    if isinstance(expr, FunctionCall):
        return FunctionCall(
            expr.name, tuple(substitute(argument, change) for argument in expr.args)
        )
    return change(expr) if isinstance(expr, ColumnRef) else expr
