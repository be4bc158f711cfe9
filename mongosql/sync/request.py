"""What a caller has asked of `sync`, and the way from there to the loop."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from mongosql import errors
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.runtime.error_translation import translated
from mongosql.engine.session import Session
from mongosql.scan.client.tracing import StatementTrace
from mongosql.sql.outlines import outline
from mongosql.sql.statements import Statement
from mongosql.sync.collections import CollectionSelection
from mongosql.sync.loop import SyncLoop, SyncProgress
from mongosql.sync.queries import QuerySelection
from mongosql.sync.selection import Selection
from mongosql.sync.status import TableStatus, status
from mongosql.sync.targets.opening import open_target
from mongosql.sync.targets.target import SyncTarget


@dataclass(frozen=True, repr=False)
class SyncRequest:
    """The arguments of `Connection.sync` that say which tables to keep, and where."""

    into: str | os.PathLike[str]
    schema: str | None
    table: str | None
    collections: str | Sequence[str] | None
    sql: str | None = None
    key: str | Sequence[str] | None = None
    flatten: bool = False
    replace_nul: str | None = None

    def run(
        self,
        session: Session,
        once: bool,
        restart: bool,
        report: Callable[[SyncProgress], object],
        stop: threading.Event,
    ) -> SyncProgress:
        given = {part is not None for part in (self.sql, self.table, self.key)}
        if given != {self.collections is None} or (self.flatten and self.collections is None):
            raise errors.ProgrammingError(
                "A sync takes either a query with a table and a key, or collections, which it can"
                " flatten."
            )
        with self._opened(session, restart) as (context, target, selection):
            assert selection
            text = outline(self.sql, Statement.of(self.sql)) if self.sql else "(sync)"
            loop = SyncLoop(context, target, selection, report, stop)
            return StatementTrace(text).run(loop.run, once)

    def status(self, session: Session) -> list[TableStatus]:
        with self._opened(session, False) as (context, target, selection):
            states = target.states()
            return status(context, target, selection.own(states) if selection else states)

    @contextlib.contextmanager
    def _opened(
        self, session: Session, restart: bool
    ) -> Iterator[tuple[StatementContext, SyncTarget, Selection | None]]:
        with contextlib.closing(session.start_statement()) as running, translated():
            context = session.query_context(
                "SELECT 1" if self.sql is None else self.sql, (), running
            )
            opening = open_target(
                context, self.into, self.schema, self.table or "", self.replace_nul
            )
            with opening as (target, table):
                selection: Selection | None = None
                if self.collections is not None:
                    selection = CollectionSelection(target, self.collections, self.flatten, restart)
                elif self.table is not None:
                    selection = QuerySelection(target, table, self.key or (), restart)
                yield context, target, selection
