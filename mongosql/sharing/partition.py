"""A part of a query, which any connection to the same deployment can read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mongosql import errors
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.context.session_state import SessionState
from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.execute.query import parse_query
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.engine.statements.select import select
from mongosql.schema import TableSource
from mongosql.sql.statements import Statement


@dataclass(frozen=True)
class Partition:
    """One part of a query. It can be pickled, and holds no address and no credentials."""

    sql: str
    parameters: Mapping[str, Any] = field(repr=False)
    pinned: Pinned = field(repr=False)
    identity: str = field(repr=False)  # Of the collection that is split, if it may be known.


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
