"""Turns a planned UPDATE or DELETE into changes that skip what MongoDB might change wrongly."""

from collections.abc import Mapping, Sequence
from typing import Any

from mongosql.pushdown.mql.match import Match, all_of
from mongosql.pushdown.mql.values import joined
from mongosql.pushdown.statistics import Document
from mongosql.pushdown.write_commands import ServerExpression, WriteCommand
from mongosql.writes.encoding import updates
from mongosql.writes.encoding.plain_values import PlainRow
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.encoding.updates import Pushed, Values
from mongosql.writes.send.writer import DocumentChange, Update


class Assignments:
    """The SET clause of an UPDATE that MongoDB carries out. A DELETE has one without columns."""

    def __init__(
        self, columns: Sequence[TargetColumn], texts: Sequence[str], command: WriteCommand
    ) -> None:
        self.columns = columns
        constants = [
            (column, value.items if value else text)
            for column, text, value in zip(columns, texts, command.values, strict=True)
            if not isinstance(value, ServerExpression)
        ]
        self.constant_columns = [column for column, _ in constants]
        self.constant_texts = [text for _, text in constants]
        self._plain = PlainRow(self.constant_columns, self.constant_texts)

    def plain(self, command: WriteCommand, parameters: Mapping[str, Any]) -> Values | None:
        """What `values` gives, if the constants need no DuckDB."""
        row = self._plain(parameters)
        return None if row is None else self.values(command, self.constant_columns, row)

    def values(
        self, command: WriteCommand, columns: Sequence[TargetColumn], constants: Sequence[Any]
    ) -> Values | None:
        """The paths and values that the command sets. None if that depends on the documents."""
        values: list[Any] = []
        remaining = zip(columns, constants, strict=True)
        for column, value in zip(self.columns, command.values, strict=True):
            if isinstance(value, ServerExpression):
                values.append((column.path, value))
                continue
            cast, constant = next(remaining)
            if constant is None and (cast.required or value):
                return None  # In a required column, it is an error only if some row is to change.
            if value:
                values.append((cast.path, Pushed(cast.encoded(constant), value.at_front)))
            else:
                values += cast.assigned(constant)
        return values


def with_faults(commands: Sequence[WriteCommand], faults: Sequence[Document]) -> list[WriteCommand]:
    return [
        c._replace(fault=joined("$or", [*faults, c.fault or False])) if faults else c
        for c in commands
    ]


def faults_of_operators(values: Sequence[Values]) -> list[Document]:
    """Expressions that are true of what `$set` and `$inc` would change wrongly."""
    parents = sorted(set().union(*map(updates.parents, values)))
    incremented = {path: value for path, value in values[0] if isinstance(value, ServerExpression)}
    return [
        *({"$ne": [{"$type": f"${'.'.join(path)}"}, "object"]} for path in parents),
        *(_increment_fault(f"${'.'.join(path)}", value) for path, value in incremented.items()),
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
