"""INSERT and SINK INTO."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mongosql.engine.call import Call
from mongosql.engine.result import Result
from mongosql.engine.select import Gathered, gather
from mongosql.errors import ProgrammingError
from mongosql.writes.encoding import takes_any
from mongosql.writes.new_rows import insert_rows
from mongosql.writes.origins import Traced, trace
from mongosql.writes.slot import Slot
from mongosql.writes.syntax import Write, mentioned_names, parse_insert
from mongosql.writes.target import Target
from mongosql.writes.untyped import has_untyped, prepare_untyped
from mongosql.writes.upsert import upsert
from mongosql.writes.values import (
    Conformed,
    check_not_null,
    conform,
    expression,
    for_each_set,
    own_type,
)
from mongosql.writes.writer import Writer, perform


def insert(call: Call) -> Result:
    write = parse_insert(call)
    return insert_from(call, write) if not has_untyped(call) else _insert_untyped(call, write)


def _insert_untyped(call: Call, write: Write) -> Result:
    call, target, slots = prepare_untyped(call, write, lambda t: _slots(t, write, write.rows[0]))
    return insert_from(call, write, None, target, slots)


def insert_from(
    call: Call,
    write: Write,
    source: Traced | None = None,
    target: Target | None = None,
    columns: list[Slot] | None = None,
) -> Result:
    """`source`, `target` and `columns` take the place of those that the statement names."""

    def body(writer: Writer) -> None:
        target = writer.target
        given = (
            [(columns or _slots(target, write, source.heading.names), source)]
            if source
            else _given(call, target, write, columns)
        )
        parts = [_completed(call, target, slots, rows) for slots, rows in given]
        for part, (slots, _) in zip(parts, given, strict=True):
            if write.conflict:
                upsert(call, writer, write, write.conflict, part, len(slots))
        if not write.conflict:
            insert_rows(call, writer, parts)
            last = parts[-1]
            for slot, column in zip(last.slots, last.rows.table.columns, strict=False):
                if slot.declared and slot.declared.identity and len(column):
                    writer.last_identity = column[-1].as_py()

    return perform(call, write, body, target)


def insert_documents(call: Call, target: Target, documents: Iterable[bytes]) -> Result:
    """As they are, whatever the table's columns."""
    return perform(call, Write("", (), ""), lambda writer: writer.insert(documents), target)


def _given(
    call: Call, target: Target, write: Write, columns: list[Slot] | None
) -> list[tuple[list[Slot], Traced]]:
    if write.query:
        query = f"{write.ctes}FROM ({write.query})" if write.ctes else write.query
        results = [trace(call.using(parameters), query) for parameters in call.sets]
        return [(_slots(target, write, rows.heading.names), rows) for rows in results]
    if len({len(row) for row in write.rows}) > 1:
        raise ProgrammingError("The rows after VALUES differ in length.")
    slots = columns or _slots(target, write, write.rows[0])
    reads = "from" in mentioned_names(" ".join(sql for row in write.rows for sql in row))
    if reads or any(takes_any(type) for s in slots if not s.declared for type in s.type.walk()):
        # Each value keeps its own type, which a list of rows would give up for a common one.
        selects = [
            f"{write.ctes}SELECT {', '.join(map(own_type, slots, row))}" for row in write.rows
        ]
        if reads or len(write.rows) > 1:
            return [
                (slots, trace(call.using(given), sql)) for given in call.sets for sql in selects
            ]
    if len(write.rows) == 1:
        parts = for_each_set(call, slots, write.rows[0], write.ctes)
        return [(slots, Traced(rows)) for rows in parts]
    rows = ", ".join(f"({', '.join(map(expression, slots, row))})" for row in write.rows)
    sql = f"{write.ctes}VALUES {rows}"
    return [(slots, Traced(gather(call.using(given), sql))) for given in call.sets]


def _slots(target: Target, write: Write, given: Sequence[str]) -> list[Slot]:
    """The columns that the given values are for."""
    if write.by_name and not write.rows:
        slots = [target.slot([name]) for name in given]
    elif write.columns is not None:
        slots = list(map(target.slot, write.columns))
    elif target.blank and not write.rows:
        slots = [target.slot([name]) for name in given]
    elif target.blank:
        raise ProgrammingError(
            f'"{target.name}" has no documents and no schema, so name its columns.'
        )
    else:
        slots = target.slots()
        if target.owner and len(slots) != len(given):
            raise ProgrammingError(f'"{target.name}" has owners, so name the columns to insert.')
        if len(slots) == len(given) + 1:  # MongoDB makes up an _id.
            slots = [slot for slot in slots if slot.path != ("_id",)]
    if len(slots) != len(given):
        raise ProgrammingError(f"There are {len(given)} values for {len(slots)} columns.")
    return target.distinct(slots)


def _completed(call: Call, target: Target, slots: list[Slot], source: Traced) -> Conformed:
    """With the defaults of the other columns."""
    names, mapping = {slot.name for slot in slots}, target.located.mapping
    filled = {slot.path[:end] for slot in slots for end in range(1, len(slot.path))}
    others = [
        target.slot([column.field.name])
        for column in (mapping.columns if mapping else ())
        if column.field.name not in names and column.field.path not in filled
        if column.default or column.required or column.identity
    ]
    every, rows, mover = conform(call, slots, source, others)
    for at, slot in enumerate(every):
        if (
            mapping
            and slot.declared
            and slot.declared.identity
            and target.located.home
            and len(rows.table)
        ):
            column = rows.table[at].combine_chunks()
            needed, greatest = column.null_count, pc.max(column).as_py() or 0
            last = call.catalog.names.stored.advance(
                target.located.home, mapping.name, greatest, needed
            )
            numbers = pa.array(range(last - needed + 1, last + 1), column.type)
            numbered = pc.replace_with_mask(column, column.is_null(), numbers)
            rows = Gathered(rows.heading, rows.table.set_column(at, rows.table.field(at), numbered))
    return check_not_null(Conformed(every, rows, mover))
