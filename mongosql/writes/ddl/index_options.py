"""The clauses of CREATE INDEX that make a partial index and a TTL index."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from sqlglot import exp

from mongosql import schema
from mongosql.capabilities import PARTIAL_OR
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.execute.executor import Executor
from mongosql.engine.execute.query import materialize, run_query
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.mql.brackets import not_null
from mongosql.pushdown.mql.match import operators
from mongosql.pushdown.statistics import Document
from mongosql.pushdown.write_commands import WriteCommand, as_command
from mongosql.schema import Field, Kind, Table
from mongosql.sql.names import TARGET
from mongosql.sql.statements import Statement
from mongosql.sql.text import quote
from mongosql.writes.send.target import WriteTarget

MAX_SECONDS = 2**31 - 1
_TTL = ("TTL", "EXPIRE_AFTER_SECONDS", "EXPIREAFTERSECONDS")
_ALLOWED = {"$eq", "$gt", "$gte", "$lt", "$lte", "$in", "$type", "$and", "$or"}


def read_options(context: StatementContext, target: WriteTarget, keys: Sequence[Field]) -> Document:
    """Reads WITH and WHERE, and returns them as options of MongoDB's createIndexes."""
    words = context.words
    options = dict[str, Any]()
    while clause := words.take("WITH", "WHERE"):
        if clause == "WHERE":
            options |= _partial(context, target, words.text_until("a condition", "WITH ("))
        else:
            words.expect("(")
            words.expect(*_TTL)
            words.expect("=")
            options["expireAfterSeconds"] = _ttl(context, keys, words.text_until("a time", ")"))
            words.expect(")")
    return options


def _ttl(context: StatementContext, keys: Sequence[Field], sql: str) -> int:
    """`sql` is a number of seconds or an interval."""
    type = keys[0].type.element or keys[0].type
    is_date = type.kind is Kind.TIMESTAMP and not type.decoding.epoch
    if keys[1:] or not (is_date or not type.decoding.holds or _has_dates(type)):
        raise ProgrammingError("A TTL needs an index on one column, whose values are BSON dates.")
    text = f"({sql})::VARCHAR"
    query = f"SELECT coalesce(TRY_CAST({text} AS DOUBLE), epoch(TRY_CAST({text} AS INTERVAL)))"
    seconds = materialize(context, query).table.column(0)[0].as_py()
    if seconds is None or not 0 <= seconds <= MAX_SECONDS or seconds % 1:
        raise ProgrammingError(
            "A TTL is a whole number of seconds, or an interval such as '30 days', below 68 years."
        )
    return int(seconds)


def _has_dates(type: schema.Type) -> bool:
    return any(kind.type.kind is Kind.TIMESTAMP for kind in type.decoding.kinds)


def _partial(context: StatementContext, target: WriteTarget, condition: str) -> Document:
    """MongoDB uses a partial index only for a filter that implies the index's own.

    A query's filter also lets through other forms of its values, so the index's does if it can.
    """
    table = target.table()
    seen_only = table.row.changed(lambda _, type: type.with_decoding(unseen=frozenset()))
    has_or = target.server.capabilities.has(PARTIAL_OR)
    for each in (table, replace(table, row=seen_only)):
        if command := _as_command(context, target, each, condition):
            filter = _without_negations(command.filter, has_or)
            if filter and not any(key[0] == "$" for key in operators(filter) - _ALLOWED):
                collation = {k: v for k, v in command.options.items() if k == "collation"}
                return {"partialFilterExpression": filter, **collation}
    raise NotSupportedError(
        "MongoDB cannot use this condition for a partial index. It takes comparisons of columns"
        " with fixed values by =, <, <=, >, >= and IN, and IS [NOT] NULL, joined by AND or OR."
    )


def _as_command(
    context: StatementContext, target: WriteTarget, table: Table, condition: str
) -> WriteCommand | None:
    def execute(executor: Executor) -> WriteCommand | None:
        attempt = executor.attempt
        query = executor.bound.query
        if not query or _changes_by_itself(query):
            return None
        return as_command(query, attempt.parameters, attempt.stats, [])

    alias = quote(target.name.rpartition(".")[2])
    sql = Statement.of(f"SELECT 1 FROM {TARGET} AS {alias} WHERE {condition}")
    return run_query(context, sql, execute, {TARGET: lambda: table}, planned=False)


def _changes_by_itself(query: AnalyzedQuery) -> bool:
    return any(
        query.names.is_volatile(call) or query.names.is_momentary(call)
        for call in query.root.find_all(exp.Func)
    )


def _without_negations(filter: Document, has_or: bool) -> Document:
    """A partial filter cannot have `$ne` or `$nin`."""
    parts: list[Document] = []
    for key, test in filter.items():
        if key in ("$and", "$or"):
            parts.append({key: [_without_negations(each, has_or) for each in test]})
        elif has_or and test == {"$ne": None}:
            parts.append(not_null(key, schema.VARCHAR, has_or))
        elif len(values := _excluded(test)) == 1 and isinstance(values[0], bool):
            parts.append({key: {"$eq": not values[0]}})
        else:
            parts.append({key: test})
    return {"$and": parts} if parts[1:] else next(iter(parts), {})


def _excluded(test: Document) -> list[Any]:
    return [each for each in test["$nin"] if each is not None] if list(test) == ["$nin"] else []
