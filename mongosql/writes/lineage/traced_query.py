"""Runs a query so that each row also carries the stored values that it has only moved."""

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from mongosql import schema
from mongosql.engine.bind.binder import BoundQuery, GivenTables
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import bind, parse_query, run_query
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import ResultSchema
from mongosql.errors import OperationalError
from mongosql.inference.shape import Shape
from mongosql.schema import BsonType, Field, Table, Type, dotted
from mongosql.sql import query_tree, syntax
from mongosql.sql.names import STORED, TARGET, Name
from mongosql.sql.statements import Statement
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold
from mongosql.writes.encoding.documents import StoredValue, stored_at
from mongosql.writes.lineage import object_ids, origins
from mongosql.writes.lineage.origins import Carrier, Lineage, Moved, Operation
from mongosql.writes.lineage.queries import QueryTracer
from mongosql.writes.lineage.relations import Column, Relation, Scope
from mongosql.writes.lineage.secrets import decrypted_fields
from mongosql.writes.lineage.value_matcher import StoredValuePool, carried_value, is_null

MAX_RUNS = 5  # of one query
OBJECT_ID_TEXT = schema.VARCHAR.holding({BsonType.OBJECT_ID})


@dataclass
class TracedResult:
    """`rows` has the result's columns, and after them `carriers` more. The maps go by position."""

    rows: MaterializedResult
    carriers: int = 0
    lineage: dict[int, Lineage] = field(default_factory=dict)
    # The values of the fields whose rows a column's value has left.
    pools: dict[int, StoredValuePool] = field(default_factory=dict)
    object_ids: dict[int, Shape] = field(default_factory=dict)  # Where `ObjectId(...)` arrives.
    decrypted_fields: frozenset[str] = frozenset()  # The values may have come from these.

    @property
    def result_schema(self) -> ResultSchema:
        every = self.rows.result_schema
        count = len(every.names) - self.carriers
        return ResultSchema(every.names[:count], every.types[:count])

    def stored_types(self, at: int) -> list[Type]:
        """The types of the stored values that a column may have."""
        types = [moved.type for moved in origins.moved_in(self.lineage.get(at))]
        return [*types, OBJECT_ID_TEXT] if at in self.object_ids else types

    def select(self, positions: Sequence[int]) -> "TracedResult":
        """With only some of the result's columns."""
        width = len(self.rows.result_schema.names)
        return TracedResult(
            self.rows.select([*positions, *range(width - self.carriers, width)]),
            self.carriers,
            {n: self.lineage[at] for n, at in enumerate(positions) if at in self.lineage},
            {n: self.pools[at] for n, at in enumerate(positions) if at in self.pools},
            {n: self.object_ids[at] for n, at in enumerate(positions) if at in self.object_ids},
            self.decrypted_fields,
        )


class _CarryingQuery(NamedTuple):
    """A query with carriers after its own columns."""

    sql: str
    lineage: dict[int, Lineage]
    carriers: list[str]
    hidden: dict[Name, list[Field]]  # What each table must have beyond its columns.


def trace(context: StatementContext, sql: str, given: GivenTables | None = None) -> TracedResult:
    return run_traced(context, bind(context, sql, given), given)


def run_traced(
    context: StatementContext,
    bound: BoundQuery,
    given: GivenTables | None = None,
    extras: Sequence[Field] = (),
) -> TracedResult:
    """Runs a bound query. `extras` are hidden columns of its first table, TARGET, to select too."""
    plan = functools.partial(_carrying, bound, extras)
    carrying = plan(bound.tables, bound.result_schema.names)
    rows_planned = {name: table.row for name, table in bound.tables.items()}

    def execute(executor: Executor) -> TracedResult | None:
        """None if the query must run again, with other carriers."""
        nonlocal carrying, rows_planned
        rows = executor.materialize()
        names = rows.result_schema.names
        own = [at for at, name in enumerate(names) if not name.startswith(STORED)]
        tables = {name: _visible(table) for name, table in executor.bound.as_written.tables.items()}
        rows_found = {name: table.row for name, table in tables.items()}
        if rows_found != rows_planned:  # The scans have found more fields or other types.
            executed = carrying.sql
            carrying = plan(tables, [names[at] for at in own])
            rows_planned = rows_found
            if carrying.sql != executed:
                return None
        carriers = [names.index(name) for name in carrying.carriers]
        added = [names.index(extra.name) for extra in extras]
        rows = rows.select([*own, *added, *reversed(carriers)])
        if len(own) == len(bound.result_schema.names):  # An edit may have changed an item's name.
            names = [*bound.result_schema.names, *rows.result_schema.names[len(own) :]]
            rows = rows._replace(result_schema=replace(rows.result_schema, names=names))
        lineage = carrying.lineage
        return TracedResult(rows, len(carriers), lineage, _pools(executor, lineage))

    for _ in range(MAX_RUNS):
        parsed = parse_query(context.session, Statement.of(carrying.sql))
        hiding = replace(context, hidden_columns=carrying.hidden)
        if traced := run_query(hiding, parsed, execute, given):
            break
    else:
        raise OperationalError("The fields or their types kept changing while they were read.")
    traced.object_ids = object_ids.in_query(context, bound, given)
    traced.decrypted_fields = decrypted_fields(context, bound, given)
    return traced


def _visible(table: Table) -> Table:
    fields = tuple(each for each in table.row.fields if not each.name.startswith(f"{STORED}_row"))
    return replace(table, row=replace(table.row, fields=fields))


def _carrying(
    bound: BoundQuery, extras: Sequence[Field], tables: Mapping[Name, Table], names: Sequence[str]
) -> _CarryingQuery:
    """`names` are those of the result's columns."""
    frames = {name: frame for name, native in bound.native.items() if (frame := native.frame)}
    has_stored = any(frame.stored for frame in frames.values())
    if not (extras or has_stored or any(t.traits.has_documents for t in tables.values())):
        return _CarryingQuery(bound.sql, {}, [], {})
    hidden: dict[Name, list[Field]] = {(TARGET,): list(extras)}
    relations: dict[Name, Relation] = {}
    for number, (name, table) in enumerate(tables.items()):
        added = hidden.setdefault(key := tuple(map(fold, name)), [])
        relations[key] = _table_relation(table, f"{STORED}_row_{number}", added)
    for name, frame in frames.items():
        added = hidden.setdefault(key := tuple(map(fold, name)), [])
        if described := bound.native[name].schema():
            relations[key] = _frame_relation(frame, described.row, added)
    tree = query_tree.read(bound.sql)
    tracer = QueryTracer(relations)
    lineage = _by_position(tracer.trace(tree), names)
    carriers: list[str] = []

    def positioned(carrier: Carrier) -> int:
        [name] = origins.expression_of(carrier)["column_names"]
        if name not in carriers:
            carriers.append(name)
        return -1 - carriers.index(name)

    if tracer.sees_added_columns:
        lineage = {at: origins.detached(each) for at, each in lineage.items()}
    lineage = {at: origins.with_carriers(each, positioned) for at, each in lineage.items()}
    for extra in extras:
        tree["select_list"].append(syntax.column((_first_alias(tree), extra.name)))
    tracer.hide_carriers()
    for name, table in tables.items():
        if any(moved.table is table for moved in tracer.carried_alone):
            added = hidden[tuple(map(fold, name))]
            added[:] = [f if f.path else replace(f, type=schema.DOCUMENT) for f in added]
    sql = query_tree.write(tree).sql if carriers or extras else bound.sql
    return _CarryingQuery(sql, lineage, carriers, hidden)


def _first_alias(select: Syntax) -> str:
    table = select["from_table"]
    while table["type"] == "JOIN":
        table = table["left"]
    alias: str = table["alias"]
    return alias


def _carrier(column: Field, added: list[Field], hidden: list[str]) -> Callable[[], Syntax]:
    def expression() -> Syntax:
        if column not in added:
            added.append(column)
            hidden.append(column.name)
        return syntax.column((column.name,))

    return expression


def _table_relation(table: Table, document: str, added: list[Field]) -> Relation:
    hidden = [each.name for each in (*table.row.fields, *added) if each.name.startswith(STORED)]
    carrier = _carrier(Field(document, (), schema.STORED), added, hidden)
    shown = [each for each in table.row.fields if each.name not in hidden]
    if not table.traits.has_documents:
        return Relation([Column(each.name, None) for each in shown])
    return Relation([Column(f.name, Moved(table, f.path, f.type, carrier)) for f in shown], hidden)


def _frame_relation(frame: Frame, row: Type, added: list[Field]) -> Relation:
    hidden = [each.name for each in added]

    def lineage(*name: str) -> Lineage:
        if not (stored := frame.stored.get(name)):
            members = [other[-1] for other in frame.stored if other[:-1] == name]
            inputs = [None, *(lineage(*name, member) for member in members)]
            return origins.combined(Operation.STRUCT, inputs, names=members)
        carrier = _carrier(Field(stored.name, (), schema.STORED), added, hidden)
        return Moved(frame, (stored.name,), stored.type, carrier)

    return Relation([Column(each.name, lineage(each.name)) for each in row.fields], hidden)


def _by_position(result: Relation, names: Sequence[str]) -> dict[int, Lineage]:
    if len(result.columns) == len(names):
        lineages = list(map(Column.called, result.columns, names))
    else:
        scope = Scope([], result.columns, None, {})
        found = (scope.resolve([name]) for name in names)
        lineages = [each.lineage if isinstance(each, Column) else None for each in found]
    return {at: lineage for at, lineage in enumerate(lineages) if lineage}


def _pools(executor: Executor, lineage: Mapping[int, Lineage]) -> dict[int, StoredValuePool]:
    """For each column, the values of the fields that reach it without carriers."""
    pools = {}
    known: dict[tuple[object, ...], StoredValuePool] = {}
    for at, each in lineage.items():
        apart = {m.field: m for m in origins.moved_in(each) if m.carrier is None}
        whole = frozenset(moved.field for moved in origins.chosen_in(each))
        if apart:
            key = tuple(apart), whole
            pools[at] = known[key] = known.get(key) or _pool(executor, apart.values(), whole)
    return pools


def _pool(executor: Executor, fields: Iterable[Moved], whole: Set[Hashable]) -> StoredValuePool:
    """A NULL may be a copy of the fields in `whole`, so the pool notes how those hold no value."""
    pool = StoredValuePool()
    for moved in fields:
        is_exact = origins.is_shown_exactly(moved)
        pool.has_any_object_id |= is_exact and BsonType.OBJECT_ID in moved.type.decoding.holds
        if is_exact and (moved.field not in whole or moved.path == ("_id",)):
            continue
        rows = _every_row(executor, moved)
        found = dict.fromkeys(stored_at(value, moved.inner_path) for value in rows)
        pool.nulls[moved.field] = set(filter(is_null, found))
        if not is_exact:
            pool.add_all(moved.type, filter(None, found))
    return pool


def _every_row(executor: Executor, moved: Moved) -> Iterator[StoredValue | None]:
    """The value that the carrier would have in each row of the table."""
    attempt = executor.attempt
    if isinstance(moved.table, Table):
        provider = attempt.providers.of(moved.table)
        key = dotted(moved.path[:1])
        for document in provider.stored_documents(attempt.environment, key):
            yield StoredValue(BsonType.OBJECT, document)
        return
    with attempt.context.duckdb_scope() as scope:
        scope.define(("frame",), moved.table._replace(columns=moved.path[0]))
        for (data,) in scope.relation("SELECT DISTINCT * FROM frame", {}).fetchall():
            if data is not None:  # Otherwise the row's value was computed.
                yield carried_value(data) if data else None
