"""COPY to and from files, which DuckDB reads and writes."""

import contextlib
from collections.abc import Iterator

from mongosql import schema
from mongosql.catalog.names import Name
from mongosql.engine.call import Call
from mongosql.engine.result import Heading, Result
from mongosql.engine.select import Gathered, gather
from mongosql.engine.spill import collect
from mongosql.engine.statements import Statement
from mongosql.engine.workspace import Workspace
from mongosql.errors import ProgrammingError
from mongosql.inference.columns import distinct_names
from mongosql.schema import Field
from mongosql.sqltext import quote
from mongosql.writes.insert import insert_from
from mongosql.writes.origins import Traced
from mongosql.writes.syntax import Write
from mongosql.writes.target import Target


def copy(call: Call) -> Result:
    call.require_external_access("COPY")
    words = call.words
    if words.take("("):
        query = words.text_until("a query", ")")
        words.expect(") TO")
        return _export(call, query)
    name = tuple(words.dotted_name("a table"))
    columns = words.bracketed(lambda: words.name("a column")) if words.sees("(") else []
    if words.expect("TO", "FROM") == "FROM":
        return _import(call, name, columns)
    chosen = ", ".join(map(quote, columns)) or "*"
    return _export(call, f"SELECT {chosen} FROM {'.'.join(map(quote, name))}")


@contextlib.contextmanager
def _workspace(call: Call) -> Iterator[Workspace]:
    with contextlib.closing(Workspace(call.context.duck)) as workspace:
        call.control.on_stop(workspace.interrupt)
        yield workspace


def _run(call: Call, workspace: Workspace, direction: str) -> None:
    rest = Statement.of(f"COPY __rows {direction} {call.words.rest or call.words.fail('a file')}")
    workspace.cursor.execute(rest.sql, rest.used(call.parameters))


def _export(call: Call, query: str) -> Result:
    """The whole result comes first, so a query that fails leaves no half of a file."""
    rows = gather(call, query)
    with _workspace(call) as workspace:
        workspace.define(("__rows",), *rows.frame(distinct_names(rows.heading.names)))
        _run(call, workspace, "TO")
    return Result(rowcount=rows.table.num_rows)


def _import(call: Call, name: Name, columns: list[str]) -> Result:
    target = Target(call, name)
    if target.blank:
        raise ProgrammingError(
            f"\"{target.name}\" has no documents and no schema; write INSERT INTO ... FROM 'file'."
        )
    slots = [target.slot([column]) for column in columns] or target.slots()
    # Numbers for an inferred column are read with all their digits, and may widen it.
    types = [
        _WIDER.get(slot.type.kind, slot.type) if not slot.declared else slot.type for slot in slots
    ]
    with _workspace(call) as workspace:
        fields = [
            Field(slot.name, slot.path, type) for slot, type in zip(slots, types, strict=True)
        ]
        workspace.declare(("__rows",), schema.struct(fields))
        _run(call, workspace, "FROM")
        relation = workspace.cursor.table("__rows")
        reader = relation.to_arrow_reader()
        table = collect(iter(reader), reader.schema, call.context.duck.folder)
        rows = Gathered(Heading(relation.columns, relation.types), table)
    return insert_from(call, Write("", name, name[-1], by_name=True), Traced(rows))


_WIDER = {schema.Kind.INTEGER: schema.decimal(38, 18), schema.Kind.DECIMAL: schema.VARCHAR}
