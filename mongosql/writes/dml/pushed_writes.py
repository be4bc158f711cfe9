"""An UPDATE or DELETE as commands that find and change the documents on the server."""

from collections.abc import Iterable, Sequence
from typing import Any

from mongosql.capabilities import UPDATE_PIPELINES
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.field_check import FieldCheck
from mongosql.engine.execute.query import run_query
from mongosql.pushdown.mql.match import Match, any_of
from mongosql.pushdown.write_commands import UpdatedField, WriteCommand, as_command
from mongosql.scan.cursors import wire
from mongosql.sql.names import TARGET
from mongosql.sql.statements import Statement
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml import constants
from mongosql.writes.dml.change_by_id import ChangeById, KnownStatistics, PlannedChange
from mongosql.writes.dml.guarded_changes import (
    assigned_values,
    guarded_changes,
    sets_a_parent,
    with_faults_of_operators,
)
from mongosql.writes.dml.selected_rows import assigned_columns
from mongosql.writes.dml.shortcuts import may_take_shortcut
from mongosql.writes.dml.values import cast_to_columns, rows_of
from mongosql.writes.encoding import updates
from mongosql.writes.encoding.plain_values import PlainRow
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.encoding.updates import Values
from mongosql.writes.lineage import object_ids
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentChange, Update

FILTERS_AT_ONCE = 500


def as_commands(
    context: StatementContext, target: WriteTarget, write: WriteStatement
) -> list[DocumentChange] | None:
    """A command for each set of parameters, if MongoDB can be left to it."""
    if write.returning or write.others or write.ctes or context.session.mode == "off":
        return None
    assigned = assigned_columns(target, write.alias, write.assignments)
    owner = target.owner
    if owner and (target.source.hidden or any(owner.type_at(c.path) for c in assigned)):
        return None
    texts = [
        column.default if sql.upper() == "DEFAULT" else sql
        for column, (_, sql) in zip(assigned, write.assignments, strict=True)
    ]
    given = {TARGET: target.readable}

    def execute(executor: Executor) -> list[DocumentChange] | None:
        columns = object_ids.marked(
            assigned_columns(target, write.alias, write.assignments),
            object_ids.in_query(context, executor.bound.as_written, given),
        )
        planned = _planned(executor, columns)
        if not planned or _may_fail_midway(context, target, columns, planned.commands[0]):
            return None
        fields = FieldCheck(executor.attempt, executor.bound)
        fields.start(target.source)
        changes = _changes(context, target, columns, texts, planned.commands)
        fields.finish()
        if changes and changes[0].is_single and may_take_shortcut(context, target):
            assignments = list(zip(columns, texts, strict=True))

            def shortcut() -> ChangeById | None:
                made = ChangeById(context, write, target, planned, assignments)
                return made if made.changes(context.parameters) else None

            context.offer_shortcut(shortcut)
        return changes

    query = Statement.of(write.select(texts, write.after_target()))
    return run_query(context, query, execute, given, planned=False)


def _changes(
    context: StatementContext,
    target: WriteTarget,
    columns: Sequence[TargetColumn],
    texts: Sequence[str],
    commands: Sequence[WriteCommand],
) -> list[DocumentChange] | None:
    """With operators if they are right for every document, and else with a pipeline."""
    if not columns:
        return _checked(target, commands, [None] * len(commands))
    if not (values := _values(context, columns, texts, commands)):
        return None
    changes = None
    if all(plain := [updates.with_operators(each) for each in values]) and not sets_a_parent(
        values
    ):
        stricter = with_faults_of_operators(commands, values)
        changes = _checked(target, stricter, plain)
        if stricter == list(commands):
            return changes  # A pipeline would meet the same faults.
    if not changes and target.server.capabilities.has(UPDATE_PIPELINES):
        changes = _checked(target, commands, list(map(updates.as_pipeline, values)))
    return changes


def _planned(executor: Executor, columns: Sequence[TargetColumn]) -> PlannedChange | None:
    if not (query := executor.bound.query):
        return None
    destinations = [
        UpdatedField(c.path, c.type, frozenset(c.shape.tags), c.shape.nullable and not c.required)
        for c in columns
    ]
    attempt, commands = executor.attempt, []
    for parameters in attempt.context.sets:
        attempt.parameters = parameters
        command = as_command(query, parameters, attempt.stats, destinations)
        if not command or (command.may_cause_fault and len(attempt.context.sets) > 1):
            return None
        commands.append(command)
    known = KnownStatistics(attempt.stats, executor.bound.tables[TARGET,])
    return PlannedChange(commands, query, known, destinations)


def _values(
    context: StatementContext,
    columns: Sequence[TargetColumn],
    texts: Sequence[str],
    commands: Sequence[WriteCommand],
) -> list[Values] | None:
    """What each command assigns. DuckDB computes the constants, unless they are plain."""
    constant = [at for at, value in enumerate(commands[0].values) if value is None]
    chosen, sqls = [columns[at] for at in constant], [texts[at] for at in constant]
    plain = list(map(PlainRow(chosen, sqls), context.sets))
    rows: Iterable[tuple[Sequence[TargetColumn], Any]] = ((chosen, row) for row in plain)
    if None in plain:
        if not (found := constants.evaluate(context, chosen, [sqls])):
            return None
        _, parts = found
        rows = rows_of(context, [cast_to_columns(context, chosen, part) for part in parts])
    assigned = [
        assigned_values(command, columns, given, row)
        for command, (given, row) in zip(commands, rows, strict=True)
    ]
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
    if not columns or context.catalog.transaction.shared or command.by_id:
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
