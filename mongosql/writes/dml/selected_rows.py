"""Updates and deletes rows that DuckDB selects, each by `_id` and only if it is unchanged."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mongosql import schema
from mongosql.engine.bind.binder import GivenTables
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.query import bind
from mongosql.pushdown.mql.ciphertext import or_ciphertext
from mongosql.pushdown.statistics import Document
from mongosql.schema import Among, BsonType, Field, Table, dotted
from mongosql.sql.names import ROW_ID, STORED, TARGET
from mongosql.sql.text import fold
from mongosql.sql.write_syntax import Assignment, WriteStatement
from mongosql.writes.dml.read_set import DOCUMENT, Key, ReadRows, ReadSet
from mongosql.writes.dml.values import (
    CastRows,
    cast_to_columns,
    check_not_null,
    checked_rows,
    own_type,
)
from mongosql.writes.encoding import documents, updates
from mongosql.writes.encoding.documents import StoredValue
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.traced_query import run_traced
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentChange

# Larger old values are sent as `let` variables: an update and its filter share 16 MB, and a
# command's variables have another 16 MB.
LARGE = 2**20
_UNGUARDED_IF_ENCRYPTED = (BsonType.OBJECT, BsonType.ARRAY, BsonType.UNDEFINED)


def assigned_columns(
    target: WriteTarget, alias: str, assignments: Sequence[Assignment]
) -> list[TargetColumn]:
    def own(names: tuple[str, ...]) -> tuple[str, ...]:
        qualified = len(names) > 1 and fold(names[0]) == fold(alias)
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
        self._bound = bind(context, write.select([*values, *extras], rest), self._given)
        reads.add(self._bound)
        self._guarded = list(reads.keys)
        merged_into = [column.path[0] for column in columns if column.depends_on_old_value]
        self._fetched = list(dict.fromkeys([*self._guarded, *merged_into]))
        self._first = len(self._bound.result_schema.names)  # The first fetched value in a row.
        self._cast_rows: CastRows

    def _table(self) -> Table:
        table = self._target.readable()
        if not self._among:
            return table
        fields = (*table.row.fields, Field(ROW_ID, ("_id",), schema.STORED))
        return replace(table, row=replace(table.row, fields=fields), within=self._among)

    def read(self, context: StatementContext) -> None:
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

    def as_read(self) -> ReadRows:
        arrays = self._cast_rows.rows.table.columns[self._first :][: len(self._guarded)]
        rows = zip(*(array.to_pylist() for array in arrays), strict=True)
        return {row[0]: dict(zip(self._guarded, row, strict=True)) for row in rows}

    def changes(self) -> Iterator[tuple[Sequence[Any], DocumentChange | None]]:
        """Yield each row's extras and its change.

        A row that a join repeats has None after the first.
        """
        self._check()
        seen = set()
        columns = self._cast_rows.columns
        for row in checked_rows(self._context, self._cast_rows):
            stored = tuple(row[self._first : self._first + len(self._fetched)])
            # `_id` is unique only within each shard.
            identity = stored if self._target.server.is_sharded else stored[0]
            change = None if identity in seen else self._change(stored, columns, row)
            seen.add(identity)
            yield row[self._first - self._extras : self._first], change

    def _check(self) -> None:
        """A value that cannot be stored must stop the statement before its first write."""
        columns, rows, _ = check_not_null(self._cast_rows)
        owner = self._target.owner
        for column, values in zip(columns, rows.table.columns, strict=False):
            if owner and column.path == (owner.field,):
                owner.check_new_owners(values.unique().to_pylist())

    def _change(
        self, stored: Sequence[bytes | None], columns: Sequence[TargetColumn], row: Sequence[Any]
    ) -> DocumentChange:
        """A change that applies only while the document still has the values that were read."""
        read = {
            key: StoredValue(BsonType(data[0]), data[1:])
            for key, data in zip(self._fetched, stored, strict=True)
            if data
        }
        guard, options = self._guard(read)
        if not columns:
            return DocumentChange(guard, None, options, is_single=True)
        old = {key: value for key, value in read.items() if key is not DOCUMENT}
        values = [
            pair
            for column, value in zip(columns, row, strict=False)
            for pair in column.assigned(value, old)
        ]
        update, unchanged = updates.for_document(values, old) or (updates.as_pipeline(values), {})
        if not self._target.server.capabilities.is_encrypted:
            guard = unchanged | guard
        return DocumentChange(guard, update, options, is_single=True)

    def _guard(self, old: Mapping[Key, StoredValue]) -> tuple[Document, Document]:
        """A filter for the guarded values, and the options of its command."""
        capabilities = self._target.server.capabilities
        guard: Document = {}
        large: Document = {}
        for key in self._guarded:
            value = old.get(key, documents.NULL)
            is_undefined = value.tag is BsonType.UNDEFINED  # MongoDB cannot compare with it.
            is_large = len(value.data) > LARGE and key != "_id"
            if is_large and self._context.catalog.transaction.shared:
                continue  # The transaction itself notices a concurrent change.
            is_large &= capabilities.has("let")
            name = key and dotted((key,))
            if capabilities.is_encrypted and key != "_id":
                # The server may have the value, or one inside it, only as ciphertext.
                if name and value.tag not in _UNGUARDED_IF_ENCRYPTED:
                    equal = or_ciphertext({name: documents.sendable({"$eq": value})})
                    guard.setdefault("$and", []).append(equal)
            elif name and not (is_undefined or is_large):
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
