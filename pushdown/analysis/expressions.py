"""The planner's expression tree, from which MongoDB's filters and expressions are built."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum

from mongosql.schema import Type, dotted, is_position


class Reach(IntEnum):
    """Whether a condition on a column may filter the scan that the column comes from."""

    NONE = 0  # Dropping rows there could change the answer.
    NARROW = 1  # An outer join brings dropped rows back as NULLs, which the condition must reject.
    FULL = 2


@dataclass(frozen=True)
class Element:
    """One use of an array's elements. Columns with the same Element are of the same element."""

    array: ColumnRef
    use: int = 0  # It tells an UNNEST or a lambda from the others.
    position: int = 0  # For a subscript, as SQL counts it.

    @property
    def item(self) -> ColumnRef:
        assert self.array.type.element
        return replace(self.array, type=self.array.type.element, element=self)


@dataclass(frozen=True)
class ColumnRef:
    """A column of the table reference numbered `ref`, or a member inside one."""

    ref: int
    names: tuple[str, ...]
    path: tuple[str, ...]
    type: Type
    element: Element | None = None  # Set if it is an element of an array, or is inside one.
    reach: Reach = field(default=Reach.FULL, compare=False)

    @property
    def array(self) -> tuple[str, ...]:
        """The path of the innermost array whose elements it is in."""
        return self.element.array.path if self.element else ()

    @property
    def elements(self) -> list[Element]:
        """Those that it is inside, the outermost first."""
        return [*self.element.array.elements, self.element] if self.element else []

    @property
    def has_position(self) -> bool:
        """Whether a key of its path is a number, which MongoDB may take for a position."""
        return any(map(is_position, self.path[1:]))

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
        return bool(self.element) or self.has_position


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

TRUE = Constant("TRUE", (True,))
# Calls whose first argument is the element of an array, and whose second is a test of it.
EACH = "each"  # The list of a third argument's values, for the elements that pass.
EXISTS = "exists"  # Whether an element passes. It is never NULL.
HAS = "has"  # Likewise, but NULL if the array is. A third argument is the value to look for.
ANY = "any"  # It is true if an element passes, and may be either false or NULL otherwise.
QUANTIFIERS = (EXISTS, HAS, ANY)
NEGATION = "MongoDB applies a negation to the whole array"


class Unpushable(Exception):
    """Raised for work that must stay in DuckDB. The message is the reason that EXPLAIN gives."""


def call(name: str, *args: Expr) -> FunctionCall:
    return FunctionCall(name, args)


def both(*tests: Expr) -> Expr:
    needed = [test for test in tests if test != TRUE]
    return call("and", *needed) if needed[1:] else next(iter(needed), TRUE)


def quantified(expr: FunctionCall) -> tuple[ColumnRef, Element]:
    """The element that such a call takes from its array."""
    item = expr.args[0]
    assert isinstance(item, ColumnRef)
    assert item.element
    return item, item.element


def falsity(expr: FunctionCall) -> Expr:
    """A condition that is true where a call of HAS or ANY is false."""
    if expr.name != HAS:
        raise Unpushable(NEGATION)
    has_array = call("not", call("is_null", quantified(expr)[1].array))
    nulls = (both(call("is_null", each), OpaqueExpr("it looks for NULL")) for each in expr.args[2:])
    return call("or", both(has_array, call("not", call(EXISTS, *expr.args[:2]))), *nulls)


def walk(expr: Expr) -> Iterator[Expr]:
    yield expr
    if isinstance(expr, FunctionCall):
        for argument in expr.args:
            yield from walk(argument)


def columns(expr: Expr) -> Iterator[ColumnRef]:
    return (inner for inner in walk(expr) if isinstance(inner, ColumnRef))


def substitute(expr: Expr, change: Callable[[ColumnRef], Expr]) -> Expr:
    if isinstance(expr, FunctionCall):
        return FunctionCall(
            expr.name, tuple(substitute(argument, change) for argument in expr.args)
        )
    return change(expr) if isinstance(expr, ColumnRef) else expr
