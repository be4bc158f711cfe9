"""UPDATE and DELETE."""

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError
from mongosql.sql.write_syntax import WriteStatement, parse_change
from mongosql.writes.dml.perform import perform
from mongosql.writes.dml.pushed_writes import as_commands
from mongosql.writes.dml.read_set import ReadSet
from mongosql.writes.dml.selected_rows import SelectedRows
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentWriter


def change(context: StatementContext) -> Result:
    write = parse_change(context.opening, context.words)

    def body(writer: DocumentWriter) -> None:
        target = writer.target
        if target.blank:  # Its columns are unknown, and it has no rows.
            return
        if changes := as_commands(context, target, write):
            writer.change_all(changes)
            return
        if target.resolved.description.kind != "collection":
            raise NotSupportedError(
                "A time series can be changed only with a filter that is exact."
            )
        for parameters in context.sets:
            rows = _selected(context.using(parameters), target, write)
            writer.change_each(change for _, change in rows.changes() if change)

    return perform(context, write, body)


def _selected(
    context: StatementContext, target: WriteTarget, write: WriteStatement
) -> SelectedRows:
    """Reads the rows so that all mentions of the table see them alike."""
    reads = ReadSet(target)
    owned = target.owner.owns(write.alias) if target.owner else ""
    rows = SelectedRows(context, target, reads, write, write.after_target(owned))
    if reads.mentions > 1:
        reads.read_alike(context, rows.read, rows.as_read)
    else:
        rows.read(context)
    return rows
