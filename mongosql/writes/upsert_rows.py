"""Some new rows of an upsert: which stored rows they conflict with, and their insertion."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pymongo.errors import BulkWriteError

from mongosql.engine.context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Row
from mongosql.errors import IntegrityError
from mongosql.lazy import cached_property
from mongosql.pushdown.analysis.moved_values import STORED
from mongosql.scan import wire
from mongosql.schema import SCALARS, Among, BsonType
from mongosql.sqltext import fold, quote
from mongosql.writes.conflict_keys import ConflictKey
from mongosql.writes.documents import StoredValue, as_stored
from mongosql.writes.index_entries import IndexEntries
from mongosql.writes.new_rows import builder_for, document_builder
from mongosql.writes.origins import TracedResult, ValueOrigin
from mongosql.writes.selected_rows import SelectedRows
from mongosql.writes.syntax import Assignment, WriteStatement, mentioned_names
from mongosql.writes.values import CastRows
from mongosql.writes.writer import ConcurrentChange, DocumentChange, DocumentWriter

DUPLICATE_KEY = 11000
MAX_RACES = 5  # for one key; after that, the conflict is one that no other try would find


class UpsertRows:
    """Some rows of an upsert, numbered from 0."""

    def __init__(
        self,
        context: StatementContext,
        writer: DocumentWriter,
        keys: Sequence[ConflictKey],
        part: CastRows,
        rows: Sequence[Row],
    ) -> None:
        self._context = context
        self._writer = writer
        self._target = writer.target
        self._keys = keys
        self._part = part
        self._rows = rows
        self._places = {slot.name: at for at, slot in enumerate(part.slots)}

    def only(self, numbers: list[int]) -> "UpsertRows":
        result_schema, table = self._part.rows
        part = self._part._replace(rows=MaterializedResult(result_schema, table.take(numbers)))
        return UpsertRows(
            self._context, self._writer, self._keys, part, [self._rows[n] for n in numbers]
        )

    @cached_property
    def _documents(self) -> list[bytes]:
        return list(map(document_builder(self._part), self._rows))

    def _values(self, key: ConflictKey) -> list[list[Any]]:
        """Of each row. There are none unless SQL compares the key."""
        places = [self._places[name] for name in key.names] if key.by_sql else []
        return [[row[at] for at in places] for row in self._rows]

    @cached_property
    def _entries(self) -> dict[int, IndexEntries]:
        """By the number of each key whose index has to be asked."""
        return {
            number: IndexEntries(self._context, self._target, key.unique_index, self._documents)
            for number, key in enumerate(self._keys)
            if key.unique_index
            and key.needs_index(any(None in values for values in self._values(key)))
        }

    @cached_property
    def marks(self) -> list[list[Hashable]]:
        """Two of the rows conflict with each other if they share a mark."""
        marks: list[list[Hashable]] = [[] for _ in self._rows]
        for number, key in enumerate(self._keys):
            for at, values in enumerate(self._values(key)):
                marks[at] += [(number, repr(values))] if values and None not in values else []
                if entries := self._entries.get(number):
                    marks[at] += [(number, entry) for entry in set(entries.of_new[at])]
        return marks

    def meetings(
        self, write: WriteStatement, assignments: Sequence[Assignment]
    ) -> Iterator[tuple[int, DocumentChange | None]]:
        """The number of each row that conflicts with a stored one, and the change to that one."""
        alias, met = quote(write.alias), set[int]()
        for number, key in enumerate([] if self._target.blank else self._keys):
            found: list[tuple[int, DocumentChange | None]] = []
            if key.by_sql:
                found += self._by_sql(write, assignments, key)
                met.update(row for row, _ in found)
            entries = self._entries.get(number)
            rows = range(len(self._rows)) if entries else ()
            holders = {
                n: id for n in rows if entries and n not in met and (id := entries.holder(n))
            }
            if holders and assignments:
                rest = f"JOIN __new ON {alias}.{STORED}0 = __new.__holder"
                found += self._changes(self._context, write, assignments, rest, holders)
            else:
                found += dict.fromkeys(holders).items()
            met.update(holders)
            yield from found

    def _by_sql(
        self, write: WriteStatement, assignments: Sequence[Assignment], key: ConflictKey
    ) -> Iterator[tuple[int, DocumentChange | None]]:
        context, alias, columns = self._context, quote(write.alias), list(map(quote, key.names))
        # DuckDB does not mix numbered and named parameters.
        is_numbered = all(map(str.isdigit, context.parameters))
        spare = str(len(context.parameters) + 1) if is_numbered else "__keys"
        on = " AND ".join(f"{alias}.{column} = excluded.{column}" for column in columns)
        type = self._part.slots[self._places[key.names[0]]].type
        rest = f"JOIN __new ON {on} WHERE {alias}.{columns[0]} IN ${spare}::{type.sql}[]"
        wanted = [first for first, *_ in self._values(key) if first is not None]
        asking = context.using({**context.parameters, spare: wanted})
        return self._changes(asking, write, assignments, rest, {})

    def _changes(
        self,
        context: StatementContext,
        write: WriteStatement,
        assignments: Sequence[Assignment],
        rest: str,
        holders: Mapping[int, StoredValue],
    ) -> Iterator[tuple[int, DocumentChange | None]]:
        """`holders`, unless it is empty, has the `_id` of the stored row that a new one meets."""
        target = self._target
        condition = (write.conflict and write.conflict.where) or "TRUE"
        if condition != "TRUE":
            assignments = [(name, _only_if(condition, name, sql)) for name, sql in assignments]
        owns = target.owner.owns(write.alias) if target.owner else "TRUE"
        extras = ["__new.__row", f"({condition}) IS TRUE", f"{owns} IS TRUE", "__new.__document"]
        picked = SelectedRows(
            context,
            target,
            replace(write, ctes=""),
            assignments,
            rest,
            extras,
            {"__new": self._frame(holders)},
            Among(as_stored({"$in": list(set(holders.values()))}).data, 0) if holders else None,
            lambda traced: self._with_origins(traced, assignments, len(assignments) + 3),
        )
        for (number, chosen, own, _), change in picked.checked().changes():
            if chosen and assignments and not own:
                raise IntegrityError("A row with that key belongs to someone else.")
            yield number, change if chosen and assignments else None

    def _frame(self, holders: Mapping[int, StoredValue]) -> Frame:
        """The rows as one STRUCT column, so that a bare name still means the stored row's."""
        slots, (_, table), mover = self._part
        members = {
            field.name: f"NULL::{field.type.sql}" for field in self._target.table().row.fields
        }
        members |= {slot.name: f"c{at}::{slot.type.sql}" for at, slot in enumerate(slots)}
        packed = ", ".join(f"{quote(name)} := {value}" for name, value in members.items())
        numbers = range(len(table))
        stored = {
            "__holder": [holders.get(number) for number in numbers],
            "__document": [
                StoredValue(BsonType.OBJECT, self._documents[n]) if mover else None for n in numbers
            ],
        }
        columns = {f"c{at}": column for at, column in enumerate(table.columns)}
        columns["__row"] = pa.array(numbers)
        for name, values in stored.items():
            columns[name] = pa.array(
                [v and bytes([v.tag]) + v.data for v in values], pa.large_binary()
            )
        return Frame(
            pa.table(columns), f"struct_pack({packed}) AS excluded, __row, {', '.join(stored)}"
        )

    def _with_origins(
        self, traced: TracedResult, assignments: Sequence[Assignment], at: int
    ) -> TracedResult:
        """Lets `excluded` keep stored values. The column `at` has each new row's document."""
        slots, _, mover = self._part
        if not mover:
            return traced
        for position, (_, sql) in enumerate(assignments):
            names = mentioned_names(sql, of_new_row=True)
            for number, slot in enumerate(slots):
                if fold(slot.name) in names and (found := mover.origins.get(number)):
                    type = found[0].type
                    if type.sql != slot.type.sql:
                        type = slot.type.changed(
                            lambda _, t: t.holding(SCALARS) if t.name == "VARCHAR" else t
                        )
                    origin = ValueOrigin(found[0].table, slot.path, type, traced.documents)
                    traced.origins.setdefault(position, []).append(origin)
                    if fold(sql).replace('"', "") == fold(f"excluded.{slot.name}"):
                        traced.plain.add(position)
        rows = traced.rows.select([*range(traced.rows.table.num_columns), at])
        return replace(traced, rows=rows, documents=traced.documents + 1)

    def insert(self, numbers: Sequence[int]) -> None:
        build = builder_for(self._writer, self._part)
        try:
            self._writer.insert([build(self._rows[number]) for number in numbers])
        except BulkWriteError as error:
            [first, *_] = error.details["writeErrors"] or [{}]
            paths = {slot.name: ".".join(slot.path) for slot in self._part.slots}
            raced = [{paths.get(name, name) for name in key.names} for key in self._keys]
            if first.get("code") != DUPLICATE_KEY or set(first.get("keyPattern", ())) not in raced:
                raise
            self._target.races[repr(first.get("keyValue"))] += 1
            if max(self._target.races.values()) > MAX_RACES or self._is_hidden(first):
                raise
            raise ConcurrentChange(
                "Another writer has just inserted a row with the same key."
            ) from error

    def _is_hidden(self, failure: Mapping[str, Any]) -> bool:
        """Whether the row that has the key is one that this connection cannot see."""
        context, source = self._context, self._target.source
        if not source.hidden:
            return False
        channel = replace(context.catalog.channel(source, context.cancel_scope), shared=None)
        filter = {name: {"$eq": value} for name, value in failure.get("keyValue", {}).items()}
        return not list(
            channel.documents(wire.AggregateRequest([{"$match": filter}, {"$limit": 1}]))
        )


def _only_if(condition: str, name: Sequence[str], sql: str) -> str:
    """The old value stands in, so that a row which is not to change raises no error."""
    if sql.upper() == "DEFAULT":
        return sql
    return f"CASE WHEN {condition} THEN {sql} ELSE {'.'.join(map(quote, name))} END"
