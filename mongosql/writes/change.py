"""UPDATE and DELETE."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace

from mongosql.engine.call import Call, Pinned
from mongosql.engine.duck import functions
from mongosql.engine.result import Heading, Result
from mongosql.engine.run import Run
from mongosql.engine.select import attempt, prepare
from mongosql.engine.statements import Statement
from mongosql.errors import NotSupportedError, SnapshotExpired
from mongosql.pushdown.changes import Command, Destination, as_command
from mongosql.pushdown.facts import Document
from mongosql.pushdown.match import Match, all_of, any_of
from mongosql.pushdown.plan import Plan
from mongosql.scan import wire
from mongosql.sqltext import fold, quote
from mongosql.writes import documents
from mongosql.writes.picking import TARGET, Picked, assigned_slots
from mongosql.writes.slot import Slot
from mongosql.writes.syntax import Write, mentioned_names, parse_change
from mongosql.writes.target import Target
from mongosql.writes.values import conform, for_each_set, rows_of
from mongosql.writes.writer import Change, Overtaken, Writer, perform

FILTERS_AT_ONCE = 500


def change(call: Call) -> Result:
    write = parse_change(call)

    def body(writer: Writer) -> None:
        target = writer.target
        target.confirm_fields(_null_sensitive_names(write))
        if target.blank:  # Its columns are unknown, and it has no rows.
            return
        if changes := _as_commands(call, target, write, _rest(write, write.where)):
            writer.change_all(changes)
            return
        if target.located.description.kind != "collection":
            raise NotSupportedError(
                "A time series can be changed only with a filter that is exact."
            )
        where = write.where
        if target.owner:
            where = f"({where or 'TRUE'}) AND {target.owner.owns(write.alias)}"
        for parameters in call.sets:
            picked = _picked(call.using(parameters), target, write, _rest(write, where))
            writer.change_each(change for _, change in picked.checked().changes() if change)

    return perform(call, write, body)


def _picked(call: Call, target: Target, write: Write, rest: str) -> Picked:
    """Each row is written only if it is still as read, so all reads must have seen it alike.

    Otherwise a subquery could find a row free, and the statement then read and take it as claimed.
    """
    texts = [write.where, *(sql for _, sql in write.assignments)]
    rereads = write.others or "from" in mentioned_names(" ".join(texts))
    if not rereads or call.catalog.transaction.shared or target.place.server:
        return Picked(call, target, write, write.assignments, rest)
    if not target.server.standalone:
        with contextlib.suppress(SnapshotExpired):
            at_once = replace(call, pinned=Pinned({}, target.server.cluster_time()))
            return Picked(at_once, target, write, write.assignments, rest)
    # A row is read again between its first read and its write, when it is known to be unchanged.
    first, second = (Picked(call, target, write, write.assignments, rest) for _ in range(2))
    if first.stored() != second.stored() and not mentioned_names(rest) & functions().volatile:
        raise Overtaken("Another writer changed some of the rows while they were read.")
    return second


def _null_sensitive_names(write: Write) -> set[str]:
    """The names in those parts of the statement that would do harm if a column were all NULL."""
    assigned = {fold(name[-1]) for name, _ in write.assignments}
    values = mentioned_names(" ".join(sql for _, sql in write.assignments)) - assigned
    tested = mentioned_names(write.where)
    # Comparisons alone pass no NULL.
    return values | tested if tested & {"(", "[", "is", "isnull", "case"} else values


def _rest(write: Write, where: str) -> str:
    return f", {write.others}" * bool(write.others) + f" WHERE {where}" * bool(where)


def _as_commands(call: Call, target: Target, write: Write, rest: str) -> list[Change] | None:
    """A command for each set of parameters, if MongoDB can be left to it."""
    if write.returning or write.others or write.ctes or call.context.mode == "off":
        return None
    slots = assigned_slots(target, write.alias, write.assignments)
    if target.owner and (target.place.hidden or any(target.owner.type_at(s.path) for s in slots)):
        return None
    texts = [
        slot.default if sql.upper() == "DEFAULT" else sql
        for slot, (_, sql) in zip(slots, write.assignments, strict=True)
    ]
    destinations = [
        Destination(s.path, s.type, frozenset(s.shape.tags), s.shape.nullable and not s.required)
        for s in slots
    ]

    def plan(run: Run, plan: Plan, heading: Heading) -> list[Command]:
        commands = []
        for parameters in call.sets if run.query else ():
            run.parameters = parameters
            command = run.query and as_command(run.query, parameters, run.facts, destinations)
            if not command or (command.hazardous and len(call.sets) > 1):
                return []
            commands.append(command)
        return commands

    sql = f"SELECT {', '.join(texts) or 'NULL'} FROM {TARGET} AS {quote(write.alias)} {rest}"
    prepared = prepare(call.context, Statement.of(sql))
    commands = attempt(call, prepared, plan, {TARGET: target.readable}, planned=False)
    if not commands or _may_fail_midway(call, target, slots, commands[0]):
        return None
    if _meets_faults(call, target, commands):
        return None
    constant = [at for at, value in enumerate(commands[0].values) if value is None]
    chosen = [slots[at] for at in constant]
    parts = for_each_set(call, chosen, [texts[at] for at in constant]) if constant else ()
    rows = list(rows_of(call, [conform(call, chosen, part) for part in parts]))
    if any(
        slot.required and value is None
        for given, row in rows
        for slot, value in zip(given, row, strict=True)
    ):
        return None  # It is an error only if some row is to change.
    changes = []
    for number, command in enumerate(commands):
        values = [
            (s.path, documents.Computed(v))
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
            Change(
                all_of([Match(part), Match(safe)]).filter, update, command.options, command.by_id
            )
            for part in _for_each_id(command)
        ]
    return changes


def _for_each_id(command: Command) -> list[Document]:
    """A filter for each spelling of the `_id` that a command names, such as 5 and "5"."""
    spellings = command.filter.get("_id", {}).get("$in") if command.by_id else None
    if spellings is None:
        return [command.filter]
    return [command.filter | {"_id": {"$eq": value}} for value in spellings]


def _may_fail_midway(call: Call, target: Target, slots: Sequence[Slot], command: Command) -> bool:
    """MongoDB does not say how far a failed update of many documents came."""
    if not slots or call.catalog.transaction.shared or command.by_id:
        return False
    mapping = target.located.mapping
    if target.located.description.validator and not (mapping and mapping.is_table):
        return True
    assigned = {slot.path[0] for slot in slots}
    keys = [key for index in target.indexes if index.unique for key in index.keys]
    return any(
        (key.column.path[0] if key.column else key.name.split(".")[0]) in assigned for key in keys
    )


def _meets_faults(call: Call, target: Target, commands: Sequence[Command]) -> bool:
    """Whether a filter passes a misfit, or a value that MongoDB would compute otherwise."""
    if not (fault := next((command.fault for command in commands if command.fault), None)):
        return False
    channel = call.catalog.channel(target.place, call.control)
    for at in range(0, len(commands), FILTERS_AT_ONCE):
        passing = any_of(Match(command.filter) for command in commands[at : at + FILTERS_AT_ONCE])
        stages = [{"$match": passing.filter}, {"$match": {"$expr": fault}}]
        request = wire.Request(
            [*stages, {"$limit": 1}, {"$project": {"_id": 1}}], commands[0].options
        )
        if list(channel.documents(request)):
            return True
    return False
