"""An UPDATE or DELETE as one command, where MongoDB alone can pick the rows and their values."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bson import ObjectId

from mongosql.pushdown.computed import Computation, Value, not_null
from mongosql.pushdown.facts import Document, Facts
from mongosql.pushdown.filters import admit_other_types, choose_collation, push_filters
from mongosql.pushdown.planning import Planning
from mongosql.pushdown.query import Query
from mongosql.pushdown.scopes import only
from mongosql.pushdown.terms import Call, Column, Constant, Term, Unpushable, columns
from mongosql.schema import Kind, Tag, Type


class Destination(NamedTuple):
    """A field that is assigned to."""

    path: tuple[str, ...]
    type: Type
    stored: frozenset[Tag]  # The BSON types that it is known to hold.
    nullable: bool


class Command(NamedTuple):
    filter: Document
    options: Document
    values: list[Any]  # An expression for each destination, or None where a constant is assigned.
    fault: Any  # True of documents that the command must not be left with.
    hazardous: bool  # A document may come to that through the command's own effect.
    by_id: bool  # It names one `_id`.


def as_command(
    query: Query, parameters: Mapping[str, Any], facts: Facts, destinations: Sequence[Destination]
) -> Command | None:
    """`query` selects the assigned values from the rows that are to change."""
    planning = Planning(query, parameters, facts, "max", compute=True)
    scope = query.scopes.by_select.get(id(query.root))
    if (
        not (scope and only(scope.select, "expressions", "from_", "where"))
        or len(planning.drafts) > 1
    ):
        return None
    choose_collation(planning)
    push_filters(planning)
    admit_other_types(planning)
    if not (draft := planning.sole_draft(scope)):
        return None
    computation = Computation(planning.constants, draft.table, draft.collated)
    filter = draft.other_types.admitted(draft.filter)
    terms = map(query.lowering(scope), scope.select.expressions)
    try:
        values = [_value(computation, *pair) for pair in zip(terms, destinations, strict=False)]
        for term in query.conditions.values():
            for column in columns(term):
                if column.path != ("_id",) or not _lists_ids(filter):
                    computation.stored(column, column.type.holds)
    except Unpushable:
        return None
    simple = draft.table.collated and not draft.collated
    options = {"collation": {"locale": "simple"}} if simple else {}
    fault, hazardous = computation.fault(), bool(computation.hazards)
    by_id = "$eq" in draft.filter.get("_id", ()) and "_id" in filter
    return Command(filter, options, values, fault, hazardous, by_id)


def _lists_ids(filter: Document) -> bool:
    """Whether each `_id` that passes is sure to match. It is never an array, and 5 equals "5"."""
    tests = filter.get("_id", {})
    values = tests.get("$in", [tests.get("$eq")])
    return "$eq" in tests or all(type(value) in (int, str, ObjectId) for value in values)


def _value(computation: Computation, term: Term, destination: Destination) -> Any:
    path, type, stored, nullable = destination
    if len(path) > 1:  # Its parents must be documents.
        computation.stored(Column(0, path, path, type), type.holds)
    if isinstance(term, Constant):
        return None
    value = computation.value(term)
    for column in _moved(term):
        if type.kind in (Kind.INTEGER, Kind.DOUBLE):  # Others would change their BSON type.
            computation.stored(
                column, frozenset({Tag.DOUBLE}) if type.kind is Kind.DOUBLE else stored
            )
    if not nullable:
        computation.hazards.append(({"$not": [not_null(value)]}, "the field may not be null"))
    return {"$ifNull": [_converted(computation, value, type, stored), None]}


def _moved(term: Term) -> Iterator[Column]:
    """The columns that the term may give as they are."""
    if isinstance(term, Column):
        yield term
    elif isinstance(term, Call) and term.name in ("coalesce", "case"):
        results = term.args if term.name == "coalesce" else (*term.args[1::2], term.args[-1])
        yield from (column for result in results for column in _moved(result))


def _converted(computation: Computation, value: Value, type: Type, stored: frozenset[Tag]) -> Any:
    if (
        type.name == "DOUBLE"
        and value.type.kind in (Kind.INTEGER, Kind.DOUBLE)
        and Tag.DECIMAL not in stored
    ):
        return {"$toDouble": value.expression}
    narrower = (value.type.name, type.name) == ("INTEGER", "BIGINT")
    if (value.type.name != type.name and not narrower) or not stored <= value.type.holds:
        raise Unpushable("DuckDB must cast the value")
    if type.kind is not Kind.INTEGER:
        return value.expression
    if stored == {Tag.LONG}:
        return {"$toLong": value.expression}
    # A long that fits an int stays a long in MongoDB's arithmetic, and a validator may want an int.
    fits = {"$convert": {"input": value.expression, "to": "int", "onError": value.expression}}
    if stored == {Tag.INT}:
        computation.hazards.append(({"$eq": [{"$type": fits}, "long"]}, "it outgrows an int"))
    return fits if stored == {Tag.INT} else value.expression
