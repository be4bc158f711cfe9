"""ON CONFLICT, and its short forms SINK INTO, OR REPLACE and OR IGNORE."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pymongo.errors import BulkWriteError

from mongosql.engine.call import Call
from mongosql.engine.result import Row
from mongosql.engine.select import Gathered
from mongosql.engine.workspace import Frame
from mongosql.errors import IntegrityError, ProgrammingError
from mongosql.inference.mapping import TRANSACTION
from mongosql.scan import wire
from mongosql.sqltext import quote
from mongosql.writes.new_rows import document_builder
from mongosql.writes.picking import Picked
from mongosql.writes.syntax import Assignment, Conflict, Write
from mongosql.writes.target import Slot, Target
from mongosql.writes.values import Conformed
from mongosql.writes.writer import Change, Overtaken, Writer

ROWS_AT_ONCE = 20_000
DUPLICATE_KEY = 11000

Key = list[int]  # Places in a new row.


def upsert(
    call: Call, writer: Writer, write: Write, conflict: Conflict, part: Conformed, given: int
) -> None:
    """The part's first `given` columns come from the statement, and the rest are defaults."""
    names = [slot.name for slot in part.slots]
    keys = [
        [names.index(name) for name in key]
        for key in _key_names(writer.target, conflict)
        if set(key) <= set(names)  # A key that is left out is NULL, and conflicts with nothing.
    ]
    assignments = conflict.assignments
    if conflict.replaces and keys:
        kept = [("_id",), (TRANSACTION,)] if writer.target.owner else [("_id",)]
        others = [
            s for at, s in enumerate(part.slots[:given]) if at not in keys[0] and s.path not in kept
        ]
        others = others or [part.slots[keys[0][0]]]
        assignments = [((slot.name,), _replacement(writer.target, slot)) for slot in others]
    in_turn = bool(assignments) and (conflict.in_turn or len(call.sets) > 1)
    seen: Counter[tuple[int, str]] = Counter()
    done = 0
    for chunk in part.rows.chunks(call.context, ROWS_AT_ONCE):
        if in_turn:
            seen.clear()
        turns: dict[int, list[int]] = {}
        for at, row in enumerate(chunk):
            values = [[row[place] for place in key] for key in keys]
            marks = [(n, repr(value)) for n, value in enumerate(values) if None not in value]
            turn = max((seen[mark] for mark in marks), default=0)
            if in_turn or not turn:
                seen.update(marks)
                turns.setdefault(turn, []).append(at)
        table, done = part.rows.table.slice(done, len(chunk)), done + len(chunk)
        for places in turns.values():
            new = part._replace(rows=Gathered(part.rows.heading, table.take(places)))
            _apply(call, writer, write, keys, assignments, new, [chunk[at] for at in places])


def _replacement(target: Target, slot: Slot) -> str:
    new = f"excluded.{quote(slot.name)}"
    is_owner = target.owner and slot.path == (target.owner.field,)
    return f"coalesce({new}, {slot.default})" if is_owner else new


def _key_names(target: Target, conflict: Conflict) -> list[list[str]]:
    if conflict.columns:
        return [[target.slot([name]).name for name in conflict.columns]]
    key = [field.name for field in target.key]
    unique = [
        [part.name for part in index.keys]
        for index in target.indexes
        if index.unique and all(part.column for part in index.keys)
    ]
    if not (conflict.replaces or conflict.assignments):
        return [key, *(other for other in unique if other != key)] if key else unique
    if not key and len(unique) != 1:
        raise ProgrammingError(
            f'"{target.name}" has no key among its columns; write ON CONFLICT (column),'
            " or give its mapping the option idColumn."
        )
    return [key or unique[0]]


def _apply(
    call: Call,
    writer: Writer,
    write: Write,
    keys: Sequence[Key],
    assignments: Sequence[Assignment],
    new: Conformed,
    rows: Sequence[Row],
) -> None:
    """No two of the rows have one key."""
    target, alias = writer.target, quote(write.alias)
    condition = (write.conflict and write.conflict.where) or "TRUE"
    if condition != "TRUE":
        # The old value stands in, so that a row which is not to change raises no error.
        assignments = [
            (
                name,
                sql
                if sql.upper() == "DEFAULT"
                else f"CASE WHEN {condition} THEN {sql} ELSE {'.'.join(map(quote, name))} END",
            )
            for name, sql in assignments
        ]
    # DuckDB does not mix numbered and named parameters.
    spare = (
        "__keys" if not all(map(str.isdigit, call.parameters)) else str(len(call.parameters) + 1)
    )
    owns = target.owner.owns(write.alias) if target.owner else "TRUE"
    met: set[int] = set()
    changes: list[Change] = []
    for key in [] if target.blank else keys:
        columns = [quote(new.slots[place].name) for place in key]
        on = " AND ".join(f"{alias}.{column} = excluded.{column}" for column in columns)
        keyed = f"{alias}.{columns[0]} IN ${spare}::{new.slots[key[0]].type.sql}[]"
        rest = f"JOIN __new ON {on} WHERE {keyed}"
        wanted = [row[key[0]] for row in rows if row[key[0]] is not None]
        asking = call.using({**call.parameters, spare: wanted})
        extras = ["__new.__row", f"({condition}) IS TRUE", f"{owns} IS TRUE"]
        frames = {"__new": _excluded(target, new)}
        picked = Picked(asking, target, replace(write, ctes=""), assignments, rest, extras, frames)
        for (number, chosen, own), change in picked.checked().changes():
            if chosen and assignments and not own:
                raise IntegrityError("A row with that key belongs to someone else.")
            met.add(number)
            changes += [change] if chosen and assignments else []
    writer.change_each(changes)
    build = document_builder(writer, new)
    try:
        writer.insert([build(row) for number, row in enumerate(rows) if number not in met])
    except BulkWriteError as error:
        [first, *_] = error.details["writeErrors"] or [{}]
        raced = [{new.slots[place].path[0] for place in key} for key in keys]
        same = first.get("code") == DUPLICATE_KEY and set(first.get("keyPattern", ())) in raced
        if same and not _is_hidden(call, target, first.get("keyValue", {})):
            raise Overtaken("Another writer has just inserted a row with the same key.") from error
        raise


def _is_hidden(call: Call, target: Target, key: Mapping[str, Any]) -> bool:
    """Then another try would not find it either."""
    if not target.place.hidden:
        return False
    channel = replace(call.catalog.channel(target.place, call.control), shared=None)
    filter = {name: {"$eq": value} for name, value in key.items()}
    return not list(channel.documents(wire.Request([{"$match": filter}, {"$limit": 1}])))


def _excluded(target: Target, new: Conformed) -> Frame:
    """The new rows as one STRUCT column, so that a bare name still means the stored row's."""
    members = {field.name: f"NULL::{field.type.sql}" for field in target.table().row.fields}
    members |= {slot.name: f"c{at}::{slot.type.sql}" for at, slot in enumerate(new.slots)}
    packed = ", ".join(f"{quote(name)} := {value}" for name, value in members.items())
    table = new.rows.table.rename_columns([f"c{at}" for at in range(new.rows.table.num_columns)])
    numbered = table.append_column("__row", pa.array(range(len(table))))
    return Frame(numbered, f"struct_pack({packed}) AS excluded, __row")
