"""The shortcut for an UPDATE or DELETE of one `_id`."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from pymongo.client_session import ClientSession

from mongosql.capabilities import Capabilities
from mongosql.engine.context.shortcut import Parameters
from mongosql.engine.context.statement_context import StatementContext
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import columns as columns_in
from mongosql.pushdown.analysis.parameter_keys import FixedParameters
from mongosql.pushdown.lookup_filter import single_equality
from mongosql.pushdown.mql.values import joined
from mongosql.pushdown.statistics import Document, Statistics, StatisticsProvider, Verdict
from mongosql.pushdown.write_commands import UpdatedField, WriteCommand, as_command
from mongosql.schema import Table
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.guarded_changes import (
    assigned_values,
    guarded_changes,
    sets_a_parent,
    with_faults_of_operators,
)
from mongosql.writes.dml.shortcuts import WriteShortcut
from mongosql.writes.encoding import updates
from mongosql.writes.encoding.plain_values import PlainRow
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentChange, as_request


class KnownStatistics:
    """The little that `as_command` asks about a collection, kept from an earlier run."""

    def __init__(self, stats: StatisticsProvider, table: Table) -> None:
        self._statistics = stats.statistics(table)
        self._capabilities = stats.capabilities(table)

    def evaluate(self, list_sql: str) -> None:
        """A constant that only DuckDB can compute sends the statement down the general path."""

    def statistics(self, table: Table) -> Statistics:
        return self._statistics

    def capabilities(self, table: Table) -> Capabilities:
        return self._capabilities

    def verdict(self, table: Table, filter: Document) -> Verdict:
        return Verdict.EXACT


class PlannedChange(NamedTuple):
    """An UPDATE or DELETE with a command for each set of parameters, and what gave them."""

    commands: list[WriteCommand]
    query: AnalyzedQuery
    stats: KnownStatistics
    destinations: list[UpdatedField]


class ChangeById(WriteShortcut):
    """Sends the change without first looking for a document that MongoDB would change wrongly.

    The change skips such a document. If nothing is changed, the general path finds out why.
    """

    def __init__(
        self,
        context: StatementContext,
        write: WriteStatement,
        target: WriteTarget,
        planned: PlannedChange,
        assignments: Sequence[tuple[TargetColumn, str]],
    ) -> None:
        super().__init__(context, write, target)
        self._planned = planned
        [first] = planned.commands
        self._columns = [column for column, _ in assignments]
        constant = [a for a, value in zip(assignments, first.values, strict=True) if not value]
        self._constant_columns = [column for column, _ in constant]
        self._constants = PlainRow(self._constant_columns, [text for _, text in constant])
        # The general path finds out whether a tested field that is missing has vanished.
        tested = {c.key for test in planned.query.conditions.values() for c in columns_in(test)}
        self._lacking = [{"$eq": [{"$type": f"${key}"}, "missing"]} for key in tested - {"_id"}]
        # Usually only the `_id` and the constants differ from those of the first command.
        self._filter = single_equality(planned.query, first.other_types, self._table)
        self._fixed = FixedParameters(planned.query, context.parameters)

    def changes(self, parameters: Parameters) -> tuple[list[DocumentChange], bool] | None:
        """The changes, and whether they may skip a document. None if they cannot be built here."""
        command, constants = self._command(parameters), self._constants(parameters)
        if not (command and command.by_id) or constants is None:
            return None
        if self._lacking:
            command = command._replace(
                fault=joined("$or", [*self._lacking, command.fault or False])
            )
        if not self._columns:
            return None if command.fault else (guarded_changes(command, None), False)
        values = assigned_values(command, self._columns, self._constant_columns, constants)
        if not (values and (update := updates.with_operators(values))) or sets_a_parent([values]):
            return None
        [command] = with_faults_of_operators([command], [values])
        changes = guarded_changes(command, update)
        if not command.fault:
            return changes, False
        other_ids = command.filter["_id"].get("$in", [])[1:]
        return [*(_failing_if_present(id, command) for id in other_ids), changes[0]], True

    def _command(self, parameters: Parameters) -> WriteCommand | None:
        [first], query, stats, destinations = self._planned
        if self._filter and self._fixed.match(parameters) and (filter := self._filter(parameters)):
            return first._replace(filter=filter)
        return as_command(query, parameters, cast(StatisticsProvider, stats), destinations)

    def _write(self, parameters: Parameters, session: ClientSession) -> int | None:
        if (built := self.changes(parameters)) is None:
            return None
        changes, may_skip = built
        requests = [as_request(change, **change.options) for change in changes]
        result = self._collection.bulk_write(requests, session=session)
        count = result.matched_count if self._columns else result.deleted_count
        return count if count or not may_skip else None


def _failing_if_present(id: object, command: WriteCommand) -> DocumentChange:
    """A change that stops the command if a document has this other spelling of the `_id`.

    With two documents, one might be changed and the other skipped. No `_id` can be removed.
    """
    return DocumentChange({"_id": id}, {"$unset": {"_id": ""}}, command.options, True)
