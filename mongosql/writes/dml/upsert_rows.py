"""Finds the stored rows that an upsert's new rows conflict with, and inserts the others."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa
from pymongo.errors import BulkWriteError

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Row
from mongosql.errors import IntegrityError
from mongosql.lazy import cached_property
from mongosql.scan.cursors import wire
from mongosql.schema import Among
from mongosql.sql.names import ROW_ID, Name
from mongosql.sql.text import quote
from mongosql.sql.write_syntax import Assignment, Subscript, WriteStatement, path_sql, subscripts
from mongosql.writes.dml.conflict_keys import ConflictKey
from mongosql.writes.dml.index_entries import IndexEntries
from mongosql.writes.dml.new_rows import builder_for, document_builder
from mongosql.writes.dml.read_set import ReadSet
from mongosql.writes.dml.selected_rows import SelectedRows
from mongosql.writes.dml.stored_columns import excluded_frame, stored_arrays
from mongosql.writes.dml.values import CastRows
from mongosql.writes.encoding.documents import StoredValue, as_stored
from mongosql.writes.send.writer import ConcurrentChange, DocumentChange, DocumentWriter

DUPLICATE_KEY = 11000
MAX_RACES = 5  # retries for one key; after that, the conflict is not a race


class UpsertRows:
    """A batch of an upsert's new rows, numbered from 0."""

    def __init__(
        self,
        context: StatementContext,
        writer: DocumentWriter,
        reads: ReadSet,
        keys: Sequence[ConflictKey],
        part: CastRows,
        rows: Sequence[Row],
    ) -> None:
        self._context = context
        self._writer = writer
        self._reads = reads
        self._target = writer.target
        self._keys = keys
        self._part = part
        self._rows = rows
        self._positions = {column.name: at for at, column in enumerate(part.columns)}

    def only(self, numbers: list[int]) -> "UpsertRows":
        result_schema, table = self._part.rows
        part = self._part._replace(rows=MaterializedResult(result_schema, table.take(numbers)))
        rows = [self._rows[number] for number in numbers]
        return UpsertRows(self._context, self._writer, self._reads, self._keys, part, rows)

    @cached_property
    def _documents(self) -> list[bytes]:
        return list(map(document_builder(self._part.columns, self._part.keeper), self._rows))

    def _values(self, key: ConflictKey) -> list[list[Any]]:
        """Each row's values for the key. The lists are empty unless SQL compares the key."""
        positions = [self._positions[name] for name in key.names] if key.by_sql else []
        return [[row[at] for at in positions] for row in self._rows]

    @cached_property
    def _entries(self) -> dict[int, IndexEntries]:
        """The index entries for each key that SQL's equality cannot decide, by key number."""
        return {
            number: IndexEntries(self._target, key.unique_index, self._documents)
            for number, key in enumerate(self._keys)
            if key.unique_index
            and key.needs_index(any(None in values for values in self._values(key)))
        }

    @cached_property
    def key_values(self) -> list[list[Hashable]]:
        """Each row's key values.

        Two new rows conflict with each other if they share a key value.
        """
        key_values: list[list[Hashable]] = [[] for _ in self._rows]
        for number, key in enumerate(self._keys):
            for at, values in enumerate(self._values(key)):
                key_values[at] += [(number, repr(values))] if values and None not in values else []
                if entries := self._entries.get(number):
                    key_values[at] += [(number, entry) for entry in set(entries.of_new[at])]
        return key_values

    def conflicts(
        self, write: WriteStatement, assignments: Sequence[Assignment]
    ) -> Iterator[tuple[int, DocumentChange | None]]:
        """Yield the number of each new row that conflicts, with the change to the stored row."""
        alias, conflicting = quote(write.alias), set[int]()
        for number, key in enumerate([] if self._target.blank else self._keys):
            found: list[tuple[int, DocumentChange | None]] = []
            if key.by_sql:
                found += self._by_sql(write, assignments, key)
                conflicting.update(row for row, _ in found)
            entries = self._entries.get(number)
            rows = range(len(self._rows)) if entries else ()
            stored_ids = {
                n: id
                for n in rows
                if entries and n not in conflicting and (id := entries.conflicting_id(n))
            }
            if stored_ids and assignments:
                rest = f"JOIN __new ON {alias}.{ROW_ID} = __new.__holder"
                found += self._changes(self._context, write, assignments, rest, stored_ids)
            else:
                found += dict.fromkeys(stored_ids).items()
            conflicting.update(stored_ids)
            yield from found

    def _by_sql(
        self, write: WriteStatement, assignments: Sequence[Assignment], key: ConflictKey
    ) -> Iterator[tuple[int, DocumentChange | None]]:
        context, alias, columns = self._context, quote(write.alias), list(map(quote, key.names))
        # DuckDB does not mix numbered and named parameters.
        is_numbered = all(map(str.isdigit, context.parameters))
        spare = str(len(context.parameters) + 1) if is_numbered else "__keys"
        on = " AND ".join(f"{alias}.{column} = excluded.{column}" for column in columns)
        type = self._part.columns[self._positions[key.names[0]]].type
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
        stored_ids: Mapping[int, StoredValue],
    ) -> Iterator[tuple[int, DocumentChange | None]]:
        """Yield the changes for the rows that `rest` joins.

        `stored_ids` maps a new row's number to the `_id` of its conflicting stored row, if an index
        found the conflict.
        """
        target = self._target
        condition = (write.conflict and write.conflict.where) or "TRUE"
        if condition != "TRUE":
            assignments = [_only_if(condition, name, sql) for name, sql in assignments]
        owns = target.owner.owns(write.alias) if target.owner else "TRUE"
        extras = ["__new.__row", f"({condition}) IS TRUE", f"{owns} IS TRUE"]
        ids = as_stored({"$in": list(set(stored_ids.values()))})
        selected = SelectedRows(
            context,
            target,
            self._reads,
            replace(write, assignments=list(assignments)),
            rest,
            extras,
            {"__new": self._frame(stored_ids)},
            Among(ids.data, 0) if stored_ids else None,
        )
        selected.read(context)
        self._reads.compare(selected.as_read, are_all_recorded=not self._writer.count)
        for (number, chosen, own), change in selected.changes(applies=lambda extras: extras[1]):
            if chosen and assignments and not own:
                raise IntegrityError("A row with that key belongs to someone else.")
            yield number, change if assignments else None

    def _frame(self, stored_ids: Mapping[int, StoredValue]) -> Frame:
        columns, rows, _ = self._part
        members = {f.name: f"NULL::{f.type.sql}" for f in self._target.table().row.fields}
        members |= {column.name: f"c{at}::{column.type.sql}" for at, column in enumerate(columns)}
        found = stored_arrays(self._context, self._part)
        stored = {columns[at].name: each for at, each in found.items()}
        holders = (stored_ids.get(number) for number in range(len(rows.table)))
        ids = pa.array([id and bytes([id.tag]) + id.data for id in holders], pa.large_binary())
        frame = excluded_frame(rows.table.columns[: len(columns)], members, stored)
        assert isinstance(frame.data, pa.Table)
        data = frame.data.append_column("__holder", ids)
        return frame._replace(data=data, columns=f"{frame.columns}, __holder")

    def insert(self, numbers: Sequence[int]) -> None:
        build = builder_for(
            self._writer.target, self._part.columns, self._part.keeper, self._writer.returns
        )
        try:
            self._writer.insert([build(self._rows[number]) for number in numbers])
        except BulkWriteError as error:
            [first, *_] = error.details["writeErrors"] or [{}]
            paths = {column.name: ".".join(column.path) for column in self._part.columns}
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
        if not self._target.source.hidden:
            return False
        reader = replace(self._target.reader(), shared=None)
        filter = {name: {"$eq": value} for name, value in failure.get("keyValue", {}).items()}
        return not list(
            reader.documents(wire.AggregateRequest([{"$match": filter}, {"$limit": 1}]))
        )


def _only_if(condition: str, name: Name, sql: str) -> Assignment:
    """Assign the old value unless the condition holds, so that a skipped row raises no error."""
    guarded = tuple(p.only_if(condition) if isinstance(p, Subscript) else p for p in name)
    if sql.upper() == "DEFAULT":
        return guarded, sql
    old = "NULL" if subscripts(name) else path_sql(name)
    return guarded, f"CASE WHEN {condition} THEN {sql} ELSE {old} END"
