"""DuckDB picks rows and their values, and each is written by `_id` if it is still as read."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mongosql import schema
from mongosql.engine.context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.prepare.binder import GivenTables
from mongosql.engine.query import materialize
from mongosql.pushdown.analysis.moved_values import STORED
from mongosql.pushdown.statistics import Document
from mongosql.schema import Among, BsonType, Field, Table, dotted
from mongosql.sqltext import fold, quote
from mongosql.writes import documents
from mongosql.writes.documents import StoredValue
from mongosql.writes.origins import TracedResult, trace
from mongosql.writes.syntax import Assignment, WriteStatement, mentioned_names
from mongosql.writes.target import WriteTarget
from mongosql.writes.target_column import TargetColumn
from mongosql.writes.values import CastRows, cast_to_columns, check_not_null, own_type, rows_of
from mongosql.writes.writer import DocumentChange, Update

TARGET = "__target"
# An update and its filter share 16 MB, but the variables of a command have as much to themselves.
LARGE = 2**20


def assigned_slots(
    target: WriteTarget, alias: str, assignments: Sequence[Assignment]
) -> list[TargetColumn]:
    def own(names: tuple[str, ...]) -> tuple[str, ...]:
        qualified = len(names) > 1 and fold(names[0]) == fold(alias)
        return names[1:] if qualified and not target.table().row.field(names[0]) else names

    slots = target.distinct([target.slot(own(names)) for names, _ in assignments])
    if target.owner:
        target.owner.check_assignable([slot.path for slot in slots])
    return slots


class SelectedRows:
    """The rows of `SELECT ... FROM target rest`. `extras` are further expressions to select.

    `among` limits the target to some ids, and `with_origins` can name more sources of the values.
    """

    def __init__(
        self,
        context: StatementContext,
        target: WriteTarget,
        write: WriteStatement,
        assignments: Sequence[Assignment],
        rest: str,
        extras: Sequence[str] = (),
        frames: Mapping[str, Frame] | None = None,
        among: Among | None = None,
        with_origins: Callable[[TracedResult], TracedResult] = lambda traced: traced,
    ) -> None:
        self._context = context
        self._owner = target.owner
        self._sharded = target.server.sharded
        self._extras = len(extras)
        self._among = among
        mentioned = mentioned_names(" ".join([*(sql for _, sql in assignments), *extras, rest]))
        known = None
        while True:
            slots = assigned_slots(target, write.alias, assignments)
            if known == (known := target.readable().row):
                break  # Otherwise the query has found fields that are not yet guarded.
            read = [
                f.path[0]
                for f in known.fields
                if fold(f.name) in mentioned or "columns" in mentioned
            ]
            self._guarded = list(dict.fromkeys(["_id", *read]))
            values = [own_type(s, sql) for s, (_, sql) in zip(slots, assignments, strict=True)]
            stored = [f"{quote(write.alias)}.{STORED}{n}" for n in range(len(self._guarded))]
            sql = f"{write.ctes}SELECT {', '.join([*values, *extras, *stored])}"
            sql += f" FROM {TARGET} AS {quote(write.alias)} {rest}"
            given: GivenTables = {
                TARGET: lambda: self._with_stored(target.readable()),
                **(frames or {}),
            }
            moves = mentioned_names(" ".join(values)) & {
                "from",
                *(fold(f.name) for f in known.fields),
            }
            rows = (
                trace(context, sql, given)
                if moves or write.others
                else materialize(context, sql, given)
            )
        traced = with_origins(rows if isinstance(rows, TracedResult) else TracedResult(rows))
        self.conformed: CastRows = cast_to_columns(context, slots, traced)

    def _with_stored(self, table: Table) -> Table:
        stored = [
            Field(f"{STORED}{n}", (key,), schema.STORED) for n, key in enumerate(self._guarded)
        ]
        return replace(table, row=schema.struct([*table.row.fields, *stored]), within=self._among)

    def changes(self) -> Iterator[tuple[Sequence[Any], DocumentChange | None]]:
        """With the extras of each. A row that a join repeats has a change only the first time."""
        seen, mover = set(), self.conformed.mover
        for slots, row in rows_of(self._context, [self.conformed]):
            first = len(slots) + self._extras
            stored = tuple(row[first : first + len(self._guarded)])
            # Shards keep `_id` unique only each for itself.
            identity = stored if self._sharded else stored[0]
            if identity in seen:
                yield row[len(slots) : first], None
            else:
                seen.add(identity)
                pairs = [
                    pair
                    for at, slot in enumerate(slots)
                    for pair in slot.assigned(row[at], bool(mover and mover.reads_own(at)))
                ]
                update = documents.update(pairs) if slots else None
                yield row[len(slots) : first], self._guard(stored, update)

    def stored(self) -> set[tuple[bytes | None, ...]]:
        """The `_id` of each row, and the other stored values that were read of it."""
        first, table = len(self.conformed.slots) + self._extras, self.conformed.rows.table
        columns = table.columns[first : first + len(self._guarded)]
        return set(zip(*(column.to_pylist() for column in columns), strict=True))

    def checked(self) -> "SelectedRows":
        slots, rows, mover = check_not_null(self.conformed)
        for slot, column in zip(slots, rows.table.columns, strict=False):
            if self._owner and slot.path == (self._owner.field,):
                self._owner.check_heirs(column.unique().to_pylist())
        if mover:  # A value that cannot be kept must stop the statement before its first write.
            deque(rows_of(self._context, [self.conformed]), maxlen=0)
        return self

    def _guard(self, stored: Sequence[bytes | None], update: Update) -> DocumentChange:
        guard: Document = {}
        large: Document = {}
        for key, data in zip(self._guarded, stored, strict=True):
            value = StoredValue(BsonType(data[0]), data[1:]) if data else documents.NULL
            if value.tag is BsonType.UNDEFINED:  # MongoDB compares nothing with it.
                value = documents.NULL
            wanted: Any = documents.sendable({"$literal": value})
            if len(value.data) > LARGE:
                large[f"old{len(large)}"], wanted = wanted, f"$$old{len(large)}"
            elif dotted((key,)) and not (data and data[0] == BsonType.UNDEFINED):
                guard[key] = documents.sendable({"$eq": value})
                continue
            actual = {"$ifNull": [documents.field_of("$$ROOT", key), None]}
            guard.setdefault("$and", []).append({"$expr": {"$eq": [actual, wanted]}})
        return DocumentChange(guard, update, {"let": large} if large else {}, is_single=True)
