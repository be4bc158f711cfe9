"""EXPLAIN of a write: the command that it would send, or the query that would find its rows."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from bson import json_util

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.execute.query import bind
from mongosql.engine.results.explain_formats import Line, Section
from mongosql.engine.results.result import Result
from mongosql.engine.statements.explain import explain_query, explain_write
from mongosql.sql.merge_syntax import parse_merge
from mongosql.sql.names import TARGET
from mongosql.sql.text import fold, quote
from mongosql.sql.write_syntax import WriteStatement, parse_change, parse_insert, subscripts
from mongosql.writes.dml.conflict_keys import conflict_keys
from mongosql.writes.dml.insert import target_columns
from mongosql.writes.dml.merge_source import MergeSource
from mongosql.writes.dml.pushed_writes import as_commands
from mongosql.writes.dml.selected_rows import assigned_columns
from mongosql.writes.send.target import WriteTarget
from mongosql.writes.send.writer import DocumentChange

_BY_ROW = "method: each row of the query below is written by its _id, if it is unchanged"
_PUSHED = "method: MongoDB runs the command; the scan below only shows how it finds the documents"
_INSERTS = "method: the rows are inserted in batches"


def explain_change(context: StatementContext) -> Result:
    write = parse_change(context.opening, context.words)
    target = _target(context, write)
    title = _title("update" if write.assignments else "delete", write, target)
    if target and target.blank:
        return explain_write(context, Section(title, ["method: none, since the table is empty"]))
    if target and (changes := as_commands(context, target, write)):
        section = Section(title, [_PUSHED, *(_command(target, each) for each in changes)])
        return _explained(context, write, target, write.select([], write.after_target()), section)
    section = Section(title, [_BY_ROW] if target else [])
    return _explained(context, write, target, _changed_rows(write, target), section)


def explain_insert(context: StatementContext) -> Result:
    write = parse_insert(context.opening, context.words)
    target = _target(context, write)
    query = write.source or " UNION ALL ".join(
        f"({write.select_row([f'({sql})::VARCHAR' for sql in _expressions(row)])})"
        for row in write.rows
    )
    bound = bind(context, query)
    lines: list[Line | str] = [_INSERTS]
    if target:
        given = write.rows[0] if write.rows else bound.result_schema.names
        names = [column.name for column in target_columns(target, write, given)]
        keys = conflict_keys(target, write.conflict, names) if write.conflict else []
        lines += [f"conflict: the rows are first looked up by {', '.join(k.names)}" for k in keys]
    section = Section(_title("insert", write, target), lines)
    if write.rows and not (bound.tables or bound.native):
        return explain_write(context, section)
    return explain_query(context, query, section)


def explain_merge(context: StatementContext) -> Result:
    """Each WHEN clause is explained as a write of its own."""
    statement = parse_merge(context.opening, context.words)
    target = _target(context, statement.write)
    title = _title("merge", statement.write, target)
    source = MergeSource(context, statement)
    statement, frames = source.read(context) if source.is_constant else (source.in_place(), {})
    total = None
    for clause, write in statement.acting(has_rows=not (target and target.blank)):
        lines: list[Line | str] = [f"clause: WHEN {clause.match} THEN {clause.action}"]
        if write.rows_from:
            query = write.select_row(_expressions(clause.values))
            lines += [_INSERTS] if clause.action == "INSERT" else []
        else:
            query = _changed_rows(write, target, clause.values)
            lines += [_BY_ROW] if target else []
        result = _explained(context, write, target, query, Section(title, lines), frames)
        total = total.followed_by(result) if total else result
    return total or explain_write(context, Section(title, ["method: none, since no clause acts"]))


def _target(context: StatementContext, write: WriteStatement) -> WriteTarget | None:
    """None for a temporary table."""
    is_temporary = len(write.table) == 1 and context.session.temporary_tables.get(write.table[0])
    return None if is_temporary else WriteTarget(context, write.table, is_explained=True)


def _title(verb: str, write: WriteStatement, target: WriteTarget | None) -> str:
    return f"{verb} {target.source if target else write.table[0]}"


def _expressions(values: Sequence[str]) -> list[str]:
    return ["NULL" if sql.upper() == "DEFAULT" else sql for sql in values]


def _changed_rows(
    write: WriteStatement, target: WriteTarget | None, values: Sequence[str] = ()
) -> str:
    if target:
        assigned_columns(target, write.alias, write.assignments)
    assigned = [sql for name, value in write.assignments for sql in (value, *subscripts(name))]
    return write.select(_expressions([*values, *assigned]), write.after_target())


def _explained(
    context: StatementContext,
    write: WriteStatement,
    target: WriteTarget | None,
    query: str,
    section: Section,
    frames: Mapping[str, Frame] | None = None,
) -> Result:
    """The query gets the table's own name, which the advice on indexes then uses."""
    name = ".".join(map(quote, write.table))
    named = query.replace(f"{TARGET} AS {quote(write.alias)}", f"{name} AS {quote(write.alias)}")
    given: dict[str, Any] = dict(frames or {})
    if target and target.owner and len(write.table) == 1:
        given[fold(write.table[0])] = target.readable
    return explain_query(context, named, section, given)


def _command(target: WriteTarget, change: DocumentChange) -> Line:
    filter = target.owner.only_own(change.filter) if target.owner else change.filter
    name = target.source.collection
    entry: dict[str, Any]
    if change.update:
        entry = {"q": filter, "u": change.update, "multi": not change.is_single}
        command = {"update": name, "updates": [entry | change.options]}
    else:
        entry = {"q": filter, "limit": int(change.is_single)}
        command = {"delete": name, "deletes": [entry | change.options]}
    text = json_util.dumps(command)
    return Line(f"command: {text}", {"command": json.loads(text)})
