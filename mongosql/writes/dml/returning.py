"""RETURNING: decodes the documents that a statement wrote, as a query would read them."""

import contextlib
import itertools
from collections.abc import Sequence

import pyarrow as pa

from mongosql.engine.context.prepared import Outcome
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.query import bind, materialize, run_query
from mongosql.engine.mismatches.findings import Findings
from mongosql.engine.mismatches.handler import MismatchHandler
from mongosql.engine.mismatches.reports import DocumentSource
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.replan import Replan
from mongosql.engine.scans.direct_results import direct_batch, direct_schema
from mongosql.engine.sources.registry import ProviderRegistry
from mongosql.pushdown.analysis.used_columns import EVERYTHING, narrowed
from mongosql.pushdown.plan import select_list
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.elements import as_array
from mongosql.scan.bson.layout import RowLayout, layout_of
from mongosql.sql.names import TARGET, Name
from mongosql.sql.statements import Statement
from mongosql.sql.write_syntax import WriteStatement
from mongosql.writes.send.target import WriteTarget


def returned_columns(
    context: StatementContext, write: WriteStatement, target: WriteTarget
) -> set[Name]:
    """Binds the RETURNING clause, and gives the columns that it uses."""
    sql = write.select_returned("UPDATE" if context.opening == "MERGE" else "")
    query = bind(context, sql, {TARGET: target.table}).query
    if query is None or (TARGET,) in query.unplanned:
        return {EVERYTHING}
    own = (source.ref or 0 for source, _ in query.scopes.refs if source.node.name == TARGET)
    return {name[:1] for ref in own for name in query.used_columns[ref]}


def returning(
    context: StatementContext,
    write: WriteStatement,
    target: WriteTarget,
    columns: set[Name],
    documents: list[bytes],
    actions: Sequence[str] = (),
) -> Result:
    """`actions` says what a MERGE has done to each of the documents."""
    if documents and target.table().inferred:
        context.catalog.widen(target.table(), documents[:100])
    findings = Findings()
    while True:
        table = findings.applied(target.table())
        row = narrowed(table.row, columns)
        mismatches = MismatchHandler(
            lambda table: ProviderRegistry(context).of(table).inference(),
            findings,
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
    rows = pa.Table.from_batches(batches, layout.schema)
    if context.opening != "MERGE":
        return returned_rows(context, write, Frame(rows, select_list(row)))
    total = Result(rowcount=0)
    for action, run in itertools.groupby(actions or ["UPDATE"]):
        count = len(list(run))
        frame = Frame(rows.slice(0, count), select_list(row))
        total = total.followed_by(returned_rows(context, write, frame, action))
        rows = rows.slice(count)
    return total


def returned_rows(
    context: StatementContext, write: WriteStatement, written: Frame, merge_action: str = ""
) -> Result:
    """The result of the RETURNING clause for some rows that were written."""
    rows = materialize(context, write.select_returned(merge_action), {TARGET: written})
    return rows.select(range(bool(merge_action), rows.table.num_columns)).result()


class PreparedReturning:
    """The RETURNING clause of a prepared write. Plain columns need no DuckDB."""

    def __init__(self, context: StatementContext, write: WriteStatement, target: WriteTarget):
        self._write = write
        self._columns = returned_columns(context, write, target)
        query = Statement.of(write.select_returned())
        executor = run_query(context, query, lambda executor: executor, {TARGET: target.table})
        self._plan = executor.plan
        self._result_schema = executor.bound.result_schema
        self._schema = (
            None if executor.bound.written else direct_schema(self._plan, self._result_schema)
        )

    def __call__(self, documents: list[bytes]) -> Outcome:
        if self._schema and documents:
            [scan] = self._plan.scans
            [decoded, *rest] = decoder(layout_of(scan.row, scan.table.text_errors))(
                as_array(documents)
            )
            if decoded.is_whole and not rest:
                batch = direct_batch(self._plan, self._schema, {0: decoded.batch})
                return Result(
                    self._result_schema, self._schema, filter(None, [batch]), len(documents)
                )
        elif self._schema:
            return Result(self._result_schema, self._schema, (), 0)

        def finish(context: StatementContext) -> Result:
            target = WriteTarget(context, self._write.table)
            return returning(context, self._write, target, self._columns, documents)

        return finish
