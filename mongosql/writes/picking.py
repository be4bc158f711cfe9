"""DuckDB picks rows and their values, and each is written by `_id` if it is still as read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bson import json_util

from mongosql import schema
from mongosql.engine.call import Call
from mongosql.engine.select import gather
from mongosql.engine.workspace import Frame
from mongosql.pushdown.facts import Document
from mongosql.scan.wire import EXTENDED_JSON
from mongosql.schema import Field, Table, dotted
from mongosql.sqltext import fold, quote
from mongosql.writes import documents
from mongosql.writes.syntax import Assignment, Write, mentioned_names
from mongosql.writes.target import Slot, Target
from mongosql.writes.values import Conformed, check_not_null, conform, expression, rows_of
from mongosql.writes.writer import Change, Update

TARGET = "__target"
# An update and its filter share 16 MB, but the variables of a command have as much to themselves.
LARGE = 2**20


def assigned_slots(target: Target, alias: str, assignments: Sequence[Assignment]) -> list[Slot]:
    def own(names: tuple[str, ...]) -> tuple[str, ...]:
        qualified = len(names) > 1 and fold(names[0]) == fold(alias)
        return names[1:] if qualified and not target.table().row.field(names[0]) else names

    slots = target.distinct([target.slot(own(names)) for names, _ in assignments])
    if target.owner:
        target.owner.check_assignable([slot.path for slot in slots])
    return slots


class Picked:
    """The rows of `SELECT ... FROM target rest`. `extras` are further expressions to select."""

    def __init__(
        self,
        call: Call,
        target: Target,
        write: Write,
        assignments: Sequence[Assignment],
        rest: str,
        extras: Sequence[str] = (),
        frames: Mapping[str, Frame] | None = None,
    ) -> None:
        self._call = call
        self._owner = target.owner
        self._sharded = target.server.sharded
        self._extras = len(extras)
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
            values = [
                expression(slot, sql) for slot, (_, sql) in zip(slots, assignments, strict=True)
            ]
            stored = [f"{quote(write.alias)}.__stored{n}" for n in range(len(self._guarded))]
            sql = f"{write.ctes}SELECT {', '.join([*values, *extras, *stored])}"
            sql += f" FROM {TARGET} AS {quote(write.alias)} {rest}"
            rows = gather(
                call, sql, {TARGET: lambda: self._with_stored(target.readable()), **(frames or {})}
            )
        self.conformed: Conformed = conform(call, slots, rows)

    def _with_stored(self, table: Table) -> Table:
        stored = [Field(f"__stored{n}", (key,), schema.JSON) for n, key in enumerate(self._guarded)]
        return replace(table, row=schema.struct([*table.row.fields, *stored]))

    def changes(self) -> Iterator[tuple[tuple[Any, ...], Change]]:
        """With the extras of each. A row that a join repeats is changed once."""
        seen = set()
        for slots, row in rows_of(self._call, [self.conformed]):
            first = len(slots) + self._extras
            # Shards keep `_id` unique only each for itself.
            identity = row[first:] if self._sharded else row[first]
            if identity not in seen:
                seen.add(identity)
                pairs = (
                    pair for slot, v in zip(slots, row, strict=False) for pair in slot.assigned(v)
                )
                update = documents.update(list(pairs)) if slots else None
                yield row[len(slots) : first], self._guard(row[first:], update)

    def checked(self) -> "Picked":
        slots, rows = check_not_null(self.conformed)
        for slot, column in zip(slots, rows.table.columns, strict=False):
            if self._owner and slot.path == (self._owner.field,):
                self._owner.check_heirs(column.unique().to_pylist())
        return self

    def _guard(self, stored: Sequence[str | None], update: Update) -> Change:
        guard: Document = {}
        large: Document = {}
        for key, text in zip(self._guarded, stored, strict=True):
            value = None if text is None else json_util.loads(text, json_options=EXTENDED_JSON)
            wanted: Any = {"$literal": value}
            if text and len(text) > LARGE:
                large[f"old{len(large)}"], wanted = wanted, f"$$old{len(large)}"
            elif dotted((key,)):
                guard[key] = {"$eq": value}
                continue
            actual = {"$ifNull": [documents.field_of("$$ROOT", key), None]}
            guard.setdefault("$and", []).append({"$expr": {"$eq": [actual, wanted]}})
        return Change(guard, update, {"let": large} if large else {})
