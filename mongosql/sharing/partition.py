"""A part of a query, which any connection to the same deployment can read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mongosql import errors
from mongosql.engine.context import Pinned, StatementContext
from mongosql.engine.error_translation import translated
from mongosql.engine.execution import RunningStatement
from mongosql.engine.prepare.parsed_query import ParsedQuery
from mongosql.engine.prepare.statements import Parameters, Statement, bind_values, split
from mongosql.engine.query import parse_query, select
from mongosql.engine.results.result import Result
from mongosql.engine.state import SessionState
from mongosql.schema import TableSource


@dataclass(frozen=True)
class Partition:
    """It can be pickled, and holds no address and no credentials."""

    sql: str
    parameters: Mapping[str, Any] = field(repr=False)
    pinned: Pinned = field(repr=False)
    identity: str = field(repr=False)  # Of the collection that is split, if it may be known.


def query_call(
    session: SessionState, sql: str, given: Parameters | None, execution: RunningStatement
) -> StatementContext:
    with translated():
        statements = split(sql, tuple(given) if isinstance(given, Mapping) else ())
        if len(statements) != 1:
            raise errors.ProgrammingError("The SQL must be a single query.")
        parameters = bind_values(statements, given)
    [statement] = statements
    if not statement.words().sees("SELECT", "WITH", "FROM", "("):
        raise errors.NotSupportedError("The statement is not a SELECT.")
    return StatementContext(session, execution, statement, [parameters], "", statement.words())


def identity(session: SessionState, source: TableSource) -> str:
    description = session.catalog.names.describe(source)
    return str(description.identity or "") if description else "absent"


def read(session: SessionState, partition: Partition, execution: RunningStatement) -> Result:
    if not isinstance(partition, Partition):
        raise errors.ProgrammingError("read_partition takes one of the items of partitions().")
    statement = Statement.of(partition.sql)
    context = StatementContext(
        session, execution, statement, [partition.parameters], "", statement.words()
    )

    def work() -> Result:
        for table in partition.pinned.tables.values():
            found = identity(session, table.source) if table.within else ""
            if found and partition.identity and found != partition.identity:
                raise errors.DataError(
                    f"{table.source} is not the collection that was split: it has been dropped"
                    " since, or this is another deployment."
                )
        parse_query(session, statement)
        tables = {
            name: replace(table, identity=partition.identity) if table.within else table
            for name, table in partition.pinned.tables.items()
        }
        # Not the connection's own, which would remember this range for the whole query.
        return select(
            replace(context, pinned=replace(partition.pinned, tables=tables)),
            ParsedQuery(statement),
        )

    result = execution.call(work)
    if not result.running:
        execution.close()
    return result
