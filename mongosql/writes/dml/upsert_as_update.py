"""Prepares an upsert of one plain row, by planning the UPDATE that a conflict stands for."""

from collections.abc import Sequence
from dataclasses import replace

from mongosql.capabilities import UPDATE_PIPELINES
from mongosql.engine.context.prepared import Parameters
from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import Error
from mongosql.schema import Kind
from mongosql.sql import query_tree, syntax
from mongosql.sql.text import fold, quote
from mongosql.sql.write_syntax import Assignment, WriteStatement
from mongosql.writes.dml.conflict_keys import conflict_keys
from mongosql.writes.dml.prepared_change import PreparedUpsert
from mongosql.writes.dml.prepared_write import Encode
from mongosql.writes.dml.pushed_writes import plan_change
from mongosql.writes.dml.upsert import assignments_of
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.send.target import WriteTarget

_KEY_TYPES = ("BIGINT", "INTEGER", "VARCHAR")


def prepared_upsert(
    context: StatementContext,
    write: WriteStatement,
    target: WriteTarget,
    columns: Sequence[TargetColumn],
    encode: Encode,
) -> PreparedUpsert | None:
    conflict = write.conflict
    names = [column.name for column in columns]
    assert conflict
    keys = conflict_keys(target, conflict, names)
    if len(keys) != 1 or conflict.where or write.ctes or write.returning:
        return None
    if target.server.is_sharded or not target.server.capabilities.has(UPDATE_PIPELINES):
        return None
    [key] = keys
    [row] = write.rows
    given = {fold(column.name): (column, sql) for column, sql in zip(columns, row, strict=True)}
    is_unique = any(
        index.unique and {each.name for each in index.keys} == set(key.names)
        for index in target.indexes
    )
    if not (key.by_sql and is_unique) or key.needs_index(has_null=False):
        return None
    key_cells = [given[fold(name)] for name in key.names]
    if not all(column.type.name in _KEY_TYPES and sql[0] == "$" for column, sql in key_cells):
        return None
    assignments = assignments_of(target, conflict, keys, columns, len(columns))
    if (substituted := _without_excluded(target, assignments, given)) is None:
        return None
    tests = (f"{quote(write.alias)}.{quote(column.name)} = {sql}" for column, sql in key_cells)
    update = replace(write, assignments=substituted, where=" AND ".join(tests), conflict=None)
    parameters_of_key = [sql[1:].lower() for _, sql in key_cells]

    def with_key(parameters: Parameters) -> list[bytes] | None:
        has_key = all(parameters[name] is not None for name in parameters_of_key)
        return encode(parameters) if has_key else None

    try:
        planned = plan_change(context, target, update, lambda _, planned: planned)
    except Error:  # The upsert itself has succeeded.
        return None
    made = PreparedUpsert(context, write, target, planned, with_key) if planned else None
    return made if made and made.planned(context.parameters) else None


def _without_excluded(
    target: WriteTarget,
    assignments: Sequence[Assignment],
    given: dict[str, tuple[TargetColumn, str]],
) -> list[Assignment] | None:
    """The assignments with the new row's values in place of `excluded`.

    A plain value need not have its column's type. That makes no difference if it goes into that
    same column, or if it is an integer that is added to a column.
    """
    found = []
    for name, sql in assignments:
        tree = query_tree.read_expression(sql)
        for node in list(syntax.descendants(tree)):
            parts = tuple(map(fold, syntax.name_of(node))) if node["class"] == "COLUMN_REF" else ()
            if parts[:1] != ("excluded",):
                continue
            column, text = given.get(parts[1], (None, "")) if len(parts) == 2 else (None, "")
            is_whole = node is tree and column and column.path == target.column(name).path
            is_operand = any(node is each["expression"] for each in tree.get("arguments", ()))
            is_added = is_operand and tree.get("function_name") in ("+", "-")
            if not (column and (is_whole or (is_added and column.type.kind is Kind.INTEGER))):
                return None
            syntax.replace(node, query_tree.read_expression(text))
        found.append((name, query_tree.expression_sql(tree)))
    return found
