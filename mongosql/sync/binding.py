"""Binds the query of a synced table, and finds its key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from duckdb.sqltypes import DuckDBPyType

from mongosql import errors
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import parse_query, run_query
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.schema import Table, Type
from mongosql.sql.names import Name
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold
from mongosql.sync.maintenance_plan import MaintenancePlan, maintenance_plan


@dataclass(frozen=True)
class BoundSyncQuery:
    """A synced table's query after binding: its tables, its result columns and its key."""

    tables: Mapping[Name, Table]
    types: Mapping[str, DuckDBPyType]
    key: tuple[str, ...]
    stored_types: Mapping[str, Type | None]  # Of the key columns that are fields as they stand.
    plan: MaintenancePlan
    is_unique: bool = False  # The key cannot repeat, so it need not be checked.
    is_empty: bool = False  # It is the query of a child table whose array is gone.

    @property
    def columns(self) -> dict[str, str]:
        return {name: str(type) for name, type in self.types.items()}


def bind(
    context: StatementContext,
    sql: str,
    key: Sequence[str],
    tables: Mapping[Name, Table] | None = None,
    is_child: bool = False,
) -> BoundSyncQuery:
    """Without `tables`, the query is bound to the connection's schemas."""
    statement = Statement.of(sql)

    def execute(executor: Executor) -> BoundSyncQuery:
        bound = executor.bound.as_written
        names = bound.result_schema.names
        types = dict(zip(names, bound.result_schema.types, strict=True))
        columns = _key_columns(names, key)
        if is_child and tables:
            [root] = tables.values()
            return BoundSyncQuery(tables, types, columns, {}, MaintenancePlan(sql, root), True)
        try:
            if not (bound.query and bound.reads_only_mongodb):
                raise Unpushable("it is not a SELECT from collections alone")
            plan = maintenance_plan(bound.query, statement, columns, names)
            if plan.members_sql and "default_collation" in context.settings.options:
                raise Unpushable("under default_collation, a group's key has several spellings")
        except Unpushable as reason:
            raise errors.NotSupportedError(f"The query cannot be kept in sync: {reason}.") from None
        stored = {name: bound.query.stored_type(name) for name in columns}
        return BoundSyncQuery(bound.tables, types, columns, stored, plan)

    parse_query(context.session, statement)
    pinned = replace(context, statement=statement, pinned=Pinned(tables, None) if tables else None)
    return run_query(pinned, ParsedQuery(statement), execute, planned=False)


def _key_columns(names: Sequence[str], key: Sequence[str]) -> tuple[str, ...]:
    """The key as the result spells it. Text with commas lists columns, unless it names one."""
    by_folded: dict[str, str] = {}
    for name in names:
        if fold(name) in by_folded:
            raise errors.ProgrammingError(
                f'The result has two columns "{name}"; give one an alias.'
            )
        by_folded[fold(name)] = name
    wanted = split_key(key, names)
    if not wanted:
        raise errors.ProgrammingError("The key must have at least one column.")
    for name in wanted:
        if fold(name) not in by_folded:
            raise errors.ProgrammingError(
                f'The key "{name}" is not a column of the result{errors.suggestion(name, names)}'
            )
    return tuple(dict.fromkeys(by_folded[fold(name)] for name in wanted))


def split_key(key: Sequence[str], columns: Sequence[str]) -> list[str]:
    if not isinstance(key, str):
        return list(key)
    return [key] if fold(key) in map(fold, columns) else [name.strip() for name in key.split(",")]
