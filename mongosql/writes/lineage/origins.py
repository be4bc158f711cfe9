"""A query's rows, together with the stored values that its columns were read from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sqlglot import exp

from mongosql.engine.bind.binder import GivenTables
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import expanded_query, parse_query, run_query
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import ResultSchema
from mongosql.pushdown.analysis import moved_values
from mongosql.schema import BsonType, Kind, Table, Type, dotted
from mongosql.sql.names import Name
from mongosql.sql.statements import Statement
from mongosql.writes.encoding.documents import Path, StoredValue, stored_at
from mongosql.writes.lineage.value_matcher import Reordering, StoredValuePool

_IDS = {BsonType.OBJECT_ID}


class ValueOrigin(NamedTuple):
    """A stored field from which values may have come into a column of the result."""

    table: Table
    path: Path
    type: Type
    document: int | None  # Which of a row's stored documents has it. None if rows have none of it.


@dataclass
class TracedResult:
    """`rows` has the result's columns, and after them `documents` more with stored documents."""

    rows: MaterializedResult
    documents: int = 0
    origins: dict[int, list[ValueOrigin]] = field(default_factory=dict)  # By the column's position.
    plain: set[int] = field(default_factory=set)  # These columns are their one origin as it stands.
    shared: dict[int, StoredValuePool] = field(
        default_factory=dict
    )  # Values of the origins without documents.
    reordering: Reordering = Reordering.NONE
    edits_structs: bool = False

    @property
    def result_schema(self) -> ResultSchema:
        count, result_schema = (
            len(self.rows.result_schema.names) - self.documents,
            self.rows.result_schema,
        )
        return ResultSchema(result_schema.names[:count], result_schema.types[:count])

    def select(self, positions: Sequence[int]) -> "TracedResult":
        """With only some of the result's columns."""
        width = len(self.rows.result_schema.names)
        return replace(
            self,
            rows=self.rows.select([*positions, *range(width - self.documents, width)]),
            origins={n: self.origins[at] for n, at in enumerate(positions) if at in self.origins},
            plain={n for n, at in enumerate(positions) if at in self.plain},
            shared={n: self.shared[at] for n, at in enumerate(positions) if at in self.shared},
        )


def trace(context: StatementContext, sql: str, given: GivenTables | None = None) -> TracedResult:
    """Run a query."""

    def prepared_for(text: str) -> ParsedQuery:
        return parse_query(context.session, Statement.of(text))

    def carry(executor: Executor) -> tuple[str, dict[Name, str]]:
        return moved_values.carrying(executor.bound.query) if executor.bound.query else (sql, {})

    prepared = prepared_for(sql)
    if not prepared.names and prepared.text.root and prepared.text.root.find(exp.Table):
        # A call in FROM may be read_pipeline or a table macro, and so stand for a collection.
        prepared = expanded_query(context, prepared) or prepared
    text, columns = (
        run_query(context, prepared, carry, given, planned=False) if prepared.names else (sql, {})
    )

    def execute(executor: Executor) -> TracedResult:
        rows, names = executor.materialize(), list(executor.bound.result_schema.names)
        own = [n for n, name in enumerate(names) if not name.startswith(f"{moved_values.STORED}_")]
        carried = {table: names.index(name) for table, name in columns.items() if name in names}
        traced = TracedResult(rows.select([*own, *carried.values()]), len(carried))
        if executor.bound.query:
            _find_origins(executor, traced, names, own, list(carried))
        return traced

    return run_query(replace(context, stored=columns), prepared_for(text), execute, given)


def origin_types(executor: Executor) -> dict[int, list[Type]]:
    """By each column's position, the types of the stored fields that its values may come from."""
    names = list(executor.bound.result_schema.names)
    found = _origins(executor, names, range(len(names)), []) if executor.bound.query else []
    return {at: [origin.type for origin in origins] for at, (origins, _) in enumerate(found)}


def _origins(
    executor: Executor, names: list[str], own: Sequence[int], carried: list[Name]
) -> Iterator[tuple[list[ValueOrigin], bool]]:
    """The origins of each column, and whether the column is a field as it stands."""
    query, temporary = executor.bound.query, executor.attempt.context.session.temporary_tables
    assert query

    def origins(name: Name, path: Path, type: Type) -> list[ValueOrigin]:
        table = query.tables[name]
        if table.traits.has_documents:
            return [
                ValueOrigin(table, path, type, carried.index(name) if name in carried else None)
            ]
        stored = temporary.get(name[0])
        types = stored.origins.get(path[0], []) if stored else []
        return [ValueOrigin(table, path, inner, None) for t in types if (inner := _at(t, path[1:]))]

    plain = moved_values.plain_columns(query, names)
    moved = moved_values.moved_fields(query, names) if any(plain[at] is None for at in own) else {}
    for at in own:
        if found := plain[at]:
            yield origins(found[0], found[1].path, found[1].type), True
        else:
            yield [o for name, f in moved.get(at, ()) for o in origins(name, f.path, f.type)], False


def _at(type: Type, members: Path) -> Type | None:
    if not members:
        return type
    member = type.field(members[0])
    return _at(member.type, members[1:]) if member else None


def _find_origins(
    executor: Executor,
    traced: TracedResult,
    names: list[str],
    own: list[int],
    carried: list[Name],
) -> None:
    query = executor.bound.query
    assert query
    for position, (origins, is_plain) in enumerate(_origins(executor, names, own, carried)):
        if not origins or origins[0].type.kind is Kind.STORED:
            continue
        traced.origins[position] = origins
        traced.plain |= {position} if is_plain and origins[0].document is not None else set()
        for apart in (origin for origin in origins if origin.document is None):
            pool = traced.shared.setdefault(position, StoredValuePool())
            if apart.table.traits.is_native:
                _note_stored_types(pool, apart.type)
            elif apart.type.decoding.holds == _IDS:
                pool.has_any_object_id = True
            else:
                pool.add_all(apart.type, _doubtful_values(executor, apart))
    calls = {query.text.function_name(node) for node in query.root.find_all(exp.Func)}
    traced.reordering = Reordering.by(calls, bool(query.root.find(exp.DPipe)))
    traced.edits_structs = bool(calls & {"struct_update", "struct_insert", "struct_concat"})


def _note_stored_types(pool: StoredValuePool, field_type: Type) -> None:
    """A temporary table keeps no BSON, so only the source field's type tells what its text was."""
    for type in field_type.walk():
        if type.decoding.holds == _IDS:
            pool.has_any_object_id = True
        elif (
            type.name == "VARCHAR"
            and type.decoding.unseen
            and type.decoding.holds - {BsonType.STRING}
        ):
            pool.has_other_types_as_text = True


def _doubtful_values(executor: Executor, origin: ValueOrigin) -> Iterator[StoredValue]:
    """All values of the field, if their SQL values may not tell what they are stored as."""
    types = list(origin.type.walk())
    if not any(
        t.kind is Kind.BLOB or (t.name == "VARCHAR" and t.decoding.holds - {BsonType.STRING})
        for t in types
    ):
        return
    attempt, key = executor.attempt, dotted(origin.path[:1])
    for document in attempt.providers.of(origin.table).stored_documents(attempt.environment, key):
        if value := stored_at(StoredValue(BsonType.OBJECT, document), origin.path):
            yield value
