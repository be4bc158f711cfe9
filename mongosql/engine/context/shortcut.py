"""A repeated statement as one command for each table, without a thread, a plan or DuckDB."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from pymongo.client_session import ClientSession

from mongosql.catalog.catalog import Catalog
from mongosql.catalog.recent_tables import RecentTable
from mongosql.engine.results.result import Result
from mongosql.engine.runtime.running_statement import RunningStatement
from mongosql.schema import Table
from mongosql.sql.names import Name

Parameters = Mapping[str, Any]


class Shortcut(ABC):
    """What a statement's handler leaves with the session, for the next run of the same text.

    It serves only outside a transaction, and only while its tables stay the same. It holds no
    reference to the session, so that a connection which is dropped is freed at once.
    """

    needs_identity = False  # It is unsafe unless the server can verify each collection's UUID.

    def __init__(self, catalog: Catalog, tables: Mapping[Name, Table]) -> None:
        """The tables must be on one server."""
        self._catalog = catalog
        [self._server] = {catalog.server(table.source) for table in tables.values()}
        self._tables = tables
        self._verified: dict[Name, RecentTable] = {}
        self._identities: dict[str, object] = {}  # The UUIDs to send, by `Table.identity`.

    def run(self, parameters: Parameters, running: RunningStatement) -> Result | None:
        """Returns None, having had no effect, if this run must take the general path."""
        session = self._server.own_session()
        try:
            return running.call_here(self._verify_and_send, session, parameters, session)
        finally:
            if running.cancel_scope.reason:  # It has failed, or a kill may still be on its way.
                self._server.drop_own_session()

    def _verify_and_send(
        self, running: RunningStatement, parameters: Parameters, session: ClientSession
    ) -> Result | None:
        for name, table in self._tables.items():
            if (recent := self._catalog.recent(name, renew=True)) is None:
                return None
            if recent is not self._verified.get(name):
                identity = self._catalog.verifiable_identity(recent.resolved)
                if recent.table != table or (self.needs_identity and not identity):
                    return None
                self._verified[name], self._identities[table.identity] = recent, identity
        return self._send(parameters, running, session)

    @abstractmethod
    def _send(
        self, parameters: Parameters, running: RunningStatement, session: ClientSession
    ) -> Result | None: ...
