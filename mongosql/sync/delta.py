"""Computes the changes that make a target equal to the query's result at one cluster time.

The content of change events is not used. The rows that depend on changed documents are computed
again from a snapshot, so all documents are read at the same time and no transaction is torn.
"""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import bson
import pyarrow as pa
import pyarrow.compute as pc
from bson import json_util

from mongosql import errors, schema
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.duckdb.spill import collect
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import ResultSchema
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.scan.changes.change_feed import as_timestamp
from mongosql.scan.cursors import wire
from mongosql.schema import Among, Field, Kind, Table, Type
from mongosql.sql.statements import Statement
from mongosql.sql.text import quote
from mongosql.sync.definition import BoundSyncQuery
from mongosql.sync.maintenance_plan import ID, PART, JoinBranch
from mongosql.writes.dml.new_rows import result_documents
from mongosql.writes.lineage.traced_query import trace

# Links record what a document contributed, for when the document is changed or deleted. For part 0,
# the root, a link holds the key of one of the document's rows; for a branch, the value that the
# document was joined by. The id is JSON, and the value is text.
LINKS = pa.schema([("part", pa.int32()), ("id", pa.string()), ("value", pa.string())])
CHUNK = 50_000
DOCUMENTS_AT_ONCE = 1_000
CHUNK_BYTES = 4 * 2**20

_ID = Field(ID, ("_id",), Type(Kind.JSON, "VARCHAR", schema.Decoding(schema.ANYTHING)))

Recall = Callable[[int, pa.Array], pa.Table]  # Looks up the stored links for some ids of a part.


class TooManyChanges(Exception):
    """So many rows are affected that the target should be reloaded instead."""


@dataclass(frozen=True)
class Delta:
    """The rows and links to delete from a target and to insert into it."""

    gone: MaterializedResult  # The keys of the rows to delete before the new rows are inserted.
    rows: MaterializedResult
    unlinked: pa.Table
    linked: pa.Table
    documents: pa.ChunkedArray | None = None  # The rows as BSON, with the values as stored.


def duplicate(key: str, value: object) -> errors.IntegrityError:
    found = "is NULL in a row" if value is None else f'has the value "{value}" in several rows'
    return errors.IntegrityError(
        f'The key "{key}" {found}; it must identify a row, and in a grouped query one parent.'
    )


class SnapshotReader:
    """Computes deltas by running the sync's query on a snapshot at one cluster time."""

    def __init__(
        self, context: StatementContext, bound: BoundSyncQuery, moment: int, as_documents: bool
    ) -> None:
        self._context = context
        self._as_documents = as_documents
        self._bound = bound
        self._maintenance = bound.maintenance_plan
        self._moment = as_timestamp(moment)

    def everything(self) -> Delta:
        branches = enumerate(self._maintenance.branches, 1)
        links = [self._links(number, branch, None) for number, branch in branches]
        return self._delta(None, [], links)

    def since(self, changed: Sequence[pa.Array], recall: Recall, limit: int) -> Delta:
        """The delta for some changed documents.

        `changed` has the root's ids, then each branch's.
        """
        old, new = [], []
        reached: dict[int, list[pa.ChunkedArray]] = defaultdict(list)
        for number, branch in reversed(list(enumerate(self._maintenance.branches, 1))):
            if len(ids := changed[number]):
                old.append(recall(number, ids))
                new.append(self._links(number, branch, ids))
                reached[number] += [old[-1]["value"], new[-1]["value"]]
            for values in _chunks(_distinct(reached[number])):
                reached[branch.parent].append(self._join_to_parent(branch, values))
                if sum(map(len, reached[branch.parent])) > limit:
                    raise TooManyChanges
        roots = _distinct([pa.chunked_array([changed[0]]), *reached[0]])
        if len(roots) > limit:
            raise TooManyChanges
        return self._delta(roots, [*old, recall(0, roots)], new)

    def probe(self) -> None:
        """Check cheaply that the snapshot can still be read, or raise `SnapshotExpired`."""
        for table in self._maintenance.tables:
            self._query(f"SELECT {ID} FROM {PART} LIMIT 1", table)

    def _links(self, number: int, branch: JoinBranch, ids: pa.Array | None) -> pa.Table:
        own = _name(branch.own)
        sql = f"SELECT {own}::VARCHAR, {ID} FROM {PART} WHERE {own} IS NOT NULL"
        found = self._of_documents(sql, branch.table, ids).table
        return _links(number, found.column(1), found.column(0))

    def _join_to_parent(self, branch: JoinBranch, values: pa.Array) -> pa.ChunkedArray:
        """Follow a branch's join values one step up: to root ids, or to the parent's values."""
        parent = self._maintenance.branches[branch.parent - 1] if branch.parent else None
        wanted = f"{_name(parent.own)}::VARCHAR" if parent else f"coalesce({ID}, 'null')"
        test = f"{_name(branch.above)} IN $1::{branch.own.type.sql}[]"
        table = self._maintenance.tables[branch.parent]
        sql = f"SELECT {wanted} FROM {PART} WHERE {test}"
        return self._query(sql, table, {"1": values.to_pylist()}).table.column(0)

    def _delta(self, roots: pa.Array | None, old: list[pa.Table], new: list[pa.Table]) -> Delta:
        result_schema, key = self._bound.result_schema, self._bound.key
        found = self._of_documents(
            self._maintenance.sql, self._maintenance.root, roots, self._as_documents
        )
        documents = found.table.column(-1) if self._as_documents else None
        found = found.select(range(len(found.result_schema.names)))
        hidden = [at for at, name in enumerate(found.result_schema.names) if name.startswith(ID)]
        shown = [at for at in range(found.table.num_columns) if at not in hidden]
        rows = MaterializedResult(result_schema, found.table.select(shown))
        type = result_schema.types[key]
        with self._context.session.duck.cursor() as cursor:
            keys = pa.table({"key": rows.table.column(key), "id": found.table.column(hidden[-1])})
            cursor.register("keys", keys)
            twice = "SELECT key FROM keys GROUP BY key HAVING count(*) > 1 OR key IS NULL LIMIT 1"
            for (value,) in cursor.sql(twice).fetchall():
                raise duplicate(result_schema.names[key], value)
            texts = cursor.sql(f"SELECT id, key::{type}::VARCHAR FROM keys").to_arrow_table()
            after = pa.concat_tables([*new, _links(0, texts.column(0), texts.column(1))])
            before = pa.concat_tables([LINKS.empty_table(), *old])
            cursor.register("before", before)
            gone = cursor.sql(f"SELECT value::{type} FROM before WHERE part = 0").to_arrow_table()
        deleted = MaterializedResult(ResultSchema([result_schema.names[key]], [type]), gone)
        if not len(before):
            return Delta(deleted, rows, before, after, documents)
        unlinked = before.join(after, LINKS.names, join_type="left anti")
        linked = after.join(before, LINKS.names, join_type="left anti")
        return Delta(deleted, rows, unlinked, linked, documents)

    def _of_documents(
        self, sql: str, table: Table, ids: pa.Array | None, as_documents: bool = False
    ) -> MaterializedResult:
        query = self._query_with_documents if as_documents else self._query
        if ids is None:
            return query(sql, table)
        documents = self._context.catalog.server(table.source).document_count(table.source)
        parts = []
        for chunk in list(_chunks(ids)) or [ids]:
            listed = f"[{','.join(chunk.to_pylist())}]"
            values = json_util.loads(listed, json_options=wire.EXTENDED_JSON)
            among = Among(bson.encode({"$in": values}), min(len(chunk) / max(documents, 1), 1))
            parts.append(query(sql, replace(table, within=among)))
        rows = pa.concat_tables(part.table for part in parts)
        return MaterializedResult(parts[0].result_schema, rows)

    def _query(
        self, sql: str, table: Table, parameters: Mapping[str, Any] | None = None
    ) -> MaterializedResult:
        return materialize(self._pinned(table, parameters or {}), ParsedQuery(Statement.of(sql)))

    def _query_with_documents(self, sql: str, table: Table) -> MaterializedResult:
        """Run a query, and append each row as BSON in a column that the result schema omits."""
        context = self._pinned(table, {})
        traced = trace(context, sql)
        names = traced.result_schema.names
        shown = traced.select([at for at, name in enumerate(names) if not name.startswith(ID)])
        documents = result_documents(context, shown)
        layout = pa.schema([("bson", pa.large_binary())])
        chunks = iter(lambda: list(itertools.islice(documents, DOCUMENTS_AT_ONCE)), [])
        batches = (pa.record_batch([chunk], schema=layout) for chunk in chunks)
        column = collect(batches, layout, context.session.duck).column(0)
        rows = traced.rows.select(range(len(names)))
        return MaterializedResult(rows.result_schema, rows.table.append_column("bson", column))

    def _pinned(self, table: Table, parameters: Mapping[str, Any]) -> StatementContext:
        part = replace(table, row=replace(table.row, fields=(*table.row.fields, _ID)))
        pinned = Pinned({**self._bound.tables, (PART,): part}, self._moment)
        return replace(self._context.using(parameters), pinned=pinned)


def _name(column: ColumnRef) -> str:
    return ".".join(map(quote, (PART, *column.names)))


def _links(part: int, ids: pa.ChunkedArray, values: pa.ChunkedArray) -> pa.Table:
    parts = pa.repeat(pa.scalar(part, pa.int32()), len(ids))
    return pa.table([parts, ids.fill_null("null"), values], schema=LINKS)


def _distinct(columns: Sequence[pa.ChunkedArray]) -> pa.Array:
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pc.unique(pa.chunked_array(chunks, pa.string())).drop_null()


def _chunks(texts: pa.Array) -> Iterator[pa.Array]:
    """Each fits in one command."""
    if len(texts) > CHUNK or (len(texts) > 1 and texts.nbytes > CHUNK_BYTES):
        yield from _chunks(texts[: len(texts) // 2])
        yield from _chunks(texts[len(texts) // 2 :])
    elif len(texts):
        yield texts
