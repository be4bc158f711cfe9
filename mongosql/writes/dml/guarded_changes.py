"""Turns a planned UPDATE or DELETE into changes that skip what MongoDB might change wrongly."""

from collections.abc import Sequence
from typing import Any

from mongosql.pushdown.mql.match import Match, all_of
from mongosql.pushdown.mql.values import joined
from mongosql.pushdown.statistics import Document
from mongosql.pushdown.write_commands import ServerExpression, WriteCommand
from mongosql.writes.encoding import updates
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.encoding.updates import Values
from mongosql.writes.send.writer import DocumentChange, Update


def assigned_values(
    command: WriteCommand,
    columns: Sequence[TargetColumn],
    constant_columns: Sequence[TargetColumn],
    constants: Sequence[Any],
) -> Values | None:
    """The paths and values that a command sets. None if it puts NULL in a required column."""
    values: list[Any] = [(s.path, v) for s, v in zip(columns, command.values, strict=True) if v]
    for column, value in zip(constant_columns, constants, strict=True):
        if column.required and value is None:
            return None  # It is an error only if some row is to change.
        values += column.assigned(value)
    return values


def with_faults_of_operators(
    commands: Sequence[WriteCommand], values: Sequence[Values]
) -> list[WriteCommand]:
    """The commands with a fault that includes what `$set` and `$inc` would change wrongly."""
    parents = sorted(set().union(*map(updates.parents, values)))
    incremented = {path: value for path, value in values[0] if isinstance(value, ServerExpression)}
    unfit = [
        *({"$ne": [{"$type": f"${'.'.join(path)}"}, "object"]} for path in parents),
        *(_increment_fault(f"${'.'.join(path)}", value) for path, value in incremented.items()),
    ]
    return [
        c._replace(fault=joined("$or", [*unfit, c.fault or False])) if unfit else c
        for c in commands
    ]


def _increment_fault(field: str, value: ServerExpression) -> Document:
    """`$inc` takes a missing field for 0, and keeps a long that a new value would not be."""
    is_null = {"$not": [{"$gt": [field, None]}]}
    if type(value.increment) is not int:
        return is_null
    is_small = [{"$lt": [field, 2**32]}, {"$gt": [field, -(2**32)]}]
    return {"$or": [is_null, {"$and": [{"$eq": [{"$type": field}, "long"]}, *is_small]}]}


def sets_a_parent(values: Sequence[Values]) -> bool:
    """Whether a document is assigned together with one of its members, which no operator can do."""
    parents = set().union(*map(updates.parents, values))
    return any(path in parents for each in values for path, _ in each)


def guarded_changes(command: WriteCommand, update: Update) -> list[DocumentChange]:
    """One change, or one for each spelling of the `_id` that it names, such as 5 and "5"."""
    filters = _for_each_id(command)
    if command.fault:
        safe = Match({"$expr": {"$not": [command.fault]}})
        filters = [all_of([Match(filter), safe]).filter for filter in filters]
    return [DocumentChange(filter, update, command.options, command.by_id) for filter in filters]


def _for_each_id(command: WriteCommand) -> list[Document]:
    if not command.by_id:
        return [command.filter]
    tests = command.filter["_id"]
    spellings = tests["$in"] if "$in" in tests else [tests["$eq"]]
    if len(command.filter) == len(tests) == 1 and not command.fault:
        return [{"_id": value} for value in spellings]  # The server needs no plan for this form.
    rest = {name: test for name, test in tests.items() if name != "$in"}
    return [command.filter | {"_id": rest | {"$eq": value}} for value in spellings]
