"""Updates and deletes rows that DuckDB selects, each by `_id` and only if it is unchanged."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import bson
import pyarrow as pa

from mongosql import schema
from mongosql.engine.bind.binder import GivenTables
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.query import bind
from mongosql.errors import DataError, NotSupportedError
from mongosql.pushdown.statistics import Document
from mongosql.schema import Among, BsonType, Field, Table, dotted
from mongosql.sql.names import ROW_ID, STORED, TARGET
from mongosql.sql.text import fold
from mongosql.sql.write_syntax import Assignment, WriteStatement, subscripts
from mongosql.writes.dml.read_set import DOCUMENT, Key, ReadRows, ReadSet
from mongosql.writes.dml.values import (
    CastRows,
    cast_to_columns,
    check_not_null,
    checked_rows,
    own_type,
    rows_of,
)
from mongosql.writes.encoding import documents, element_paths, updates
from mongosql.writes.encoding.documents import Path, StoredValue, stored_at
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.traced_query import run_traced
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentChange

# Larger old values are sent as `let` variables: an update and its filter share 16 MB, and a
# command's variables have another 16 MB.
LARGE = 2**20

Applies = Callable[[Sequence[Any]], bool]


def assigned_columns(
    target: WriteTarget, alias: str, assignments: Sequence[Assignment]
) -> list[TargetColumn]:
    def own(names: tuple[str, ...]) -> tuple[str, ...]:
        qualified = len(names) > 1 and fold(names[0]) == fold(alias) and not subscripts(names[:2])
        return names[1:] if qualified and not target.table().row.field(names[0]) else names

    columns = target.distinct([target.column(own(names)) for names, _ in assignments])
    if target.owner:
        target.owner.check_assignable([column.path for column in columns])
    return columns


class SelectedRows:
    """The rows that `SELECT ... FROM target <rest>` selects, with their newly assigned values.

    The query is bound at once, and what it reads is added to `reads`. `extras` are further
    expressions to select. `among` limits the target to some ids, which the column ROW_ID then has.
    """

    def __init__(
        self,
        context: StatementContext,
        target: WriteTarget,
        reads: ReadSet,
        write: WriteStatement,
        rest: str,
        extras: Sequence[str] = (),
        frames: Mapping[str, Frame] | None = None,
        among: Among | None = None,
    ) -> None:
        self._context = context
        self._target = target
        self._write = write
        self._extras = len(extras)
        self._among = among
        self._given: GivenTables = {TARGET: self._table, **(frames or {})}
        columns = assigned_columns(target, write.alias, write.assignments)
        values = map(own_type, columns, (sql for _, sql in write.assignments))
        positions = [sql for name, _ in write.assignments for sql in subscripts(name)]
        query = write.select([*values, *positions, *extras], rest)
        self._bound = bind(context, query, self._given)
        # A position means the same element only while the array is unchanged.
        reads.keys += [column.path[0] for column in columns if column.steps]
        reads.add(self._bound)
        self._reads = reads
        self._guarded: list[Key] = []
        self._compared: list[Key] = []
        self._fetched: list[Key] = []
        self._first = len(self._bound.result_schema.names)  # The first fetched value in a row.
        self._cast_rows: CastRows

    def _table(self) -> Table:
        table = self._target.readable()
        if not self._among:
            return table
        fields = (*table.row.fields, Field(ROW_ID, ("_id",), schema.STORED))
        return replace(table, row=replace(table.row, fields=fields), within=self._among)

    def read(self, context: StatementContext) -> None:
        columns = assigned_columns(self._target, self._write.alias, self._write.assignments)
        merged_into = [column.path[0] for column in columns if column.depends_on_old_value]
        self._guarded = list(self._reads.keys)
        self._fetched = list(dict.fromkeys([*self._guarded, *merged_into]))
        fetched = [
            Field(f"{STORED}_row_key_{at}", (), schema.DOCUMENT)
            if key is DOCUMENT
            else Field(f"{STORED}_row_key_{at}", (key,), schema.STORED)
            for at, key in enumerate(self._fetched)
        ]
        traced = run_traced(context, self._bound, self._given, fetched)
        # The query may have widened the schema.
        columns = assigned_columns(self._target, self._write.alias, self._write.assignments)
        self._cast_rows = cast_to_columns(self._context, columns, traced)
        self._compared = self._comparable()

    @property
    def table(self) -> pa.Table:
        return self._cast_rows.rows.table

    @property
    def extras(self) -> list[pa.ChunkedArray]:
        return list(self.table.columns[self._first - self._extras : self._first])

    def as_read(self) -> ReadRows:
        arrays = self._cast_rows.rows.table.columns[self._first :][: len(self._guarded)]
        rows = zip(*(array.to_pylist() for array in arrays), strict=True)
        return {row[0]: dict(zip(self._guarded, row, strict=True)) for row in rows}

    def identities(self) -> Iterator[Hashable]:
        """What tells each row's document from all others. `_id` is unique only within a shard."""
        if self._target.server.is_sharded:
            arrays = self.table.columns[self._first :][: len(self._guarded)]
            return zip(*(array.to_pylist() for array in arrays), strict=True)
        ids: list[bytes] = self.table.column(self._first).to_pylist()
        return iter(ids)

    def changes(
        self, seen: set[Hashable] | None = None, applies: Applies = lambda _: True
    ) -> Iterator[tuple[Sequence[Any], DocumentChange | None]]:
        """Yield each row's extras and its change.

        A row has None if its identity is in `seen`, to which each row is added, or if `applies`
        is false of its extras.
        """
        seen = set() if seen is None else seen
        rows = self.check(applies)
        for identity, row in zip(self.identities(), rows, strict=True):
            extras = row[self._first - self._extras : self._first]
            is_wanted = identity not in seen and applies(extras)
            seen.add(identity)
            yield extras, self._change(row) if is_wanted else None

    def check(self, applies: Applies = lambda _: True) -> Iterable[Sequence[Any]]:
        """Gives the rows. A value that cannot be stored raises here, before the first write."""
        columns, rows, _ = check_not_null(self._cast_rows)
        owner = self._target.owner
        for column, values in zip(columns, rows.table.columns, strict=False):
            if owner and column.path == (owner.field,):
                owner.check_new_owners(values.unique().to_pylist())
        if any(column.steps for column in columns):
            for _, row in rows_of(self._context, [self._cast_rows._replace(keeper=None)]):
                if applies(row[self._first - self._extras : self._first]):
                    self._paths(row, self._stored(row))
        return checked_rows(self._context, self._cast_rows)

    def _stored(self, row: Sequence[Any]) -> dict[Key, StoredValue]:
        return {
            key: StoredValue(BsonType(data[0]), data[1:])
            for key, data in zip(self._fetched, row[self._first :], strict=False)
            if data
        }

    def _paths(self, row: Sequence[Any], read: Mapping[Key, StoredValue]) -> list[Path]:
        """Where each assignment goes in the row's document."""
        columns = self._cast_rows.columns
        paths = [column.path for column in columns]
        positions = iter(row[len(columns) :])
        for at, column in enumerate(columns):
            if not column.steps:
                continue
            try:
                start = stored_at(read.get(column.path[0]), column.path[1:])
                paths[at] += element_paths.resolved(column.steps, start, positions)
                if not any(later.steps for later in columns[at + 1 :]):
                    element_paths.check_apart(paths)
            except DataError as reason:
                id = bson.decode(documents.encode({"_id": read["_id"]}))["_id"]
                raise DataError(
                    f'"{column.name}" cannot be assigned in the document with _id {id!r}: {reason}.'
                ) from None
        return paths

    def _change(self, row: Sequence[Any]) -> DocumentChange:
        """A change that applies only while the document still has the values that were read."""
        columns = self._cast_rows.columns
        read = self._stored(row)
        guard, options = self._guard(read)
        if not columns:
            return DocumentChange(guard, None, options, is_single=True)
        old = {key: value for key, value in read.items() if key is not DOCUMENT}
        values: list[tuple[Path, Any]] = []
        for column, path, value in zip(columns, self._paths(row, read), row, strict=False):
            if column.steps:
                values += column.assigned_at(path, value, old)
            else:
                values += column.assigned(value, old)
        update, unchanged = updates.for_document(values, old) or (updates.as_pipeline(values), {})
        if not (self._target.server.capabilities.is_encrypted and self._is_isolated):
            guard = unchanged | guard
        return DocumentChange(guard, update, options, is_single=True)

    @property
    def _is_isolated(self) -> bool:
        """Whether a transaction notices a concurrent change, so that no filter has to."""
        return bool(self._context.catalog.transaction.shared)

    def _comparable(self) -> list[Key]:
        """The guarded keys that a filter can test. The server has the others as ciphertext."""
        source = self._target.source
        decrypted = self._target.server.client.decrypted_fields
        secrets = decrypted.of(source.database, source.collection) - {"_id"}
        read = [key for key in self._guarded if key in secrets]
        if read and not self._is_isolated:
            raise NotSupportedError(
                f'The statement reads the encrypted field "{read[0]}", and only a transaction'
                " would notice a concurrent change to it. Connect to the collection's own replica"
                " set, or query the rows first and then change them by _id."
            )
        return [key for key in self._guarded if key not in secrets]

    def _guard(self, old: Mapping[Key, StoredValue]) -> tuple[Document, Document]:
        """A filter for the guarded values, and the options of its command."""
        capabilities = self._target.server.capabilities
        guard: Document = {}
        large: Document = {}
        for key in self._compared:
            value = old.get(key, documents.NULL)
            is_undefined = value.tag is BsonType.UNDEFINED  # MongoDB cannot compare with it.
            is_large = len(value.data) > LARGE and key != "_id"
            if is_large and self._is_isolated:
                continue
            is_large &= capabilities.has("let")
            name = key and dotted((key,))
            if name and not (is_undefined or is_large):
                guard[name] = documents.sendable({"$eq": value})
            else:
                wanted: Any = documents.sendable({"$literal": None if is_undefined else value})
                if is_large:
                    variable = f"old{len(large)}"
                    large[variable] = wanted
                    wanted = f"$${variable}"
                actual = "$$ROOT" if key is DOCUMENT else updates.field_of("$$ROOT", key)
                test = {"$eq": [{"$ifNull": [actual, None]}, wanted]}
                guard.setdefault("$and", []).append({"$expr": test})
        return guard, {"let": large} if large else {}
