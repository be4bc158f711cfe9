"""A part of a query, which any connection to the same deployment can read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from mongosql import errors
from mongosql.engine.call import Call, Pinned
from mongosql.engine.context import Context
from mongosql.engine.execution import Execution
from mongosql.engine.prepared import Prepared
from mongosql.engine.result import Result
from mongosql.engine.select import prepare, select
from mongosql.engine.statements import Parameters, Statement, bind_values, split
from mongosql.engine.translate import translated
from mongosql.schema import Place


@dataclass(frozen=True)
class Partition:
    """It can be pickled, and holds no address and no credentials."""

    sql: str
    parameters: Mapping[str, Any] = field(repr=False)
    pinned: Pinned = field(repr=False)
    identity: str = field(repr=False)  # Of the collection that is split, if it may be known.


def query_call(context: Context, sql: str, given: Parameters | None, execution: Execution) -> Call:
    with translated():
        statements = split(sql, tuple(given) if isinstance(given, Mapping) else ())
        if len(statements) != 1:
            raise errors.ProgrammingError("The SQL must be a single query.")
        parameters = bind_values(statements, given)
    [statement] = statements
    if not statement.words().sees("SELECT", "WITH", "FROM", "("):
        raise errors.NotSupportedError("The statement is not a SELECT.")
    return Call(context, execution, statement, [parameters], "", statement.words())


def identity(context: Context, place: Place) -> str:
    description = context.catalog.names.describe(place)
    return str(description.identity or "") if description else "absent"


def read(context: Context, partition: Partition, execution: Execution) -> Result:
    if not isinstance(partition, Partition):
        raise errors.ProgrammingError("read_partition takes one of the items of partitions().")
    statement = Statement.of(partition.sql)
    call = Call(context, execution, statement, [partition.parameters], "", statement.words())

    def work() -> Result:
        for table in partition.pinned.tables.values():
            found = identity(context, table.place) if table.within else ""
            if found and partition.identity and found != partition.identity:
                raise errors.DataError(
                    f"{table.place} is not the collection that was split: it has been dropped"
                    " since, or this is another deployment."
                )
        prepare(context, statement)
        tables = {
            name: replace(table, identity=partition.identity) if table.within else table
            for name, table in partition.pinned.tables.items()
        }
        # Not the connection's own, which would remember this range for the whole query.
        return select(
            replace(call, pinned=replace(partition.pinned, tables=tables)), Prepared(statement)
        )

    result = execution.call(work)
    if not result.running:
        execution.close()
    return result
