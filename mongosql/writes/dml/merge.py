"""MERGE INTO. The rows of all its clauses are read before any of them is written."""

import functools
import itertools
from collections.abc import Hashable, Mapping
from dataclasses import replace

from pymongo.errors import BulkWriteError

from mongosql.engine.bind.binder import GivenTables
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.query import bind
from mongosql.engine.results.result import Result
from mongosql.errors import IntegrityError, NotSupportedError
from mongosql.sql.merge_syntax import MergeStatement, WhenClause, parse_merge, with_source_row
from mongosql.sql.names import TARGET, Name
from mongosql.sql.text import quote
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.dml.insert import target_columns, with_defaults
from mongosql.writes.dml.merge_source import MergeSource, raise_if_any
from mongosql.writes.dml.new_rows import encoded_rows, spooled
from mongosql.writes.dml.perform import perform
from mongosql.writes.dml.read_set import ReadRows, ReadSet
from mongosql.writes.dml.selected_rows import SelectedRows
from mongosql.writes.dml.upsert_rows import DUPLICATE_KEY
from mongosql.writes.dml.values import CastRows, own_type
from mongosql.writes.lineage.secrets import refuse_to_store
from mongosql.writes.lineage.traced_query import run_traced
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import ConcurrentChange, DocumentWriter

_MAX_RACES = 2  # retries for one duplicate key; after that, the duplicate is not a race


def merge(context: StatementContext) -> Result:
    statement = parse_merge(context.opening, context.words)
    context = context.at_one_time()

    def body(writer: DocumentWriter) -> None:
        changes = any(clause.action in ("UPDATE", "DELETE") for clause in statement.clauses)
        if changes and writer.target.resolved.description.kind != "collection":
            raise NotSupportedError("A MERGE can only insert into a time series.")
        for parameters in context.sets:
            MergeRows(context.using(parameters), writer.target, statement).write(writer)

    return perform(context, statement.write, body)


class MergeRows:
    """The rows that one run of a MERGE inserts, updates and deletes."""

    def __init__(
        self, context: StatementContext, target: WriteTarget, statement: MergeStatement
    ) -> None:
        self._context = context
        self._target = target
        self._source = MergeSource(context, statement)
        self._reads = ReadSet(target)
        self._new: list[CastRows] = []
        self._changed: dict[str, list[SelectedRows]] = {}  # By their action.
        if self._source.is_held:
            self._reads.add(self._source.bound)
        self._reads.read_alike(context, self._read, self._as_read)

    def _read(self, context: StatementContext) -> None:
        statement, frames = self._source.read(context)
        self._new = []
        self._changed = {"DELETE": [], "UPDATE": []}
        for clause, write in statement.acting(has_rows=not self._target.blank):
            if clause.takes_source_row:
                write = with_source_row(clause, write, self._columns_for_source(clause, write))
            if clause.action in ("INSERT", "UPDATE"):
                refuse_to_store(self._source.decrypted_fields)
            if clause.action == "ERROR":
                raise_if_any(context, clause, write, {TARGET: self._target.readable, **frames})
            elif clause.action == "INSERT":
                self._new.append(self._new_rows(context, clause, write, frames))
            else:
                self._changed[clause.action].append(self._selected(write, frames))
        # Last, so that every row is guarded by all that the statement reads, and so that a row
        # which another writer inserts meanwhile is either matched or a duplicate key.
        for rows in self._every_changed:
            rows.read(context)

    @property
    def _every_changed(self) -> list[SelectedRows]:
        return [rows for several in self._changed.values() for rows in several]

    def _as_read(self) -> ReadRows:
        return {id: row for rows in self._every_changed for id, row in rows.as_read().items()}

    def _new_rows(
        self,
        context: StatementContext,
        clause: WhenClause,
        write: WriteStatement,
        frames: Mapping[str, Frame],
    ) -> CastRows:
        target = self._target
        columns = target_columns(target, write, clause.values)
        query = write.select_row(list(map(own_type, columns, clause.values)))
        given: GivenTables = {TARGET: target.readable, **frames}
        bound = bind(context, query, given)
        self._reads.add(bound)
        return with_defaults(self._context, target, columns, run_traced(context, bound, given))

    def _columns_for_source(self, clause: WhenClause, write: WriteStatement) -> list[Name] | None:
        if clause.by_name or self._target.blank:
            return clause.columns
        by_position = target_columns(self._target, replace(write, columns=None), clause.values)
        return [(column.name,) for column in by_position]

    def _selected(self, write: WriteStatement, frames: Mapping[str, Frame]) -> SelectedRows:
        target = self._target
        owned = target.owner.owns(write.alias) if target.owner else ""
        rest = write.after_target(owned)
        write, same_id = _without_id(target, write)
        return SelectedRows(self._context, target, self._reads, write, rest, same_id, frames)

    def write(self, writer: DocumentWriter) -> None:
        tables = [part.rows.table for part in self._new]
        for rows in self._every_changed:
            rows.check()
            tables.append(rows.table)
            if not all(all(each.to_pylist()) for each in rows.extras):
                raise IntegrityError('The column "_id" cannot be changed; leave it out of UPDATE.')
        count = sum(map(len, tables))
        size = sum(table.nbytes for table in tables)
        try:
            writer.atomically(functools.partial(self._send, writer), count, size)
        except BulkWriteError as error:
            if self._may_have_lost_race(error) and not writer.count:
                raise ConcurrentChange("Another writer has just inserted the same key.") from error
            raise

    def _send(self, writer: DocumentWriter) -> None:
        """A transaction first frees the keys of unique indexes. Without one, deletes come last."""
        context = self._context
        documents = spooled(context, encoded_rows(context, writer, self._new))
        first = list(itertools.islice(documents, 1))  # By now, a bad value has raised its error.
        deleted: set[Hashable] = set()
        for rows in self._changed["DELETE"]:
            deleted.update(rows.identities())
        seen = {"DELETE": set[Hashable](), "UPDATE": deleted}
        is_atomic = context.catalog.transaction.shared
        order = ("DELETE", "UPDATE", "INSERT") if is_atomic else ("UPDATE", "INSERT", "DELETE")
        for action in order:
            if action == "INSERT" and first:
                writer.insert(itertools.chain(first, documents))
            for rows in self._changed.get(action, ()):
                writer.change_each(change for _, change in rows.changes(seen[action]) if change)
            writer.actions += [action] * (len(writer.returned) - len(writer.actions))

    def _may_have_lost_race(self, error: BulkWriteError) -> bool:
        [first, *_] = error.details["writeErrors"] or [{}]
        if first.get("code") != DUPLICATE_KEY or self._context.catalog.transaction.shared:
            return False
        key = repr(first.get("keyValue"))
        self._target.races[key] += 1
        return self._target.races[key] <= _MAX_RACES


def _without_id(target: WriteTarget, write: WriteStatement) -> tuple[WriteStatement, list[str]]:
    """The UPDATE without its assignment to `_id`, and a test that this would change nothing."""
    others = []
    tests = []
    for name, sql in write.assignments:
        column = target.column(name) if len(name) == 1 else None
        if column and column.path == ("_id",):
            tests.append(f"({quote(write.alias)}.{quote(column.name)} = ({sql})) IS TRUE")
        else:
            others.append((name, sql))
    return (replace(write, assignments=others), tests) if others else (write, [])
