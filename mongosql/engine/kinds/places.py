"""The surroundings of an expression that is being rewritten, and the readings that it can take."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from mongosql import schema
from mongosql.engine.kinds.choices import MAX_QUOTED, Check, KindChoices
from mongosql.engine.kinds.scopes import Scope
from mongosql.engine.kinds.values import NULL, Value, mapped, returned
from mongosql.errors import NotSupportedError
from mongosql.kinds import SPELLED, SPELLING, STORED, ValueKind
from mongosql.sql import syntax
from mongosql.sql.names import MISMATCH
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax

_USUAL_TYPES = SPELLED | {ValueKind.TEXT: schema.VARCHAR}


@dataclass
class Rewriting:
    """What all parts of one rewriting share, and what they have found."""

    expression: Callable[[Syntax, Place], Value]
    query: Callable[[Syntax, Place], Syntax]
    choices: KindChoices
    parameters: Mapping[str, Any]
    field_names: Sequence[str]  # By their numbers.
    has_pivot: bool
    read_fields: set[int] = field(default_factory=set)  # Those that some use needs as a kind.
    thought_scalar: set[int] = field(default_factory=set)  # An array would change some use.
    checks: dict[int, Check] = field(default_factory=dict)


@dataclass(frozen=True)
class Place:
    """Where an expression stands."""

    rewriting: Rewriting
    scope: Scope
    use: str = ""  # It tells this use of a field from the others, in every attempt.
    is_filter: bool = False  # NULL has the same effect here as false.
    bars_volatile: bool = False  # As in a window, or in an aggregate of sorted, distinct values.
    guards: tuple[Syntax, ...] = ()  # A mismatch counts only in rows for which all are true.
    # If set, no checks are made, and the conditions under which they would fail are added to it.
    unchecked: list[Syntax] | None = None
    aliases: Mapping[str, Syntax] = field(default_factory=dict)  # The items of the select list.
    keys: Mapping[str, Value] = field(default_factory=dict)  # After grouping, the group's keys.

    def value(self, node: Syntax) -> Value:
        """The node rewritten as an operand. Its mixed values are still to be read."""
        return self.rewriting.expression(node, replace(self, is_filter=False))

    def at(self, detail: object) -> Place:
        return replace(self, use=f"{self.use} {detail}")

    def for_other_rows(self) -> Place:
        """Inside an aggregate, a lambda or a subquery, where no test of this row has a meaning."""
        unchecked: list[Syntax] | None = None if self.unchecked is None else []
        return replace(self, is_filter=False, guards=(), unchecked=unchecked)

    def typed(self, value: Value) -> Value:
        """The value with its type. That of a NULL stays open."""
        literal = value.node.get("literal", {}).get("kind")
        is_null = value.node["class"] == "PARAMETER" and self.constant(value.node) is None
        if value.type != NULL or is_null or literal == "NULL_LITERAL":
            return value
        known = {"STRING": schema.VARCHAR, "INTEGER": schema.BIGINT}.get(literal)
        return Value(value.node, known or self.scope.type_of(value.node))

    def constant(self, node: Syntax) -> object:
        """The value of a parameter or of a string."""
        if node["class"] == "PARAMETER":
            return self.rewriting.parameters.get(node["identifier"].lower())
        literal = node.get("literal", {})
        return literal.get("text", "") if literal.get("kind") == "STRING" else None

    def read(self, mixed: Value, member: str) -> Value:
        """One reading of a mixed value, which is NULL for values of other kinds."""
        if member != SPELLING and not mixed.type.field(STORED):
            raise NotSupportedError(
                f'The kind of "{self.rewriting.field_names[mixed.fields[0]]}" is not known after'
                " INTERSECT, EXCEPT, an aggregate of distinct values or the grouping of a PIVOT;"
                " cast it."
            )
        self.rewriting.read_fields.update(mixed.fields)
        return mixed.reading(member)

    def of_kind(self, mixed: Value, kind: ValueKind) -> Value:
        value = self.read(mixed, kind.member)
        if value.type == NULL and (usual := _USUAL_TYPES.get(kind)):
            # A constant would let a filter drop the values of this kind that no scan has met yet.
            stored = mixed.reading(STORED).node
            return Value(filled(f"if($1 IS NULL, NULL::{usual.sql}, NULL)", stored), usual)
        if kind is ValueKind.ARRAY:
            return value._replace(node=filled("if($1, $2, NULL)", mixed.is_array(), value.node))
        return value

    def has_arrays(self, mixed: Value) -> bool:
        """For a use that means one thing for text and another for a list, such as a subscript."""
        if ValueKind.ARRAY not in mixed.kinds:
            self.rewriting.thought_scalar.update(mixed.fields)
        return ValueKind.ARRAY in mixed.kinds

    def keys_of(self, node: Syntax) -> Syntax | None:
        """The list of one side's join keys, once an array on the other side has called for it."""
        return self.scope.all_values(node) if self.rewriting.choices.lists_keys else None

    def as_list(self, mixed: Value) -> Value:
        items = self.read(mixed, ValueKind.ARRAY.member)
        if items.type != NULL:
            return items
        alone = filled("if($1 IS NULL, NULL, [$2])", returned(mixed), mixed.node)
        return Value(alone, schema.list_of(mixed.type))

    def as_text(self, mixed: Value) -> Syntax:
        """A scalar's spelling."""
        text = self.read(mixed, SPELLING).node
        is_scalar = {ValueKind.ARRAY, ValueKind.DOCUMENT}.isdisjoint(mixed.kinds)
        if is_scalar and text == returned(mixed):
            return text
        return self.checked(text, mixed, "needs text")

    def as_one_of(self, mixed: Value, candidates: Sequence[ValueKind]) -> Syntax:
        """The value as the one kind among the candidates that the rows here have."""
        choices = self.rewriting.choices
        number = self._number()
        candidates = choices.preferred(candidates)
        [kind, *_] = choices.met.get(number, candidates)
        reading = self.at(kind).ordered(self.of_kind(mixed, kind))
        wanted = "values of one kind" if candidates[1:] else f"the kind {kind}"
        unfit = None
        if rivals := choices.rivals(number, candidates):
            found = (filled("$1 IS NOT NULL", self.of_kind(mixed, each).node) for each in rivals)
            unfit = joined("OR", list(found))
        return self.checked(reading, mixed, f"needs {wanted}", unfit, candidates)

    def ordered(self, value: Value) -> Syntax:
        """The value in a form in which it can be ordered."""

        def of_one_kind(mixed: Value) -> Syntax:
            return self.at(mixed.fields).as_one_of(mixed, mixed.kinds or [ValueKind.TEXT])

        return mapped(value, of_one_kind)

    def checked(
        self,
        reading: Syntax,
        mixed: Value,
        need: str,
        unfit: Syntax | None = None,
        candidates: Sequence[ValueKind] = (),
        is_rough: bool = False,
    ) -> Syntax:
        """The reading, or an error in each row in which it is NULL and `unfit` is true.

        By default any stored value is unfit then.
        """
        stored = self.read(mixed, STORED).node
        number = self._number() if candidates else self._number(mixed.fields, need)
        unfit = unfit or filled("$1 IS NOT NULL", stored)
        if self.unchecked is not None:
            self.unchecked.append(filled("$1 IS NULL AND $2", reading, unfit))
        choices = self.rewriting.choices
        is_off = number in choices.nulled and not choices.rivals(number, candidates)
        if self.unchecked is not None or is_off:
            return reading
        before = self.rewriting.checks.get(number)
        fields = dict.fromkeys((*(before.fields if before else ()), *mixed.fields))
        self.rewriting.checks[number] = Check(tuple(fields), need, tuple(candidates), is_rough)
        message = f"'{MISMATCH} {number} ' || hex($1[1:{MAX_QUOTED}])"
        # DuckDB evaluates a volatile call, such as error(), after other filters.
        failing = "CASE WHEN ({})::BOOLEAN THEN $2 END" if self.bars_volatile else "error({})"
        failure = filled(failing.format(message), stored, reading)
        if self.guards:
            failure = filled("CASE WHEN $1 THEN $2 END", joined("AND", self.guards), failure)
        return filled("coalesce($1, CASE WHEN $2 THEN $3 END)", reading, unfit, failure)

    def _number(self, *details: object) -> int:
        return zlib.crc32(f"{self.use} {details}".encode())


def joined(operator: str, tests: Sequence[Syntax]) -> Syntax:
    if len(tests) == 1:
        return tests[0]
    return filled(f"a {operator} b") | {"children": list(tests)}


def is_constant(node: Syntax) -> bool:
    variable = ("COLUMN_REF", "SUBQUERY", "POSITIONAL_REFERENCE")
    return all(inner["class"] not in variable for inner in syntax.descendants(node))
