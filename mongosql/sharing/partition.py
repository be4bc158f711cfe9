"""A part of a query, which any connection to the same deployment can read."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from bson import Timestamp

from mongosql import errors
from mongosql.engine.bind.parsed_query import ParsedQuery
from mongosql.engine.context.session_state import SessionState
from mongosql.engine.context.statement_context import Pinned, StatementContext
from mongosql.engine.execute.query import parse_query
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.engine.statements.select import select
from mongosql.schema import TableSource
from mongosql.schema_format import check_version, decode_table, encode_table
from mongosql.sharing.released_formats import unpickled_table
from mongosql.sql.outlines import outline
from mongosql.sql.statements import Statement

FORMAT = 2


@dataclass(frozen=True)
class Partition:
    """One part of a query. It can be pickled, and holds no address and no credentials."""

    sql: str
    parameters: Mapping[str, Any] = field(repr=False)
    pinned: Pinned = field(repr=False)
    identity: str = field(repr=False)  # Of the collection that is split, if it may be known.
    now: str = field(default="", repr=False)  # The query's current time. Format 1 lacks it.

    def __reduce__(self) -> tuple[Any, ...]:
        """The pickle names `restore` and no class of the driver, so that those can change."""
        moment = self.pinned.moment
        stored = {
            "format": FORMAT,
            "sql": self.sql,
            "parameters": dict(self.parameters),
            "tables": {name: encode_table(table) for name, table in self.pinned.tables.items()},
            "moment": moment and (moment.time, moment.inc),
            "identity": self.identity,
            "now": self.now,
        }
        return restore, (stored,)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Only the pickles of release 0.1 come this way."""
        pinned = state["pinned"]
        tables = {name: unpickled_table(table) for name, table in pinned.tables.items()}
        vars(self).update(state, pinned=Pinned(tables, pinned.moment))


def restore(stored: dict[str, Any]) -> Partition:
    """Pickles name this function, so it must keep its name and its module."""
    check_version("The partition", stored["format"], FORMAT)
    tables = {name: decode_table(table) for name, table in stored["tables"].items()}
    pinned = Pinned(tables, stored["moment"] and Timestamp(*stored["moment"]))
    return Partition(stored["sql"], stored["parameters"], pinned, stored["identity"], stored["now"])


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
        pinned = replace(partition.pinned, tables=tables)
        # Not the connection's own ParsedQuery, which would remember this range for the whole query.
        return select(replace(context, pinned=pinned, now=partition.now), ParsedQuery(statement))

    result = session.traced(
        outline(partition.sql, statement), execution, lambda: execution.call(work)
    )
    if not result.running:
        execution.close()
    return result
