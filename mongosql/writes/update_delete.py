"""UPDATE and DELETE."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from mongosql.engine.context import Pinned, StatementContext
from mongosql.engine.duckdb.database import functions
from mongosql.engine.executor import Executor
from mongosql.engine.prepare.statements import Statement
from mongosql.engine.query import parse_query, run_query
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError, SnapshotExpired
from mongosql.pushdown.mql.match import Match, all_of, any_of
from mongosql.pushdown.statistics import Document
from mongosql.pushdown.write_commands import UpdatedField, WriteCommand, as_command
from mongosql.scan import wire
from mongosql.sqltext import fold, quote
from mongosql.writes import documents
from mongosql.writes.selected_rows import TARGET, SelectedRows, assigned_slots
from mongosql.writes.syntax import WriteStatement, mentioned_names, parse_change
from mongosql.writes.target import WriteTarget
from mongosql.writes.target_column import TargetColumn
from mongosql.writes.values import cast_to_columns, for_each_set, rows_of
from mongosql.writes.writer import ConcurrentChange, DocumentChange, DocumentWriter, perform

FILTERS_AT_ONCE = 500


def change(context: StatementContext) -> Result:
    write = parse_change(context)

    def body(writer: DocumentWriter) -> None:
        target = writer.target
        target.confirm_fields(_null_sensitive_names(write))
        if target.blank:  # Its columns are unknown, and it has no rows.
            return
        if changes := _as_commands(context, target, write, _rest(write, write.where)):
            writer.change_all(changes)
            return
        if target.resolved.description.kind != "collection":
            raise NotSupportedError(
                "A time series can be changed only with a filter that is exact."
            )
        where = write.where
        if target.owner:
            where = f"({where or 'TRUE'}) AND {target.owner.owns(write.alias)}"
        for parameters in context.sets:
            picked = _picked(context.using(parameters), target, write, _rest(write, where))
            writer.change_each(change for _, change in picked.checked().changes() if change)

    return perform(context, write, body)


def _picked(
    context: StatementContext, target: WriteTarget, write: WriteStatement, rest: str
) -> SelectedRows:
    """Each row is written only if it is still as read, so all reads must have seen it alike.

    Otherwise a subquery could find a row free, and the statement then read and take it as claimed.
    """
    texts = [write.where, *(sql for _, sql in write.assignments)]
    rereads = write.others or "from" in mentioned_names(" ".join(texts))
    if not rereads or context.catalog.transaction.shared or target.source.server:
        return SelectedRows(context, target, write, write.assignments, rest)
    if not target.server.is_standalone:
        with contextlib.suppress(SnapshotExpired):
            at_once = replace(context, pinned=Pinned({}, target.server.cluster_time()))
            return SelectedRows(at_once, target, write, write.assignments, rest)
    # A row is read again between its first read and its write, when it is known to be unchanged.
    first, second = (
        SelectedRows(context, target, write, write.assignments, rest) for _ in range(2)
    )
    if first.stored() != second.stored() and not mentioned_names(rest) & functions().volatile:
        raise ConcurrentChange("Another writer changed some of the rows while they were read.")
    return second


def _null_sensitive_names(write: WriteStatement) -> set[str]:
    """The names in those parts of the statement that would do harm if a column were all NULL."""
    assigned = {fold(name[-1]) for name, _ in write.assignments}
    values = mentioned_names(" ".join(sql for _, sql in write.assignments)) - assigned
    tested = mentioned_names(write.where)
    # Comparisons alone pass no NULL.
    return values | tested if tested & {"(", "[", "is", "isnull", "case"} else values


def _rest(write: WriteStatement, where: str) -> str:
    """Returns the text that follows the target table: the other tables, then the WHERE clause."""
    others = f", {write.others}" if write.others else ""
    return f"{others} WHERE {where}" if where else others


def _as_commands(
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

    sql = f"SELECT {', '.join(texts) or 'NULL'} FROM {TARGET} AS {quote(write.alias)} {rest}"
    prepared = parse_query(context.session, Statement.of(sql))
    commands = run_query(context, prepared, plan, {TARGET: target.readable}, planned=False)
    if not commands or _may_fail_midway(context, target, slots, commands[0]):
        return None
    if _meets_faults(context, target, commands):
        return None
    constant = [at for at, value in enumerate(commands[0].values) if value is None]
    chosen = [slots[at] for at in constant]
    parts = for_each_set(context, chosen, [texts[at] for at in constant]) if constant else ()
    rows = list(rows_of(context, [cast_to_columns(context, chosen, part) for part in parts]))
    if any(
        slot.required and value is None
        for given, row in rows
        for slot, value in zip(given, row, strict=True)
    ):
        return None  # It is an error only if some row is to change.
    changes = []
    for number, command in enumerate(commands):
        values = [
            (s.path, documents.ServerExpression(v))
            for s, v in zip(slots, command.values, strict=True)
            if v is not None
        ]
        if rows:
            values += [
                pair
                for slot, value in zip(*rows[number], strict=True)
                for pair in slot.assigned(value)
            ]
        safe = {"$expr": {"$not": [command.fault]}} if command.fault else {}
        update = documents.update(values) if slots else None
        changes += [
            DocumentChange(
                all_of([Match(part), Match(safe)]).filter, update, command.options, command.by_id
            )
            for part in _for_each_id(command)
        ]
    return changes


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
