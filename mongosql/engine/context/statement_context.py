"""The context that a statement handler receives."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from bson import Timestamp

from mongosql.catalog.catalog import Catalog
from mongosql.engine.context.prepared import PreparedPlan
from mongosql.engine.context.session_state import SessionState
from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.engine.duckdb.settings import Settings
from mongosql.engine.results.result import ResultSchema
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.errors import ProgrammingError
from mongosql.scan.client.cancel_scope import CancelScope
from mongosql.schema import Field, Table, TableSource
from mongosql.sql.definitions import Definition
from mongosql.sql.names import Name
from mongosql.sql.statements import MAX_CACHED, Statement
from mongosql.sql.text import quote
from mongosql.sql.tokens import Words

if TYPE_CHECKING:
    from mongosql.scan.spool import DocumentSpool

ROW_BYTES = 1000  # a guess
LEAST_READ_AHEAD = 2**18  # bytes


@dataclass(frozen=True)
class Pinned:
    """The fixed schemas and snapshot time that all partitions of one query use."""

    tables: Mapping[Name, Table]
    moment: Timestamp | None  # The snapshot of the connection's own server.
    # The documents of the tables that are read from this machine and not from MongoDB.
    spools: Mapping[TableSource, "DocumentSpool"] = field(default_factory=dict)
    has_small_replies: bool = False  # See `wire.SMALL_REPLY`.


@dataclass(frozen=True)
class ExplainOptions:
    """How EXPLAIN is to show a statement."""

    analyze: bool = False
    is_json: bool = False


@dataclass(frozen=True)
class StatementContext:
    """A statement with its parameters, its session and its cancel scope."""

    session: SessionState
    execution: RunningStatement
    statement: Statement
    sets: Sequence[Mapping[str, Any]]  # The sets of parameters. Only executemany has several.
    opening: str  # The words that chose the handler.
    words: Words  # The rest of the statement.
    pinned: Pinned | None = None
    # By their folded names, the columns that some tables get for the driver's own use.
    hidden_columns: Mapping[Name, Sequence[Field]] = field(default_factory=dict)
    is_plain_query: bool = False  # It is a SELECT whose rows go straight to the caller.
    max_rows: int | None = None  # Set if its query's rows are a result that the option limits.
    awaits_fetch: bool = False  # Its caller says how it will read, with `Result.prepared_for`.
    new_definition: Definition | None = None  # It is being checked, and counts as saved already.
    own_settings: Settings | None = None  # They replace the connection's.
    now: str = ""  # If set, all its queries take this instant for the current time.
    explain: ExplainOptions = ExplainOptions()  # They matter only to the handlers of EXPLAIN.

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self.sets[0]

    @property
    def catalog(self) -> Catalog:
        return self.session.catalog

    @property
    def cancel_scope(self) -> CancelScope:
        return self.execution.cancel_scope

    @property
    def settings(self) -> Settings:
        settings = self.own_settings or self.session.duck.settings
        if self.pinned and self.pinned.tables:  # All readers take the zone of the first.
            return replace(settings, zone=next(iter(self.pinned.tables.values())).zone)
        return settings

    def read_ahead(self, usual: int) -> int:
        """The bytes that a stage may have in hand. They are few if few rows are allowed."""
        if not self.max_rows:
            return usual
        return min(usual, max(self.max_rows * ROW_BYTES, LEAST_READ_AHEAD))

    def internal(self) -> "StatementContext":
        """The context for a query of the driver's own, which the user's options do not affect."""
        return replace(self, own_settings=self.settings.for_casts())

    def at_one_time(self) -> "StatementContext":
        """The context for a statement that runs as several queries."""
        return replace(self, now=str(datetime.now(UTC)))

    def using(self, parameters: Mapping[str, Any]) -> "StatementContext":
        return replace(self, sets=[parameters])

    def prepare(self, make: Callable[[], PreparedPlan | None]) -> None:
        """Keeps a plan for the statement's next run, if the connection and the statement allow."""
        session = self.session
        sql = self.statement.sql
        parameters = self.parameters
        is_known = self.execution.definitions is not None and len(sql) <= MAX_CACHED
        is_new = is_known and session.prepares and not session.plans.find(sql, parameters)
        if is_new and not session.limits_returning(self.statement) and (plan := make()):
            session.plans.add(sql, parameters, plan)

    def view_columns(self, name: Name) -> ResultSchema:
        statement = Statement.of(f"FROM {'.'.join(map(quote, name))}")
        words = statement.words()
        context = StatementContext(self.session, self.execution, statement, [{}], "", words)
        return self.session.bind_query(context, statement.sql)

    def require_writing(self) -> None:
        if self.session.options.read_only:
            what = self.opening or "the statement"
            raise ProgrammingError(f"The connection is read-only, so {what} was refused.")

    def require_external_access(self, what: str) -> None:
        if not self.session.options.external_access:
            raise ProgrammingError(f"{what} needs a connection with external_access=True.")

    @contextlib.contextmanager
    def duckdb_scope(self) -> Iterator[DuckDBScope]:
        """A cursor with the user's settings, which is interrupted if the statement is stopped."""
        with contextlib.closing(DuckDBScope(self.session.duck, self.settings, self.now)) as scope:
            self.cancel_scope.on_stop(scope.interrupt)
            yield scope
