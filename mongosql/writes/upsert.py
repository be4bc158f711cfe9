"""ON CONFLICT, and its short forms SINK INTO, OR REPLACE and OR IGNORE."""

from collections import Counter, deque
from collections.abc import Hashable

from mongosql.engine.context import StatementContext
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.inference.mapping import TRANSACTION
from mongosql.sqltext import quote
from mongosql.writes.conflict_keys import conflict_keys
from mongosql.writes.syntax import ConflictClause, WriteStatement
from mongosql.writes.target import WriteTarget
from mongosql.writes.target_column import TargetColumn
from mongosql.writes.upsert_rows import UpsertRows
from mongosql.writes.values import CastRows, rows_of
from mongosql.writes.writer import DocumentWriter

ROWS_AT_ONCE = 20_000


def upsert(
    context: StatementContext,
    writer: DocumentWriter,
    write: WriteStatement,
    conflict: ConflictClause,
    part: CastRows,
    given: int,
) -> None:
    """The part's first `given` columns come from the statement, and the rest are defaults."""
    keys = conflict_keys(writer.target, conflict, [slot.name for slot in part.slots])
    assignments = conflict.assignments
    if conflict.replaces and keys:
        kept = [("_id",), (TRANSACTION,)] if writer.target.owner else [("_id",)]
        others = [
            s for s in part.slots[:given] if s.name not in keys[0].names and s.path not in kept
        ]
        others = others or [slot for slot in part.slots if slot.name in keys[0].names][:1]
        assignments = [((slot.name,), _replacement(writer.target, slot)) for slot in others]
    if part.mover:  # A value that cannot be kept must stop the statement before its first write.
        deque(rows_of(context, [part]), maxlen=0)
    in_turn = conflict.in_turn or len(context.sets) > 1
    seen: Counter[Hashable] = Counter()
    done = 0
    for chunk in part.rows.chunks(context.session, ROWS_AT_ONCE):
        table, done = part.rows.table.slice(done, len(chunk)), done + len(chunk)
        new = UpsertRows(
            context,
            writer,
            keys,
            part._replace(rows=MaterializedResult(part.rows.result_schema, table)),
            chunk,
        )
        if not assignments:
            new.insert(_without_conflicts(new, {n for n, _ in new.meetings(write, [])}))
            continue
        if in_turn:
            seen.clear()
        turns: dict[int, list[int]] = {}
        for at, marks in enumerate(new.marks):
            turn = max((seen[mark] for mark in marks), default=0)
            if in_turn or not turn:
                seen.update(marks)
                turns.setdefault(turn, []).append(at)
        for places in turns.values():
            rows = new if len(places) == len(chunk) else new.only(places)
            meetings = list(rows.meetings(write, assignments))
            writer.change_each(change for _, change in meetings if change)
            met = {number for number, _ in meetings}
            rows.insert([number for number in range(len(places)) if number not in met])


def _replacement(target: WriteTarget, slot: TargetColumn) -> str:
    new = f"excluded.{quote(slot.name)}"
    is_owner = target.owner and slot.path == (target.owner.field,)
    return f"coalesce({new}, {slot.default})" if is_owner else new


def _without_conflicts(new: UpsertRows, met: set[int]) -> list[int]:
    """The rows that conflict neither with a stored one nor with an earlier one that goes in."""
    taken: set[Hashable] = set()
    free = []
    for number, marks in enumerate(new.marks):
        if number not in met and taken.isdisjoint(marks):
            taken.update(marks)
            free.append(number)
    return free
