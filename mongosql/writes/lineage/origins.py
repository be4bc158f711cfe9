"""The lineage of a value: the stored values that an expression only moves, and where they end up.

The parts of a lineage that differ from row to row are carried beside the query's own columns.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any, NamedTuple

from mongosql.engine.duckdb.scope import Frame
from mongosql.kinds import ValueKind, type_of_kind
from mongosql.schema import BsonType, Kind, Table, Type
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold
from mongosql.writes.encoding.documents import Path

# A further column that a query must carry. A call adds to the query whatever the column needs, and
# returns its expression. In a finished query it is the column's position, counted from the end.
Carrier = Callable[[], Syntax] | int
_SHOWN_EXACTLY = {BsonType.STRING, BsonType.OBJECT_ID, BsonType.BOOL, BsonType.DATE}
_MAX_PARTS = 1000  # of one lineage, which can double with each CTE in a chain


@dataclass(frozen=True, eq=False)
class Moved:
    """A stored value. Without a carrier, it is only known to be one of the field's values."""

    table: Table | Frame
    path: Path  # In a frame, it starts with the name of the column that has the stored values.
    type: Type
    carrier: Carrier | None  # The row's document, or that column of the frame.
    element: Element | None = None  # Set inside a list that `unnest` has taken apart.

    @property
    def field(self) -> Hashable:
        return id(self.table), self.path

    @property
    def inner_path(self) -> Path:
        """The way from the carrier's value to this one."""
        return self.path if isinstance(self.table, Table) else self.path[1:]


class Element(NamedTuple):
    """The item of a stored list that a row has. The step after the list's path stands for it."""

    items: Moved
    number: Carrier  # The first item has the number 1.


class Operation(Enum):
    """How an expression makes its value from those of its inputs."""

    CHOICE = auto()  # It is the input whose number the carrier gives.
    STRUCT = auto()  # The first input is a STRUCT to start from, and the others are named members.
    LIST = auto()  # The inputs are its items.
    ITEMS = auto()  # The input is any item, and each of its carriers has a list of values.
    CONCAT = auto()  # The inputs are lists, and the carriers give their lengths.
    ONE_OF = auto()  # It is NULL or a whole input, which can be found only by equality.
    # The value has some parts of the inputs, which can be found only by equality.
    MATCH = auto()


@dataclass(frozen=True, eq=False)
class Combined:
    """A value that is made from others, of which at least one has stored parts."""

    operation: Operation
    inputs: tuple[Lineage, ...]
    carriers: tuple[Carrier, ...] = ()
    names: tuple[str, ...] = ()  # Folded. For MATCH, the member that the value most likely was.
    reorders: bool = False  # The items of a list may have changed places.
    edits_structs: bool = False  # A STRUCT may be a stored one with some members changed.


_CHOICES = (Operation.CHOICE, Operation.ONE_OF)
Lineage = Moved | Combined | None  # None is a value that the statement has computed.


def combined(
    operation: Operation,
    inputs: Iterable[Lineage],
    carriers: Iterable[Carrier] = (),
    names: Iterable[str] = (),
) -> Lineage:
    found = Combined(operation, tuple(inputs), tuple(carriers), tuple(map(fold, names)))
    if len(parts(found)) > _MAX_PARTS:
        return matched([found])
    return found if any(found.inputs) else None


def parts(lineage: Lineage) -> list[Moved | Combined]:
    if isinstance(lineage, Combined):
        return [lineage, *(part for each in lineage.inputs for part in parts(each))]
    return [lineage] if lineage else []


def moved_in(lineage: Lineage) -> list[Moved]:
    return [part for part in parts(lineage) if isinstance(part, Moved)]


def matched(inputs: Iterable[Lineage], reorders: bool = False) -> Lineage:
    """The lineage of a value that may have any part of the inputs anywhere."""
    every = [part for each in inputs for part in parts(each)]
    moved = tuple(_outermost(part) for part in every if isinstance(part, Moved))
    if len(every) > _MAX_PARTS:
        moved = tuple({m.field: replace(m, carrier=None) for m in moved}.values())
    inner = [part for part in every if isinstance(part, Combined)]
    reorders |= any(part.reorders or part.operation is Operation.CONCAT for part in inner)
    edits = any(p.edits_structs or (p.operation is Operation.STRUCT and p.inputs[0]) for p in inner)
    return Combined(Operation.MATCH, moved, (), (), reorders, edits) if moved else None


def _outermost(moved: Moved) -> Moved:
    return _outermost(moved.element.items) if moved.element else moved


def with_carriers(lineage: Lineage, change: Callable[[Carrier], Carrier]) -> Lineage:
    if isinstance(lineage, Combined):
        inputs = tuple(with_carriers(each, change) for each in lineage.inputs)
        return replace(lineage, inputs=inputs, carriers=tuple(map(change, lineage.carriers)))
    if lineage is None or lineage.carrier is None:
        return lineage
    element = None
    if lineage.element:
        items = with_carriers(lineage.element.items, change)
        assert isinstance(items, Moved)
        element = Element(items, change(lineage.element.number))
    return replace(lineage, carrier=change(lineage.carrier), element=element)


def with_expressions(lineage: Lineage, change: Callable[[Syntax], Syntax]) -> Lineage:
    """With another expression for each carrier, which is made only if the carrier is needed."""
    return with_carriers(lineage, lambda carrier: lambda: change(expression_of(carrier)))


def is_shown_exactly(moved: Moved) -> bool:
    """Whether the SQL values of a field say how they are stored."""
    decoding = moved.type.decoding
    is_plain = len(decoding.holds) == 1 and decoding.holds <= _SHOWN_EXACTLY
    return isinstance(moved.table, Table) and is_plain and not (decoding.kinds or decoding.casts)


def needs_carrier(lineage: Lineage) -> bool:
    """False if a group's value can do without its carriers, so that MongoDB may group it."""
    if isinstance(lineage, Moved):
        return not is_shown_exactly(lineage)
    return any(moved.carrier for moved in moved_in(lineage))


def chosen_in(lineage: Lineage) -> list[Moved]:
    """The inputs of each ONE_OF."""
    found = (p for p in parts(lineage) if isinstance(p, Combined))
    return [m for part in found if part.operation is Operation.ONE_OF for m in moved_in(part)]


def one_of(inputs: Iterable[Lineage]) -> Lineage:
    """The lineage of a value that is any one of the inputs."""
    inputs = list(inputs)
    every = [part for each in inputs for part in parts(each)]
    moved = tuple(part for part in every if isinstance(part, Moved) and not part.element)
    choices = sum(isinstance(part, Combined) and part.operation in _CHOICES for part in every)
    if moved and len(moved) + choices == len(every) <= _MAX_PARTS:
        return Combined(Operation.ONE_OF, moved)
    return matched(inputs)


def detached(lineage: Lineage) -> Lineage:
    """The lineage of a value that has left its row without its carriers."""
    match lineage:
        case Combined(operation=Operation.STRUCT, inputs=[None, *_]):
            return replace(lineage, inputs=tuple(map(detached, lineage.inputs)))
    if not isinstance(found := one_of([lineage]), Combined):
        return None
    return replace(found, inputs=tuple(replace(each, carrier=None) for each in moved_in(found)))


def merged(lineage: Lineage) -> Lineage:
    """The lineage of a value that stands for several rows. Its NULL is a new value."""
    return detached(matched([lineage]))


def _as_kind(lineage: Lineage, kind: ValueKind) -> Lineage:
    if isinstance(lineage, Moved) and (type := type_of_kind(lineage.type, kind)):
        return replace(lineage, type=type)
    return lineage


def member(lineage: Lineage, name: str) -> Lineage:
    """The lineage of a STRUCT's member, or of the value that a MAP has for a key."""
    match lineage := _as_kind(lineage, ValueKind.DOCUMENT):
        case Moved(type=Type(kind=Kind.STRUCT) as type):
            if not (field := type.field(name)):
                return None
            return replace(lineage, path=lineage.path + field.path, type=field.type)
        case Moved(type=Type(kind=Kind.MAP, element=Type() as element)):
            return replace(lineage, path=(*lineage.path, name), type=element)
        case Combined(operation=Operation.CHOICE):
            inputs = (member(each, name) for each in lineage.inputs)
            return combined(Operation.CHOICE, inputs, lineage.carriers)
        case Combined(operation=Operation.ONE_OF):
            return one_of(member(each, name) for each in lineage.inputs)
        case Combined(operation=Operation.STRUCT, inputs=[start, *members]):
            given = dict(zip(lineage.names, members, strict=True))
            return given[fold(name)] if fold(name) in given else member(start, name)
    found = matched([lineage])
    return replace(found, names=(fold(name),)) if isinstance(found, Combined) else None


def item(lineage: Lineage, number: int) -> Lineage:
    """The lineage of a list's item. The first has the number 1."""
    match lineage:
        case Moved(type=Type(kind=Kind.LIST, element=Type() as element)) if number > 0:
            return replace(lineage, path=(*lineage.path, str(number - 1)), type=element)
        case Combined(operation=Operation.LIST) if 0 < number <= len(lineage.inputs):
            return lineage.inputs[number - 1]
        case Combined(operation=Operation.ITEMS, inputs=[each]) if number > 0:
            return with_expressions(each, lambda carriers: filled(f"($1)[{number}]", carriers))
    return matched([lineage])


def in_parts(moved: Moved, type: Type, value: Any) -> Lineage:
    """The lineage of each member or item. None if a cast to `type` changes the value's shape."""
    names = tuple(fold(field.name) for field in moved.type.fields)
    if moved.type.kind is type.kind is Kind.LIST:
        return Combined(Operation.LIST, tuple(item(moved, at + 1) for at in range(len(value))))
    if names and set(names) == {fold(field.name) for field in type.fields}:
        members = (member(moved, name) for name in names)
        return Combined(Operation.STRUCT, (moved, *members), names=names)
    return None


def unnested(lineage: Lineage, number: Carrier) -> Lineage:
    """The lineage of the item whose number each row has."""
    first = item(lineage, 1)
    if isinstance(lineage, Moved) and isinstance(first, Moved) and lineage.carrier:
        return replace(first, element=Element(lineage, number))
    return matched([lineage])


def either(left: Lineage, right: Lineage) -> Lineage:
    """The lineage of a column in the USING of a FULL JOIN."""
    tests = [test for test in map(_row_carrier, (left, right)) if test]
    if len(tests) < 2:
        return one_of([left, right])

    def side() -> Syntax:
        template = "CASE WHEN $1 IS NOT NULL THEN 0 WHEN $2 IS NOT NULL THEN 1 END"
        return filled(template, *map(expression_of, tests))

    return combined(Operation.CHOICE, [left, right], [side])


def _row_carrier(lineage: Lineage) -> Carrier | None:
    """A carrier that is NULL where an outer join has found no row."""
    if isinstance(lineage, Combined):
        return lineage.carriers[0] if lineage.operation is Operation.CHOICE else None
    return lineage.carrier if lineage else None


def is_list(lineage: Lineage) -> bool:
    """Whether the value is sure to be a list."""
    if isinstance(lineage, Combined):
        if lineage.operation in _CHOICES:
            return any(map(is_list, lineage.inputs))
        return lineage.operation in (Operation.LIST, Operation.ITEMS, Operation.CONCAT)
    items = _as_kind(lineage, ValueKind.ARRAY)
    return isinstance(items, Moved) and items.type.kind is Kind.LIST


def expression_of(carrier: Carrier) -> Syntax:
    assert not isinstance(carrier, int)
    return carrier()
