"""An UPDATE or DELETE as commands that find and change the documents on the server."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from mongosql.capabilities import UPDATE_PIPELINES
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.field_check import FieldCheck
from mongosql.engine.execute.query import run_query
from mongosql.pushdown.mql.match import Match, any_of
from mongosql.pushdown.write_commands import Append, UpdatedField, WriteCommand, as_command
from mongosql.scan.cursors import wire
from mongosql.sql.names import TARGET
from mongosql.sql.statements import Statement
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml import constants
from mongosql.writes.dml.guarded_changes import (
    Assignments,
    faults_of_operators,
    guarded_changes,
    sets_a_parent,
    with_faults,
)
from mongosql.writes.dml.prepared_change import KnownStatistics, PlannedChange, prepared_change
from mongosql.writes.dml.prepared_write import may_prepare
from mongosql.writes.dml.selected_rows import assigned_columns
from mongosql.writes.dml.values import cast_to_columns, rows_of
from mongosql.writes.encoding import updates
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.encoding.updates import Values
from mongosql.writes.lineage import object_ids
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentChange, Update

T = TypeVar("T")

FILTERS_AT_ONCE = 500


def as_commands(
    context: StatementContext, target: WriteTarget, write: WriteStatement
) -> list[DocumentChange] | None:
    """A command for each set of parameters, if MongoDB can be left to it."""

    def checked(executor: Executor, planned: PlannedChange) -> list[DocumentChange] | None:
        first = planned.commands[0]
        if write.returning and not first.by_id:
            return None
        if _may_fail_midway(context, target, planned.assignments.columns, first):
            return None
        fields = FieldCheck(executor.attempt, executor.bound)
        fields.start(target.source)
        changes = _changes(context, target, planned)
        fields.finish()
        for warning in first.warnings:
            context.execution.notify(warning)
        if changes and may_prepare(context, target):
            context.prepare(lambda: prepared_change(context, write, target, planned))
        return changes

    return plan_change(context, target, write, checked)


def plan_change(
    context: StatementContext,
    target: WriteTarget,
    write: WriteStatement,
    then: Callable[[Executor, PlannedChange], T | None],
) -> T | None:
    """Calls `then` if the statement's filter and values can be pushed."""
    if write.others or write.ctes or context.session.mode == "off":
        return None
    assigned = assigned_columns(target, write.alias, write.assignments)
    if any(column.steps for column in assigned):
        return None
    owner = target.owner
    if owner and (target.source.hidden or any(owner.type_at(c.path) for c in assigned)):
        return None
    texts = [
        column.default if sql.upper() == "DEFAULT" else sql
        for column, (_, sql) in zip(assigned, write.assignments, strict=True)
    ]
    given = {TARGET: target.readable}

    def execute(executor: Executor) -> T | None:
        columns = object_ids.marked(
            assigned_columns(target, write.alias, write.assignments),
            object_ids.in_query(context, executor.bound.as_written, given),
        )
        planned = _planned(executor, columns, texts)
        return then(executor, planned) if planned else None

    query = Statement.of(write.select(texts, write.after_target()))
    return run_query(context, query, execute, given, planned=False)


def _changes(
    context: StatementContext, target: WriteTarget, planned: PlannedChange
) -> list[DocumentChange] | None:
    """With operators if they are right for every document, and else with a pipeline."""
    commands = planned.commands
    if not planned.assignments.columns:
        return _checked(target, commands, [None] * len(commands))
    if not (values := _values(context, planned.assignments, commands)):
        return None
    changes = None
    plain = list(map(updates.with_operators, values))
    if all(plain) and not sets_a_parent(values):
        stricter = with_faults(commands, faults_of_operators(values))
        changes = _checked(target, stricter, plain)
        if stricter == commands:
            return changes  # A pipeline would meet the same faults.
    if not changes and target.server.capabilities.has(UPDATE_PIPELINES):
        changes = _checked(target, commands, list(map(updates.as_pipeline, values)))
    return changes


def _planned(
    executor: Executor, columns: Sequence[TargetColumn], texts: Sequence[str]
) -> PlannedChange | None:
    if not (query := executor.bound.query):
        return None
    destinations = [
        UpdatedField(c.path, c.type, frozenset(c.shape.tags), c.shape.nullable and not c.required)
        for c in columns
    ]
    attempt = executor.attempt
    commands = []
    for parameters in attempt.context.sets:
        attempt.parameters = parameters
        command = as_command(query, parameters, attempt.stats, destinations)
        if not command or (command.may_cause_fault and len(attempt.context.sets) > 1):
            return None
        commands.append(command)
    known = KnownStatistics(attempt.stats, executor.bound.tables[TARGET,])
    assignments = Assignments(columns, texts, commands[0])
    return PlannedChange(commands, query, known, destinations, assignments)


def _values(
    context: StatementContext, assignments: Assignments, commands: Sequence[WriteCommand]
) -> list[Values] | None:
    """What each command assigns. DuckDB computes the constants, unless they are plain."""
    assigned = list(map(assignments.plain, commands, context.sets))
    if None in assigned:
        columns = assignments.constant_columns
        # The type of a new item may change that of the whole list.
        appends = any(isinstance(value, Append) for value in commands[0].values)
        found = not appends and constants.evaluate(context, columns, [assignments.constant_texts])
        if not found:
            return None
        rows = rows_of(context, [cast_to_columns(context, columns, part) for part in found[1]])
        assigned = [assignments.values(c, *row) for c, row in zip(commands, rows, strict=True)]
    return None if None in assigned else [values for values in assigned if values is not None]


def _checked(
    target: WriteTarget, commands: Sequence[WriteCommand], changes: Sequence[Update]
) -> list[DocumentChange] | None:
    """The changes, if the server has what they need and no document has a fault."""
    guarded = []
    is_series = target.resolved.description.kind == "timeseries"
    for command, update in zip(commands, changes, strict=True):
        # A time series takes no $expr, so there only the check below looks for faults.
        guarded += guarded_changes(command._replace(fault=None) if is_series else command, update)
        if target.server.capabilities.lacking([guarded[-1].filter, update], command.options):
            return None
    return None if _meets_faults(target, commands) else guarded


def _may_fail_midway(
    context: StatementContext,
    target: WriteTarget,
    columns: Sequence[TargetColumn],
    command: WriteCommand,
) -> bool:
    """MongoDB does not say how far a failed update of many documents came."""
    in_transaction = context.catalog.transaction.is_enabled and not target.server.is_standalone
    if not columns or in_transaction or command.by_id:
        return False
    if target.server.capabilities.throttles:
        return True
    mapping = target.resolved.mapping
    if target.resolved.description.validator and not (mapping and mapping.is_table):
        return True
    assigned = {column.path[0] for column in columns}
    keys = [key for index in target.indexes if index.unique for key in index.keys]
    return any(
        (key.column.path[0] if key.column else key.name.split(".")[0]) in assigned for key in keys
    )


def _meets_faults(target: WriteTarget, commands: Sequence[WriteCommand]) -> bool:
    """Whether a filter passes a mismatch, or a value that MongoDB would compute otherwise."""
    if not (fault := next((command.fault for command in commands if command.fault), None)):
        return False
    reader = target.reader(aside=False)
    for at in range(0, len(commands), FILTERS_AT_ONCE):
        passing = any_of(Match(command.filter) for command in commands[at : at + FILTERS_AT_ONCE])
        stages = [{"$match": passing.filter}, {"$match": {"$expr": fault}}]
        request = wire.AggregateRequest(
            [*stages, {"$limit": 1}, {"$project": {"_id": 1}}], commands[0].options
        )
        if list(reader.documents(request)):
            return True
    return False
