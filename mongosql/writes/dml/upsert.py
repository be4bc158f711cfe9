"""ON CONFLICT, and its short forms SINK INTO, OR REPLACE and OR IGNORE."""

from collections import Counter, deque
from collections.abc import Hashable, Sequence

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.inference.mapping import TRANSACTION
from mongosql.sql.text import quote
from mongosql.sql.write_syntax import Assignment, ConflictClause, WriteStatement
from mongosql.writes.dml.conflict_keys import ConflictKey, conflict_keys
from mongosql.writes.dml.read_set import ReadSet
from mongosql.writes.dml.upsert_rows import UpsertRows
from mongosql.writes.dml.values import CastRows, checked_rows
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentWriter

ROWS_AT_ONCE = 20_000


def upsert(
    context: StatementContext,
    writer: DocumentWriter,
    reads: ReadSet,
    write: WriteStatement,
    conflict: ConflictClause,
    part: CastRows,
    given: int,
) -> None:
    """Insert or update each row of `part`.

    Its first `given` columns come from the statement, and the rest are defaults. While
    `reads` is recording, the conflicting rows are only read.
    """
    keys = conflict_keys(writer.target, conflict, [column.name for column in part.columns])
    assignments = assignments_of(writer.target, conflict, keys, part.columns, given)
    if not reads.is_recording:
        checked_rows(context, part)
    in_turn = conflict.in_turn or len(context.sets) > 1
    seen: Counter[Hashable] = Counter()
    done = 0
    for chunk in part.rows.chunks(context.session, ROWS_AT_ONCE):
        table, done = part.rows.table.slice(done, len(chunk)), done + len(chunk)
        new = UpsertRows(
            context,
            writer,
            reads,
            keys,
            part._replace(rows=MaterializedResult(part.rows.result_schema, table)),
            chunk,
        )
        if reads.is_recording:
            deque(new.conflicts(write, assignments), maxlen=0)
            continue
        if not assignments:
            new.insert(_without_conflicts(new, {n for n, _ in new.conflicts(write, [])}))
            continue
        if in_turn:
            seen.clear()
        turns: dict[int, list[int]] = {}
        for at, key_values in enumerate(new.key_values):
            turn = max((seen[key_value] for key_value in key_values), default=0)
            if in_turn or not turn:
                seen.update(key_values)
                turns.setdefault(turn, []).append(at)
        for numbers in turns.values():
            rows = new if len(numbers) == len(chunk) else new.only(numbers)
            conflicts = list(rows.conflicts(write, assignments))
            writer.change_each(change for _, change in conflicts if change)
            conflicting = {number for number, _ in conflicts}
            rows.insert([number for number in range(len(numbers)) if number not in conflicting])


def assignments_of(
    target: WriteTarget,
    conflict: ConflictClause,
    keys: Sequence[ConflictKey],
    columns: Sequence[TargetColumn],
    given: int,
) -> Sequence[Assignment]:
    """What a conflict assigns. The statement has values for the first `given` columns."""
    if not (conflict.replaces and keys):
        return conflict.assignments
    kept = [("_id",), (TRANSACTION,)] if target.owner else [("_id",)]
    key = keys[0].names
    others = [c for c in columns[:given] if c.name not in key and c.path not in kept]
    others = others or [column for column in columns if column.name in key][:1]
    return [((column.name,), _replacement(target, column)) for column in others]


def _replacement(target: WriteTarget, column: TargetColumn) -> str:
    new = f"excluded.{quote(column.name)}"
    is_owner = target.owner and column.path == (target.owner.field,)
    return f"coalesce({new}, {column.default})" if is_owner else new


def _without_conflicts(new: UpsertRows, conflicting: set[int]) -> list[int]:
    """The rows that conflict with neither a stored row nor an earlier inserted row, by number."""
    taken: set[Hashable] = set()
    free = []
    for number, key_values in enumerate(new.key_values):
        if number not in conflicting and taken.isdisjoint(key_values):
            taken.update(key_values)
            free.append(number)
    return free
