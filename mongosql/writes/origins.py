"""A query's rows, together with the stored values that its columns were read from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from sqlglot import exp

from mongosql import schema
from mongosql.engine.call import Call
from mongosql.engine.prepared import Prepared
from mongosql.engine.result import Heading
from mongosql.engine.run import Given, Run
from mongosql.engine.select import Gathered, attempt, gathered, prepare
from mongosql.engine.statements import Statement
from mongosql.pushdown import moves
from mongosql.pushdown.plan import Plan
from mongosql.pushdown.scopes import Name
from mongosql.scan import wire
from mongosql.schema import Kind, Table, Tag, Type, aliases, dotted
from mongosql.writes.documents import Path, Stored, stored_at
from mongosql.writes.restoring import Pool, Reordering


class Origin(NamedTuple):
    """A stored field from which values may have come into a column of the result."""

    table: Table
    path: Path
    type: Type
    document: int | None  # Which of a row's stored documents has it. None if rows have none of it.


@dataclass
class Traced:
    """`rows` has the result's columns, and after them `documents` more with stored documents."""

    rows: Gathered
    documents: int = 0
    origins: dict[int, list[Origin]] = field(default_factory=dict)  # By the column's position.
    plain: set[int] = field(default_factory=set)  # These columns are their one origin as it stands.
    shared: dict[int, Pool] = field(
        default_factory=dict
    )  # Values of the origins without documents.
    reordering: Reordering = Reordering.NONE
    edits_structs: bool = False

    @property
    def heading(self) -> Heading:
        count, heading = len(self.rows.heading.names) - self.documents, self.rows.heading
        return Heading(heading.names[:count], heading.types[:count])

    def select(self, positions: Sequence[int]) -> "Traced":
        """With only some of the result's columns."""
        width = len(self.rows.heading.names)
        return replace(
            self,
            rows=self.rows.select([*positions, *range(width - self.documents, width)]),
            origins={n: self.origins[at] for n, at in enumerate(positions) if at in self.origins},
            plain={n for n, at in enumerate(positions) if at in self.plain},
            shared={n: self.shared[at] for n, at in enumerate(positions) if at in self.shared},
        )


def trace(call: Call, sql: str, given: Given | None = None) -> Traced:
    """Run a query."""

    def prepared_for(text: str) -> Prepared:
        known = prepare(call.context, Statement.of(text))
        return Prepared(known.statement) if call.pinned else known

    def carry(run: Run, plan: Plan, heading: Heading) -> tuple[str, dict[Name, str]]:
        return moves.carrying(run.query) if run.query else (sql, {})

    prepared = prepared_for(sql)
    text, columns = (
        attempt(call, prepared, carry, given, planned=False) if prepared.names else (sql, {})
    )

    def finish(run: Run, plan: Plan, heading: Heading) -> Traced:
        rows, names = gathered(call, run, plan, heading), list(heading.names)
        own = [n for n, name in enumerate(names) if not name.startswith(f"{moves.STORED}_")]
        carried = {table: names.index(name) for table, name in columns.items() if name in names}
        traced = Traced(rows.select([*own, *carried.values()]), len(carried))
        if run.query:
            _find_origins(call, run, traced, names, own, list(carried))
        return traced

    return attempt(replace(call, stored=columns), prepared_for(text), finish, given)


def _find_origins(
    call: Call, run: Run, traced: Traced, names: list[str], own: list[int], carried: list[Name]
) -> None:
    assert run.query

    def origin(name: Name, path: Path, type: Type) -> Origin:
        return Origin(
            run.tables[name], path, type, carried.index(name) if name in carried else None
        )

    plain = moves.plain_columns(run.query, names)
    moved = moves.moved_fields(run.query, names) if any(plain[at] is None for at in own) else {}
    for position, at in enumerate(own):
        if found := plain[at]:
            origins = [origin(found[0], found[1].path, found[1].type)]
        else:
            origins = [origin(name, field.path, field.type) for name, field in moved.get(at, ())]
        if not origins or origins[0].type.kind is Kind.STORED:
            continue
        traced.origins[position] = origins
        traced.plain |= {position} if found and origins[0].document is not None else set()
        for apart in (origin for origin in origins if origin.document is None):
            pool = traced.shared.setdefault(position, Pool())
            if apart.type.holds == {Tag.OBJECT_ID}:
                pool.has_any_object_id = True
            else:
                pool.add_all(apart.type, _doubtful_values(call, run, apart))
    calls = {run.query.text.function_name(node) for node in run.query.root.find_all(exp.Func)}
    traced.reordering = Reordering.by(calls, bool(run.query.root.find(exp.DPipe)))
    traced.edits_structs = bool(calls & {"struct_update", "struct_insert", "struct_concat"})


def _doubtful_values(call: Call, run: Run, origin: Origin) -> Iterator[Stored]:
    """All values of the field, if their SQL values may not tell what they are stored as."""
    types = list(origin.type.walk())
    if not any(
        t.kind is Kind.BLOB or (t.name == "VARCHAR" and t.holds - {Tag.STRING}) for t in types
    ):
        return
    channel, key = run.scans.channel(origin.table, call.control), dotted(origin.path[:1])
    others = {"$type": aliases(schema.ANYTHING - {Tag.STRING})}
    probe = wire.Request([{"$match": {key: others}}, {"$limit": 1}])
    if key and not list(channel.documents(probe)):
        return
    stages: Sequence[wire.Stage] = [{"$project": {key: 1}}] if key else []
    for document in channel.documents(wire.Request(stages)):
        if value := stored_at(Stored(Tag.OBJECT, document), origin.path):
            yield value
