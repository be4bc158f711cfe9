"""RETURNING: the documents that a statement wrote, as a query would give them."""

import contextlib

import pyarrow as pa

from mongosql.engine.call import Call
from mongosql.engine.misfit_reports import DocumentSource
from mongosql.engine.misfits import Misfits, Widened
from mongosql.engine.result import Result
from mongosql.engine.retyping import Retyped, Retyping
from mongosql.engine.select import gather
from mongosql.engine.workspace import Frame
from mongosql.pushdown.projection import narrowed, select_list
from mongosql.pushdown.uses import Use
from mongosql.scan.decoder import decoder
from mongosql.scan.elements import as_array
from mongosql.scan.layout import Layout
from mongosql.sqltext import fold, quote
from mongosql.writes.syntax import Write, mentioned_names
from mongosql.writes.target import Target


def returning(call: Call, write: Write, target: Target, documents: list[bytes]) -> Result:
    if documents and target.table().inferred:
        call.catalog.widen(target.table(), documents[:100])
    names, retyping = mentioned_names(write.returning), Retyping()
    whole = names & {"*", "columns", "#", fold(write.alias)}
    while True:
        table = retyping.applied(target.table())
        row = table.row if whole else narrowed(table.row, ((name,) for name in names))
        misfits = Misfits(
            call.catalog, retyping, lambda *_: {Use.RETURNED}, call.execution.notify, True
        )
        layout, batches = Layout(row, table.text_errors), []
        with contextlib.suppress(Widened, Retyped):
            for decoded in decoder(layout)(as_array(documents)):
                if not decoded.is_whole:
                    source = DocumentSource(call.catalog.channel(table.place, call.control))
                    misfits.meet(table, layout, decoded, source)
                batches.append(decoded.batch)
            break
    misfits.finish()
    for notice in retyping.notices():
        call.execution.notify(notice)
    frame = Frame(pa.Table.from_batches(batches, layout.schema), select_list(row))
    sql = f"SELECT {write.returning} FROM __written AS {quote(write.alias)}"
    return gather(call, sql, {"__written": frame}).result()
