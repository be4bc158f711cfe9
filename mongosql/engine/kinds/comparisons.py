"""Equalities, ranges and patterns in which a mixed field takes part."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from mongosql import schema
from mongosql.engine.kinds.places import Place, is_constant, joined
from mongosql.engine.kinds.scopes import listed
from mongosql.engine.kinds.values import NULL, Value, each_item, lifted, mapped, returned
from mongosql.kinds import SPELLED, SPELLING, STORED, ValueKind
from mongosql.scan.bson.casts import cast
from mongosql.schema import BsonType, Casts, Kind, Type
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax

_EQUATES = "compares the array itself; write value IN {0} or unnest({0}) to test its items"
_MATCHES = "matches the array itself; write unnest({0}) to test its items"
# A number as a string plainly spells it, which is without zeros at the end of its fraction.
_PLAIN_NUMBER = r"regexp_replace($1::VARCHAR, '\.0*$|(\.\d*[1-9])0+$', '\1')"
_KEY = "__key"  # In place of a member's name: text that is equal for equal values of any kind.
_FRACTION = "__fraction "  # Likewise, before a type: numbers, and the strings that spell one of it.


def is_spelling(text: str, type: Type) -> bool:
    """Whether a string in a statement stands for a value of the type, in a mixed field too."""
    data = b"\0" * 4 + text.encode(errors="replace") + b"\0"
    casts = Casts.ALL if type.kind is Kind.TIMESTAMP else Casts.SPELLINGS
    return cast(type.with_decoding(casts=casts), BsonType.STRING, data) is not None


def spelled_kinds(value: object) -> frozenset[ValueKind]:
    """The kinds besides text that a constant can stand for, if it is a string."""
    if not isinstance(value, str):
        return frozenset()
    return frozenset(kind for kind, type in SPELLED.items() if is_spelling(value, type))


def _widest(mixed: Value) -> Value:
    """With the type of its items if it may be an array, since those include its other values."""
    item = Value(mixed.node, mixed.items().type.element or mixed.type)
    return item if set(mixed.kinds) <= {*item.kinds, ValueKind.ARRAY} else mixed


def _member_for(other: Type, mixed: Value | None = None) -> str:
    """The reading that is compared with a value of the type."""
    kind = ValueKind.of_type(other)
    if Value({}, other).is_mixed:
        return _KEY
    if kind is ValueKind.TEXT:
        return SPELLING
    if mixed and other.kind in (Kind.DOUBLE, Kind.DECIMAL):
        widest = _widest(mixed)
        numbers = {each.reading(ValueKind.NUMBER.member).type.kind for each in (mixed, widest)}
        if ValueKind.TEXT in widest.kinds and numbers & {Kind.INTEGER, Kind.DECIMAL}:
            return _FRACTION + other.sql  # Those numbers have too few digits for some strings.
    return kind.spelled_member if other.is_castable else kind.member


def equated(mixed: Value, member: str, place: Place) -> Syntax:
    """A reading for an equality. It is NULL for a value that cannot be equal."""
    if member == ValueKind.OTHER.member:
        return returned(mixed)
    if member == ValueKind.ARRAY.member:
        return returned(place.of_kind(mixed, ValueKind.ARRAY))
    if member.startswith(_FRACTION):
        own = place.read(mixed, ValueKind.NUMBER.spelled_member).node
        text = place.read(mixed, ValueKind.TEXT.member).node
        cast = filled(f"TRY_CAST($1 AS {member.removeprefix(_FRACTION)})", text)
        plain = filled(_PLAIN_NUMBER, cast)
        return filled("coalesce($1, if($2 = $3, $4, NULL))", own, plain, text, cast)
    if member != _KEY and (reading := place.read(mixed, member)).type == NULL:
        # A constant would keep the other side of a join from being read, and from showing a kind.
        return filled("if($1 IS NULL, NULL, NULL)", place.read(mixed, STORED).node)
    if member != _KEY:
        return returned(reading)
    number = filled(_PLAIN_NUMBER, place.read(mixed, ValueKind.NUMBER.spelled_member).node)
    text = place.read(mixed, SPELLING).node
    return filled("coalesce($1, $2, ' ' || $3)", number, text, returned(mixed))


def _operands(mixed: Value, other: Value, place: Place) -> Iterator[tuple[str, Syntax]]:
    """Each reading that the other value may equal, with that value in the form for it."""
    if other.is_mixed:
        keys = place.keys_of(equated(mixed, _KEY, place))
        yield _KEY, _unless_in_array(other, _KEY, keys, place.at("other"))[0]
        return
    member = _member_for(other.type, mixed)
    if member.startswith(_FRACTION) and is_constant(other.node):  # These two can use an index.
        yield ValueKind.NUMBER.spelled_member, other.node
        yield ValueKind.TEXT.member, filled(_PLAIN_NUMBER, other.node)
        return
    yield member, returned(other)
    widest = _widest(mixed)
    spelled = spelled_kinds(place.constant(other.node)).intersection(widest.kinds)
    number = widest.reading(ValueKind.NUMBER.member).type.kind
    if ValueKind.TIME in spelled:
        time = widest.reading(ValueKind.TIME.member).type
        yield ValueKind.TIME.member, filled(f"$1::{time.sql}", other.node)
    if ValueKind.NUMBER in spelled and number is not Kind.INTEGER:
        yield ValueKind.NUMBER.member, filled("$1::DOUBLE", other.node)


def _unless_in_array(
    mixed: Value, member: str, wanted: Syntax | None, place: Place
) -> tuple[Syntax, list[Syntax]]:
    """The reading, which fails for an array that holds one of the `wanted`, and any test for that.

    Without that list, any item of the right kind is a match.
    """
    reading = equated(mixed, member, place)
    items = mixed.items()
    element = Value({}, items.type.element or NULL)
    is_comparable = element.is_mixed or member in (_KEY, *_members_of(element.type))
    if element.type == NULL or not is_comparable or member == ValueKind.ARRAY.member:
        return reading, []

    def comparable(item: Value) -> Syntax:
        if item.is_mixed:
            return equated(item, member, place)
        return filled("' ' || to_json($1)", returned(item)) if member == _KEY else returned(item)

    read = each_item(items, comparable)
    holds = (
        filled("list_has_any($1, $2)", read, wanted)
        if wanted
        else filled("list_count($1) > 0", read)
    )
    if member == _KEY:
        holds = filled("$1 AND $2", mixed.is_array(), holds)
        reading = filled("if($1, NULL, $2)", holds, reading)
    return place.checked(reading, mixed, _EQUATES, holds, is_rough=not wanted), [holds]


def _members_of(type: Type) -> tuple[str, str]:
    return _member_for(type), ValueKind.of_type(type).member


def _or_false(
    test: Syntax, mixed: Value, known: Sequence[Syntax], unfit: Sequence[Syntax], place: Place
) -> Syntax:
    """The test, which is false and not NULL for a value of another kind, if all are `known`.

    It stays NULL for a mismatch, which is a value that passes one of the `unfit` tests.
    """
    if place.is_filter:
        return test
    stored = mixed.reading(STORED).node if mixed.type.field(STORED) else returned(mixed)
    present = [filled("$1 IS NOT NULL", each) for each in (stored, *known)]
    fits = [filled("$1 IS NOT TRUE", each) for each in unfit]
    return filled("coalesce($1, CASE WHEN $2 THEN false END)", test, joined("AND", present + fits))


def _is_in(subject: Syntax, operands: Sequence[Syntax]) -> Syntax:
    if len(operands) == 1:
        return filled("$1 = $2", subject, *operands)
    return filled("a IN (b)") | {"children": [subject, *operands]}


def equals_any(subject: Value, others: Sequence[Value], place: Place) -> Syntax:
    """`subject IN (others)`."""
    if not subject.is_mixed:
        tests = [equals_any(other, [subject], place) for other in others if other.is_mixed]
        plain = [returned(other) for other in others if not other.is_mixed]
        return joined("OR", [*tests, _is_in(returned(subject), plain)] if plain else tests)
    by_member: dict[str, list[Syntax]] = {}
    tests, unfit = [], []
    for other in map(place.typed, others):
        if other.type == NULL:
            tests.append(filled("$1::BOOLEAN", other.node))
            continue
        for member, operand in _operands(subject, other, place):
            by_member.setdefault(member, []).append(operand)
    for member, operands in by_member.items():
        wanted = filled(f"[{', '.join(f'${n + 1}' for n in range(len(operands)))}]", *operands)
        keys = wanted if is_constant(wanted) else None
        if not (keys or others[1:]):
            [other] = others
            keys = place.keys_of(equated(other, _KEY, place) if other.is_mixed else operands[0])
        reading, holds = _unless_in_array(subject, member, keys, place)
        unfit += holds
        tests.append(_is_in(reading, operands))
    nullable = [o for o in others if o.node["class"] != "CONSTANT" or place.typed(o).type == NULL]
    return _or_false(joined("OR", tests), subject, list(map(returned, nullable)), unfit, place)


def contains(items: Value, item: Value, place: Place) -> Syntax:
    """`list_contains(items, item)`, where the item or those of the list are mixed."""
    items, item = place.typed(items), place.typed(item)
    element = Value({}, items.type.element or NULL)
    if item.is_mixed:
        member = _member_for(element.type, item)
        keys = (
            each_item(items, lambda i: equated(i, _KEY, place))
            if element.is_mixed
            else returned(items)
        )
        reading, unfit = _unless_in_array(item, member, keys if is_constant(keys) else None, place)
        found = filled("list_contains($1, $2)", keys, reading)
        return _or_false(found, item, [keys], unfit, place)
    if not element.is_mixed or item.type == NULL:
        return filled("list_contains($1, $2)", returned(items), returned(item))

    def test(member: str, operand: Syntax) -> Syntax:
        read = each_item(items, lambda each: equated(each, member, place))
        return filled("list_contains($1, $2)", read, operand)

    operands = _operands(element._replace(node=item.node), item, place)
    return joined("OR", [test(*each) for each in operands])


def in_subquery(
    subject: Value, column: Value, select: Callable[[Syntax, Syntax], Syntax], place: Place
) -> Syntax:
    """`subject IN (query)`. `select` gives the query with another item and a condition."""
    subject = place.typed(subject)
    item = returned(column)
    kept = filled("true")
    keys = item
    if column.is_mixed:
        member = _member_for(subject.type, column)
        keys = equated(column, member, place)
        own = equated(subject, _KEY, place) if subject.is_mixed else returned(subject)
        item, _ = _unless_in_array(column, member, place.keys_of(own), place.at("column"))
        kept = filled("$1 IS NOT NULL OR $2 IS NULL", item, returned(column))
    reading = returned(subject)
    if subject.is_mixed:
        wanted = (
            listed(select(keys, filled("true"))) if place.rewriting.choices.lists_keys else None
        )
        reading, unfit = _unless_in_array(subject, _member_for(column.type, subject), wanted, place)
    test = filled("$1 IN (SELECT 1)", reading) | {"subquery": {"node": select(item, kept)}}
    if not subject.is_mixed:
        return test
    nulls = select(item, filled("$1 IS NULL", returned(column)))
    has_null = filled("EXISTS (SELECT 1)") | {"subquery": {"node": nulls}}
    return _or_false(test, subject, [filled("if($1, NULL, true)", has_null)], unfit, place)


def in_range(values: Sequence[Value], place: Place) -> list[Syntax]:
    """The operands of `<` or BETWEEN, each mixed one as the kind of the others."""
    plain = [place.typed(value) for value in values if not value.is_mixed]
    plain = [value for value in plain if value.type != NULL]
    strings = [text for value in plain if isinstance(text := place.constant(value.node), str)]
    typed = [value for value in plain if not isinstance(place.constant(value.node), str)]

    def read(mixed: Value) -> Syntax:
        if typed:
            kind = ValueKind.of_type(typed[0].type)
            return returned(mixed) if kind is ValueKind.OTHER else place.as_one_of(mixed, [kind])
        # A string has no kind of its own. Two mixed values must be of the same.
        able = [
            k for k in mixed.kinds if all(k in {ValueKind.TEXT, *spelled_kinds(s)} for s in strings)
        ]
        if strings:
            return place.as_one_of(mixed, able or [ValueKind.TEXT])
        return place.as_one_of(mixed, shared or [ValueKind.TEXT])

    kinds = [value.kinds for value in values if value.is_mixed] or [[]]
    shared = [kind for kind in kinds[0] if all(kind in each for each in kinds)]
    return [read(value) if value.is_mixed else place.ordered(value) for value in values]


def matches(subject: Value, test: Callable[[Syntax], Syntax], place: Place) -> Syntax:
    """A test of a mixed value by a pattern, which no document or array passes."""
    text = place.read(subject, SPELLING).node
    items = subject.items()
    element = Value({}, items.type.element or NULL)
    unfit = []
    if element.is_mixed or (element.type.kind <= Kind.TEXT):
        found = each_item(
            items,
            lambda item: test(
                filled("$1::VARCHAR", mapped(item, lambda i: place.read(i, SPELLING).node))
            ),
        )
        unfit.append(filled("list_bool_or($1)", found))
        text = place.checked(text, subject, _MATCHES, unfit[0])
    return _or_false(test(text), subject, [test(filled("''"))], unfit, place)


def united(values: Sequence[Value], place: Place) -> list[Value]:
    """The values in forms that DuckDB can give one type, as for CASE or a list."""
    if not any(value.has_mixed for value in values):
        return list(values)
    values = list(map(place.typed, values))
    types = [value.type for value in values]
    if any(not value.has_mixed and value.type not in (NULL, schema.VARCHAR) for value in values):
        for inner in (inner for type in types for inner in type.walk()):
            place.rewriting.read_fields.update(Value({}, inner).fields)
    return [Value(lifted(value, types), value.type) for value in values]


def condition(value: Value, place: Place) -> Syntax:
    """A value where a boolean is needed. A value that spells no boolean is a mismatch."""
    if not value.is_mixed:
        return returned(value)
    reading = place.read(value, ValueKind.BOOLEAN.spelled_member).node
    if value.kinds[:1] == [ValueKind.NUMBER]:  # As before the field had a second kind.
        number = place.read(value, ValueKind.NUMBER.member).node
        reading = filled("coalesce($1, $2 <> 0)", reading, number)
    return place.checked(reading, value, "needs a boolean")
