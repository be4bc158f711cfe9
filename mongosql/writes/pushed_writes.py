"""An UPDATE or DELETE as commands that find and change the documents on the server."""

from collections.abc import Sequence
from typing import Any

from mongosql.capabilities import UPDATE_PIPELINES
from mongosql.engine.context import StatementContext
from mongosql.engine.executor import Executor
from mongosql.engine.prepare.statements import Statement
from mongosql.engine.query import parse_query, run_query
from mongosql.pushdown.mql.expression_translator import joined
from mongosql.pushdown.mql.match import Match, all_of, any_of
from mongosql.pushdown.statistics import Document
from mongosql.pushdown.write_commands import UpdatedField, WriteCommand, as_command
from mongosql.scan import wire
from mongosql.sqltext import quote
from mongosql.writes import updates
from mongosql.writes.selected_rows import TARGET, assigned_slots
from mongosql.writes.syntax import WriteStatement
from mongosql.writes.target import WriteTarget
from mongosql.writes.target_column import TargetColumn
from mongosql.writes.updates import ServerExpression, Values
from mongosql.writes.values import cast_to_columns, for_each_set, rows_of
from mongosql.writes.writer import DocumentChange, Update

FILTERS_AT_ONCE = 500


def as_commands(
    context: StatementContext, target: WriteTarget, write: WriteStatement, rest: str
) -> list[DocumentChange] | None:
    """A command for each set of parameters, if MongoDB can be left to it."""
    if write.returning or write.others or write.ctes or context.session.mode == "off":
        return None
    slots = assigned_slots(target, write.alias, write.assignments)
    if target.owner and (target.source.hidden or any(target.owner.type_at(s.path) for s in slots)):
        return None
    texts = [
        slot.default if sql.upper() == "DEFAULT" else sql
        for slot, (_, sql) in zip(slots, write.assignments, strict=True)
    ]
    sql = f"SELECT {', '.join(texts) or 'NULL'} FROM {TARGET} AS {quote(write.alias)} {rest}"
    commands = _planned(context, target, slots, sql)
    if not commands or _may_fail_midway(context, target, slots, commands[0]):
        return None
    if not slots:
        return _guarded(context, target, commands, [None] * len(commands))
    if not (values := _values(context, slots, texts, commands)):
        return None
    changes = None
    if all(plain := [updates.with_operators(each) for each in values]):
        parents = set().union(*map(updates.parents, values))
        if not any(path in parents for each in values for path, _ in each):
            changes = _guarded(context, target, commands, plain, _unfit_for_operators(values))
            if not (parents or any(commands[0].values)):
                return changes  # A pipeline would meet the same faults.
    if not changes and target.server.capabilities.has(UPDATE_PIPELINES):
        changes = _guarded(context, target, commands, list(map(updates.as_pipeline, values)))
    return changes


def _planned(
    context: StatementContext, target: WriteTarget, slots: Sequence[TargetColumn], sql: str
) -> list[WriteCommand]:
    destinations = [
        UpdatedField(s.path, s.type, frozenset(s.shape.tags), s.shape.nullable and not s.required)
        for s in slots
    ]

    def plan(executor: Executor) -> list[WriteCommand]:
        commands = []
        for parameters in context.sets if executor.bound.query else ():
            executor.attempt.parameters = parameters
            command = executor.bound.query and as_command(
                executor.bound.query, parameters, executor.attempt.stats, destinations
            )
            if not command or (command.may_cause_fault and len(context.sets) > 1):
                return []
            commands.append(command)
        return commands

    prepared = parse_query(context.session, Statement.of(sql))
    return run_query(context, prepared, plan, {TARGET: target.readable}, planned=False)


def _values(
    context: StatementContext,
    slots: Sequence[TargetColumn],
    texts: Sequence[str],
    commands: Sequence[WriteCommand],
) -> list[Values] | None:
    """What each command assigns. DuckDB computes the constants."""
    values: list[list[Any]] = [
        [(s.path, ServerExpression(*v)) for s, v in zip(slots, command.values, strict=True) if v]
        for command in commands
    ]
    constant = [at for at, value in enumerate(commands[0].values) if value is None]
    chosen = [slots[at] for at in constant]
    parts = for_each_set(context, chosen, [texts[at] for at in constant]) if constant else ()
    rows = rows_of(context, [cast_to_columns(context, chosen, part) for part in parts])
    for own, (given, row) in zip(values, rows, strict=bool(constant)):
        for slot, value in zip(given, row, strict=True):
            if slot.required and value is None:
                return None  # It is an error only if some row is to change.
            own.extend(slot.assigned(value))
    return list(values)


def _unfit_for_operators(values: Sequence[Values]) -> list[Any]:
    """Expressions that are true of a document that `$set` and `$inc` would change wrongly."""
    parents = sorted(set().union(*map(updates.parents, values)))
    incremented = [path for path, value in values[0] if isinstance(value, ServerExpression)]
    return [
        *({"$ne": [{"$type": f"${'.'.join(path)}"}, "object"]} for path in parents),
        *({"$not": [{"$gt": [f"${'.'.join(path)}", None]}]} for path in incremented),
    ]


def _guarded(
    context: StatementContext,
    target: WriteTarget,
    commands: Sequence[WriteCommand],
    changes: Sequence[Update],
    unfit: Sequence[Any] = (),
) -> list[DocumentChange] | None:
    """The changes, if the server has what they need and no document has a fault."""
    commands = [c._replace(fault=joined("$or", [*unfit, c.fault or False])) for c in commands]
    guarded = []
    for command, update in zip(commands, changes, strict=True):
        safe = Match({"$expr": {"$not": [command.fault]}} if command.fault else {})
        if target.server.capabilities.lacking([safe.filter, update], command.options):
            return None
        guarded += [
            DocumentChange(
                all_of([Match(part), safe]).filter, update, command.options, command.by_id
            )
            for part in _for_each_id(command)
        ]
    return None if _meets_faults(context, target, commands) else guarded


def _for_each_id(command: WriteCommand) -> list[Document]:
    """A filter for each spelling of the `_id` that a command names, such as 5 and "5"."""
    spellings = command.filter.get("_id", {}).get("$in") if command.by_id else None
    if spellings is None:
        return [command.filter]
    return [command.filter | {"_id": {"$eq": value}} for value in spellings]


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
