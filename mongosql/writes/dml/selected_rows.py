"""Updates and deletes rows that DuckDB selects, each by `_id` and only if it is unchanged."""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from mongosql import schema
from mongosql.engine.bind.binder import GivenTables
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.query import materialize
from mongosql.pushdown.analysis.moved_values import STORED
from mongosql.pushdown.mql.ciphertext import or_ciphertext
from mongosql.pushdown.statistics import Document
from mongosql.schema import Among, BsonType, Field, Table, dotted
from mongosql.sql.text import fold, quote
from mongosql.sql.write_syntax import Assignment, WriteStatement, mentioned_names
from mongosql.writes.dml import object_ids
from mongosql.writes.dml.values import CastRows, cast_to_columns, check_not_null, own_type, rows_of
from mongosql.writes.encoding import documents, updates
from mongosql.writes.encoding.documents import StoredValue
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.lineage.origins import TracedResult, trace
from mongosql.writes.send.sender import DocumentChange
from mongosql.writes.send.target import WriteTarget

TARGET = "__target"
# Larger old values are sent as `let` variables: an update and its filter share 16 MB, and a
# command's variables have another 16 MB.
LARGE = 2**20
_UNGUARDED_IF_ENCRYPTED = (BsonType.OBJECT, BsonType.ARRAY, BsonType.UNDEFINED)


def assigned_slots(
    target: WriteTarget, alias: str, assignments: Sequence[Assignment]
) -> list[TargetColumn]:
    def own(names: tuple[str, ...]) -> tuple[str, ...]:
        qualified = len(names) > 1 and fold(names[0]) == fold(alias)
        return names[1:] if qualified and not target.table().row.field(names[0]) else names

    columns = target.distinct([target.slot(own(names)) for names, _ in assignments])
    if target.owner:
        target.owner.check_assignable([column.path for column in columns])
    return columns


class SelectedRows:
    """The rows that `SELECT ... FROM target <rest>` selects, with their newly assigned values.

    `extras` are further expressions to select. `among` limits the target to some ids, and
    `with_origins` can add more origins of the assigned values.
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
        self._sharded = target.server.is_sharded
        self._capabilities = target.server.capabilities
        self._extras = len(extras)
        self._among = among
        mentioned = mentioned_names(" ".join([*(sql for _, sql in assignments), *extras, rest]))
        known = None
        while True:
            columns = assigned_slots(target, write.alias, assignments)
            if known == (known := target.readable().row):
                break  # Otherwise the query has found fields that are not yet guarded.
            read = [
                f.path[0]
                for f in known.fields
                if fold(f.name) in mentioned or "columns" in mentioned
            ]
            self._guarded = list(dict.fromkeys(["_id", *read]))
            merged_into = [column.path[0] for column in columns if column.depends_on_old_value]
            self._fetched = list(dict.fromkeys([*self._guarded, *merged_into]))
            values = [
                own_type(column, sql) for column, (_, sql) in zip(columns, assignments, strict=True)
            ]
            stored = [f"{quote(write.alias)}.{STORED}{n}" for n in range(len(self._fetched))]
            sql = f"{write.ctes}SELECT {', '.join([*values, *extras, *stored])}"
            sql += (tail := f" FROM {TARGET} AS {quote(write.alias)} {rest}")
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
        columns = object_ids.mark_values(context, target, columns, [values], write, tail, given)
        traced = with_origins(rows if isinstance(rows, TracedResult) else TracedResult(rows))
        self._cast_rows: CastRows = cast_to_columns(context, columns, traced)

    def _with_stored(self, table: Table) -> Table:
        stored = [
            Field(f"{STORED}{n}", (key,), schema.STORED) for n, key in enumerate(self._fetched)
        ]
        return replace(table, row=schema.struct([*table.row.fields, *stored]), within=self._among)

    def changes(self) -> Iterator[tuple[Sequence[Any], DocumentChange | None]]:
        """Yield each row's extras and its change.

        A row that a join repeats has None after the first.
        """
        seen, keeper = set(), self._cast_rows.keeper
        for columns, row in rows_of(self._context, [self._cast_rows]):
            first = len(columns) + self._extras
            stored = tuple(row[first : first + len(self._fetched)])
            # `_id` is unique only within each shard.
            identity = stored if self._sharded else stored[0]
            if identity in seen:
                yield row[len(columns) : first], None
            else:
                seen.add(identity)
                pairs = [
                    pair
                    for at, column in enumerate(columns)
                    for pair in column.assigned(row[at], bool(keeper and keeper.reads_own(at)))
                ]
                yield row[len(columns) : first], self._change(stored, pairs)

    def stored(self) -> set[tuple[bytes | None, ...]]:
        """The `_id` of each row, with the other stored values that the query read from it."""
        first, table = len(self._cast_rows.columns) + self._extras, self._cast_rows.rows.table
        arrays = table.columns[first : first + len(self._guarded)]
        return set(zip(*(array.to_pylist() for array in arrays), strict=True))

    def checked(self) -> "SelectedRows":
        columns, rows, keeper = check_not_null(self._cast_rows)
        for column, values in zip(columns, rows.table.columns, strict=False):
            if self._owner and column.path == (self._owner.field,):
                self._owner.check_new_owners(values.unique().to_pylist())
        if keeper:  # A value that cannot be kept must stop the statement before its first write.
            deque(rows_of(self._context, [self._cast_rows]), maxlen=0)
        return self

    def _change(self, stored: Sequence[bytes | None], values: updates.Values) -> DocumentChange:
        """A change that applies only while the document still has the values that were read."""
        old = {
            key: StoredValue(BsonType(data[0]), data[1:])
            for key, data in zip(self._fetched, stored, strict=True)
            if data
        }
        guard, options = self._guard(old)
        if not values:
            return DocumentChange(guard, None, options, is_single=True)
        update, unchanged = updates.for_document(values, old) or (updates.as_pipeline(values), {})
        if not self._capabilities.is_encrypted:
            guard = unchanged | guard
        return DocumentChange(guard, update, options, is_single=True)

    def _guard(self, old: Mapping[str, StoredValue]) -> tuple[Document, Document]:
        """A filter for the guarded values, and the options of its command."""
        guard: Document = {}
        large: Document = {}
        for key in self._guarded:
            value = old.get(key, documents.NULL)
            is_undefined = value.tag is BsonType.UNDEFINED  # MongoDB cannot compare with it.
            is_large = len(value.data) > LARGE and key != "_id"
            if is_large and self._context.catalog.transaction.shared:
                continue  # The transaction itself notices a concurrent change.
            is_large &= self._capabilities.has("let")
            if self._capabilities.is_encrypted and key != "_id":
                # The server may have the value, or one inside it, only as ciphertext.
                if dotted((key,)) and value.tag not in _UNGUARDED_IF_ENCRYPTED:
                    equal = or_ciphertext({key: documents.sendable({"$eq": value})})
                    guard.setdefault("$and", []).append(equal)
            elif dotted((key,)) and not (is_undefined or is_large):
                guard[key] = documents.sendable({"$eq": value})
            else:
                wanted: Any = documents.sendable({"$literal": None if is_undefined else value})
                if is_large:
                    large[f"old{len(large)}"], wanted = wanted, f"$$old{len(large)}"
                actual = {"$ifNull": [updates.field_of("$$ROOT", key), None]}
                guard.setdefault("$and", []).append({"$expr": {"$eq": [actual, wanted]}})
        return guard, {"let": large} if large else {}
