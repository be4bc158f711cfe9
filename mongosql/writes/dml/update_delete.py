"""UPDATE and DELETE."""

import contextlib
from dataclasses import replace

from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.error_translation import translated
from mongosql.errors import NotSupportedError, SnapshotExpired
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.text import fold
from mongosql.sql.write_syntax import WriteStatement, mentioned_names, parse_change
from mongosql.writes.dml.perform import perform
from mongosql.writes.dml.pushed_writes import as_commands
from mongosql.writes.dml.selected_rows import SelectedRows
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import ConcurrentChange, DocumentWriter


def change(context: StatementContext) -> Result:
    write = parse_change(context)

    def body(writer: DocumentWriter) -> None:
        target = writer.target
        sensitive = _null_sensitive_names(write)
        target.confirm_fields(sensitive)
        if target.blank:  # Its columns are unknown, and it has no rows.
            return
        may_repeat = not any(map(target.table().row.field, sensitive))
        if changes := as_commands(context, target, write, _rest(write, write.where), may_repeat):
            writer.change_all(changes)
            return
        if target.resolved.description.kind != "collection":
            raise NotSupportedError(
                "A time series can be changed only with a filter that is exact."
            )
        where = write.where
        if target.owner:
            where = f"({where or 'TRUE'}) AND {target.owner.owns(write.alias)}"
        for parameters in context.sets:
            picked = _picked(context.using(parameters), target, write, _rest(write, where))
            writer.change_each(change for _, change in picked.checked().changes() if change)

    return perform(context, write, body)


def _picked(
    context: StatementContext, target: WriteTarget, write: WriteStatement, rest: str
) -> SelectedRows:
    """Each row is written only if it is still as read, so all reads must have seen it alike.

    Otherwise a subquery could find a row free, and the statement then read and take it as claimed.
    """
    texts = [write.where, *(sql for _, sql in write.assignments)]
    rereads = write.others or "from" in mentioned_names(" ".join(texts))
    rereads = rereads or context.execution.uses_definitions  # A macro may hold a subquery.
    if not rereads or context.catalog.transaction.shared or target.source.server:
        return SelectedRows(context, target, write, write.assignments, rest)
    with contextlib.suppress(SnapshotExpired, NotSupportedError), translated():
        at_once = replace(context, pinned=Pinned({}, target.server.cluster_time()))
        return SelectedRows(at_once, target, write, write.assignments, rest)
    # A row is read again between its first read and its write, when it is known to be unchanged.
    first, second = (
        SelectedRows(context, target, write, write.assignments, rest) for _ in range(2)
    )
    if first.stored() != second.stored() and not mentioned_names(rest) & functions().volatile:
        raise ConcurrentChange("Another writer changed some of the rows while they were read.")
    return second


def _null_sensitive_names(write: WriteStatement) -> set[str]:
    """The names in those parts of the statement that would do harm if a column were all NULL."""
    assigned = {fold(name[-1]) for name, _ in write.assignments}
    values = mentioned_names(" ".join(sql for _, sql in write.assignments)) - assigned
    tested = mentioned_names(write.where)
    # Comparisons alone pass no NULL.
    return values | tested if tested & {"(", "[", "is", "isnull", "case"} else values


def _rest(write: WriteStatement, where: str) -> str:
    """Returns the text that follows the target table: the other tables, then the WHERE clause."""
    others = f", {write.others}" if write.others else ""
    return f"{others} WHERE {where}" if where else others
