"""Computes the changes that make a target's table equal to its query at one cluster time.

The content of change events is not used. The rows that depend on changed documents are computed
again from a snapshot, so all documents are read at the same time and no transaction is torn.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import bson
import pyarrow as pa
import pyarrow.compute as pc
from duckdb.sqltypes import DuckDBPyType

from mongosql import errors, schema
from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.duckdb.spill import collect
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import run_query
from mongosql.engine.sources.spooled import SPOOLED_TRAITS
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.scan.changes.cluster_times import as_timestamp
from mongosql.scan.spool import DocumentSpool
from mongosql.schema import Among, Field, Kind, Table, TableSource, Type
from mongosql.sql.statements import Statement
from mongosql.sql.text import quote
from mongosql.sync import documents
from mongosql.sync.binding import BoundSyncQuery
from mongosql.sync.maintenance_plan import JoinBranch
from mongosql.sync.rewriting import ID, PART
from mongosql.sync.rows import Rows, key_as_text, keys_from_text
from mongosql.writes.dml.new_rows import result_documents
from mongosql.writes.lineage.traced_query import trace

# Links record what a document contributed, for when the document is changed or deleted. For part 0,
# the root, a link holds the key of a row that the document is part of; for a branch, the value that
# the document was joined by. The id is JSON, and the value is text.
LINKS = pa.schema([("part", pa.int32()), ("id", pa.string()), ("value", pa.string())])
LINK_TYPES = {"part": "INTEGER", "id": "VARCHAR", "value": "VARCHAR"}
DOCUMENTS_AT_ONCE = 1_000
SCANNED_PER_LOOKUP = 10  # A scan reads about so many documents in the time of one lookup by `_id`.
BSON = "__bson"  # The column with each row as a document, with the values as they are stored.

_ID = Field(ID, ("_id",), Type(Kind.JSON, "VARCHAR", schema.Decoding(schema.ANYTHING)))

# Looks up the stored links of a part that have some values in the column "id" or "value".
Recall = Callable[[int, str, pa.Array], pa.Table]


class TooManyChanges(Exception):
    """So many rows are affected that the table should be reloaded instead."""


@dataclass(frozen=True)
class Delta:
    """The rows and links to delete from a target, and those to insert afterwards."""

    rows: Rows
    gone: Rows | None = None  # The first columns of the key, for the rows to delete.
    linked: Sequence[Rows] = ()
    unlinked: Rows | None = None  # The part and the id of each document whose links are replaced.
    may_collide: bool = False  # A new row may have the key of a row that stays.


def duplicate(key: Sequence[str], values: Sequence[object]) -> errors.IntegrityError:
    shown = ", ".join("NULL" if value is None else f'"{value}"' for value in values)
    return errors.IntegrityError(
        f'The key "{",".join(key)}" has the value {shown} in several rows; it must identify a row.'
    )


class SnapshotReader:
    """Computes deltas by running a table's query at one cluster time."""

    def __init__(
        self,
        context: StatementContext,
        bound: BoundSyncQuery,
        moment: int,
        spools: Mapping[TableSource, DocumentSpool],
        as_documents: bool = False,
    ) -> None:
        """A collection in `spools` is read from there, whichever of its documents are asked for."""
        self._context = context
        self._duck = context.session.duck
        self._bound = bound
        self._key = {name: bound.types[name] for name in bound.key}
        self._plan = bound.plan
        self._moment = as_timestamp(moment)
        self._spools = spools
        self._as_documents = as_documents

    def everything(self) -> Delta:
        rows = self._rows(None)
        links = [self._branch_links(part, None) for part in range(1, len(self._plan.tables))]
        if self._plan.members_sql:
            links.append(self._root_links(self._members(None)))
        elif self._plan.links_rows:
            links.append(self._root_links(rows))
        return Delta(rows, linked=links)

    def since(self, changed: Sequence[pa.Array], recall: Recall, limit: int) -> Delta:
        """`changed` has the ids of the root's changed documents, then each branch's."""
        old, new = [], []
        reached: dict[int, list[pa.ChunkedArray]] = defaultdict(list)
        for part, branch in reversed(list(enumerate(self._plan.branches, 1))):
            if len(ids := changed[part]):
                old.append(recall(part, "id", ids))
                new.append(self._as_table(self._branch_links(part, ids)).cast(LINKS))
                reached[part] += [old[-1]["value"], new[-1]["value"]]
            for values in documents.chunks(_distinct(reached[part]).drop_null()):
                reached[branch.parent].append(self._join_to_parent(branch, values))
                if sum(map(len, reached[branch.parent])) > limit:
                    raise TooManyChanges
        roots = _distinct([pa.chunked_array([changed[0]]), *reached[0]])
        if len(roots) > limit:
            raise TooManyChanges
        if field := self._plan.id_field:
            gone = Rows.of(documents.as_column(roots, field), self._key)
            return _with_links(Delta(self._rows(roots), gone), old, new)
        old.append(recall(0, "id", roots))
        found = self._members(roots) if self._plan.members_sql else self._rows(roots)
        new.append(self._as_table(self._root_links(found)).cast(LINKS))
        if self._plan.members_sql:
            groups = _distinct([old[-1]["value"], new[-1]["value"]])
            members = _distinct([recall(0, "value", groups)["id"], new[-1]["id"]])
            delta = Delta(self._groups(groups, members), keys_from_text(groups, self._key))
        else:
            gone = keys_from_text(_distinct([old[-1]["value"]]), self._key)
            delta = Delta(found, gone, may_collide=True)
        return _with_links(delta, old, new)

    def _rows(self, ids: pa.Array | None) -> Rows:
        plan = self._plan
        run = self._with_documents if self._as_documents else self._staged
        rows = self._query(
            run, plan.sql, plan.root, ids, self._bound.types, with_id=plan.links_rows
        )
        self._check_key(rows)
        return rows

    def _members(self, ids: pa.Array | None) -> Rows:
        return self._query(self._staged, self._plan.members_sql, self._plan.root, ids, self._key)

    def _groups(self, keys: pa.Array, members: pa.Array) -> Rows:
        """The rows of some groups, without the parts of other groups that their members give."""
        source = self._plan.root.source
        size = self._context.catalog.server(source).document_count(source)
        is_many = len(members) > max(size // SCANNED_PER_LOOKUP, DOCUMENTS_AT_ONCE)
        is_one_command = len(list(documents.chunks(members))) <= 1
        try:
            rows = self._rows(members if is_one_command and not is_many else None)
        except errors.DataError:  # An expression may fail on a part of a group alone.
            rows = self._rows(None)
        texts = self._as_table(replace(rows, columns={"text": key_as_text(rows, self._key)}))
        is_wanted = pc.is_in(texts.column(0).cast(pa.string()), keys)
        kept = pa.table(rows.data).filter(is_wanted)
        return replace(rows, data=kept, count=len(kept))

    def _check_key(self, rows: Rows) -> None:
        if rows.count < 2 or self._bound.is_unique:
            return
        with self._duck.cursor() as cursor:
            key = ", ".join(map(quote, self._key))
            keys = rows.select(self._key).query(cursor)
            twice = f"SELECT {key} FROM ({keys}) GROUP BY {key} HAVING count(*) > 1 LIMIT 1"
            for values in cursor.sql(twice).fetchall():
                raise duplicate(self._bound.key, values)

    def _root_links(self, rows: Rows) -> Rows:
        columns = {"part": "0", "id": rows.columns[ID], "value": key_as_text(rows, self._key)}
        return replace(rows, columns=columns)

    def _branch_links(self, part: int, ids: pa.Array | None) -> Rows:
        branch = self._plan.branches[part - 1]
        own = _name(branch.own)
        sql = f"SELECT {own}::VARCHAR, {ID} FROM {PART} WHERE {own} IS NOT NULL"
        rows = self._query(self._staged, sql, branch.table, ids, {})
        return replace(rows, columns={"part": str(part), "id": rows.columns[ID], "value": "c0"})

    def _join_to_parent(self, branch: JoinBranch, values: pa.Array) -> pa.ChunkedArray:
        """Follow a branch's join values one step up: to root ids, or to the parent's values."""
        parent = self._plan.branches[branch.parent - 1] if branch.parent else None
        wanted = f"{_name(parent.own)}::VARCHAR" if parent else f"coalesce({ID}, 'null')"
        test = f"{_name(branch.above)} IN $1::{branch.own.type.sql}[]"
        table = self._plan.tables[branch.parent]
        context = self._pinned(table, not parent, {"1": values.to_pylist()})
        sql = Statement.of(f"SELECT {wanted} FROM {PART} WHERE {test}")
        return run_query(context, sql, Executor.materialize).table.column(0)

    def _as_table(self, rows: Rows) -> pa.Table:
        with self._duck.cursor() as cursor:
            return cursor.sql(rows.query(cursor)).to_arrow_table()

    def _query(
        self,
        run: Callable[[StatementContext, str], tuple[Sequence[str], Rows]],
        sql: str,
        table: Table,
        ids: pa.Array | None,
        types: Mapping[str, DuckDBPyType],
        *,
        with_id: bool = True,
    ) -> Rows:
        """Runs a query on some documents of a table, or on all. `types` has its named columns."""
        parts = [table] if ids is None or table.source in self._spools else self._among(table, ids)
        results = [run(self._pinned(part, with_id, {}), sql) for part in parts]
        names, rows = results[0]
        if len(results) > 1:
            whole = pa.concat_tables(pa.table(each.data) for _, each in results)
            rows = replace(rows, data=whole, count=len(whole))
        shown = (f"c{at}" for at, name in enumerate(names) if not name.startswith((ID, BSON)))
        columns = {
            name: f"{c}::{type}" for c, (name, type) in zip(shown, types.items(), strict=False)
        }
        for at, name in enumerate(names):
            if name.startswith(ID):
                columns[ID] = f"coalesce(c{at}, 'null')"
            elif name == BSON:
                columns[BSON] = f"c{at}"
        return replace(rows, columns=columns)

    def _among(self, table: Table, ids: pa.Array) -> list[Table]:
        size = max(self._context.catalog.server(table.source).document_count(table.source), 1)
        parts = []
        for chunk in list(documents.chunks(ids)) or [ids]:
            test = bson.encode({"$in": documents.as_values(chunk)})
            parts.append(replace(table, within=Among(test, min(len(chunk) / size, 1))))
        return parts

    def _staged(self, context: StatementContext, sql: str) -> tuple[Sequence[str], Rows]:
        def execute(executor: Executor) -> tuple[Sequence[str], Rows]:
            layout, batches = executor.open()
            rows = Rows.staged(batches, layout, self._duck)
            executor.attempt.close()
            return executor.bound.result_schema.names, rows

        return run_query(context, Statement.of(sql), execute)

    def _with_documents(self, context: StatementContext, sql: str) -> tuple[Sequence[str], Rows]:
        traced = trace(context, sql)
        names = traced.result_schema.names
        shown = traced.select([at for at, name in enumerate(names) if not name.startswith(ID)])
        encoded = result_documents(context, shown)
        layout = pa.schema([(BSON, pa.large_binary())])
        chunks = iter(lambda: list(itertools.islice(encoded, DOCUMENTS_AT_ONCE)), [])
        batches = (pa.record_batch([chunk], schema=layout) for chunk in chunks)
        column = collect(batches, layout, self._duck).column(0)
        table = traced.rows.select(range(len(names))).table.append_column(BSON, column)
        return [*names, BSON], Rows.of(table, {})

    def _pinned(
        self, part: Table, with_id: bool, parameters: Mapping[str, Any]
    ) -> StatementContext:
        if with_id:
            part = replace(part, row=replace(part.row, fields=(*part.row.fields, _ID)))
        tables = {
            name: replace(table, traits=SPOOLED_TRAITS, stored=False)
            if table.source in self._spools
            else table
            for name, table in {**self._bound.tables, (PART,): part}.items()
        }
        pinned = Pinned(tables, self._moment, self._spools, has_small_replies=True)
        return replace(self._context.using(parameters), pinned=pinned)


def _with_links(delta: Delta, old: Sequence[pa.Table], new: Sequence[pa.Table]) -> Delta:
    """Replaces the links of each document whose links have changed."""
    if not old:
        return delta
    before, after = pa.concat_tables(old), pa.concat_tables(new)
    lost = before.join(after, LINKS.names, join_type="left anti")
    gained = after.join(before, LINKS.names, join_type="left anti")
    document = LINKS.names[:2]
    differing = pa.concat_tables([lost, gained]).select(document)
    unlinked = before.join(differing, document, join_type="left semi").select(document)
    linked = after.join(differing, document, join_type="left semi")
    return replace(
        delta,
        linked=[Rows.of(linked, LINK_TYPES)],
        unlinked=Rows.of(unlinked, {name: LINK_TYPES[name] for name in document}),
    )


def _name(column: ColumnRef) -> str:
    return ".".join(map(quote, (PART, *column.names)))


def _distinct(columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    return pc.unique(pa.chunked_array([c for each in columns for c in each.chunks], pa.string()))
