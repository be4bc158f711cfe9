"""One attempt at a query, over the schemas as they are now."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import duckdb
import pyarrow as pa

from mongosql.engine import binding, information, profiling
from mongosql.engine.call import Call
from mongosql.engine.facts import ServerFacts
from mongosql.engine.lookup import direct_batch, direct_schema
from mongosql.engine.misfits import Misfits
from mongosql.engine.mixed_columns import MixedColumns
from mongosql.engine.prepared import Prepared
from mongosql.engine.result import Heading
from mongosql.engine.retyping import Retyped, Retyping
from mongosql.engine.scans import Scans
from mongosql.engine.statements import INFORMATION_SCHEMA, PROFILE
from mongosql.engine.translate import as_duckdb_error
from mongosql.engine.workspace import Frame, Workspace
from mongosql.errors import NotSupportedError
from mongosql.lazy import cached_property
from mongosql.pushdown import planner
from mongosql.pushdown.facts import Folded
from mongosql.pushdown.plan import Plan, whole_scan
from mongosql.pushdown.projection import select_list
from mongosql.pushdown.query import Query
from mongosql.pushdown.scopes import Name
from mongosql.pushdown.terms import Unpushable
from mongosql.scan.control import Control
from mongosql.schema import STORED, Field, Table
from mongosql.sqltext import fold

log = logging.getLogger("mongosql")

BATCH_ROWS = 122_880
BATCH_BYTES = 64 * 2**20
# Arrow has no type that keeps all of these, so they travel as text.
_AS_TEXT = ("uhugeint", "time with time zone", "bit")


# Tables that the driver's own queries name: a frame, or a function to a table as it is now.
Given = Mapping[str, Frame | Callable[[], Table]]


class Unplannable(Exception):
    """The edited text does not mean what the user's did, so the statement runs unplanned."""


class Run:
    def __init__(
        self, call: Call, prepared: Prepared, given: Given, retyping: Retyping, may_restart: bool
    ) -> None:
        context = self._context = call.context
        self._prepared = prepared
        self._given = given
        self._pinned = call.pinned.tables if call.pinned else {}
        self._stored = call.stored
        self.parameters = call.parameters
        self._control = Control(call.execution.control)
        self._retyping = retyping
        self.tables: dict[Name, Table] = {}
        self.mixed = MixedColumns(context.catalog, call.control, self.tables, self.parameters)
        notify = call.execution.notify
        self.misfits = Misfits(context.catalog, retyping, self.mixed.uses, notify, may_restart)
        self.facts = ServerFacts(context, self._control, self._evaluate)
        self.scans = Scans(call, self._control, self.facts, self.misfits)
        call.execution.reading = self.scans.progress
        self._others: dict[Name, Frame] = {}  # Registered frames, and information_schema.
        self._exposed: set[Name] = set()
        self.query: Query | None = None
        self._reader: pa.RecordBatchReader | None = None

    @cached_property
    def workspace(self) -> Workspace:
        workspace = Workspace(self._context.duck)
        self._control.on_stop(workspace.interrupt)
        return workspace

    def _evaluate(self, list_sql: str) -> Folded | None:
        return self.workspace.values(f"SELECT unnest({list_sql})", self.parameters)

    def bind(self) -> Heading:
        heading = self._heading()
        self.mixed.result_names = heading.names
        return heading

    def expect_strays(self) -> None:
        """For a statement that cannot start again later: do so now, for the strays known."""
        if self.misfits.retype(filter(self.misfits.would_retype, self.mixed.known_strays())):
            raise Retyped

    def _heading(self) -> Heading:
        prepared = self._prepared
        for name in prepared.names:
            self._resolve(name)
        self._analyse()
        if prepared.heading and self._is_self_contained():
            return prepared.heading
        while (relation := self._bound()) is None:
            self._analyse()
        heading = Heading(relation.columns, relation.types)
        if self._is_self_contained() and not prepared.statement.parameters:
            prepared.heading = heading  # Parameters have the types of their values.
        return heading

    @property
    def reads_others(self) -> bool:
        return bool(self._others)

    def _is_self_contained(self) -> bool:
        plain = not (self._others or self._context.duck.means_otherwise)
        return plain and bool(self.query and self.query.self_contained)

    def _analyse(self) -> None:
        try:
            self.query = self._prepared.query(dict(self.tables))
        except RecursionError:
            self.query = None
        self.mixed.query = self.query

    def _bound(self) -> duckdb.DuckDBPyRelation | None:
        """None if DuckDB has found a table that sqlglot had not."""
        statement, catalog = self._prepared.statement, self._context.catalog
        if self._is_self_contained():
            workspace = self._context.empty_tables.of({n: t.row for n, t in self.tables.items()})
        else:
            workspace = self.workspace
            self._expose([*self.tables, *self._others])
        try:
            return workspace.relation(statement.sql, self.parameters)
        except duckdb.Error as error:
            self._raise_scan_failure()
            if isinstance(error, duckdb.BinderException):
                binding.explain_failure(error, statement, self.tables, catalog, self._control)
            name = binding.missing_table(error, statement)
            if name is None:
                raise
            if name in self.tables or name in self._others or not self._resolve(name):
                missing = (
                    information.missing if name[0] == INFORMATION_SCHEMA else catalog.names.missing
                )
                missing(name)
            self._prepared.names.append(name)
            return None

    def _resolve(self, name: Name) -> bool:
        catalog = self._context.catalog
        own = fold(name[0]) if len(name) == 1 else ""
        given = self._given.get(own) or self._context.frames.get(own)
        if name in self._pinned:
            self.tables[name] = self._pinned[name]
        elif isinstance(given, Frame):
            self._others[name] = given
        elif name[0] == INFORMATION_SCHEMA:
            self._others[name] = Frame(information.table(name, catalog, self._control))
        elif name[0] == PROFILE and len(name) == 3:
            self._others[name] = Frame(profiling.table(name, catalog, self._control))
        elif table := given() if given else catalog.table(name, self._control):
            table = self._retyping.applied(table)
            for other, known in self.tables.items():
                if list(map(fold, other)) == list(map(fold, name)) and known != table:
                    raise NotSupportedError(
                        f'SQL cannot tell "{known.place}" from "{table.place}" in one query;'
                        " give one of them another name with CREATE TEMPORARY MAPPING."
                    )
            self.tables[name] = table
        if name in self._stored and (table := self.tables.get(name)):
            fields = (*table.row.fields, Field(self._stored[name], (), STORED))
            self.tables[name] = replace(table, row=replace(table.row, fields=fields))
        return name in self.tables or name in self._others

    def _expose(self, names: list[Name]) -> None:
        """Views by the user's names. A collection is read whole, if DuckDB does read its view."""
        for name in names:
            if name in self._exposed:
                continue
            self._exposed.add(name)
            if table := self.tables.get(name):
                scan = whole_scan(table, select_list(table.row))
                self.workspace.define(name, self.scans.stream(scan, {}), scan.columns)
            else:
                self.workspace.define(name, *self._others[name])

    def plan(self, planned: bool, compute: bool) -> Plan:
        if self.query and planned:
            try:
                mode = self._context.mode
                return planner.plan(self.query, self.parameters, self.facts, mode, compute)
            except (RecursionError, Unpushable) as reason:
                log.debug("A statement cannot be planned: %r", reason)
        return Plan(self._prepared.statement.sql)

    def unplanned(self, plan: Plan) -> list[Name]:
        """The collections that some mention in the query reads whole."""
        return list(self.query.unplanned if self.query and plan.scans else self.tables)

    def open(self, plan: Plan, heading: Heading) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
        if schema := direct_schema(plan, heading):
            [scan] = plan.scans
            batches = self.scans.batches(self.scans.reading(scan), self.scans.access(scan, {}))
            return schema, (direct_batch(batch, plan, schema) for batch in batches)
        self._expose([*self.unplanned(plan), *self._others])
        self.scans.define(plan, self.workspace, self.parameters)
        relation = self._relation(plan, heading)
        if any(type.id in _AS_TEXT for type in heading.types):
            casts = ("::VARCHAR" * (type.id in _AS_TEXT) for type in heading.types)
            relation = relation.select(", ".join(f"#{n}{cast}" for n, cast in enumerate(casts, 1)))
        try:
            self._reader = relation.to_arrow_reader(self._batch_rows())
        except duckdb.Error:
            self._raise_scan_failure()
            raise
        fields = zip(self._reader.schema, heading.names, strict=True)
        schema = pa.schema(field.with_name(name) for field, name in fields)
        return schema, self._read(self._reader, heading)

    def _batch_rows(self) -> int:
        """Fewer for large documents, since a batch is held whole and its text ends at 2 GB."""
        size = sum(
            sample.bytes(field.path for field in scan.row.fields)
            for scan in (reading.scan for reading in self.scans.readings)
            if scan.table.stored or scan.table.inferred  # A sample of a view would run it.
            if (sample := self.facts.sample(scan.table)).whole_bytes * BATCH_ROWS > BATCH_BYTES
        )
        return min(int(BATCH_BYTES / (size + 1)) + 1, BATCH_ROWS)

    def _relation(self, plan: Plan, heading: Heading) -> duckdb.DuckDBPyRelation:
        try:
            relation = self.workspace.relation(plan.sql, self.parameters)
        except duckdb.Error as error:
            self._raise_scan_failure()
            if plan.scans and isinstance(error, duckdb.ProgrammingError):
                raise Unplannable(str(error)) from error
            raise
        if plan.scans and list(map(str, relation.types)) != list(map(str, heading.types)):
            raise Unplannable(f"its types are {relation.types}")
        return relation

    def _read(self, reader: pa.RecordBatchReader, heading: Heading) -> Iterator[pa.RecordBatch]:
        try:
            for batch in reader:
                yield batch.rename_columns(heading.names)
        except (OSError, pa.ArrowException, duckdb.Error) as error:
            self._raise_scan_failure()
            raise as_duckdb_error(error) from None

    def _raise_scan_failure(self) -> None:
        self._control.check()
        if self.scans.failure:
            raise self.scans.failure

    def close(self) -> None:
        if self._control.close() and "workspace" in vars(self):
            if self._reader:
                self._reader.close()
            vars(self).pop("workspace").close()
