"""RETURNING: decodes the documents that a statement wrote, as a query would read them."""

import contextlib

import pyarrow as pa

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.query import materialize
from mongosql.engine.mismatches.handler import MismatchHandler
from mongosql.engine.mismatches.reports import DocumentSource
from mongosql.engine.mismatches.type_overrides import TypeOverrides
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.replan import Replan
from mongosql.engine.sources.registry import ProviderRegistry
from mongosql.pushdown.analysis.column_uses import ColumnUse
from mongosql.pushdown.analysis.used_columns import narrowed
from mongosql.pushdown.plan import select_list
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.elements import as_array
from mongosql.scan.bson.layout import RowLayout
from mongosql.sql.text import fold, quote
from mongosql.sql.write_syntax import WriteStatement, mentioned_names
from mongosql.writes.send.target import WriteTarget


def returning(
    context: StatementContext, write: WriteStatement, target: WriteTarget, documents: list[bytes]
) -> Result:
    if documents and target.table().inferred:
        context.catalog.widen(target.table(), documents[:100])
    names, overrides = mentioned_names(write.returning), TypeOverrides()
    whole = names & {"*", "columns", "#", fold(write.alias)}
    while True:
        table = overrides.applied(target.table())
        row = table.row if whole else narrowed(table.row, ((name,) for name in names))
        mismatches = MismatchHandler(
            lambda table: ProviderRegistry(context).of(table).inference(),
            overrides,
            lambda *_: {ColumnUse.RETURNED},
            context.execution.notify,
            True,
        )
        layout, batches = RowLayout(row, table.text_errors), []
        with contextlib.suppress(Replan):
            for decoded in decoder(layout)(as_array(documents)):
                if not decoded.is_whole:
                    source = DocumentSource(
                        context.catalog.open_reader(table.source, context.cancel_scope)
                    )
                    mismatches.meet(table, layout, decoded, source)
                batches.append(decoded.batch)
            break
    mismatches.finish()
    for notice in overrides.notices():
        context.execution.notify(notice)
    frame = Frame(pa.Table.from_batches(batches, layout.schema), select_list(row))
    sql = f"SELECT {write.returning} FROM __written AS {quote(write.alias)}"
    return materialize(context, sql, {"__written": frame}).result()
