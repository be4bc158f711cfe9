"""An UPDATE or DELETE as commands that find and change the documents on the server."""

from collections.abc import Iterable, Sequence
from typing import Any

from mongosql.capabilities import UPDATE_PIPELINES
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import parse_query, run_query
from mongosql.pushdown.mql.match import Match, any_of
from mongosql.pushdown.write_commands import UpdatedField, WriteCommand, as_command
from mongosql.scan.cursors import wire
from mongosql.sql.statements import Statement
from mongosql.sql.text import quote
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml import object_ids
from mongosql.writes.dml.change_by_id import ChangeById, KnownStatistics, PlannedChange
from mongosql.writes.dml.guarded_changes import (
    assigned_values,
    guarded_changes,
    sets_a_parent,
    with_faults_of_operators,
)
from mongosql.writes.dml.selected_rows import TARGET, assigned_slots
from mongosql.writes.dml.shortcuts import may_take_shortcut
from mongosql.writes.dml.values import cast_to_columns, for_each_set, rows_of
from mongosql.writes.encoding import updates
from mongosql.writes.encoding.plain_values import PlainRow
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.encoding.updates import Values
from mongosql.writes.send.sender import DocumentChange, Update
from mongosql.writes.send.target import WriteTarget

FILTERS_AT_ONCE = 500


def as_commands(
    context: StatementContext,
    target: WriteTarget,
    write: WriteStatement,
    rest: str,
    may_repeat: bool,
) -> list[DocumentChange] | None:
    """A command for each set of parameters, if MongoDB can be left to it.

    `may_repeat` says that the next run needs no new look at the collection's fields.
    """
    if write.returning or write.others or write.ctes or context.session.mode == "off":
        return None
    slots = assigned_slots(target, write.alias, write.assignments)
    if target.owner and (target.source.hidden or any(target.owner.type_at(s.path) for s in slots)):
        return None
    texts = [
        slot.default if sql.upper() == "DEFAULT" else sql
        for slot, (_, sql) in zip(slots, write.assignments, strict=True)
    ]
    tail, given = f"FROM {TARGET} AS {quote(write.alias)} {rest}", {TARGET: target.readable}
    slots = object_ids.mark_values(context, target, slots, [texts], write, tail, given)
    sql = f"SELECT {', '.join(texts) or 'NULL'} {tail}"
    planned = _planned(context, target, slots, sql)
    if not planned or _may_fail_midway(context, target, slots, planned.commands[0]):
        return None
    changes = _changes(context, target, slots, texts, planned.commands)
    if changes and changes[0].is_single and may_repeat and may_take_shortcut(context, target):

        def shortcut() -> ChangeById | None:
            made = ChangeById(context, write, target, planned, list(zip(slots, texts, strict=True)))
            return made if made.changes(context.parameters) else None

        context.offer_shortcut(shortcut)
    return changes


def _changes(
    context: StatementContext,
    target: WriteTarget,
    slots: Sequence[TargetColumn],
    texts: Sequence[str],
    commands: Sequence[WriteCommand],
) -> list[DocumentChange] | None:
    """With operators if they are right for every document, and else with a pipeline."""
    if not slots:
        return _checked(context, target, commands, [None] * len(commands))
    if not (values := _values(context, slots, texts, commands)):
        return None
    changes = None
    if all(plain := [updates.with_operators(each) for each in values]) and not sets_a_parent(
        values
    ):
        stricter = with_faults_of_operators(commands, values)
        changes = _checked(context, target, stricter, plain)
        if stricter == list(commands):
            return changes  # A pipeline would meet the same faults.
    if not changes and target.server.capabilities.has(UPDATE_PIPELINES):
        changes = _checked(context, target, commands, list(map(updates.as_pipeline, values)))
    return changes


def _planned(
    context: StatementContext, target: WriteTarget, slots: Sequence[TargetColumn], sql: str
) -> PlannedChange | None:
    destinations = [
        UpdatedField(s.path, s.type, frozenset(s.shape.tags), s.shape.nullable and not s.required)
        for s in slots
    ]

    def plan(executor: Executor) -> PlannedChange | None:
        if not (query := executor.bound.query):
            return None
        commands, stats = [], executor.attempt.stats
        for parameters in context.sets:
            executor.attempt.parameters = parameters
            command = as_command(query, parameters, stats, destinations)
            if not command or (command.may_cause_fault and len(context.sets) > 1):
                return None
            commands.append(command)
        known = KnownStatistics(stats, executor.bound.tables[TARGET,])
        return PlannedChange(commands, query, known, destinations)

    prepared = parse_query(context.session, Statement.of(sql))
    return run_query(context, prepared, plan, {TARGET: target.readable}, planned=False)


def _values(
    context: StatementContext,
    slots: Sequence[TargetColumn],
    texts: Sequence[str],
    commands: Sequence[WriteCommand],
) -> list[Values] | None:
    """What each command assigns. DuckDB computes the constants, unless they are plain."""
    constant = [at for at, value in enumerate(commands[0].values) if value is None]
    chosen, sqls = [slots[at] for at in constant], [texts[at] for at in constant]
    plain = list(map(PlainRow(chosen, sqls), context.sets))
    rows: Iterable[tuple[Sequence[TargetColumn], Any]] = ((chosen, row) for row in plain)
    if None in plain:
        parts = for_each_set(context, chosen, sqls)
        rows = rows_of(context, [cast_to_columns(context, chosen, part) for part in parts])
    found = [
        assigned_values(command, slots, given, row)
        for command, (given, row) in zip(commands, rows, strict=True)
    ]
    return None if None in found else [values for values in found if values is not None]


def _checked(
    context: StatementContext,
    target: WriteTarget,
    commands: Sequence[WriteCommand],
    changes: Sequence[Update],
) -> list[DocumentChange] | None:
    """The changes, if the server has what they need and no document has a fault."""
    guarded = []
    for command, update in zip(commands, changes, strict=True):
        guarded += guarded_changes(command, update)
        if target.server.capabilities.lacking([guarded[-1].filter, update], command.options):
            return None
    return None if _meets_faults(context, target, commands) else guarded


def _may_fail_midway(
    context: StatementContext,
    target: WriteTarget,
    slots: Sequence[TargetColumn],
    command: WriteCommand,
) -> bool:
    """MongoDB does not say how far a failed update of many documents came."""
    if not slots or context.catalog.transaction.shared or command.by_id:
        return False
    if target.server.capabilities.throttles:
        return True
    mapping = target.resolved.mapping
    if target.resolved.description.validator and not (mapping and mapping.is_table):
        return True
    assigned = {slot.path[0] for slot in slots}
    keys = [key for index in target.indexes if index.unique for key in index.keys]
    return any(
        (key.column.path[0] if key.column else key.name.split(".")[0]) in assigned for key in keys
    )


def _meets_faults(
    context: StatementContext, target: WriteTarget, commands: Sequence[WriteCommand]
) -> bool:
    """Whether a filter passes a mismatch, or a value that MongoDB would compute otherwise."""
    if not (fault := next((command.fault for command in commands if command.fault), None)):
        return False
    reader = context.catalog.open_reader(target.source, context.cancel_scope)
    for at in range(0, len(commands), FILTERS_AT_ONCE):
        passing = any_of(Match(command.filter) for command in commands[at : at + FILTERS_AT_ONCE])
        stages = [{"$match": passing.filter}, {"$match": {"$expr": fault}}]
        request = wire.AggregateRequest(
            [*stages, {"$limit": 1}, {"$project": {"_id": 1}}], commands[0].options
        )
        if list(reader.documents(request)):
            return True
    return False
