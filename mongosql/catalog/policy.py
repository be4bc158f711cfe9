"""What a session's SQL may see and do. The bridge has a stricter policy for its clients."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import duckdb

from mongosql.catalog import pipelines
from mongosql.catalog.namespaces import INTERNAL, Namespaces
from mongosql.catalog.server import is_internal
from mongosql.errors import ProgrammingError
from mongosql.inference.events import WHOLE_DATABASE
from mongosql.inference.mapping import TableMapping, parse_pipeline
from mongosql.schema import TableSource

OpenCursor = Callable[[], duckdb.DuckDBPyConnection]


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The limits of a session. None of them has a default, so that none can be forgotten."""

    databases: tuple[str, ...] | None  # If set, a table's name reaches only these.
    namespaces: Namespaces  # The collections and views that show.
    # Its SQL can write mappings and pipelines, so those too must stay within the namespaces.
    confines: bool
    # If set, these are the only tables: for each database, its mappings by folded name.
    declared: Mapping[str, Mapping[str, TableMapping]] | None
    flattens_rows: bool  # Nested fields show as columns with dotted names.
    follows_streams: bool  # A SELECT of a change stream may wait for events without end.
    spill_limit: int | None  # Bytes of DuckDB's temporary files.
    # Each of these raises for what is not allowed.
    check_statement: Callable[[str], None]  # It gets a statement's first words. A query has none.
    check_query: Callable[[OpenCursor, str], None]  # A cursor of DuckDB's can parse the query.
    check_table_function: Callable[[str], None]  # It gets the name of one of the driver's own.

    def within(self, patterns: tuple[str, ...] | None) -> "Policy":
        """With the option `namespaces` of a connection."""
        return replace(self, namespaces=Namespaces(patterns), confines=True) if patterns else self

    def has_database(self, database: str) -> bool:
        if not self.confines:
            return True
        return self.namespaces.has_database(database) and database not in INTERNAL

    def is_served(self, database: str, collection: str) -> bool:
        """The oplog, the profiler and the driver's own collections tell of all the others."""
        is_own = is_internal(collection) or collection.startswith("_mongosql_")
        if self.confines and (is_own or database in INTERNAL):
            return False
        return self.namespaces(database, collection)

    def hidden_part(self, source: TableSource) -> str | None:
        """A collection or a stage that the source reads, and that this policy does not serve."""
        database = source.database
        if source.start and source.collection == WHOLE_DATABASE:
            is_whole = self.has_database(database) and self.namespaces.has_whole(database)
            return None if is_whole else f'The whole of "{database}"'
        read = [(database, source.collection)]
        if self.confines and source.pipeline:
            stages = parse_pipeline(source.pipeline)
            if stage := pipelines.reporting_stage(stages):
                return f"The stage {stage}"
            read += pipelines.other_collections(stages, database)
        return next((f'"{d}.{c}"' for d, c in read if not self.is_served(d, c)), None)

    def check_source(self, source: TableSource) -> None:
        """The error is the same whether or not the collection exists."""
        if self.confines and (part := self.hidden_part(source)):
            raise ProgrammingError(f"{part} is outside the connection's namespaces.")


# The policy of a program that has connected with its own login.
UNRESTRICTED = Policy(
    databases=None,
    namespaces=Namespaces(),
    confines=False,
    declared=None,
    flattens_rows=False,
    follows_streams=True,
    spill_limit=None,
    check_statement=lambda opening: None,
    check_query=lambda open_cursor, sql: None,
    check_table_function=lambda name: None,
)
