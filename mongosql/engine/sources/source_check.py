"""Whether a scan's collection and index are still those that it was planned for.

A cursor stays with the collection that it was opened on, but the next one goes by the name.
"""

from collections.abc import Callable, Mapping
from typing import Any

from mongosql.catalog.server import Server, as_index
from mongosql.errors import ScanLost
from mongosql.pushdown.plan import Scan
from mongosql.scan.cursors.resume import REPLACED


class SourceCheck:
    """Detects that a collection or index was replaced between the cursors of one statement.

    `is_first` returns true, once for each statement, if no cursor was opened on the collection
    before.
    """

    def __init__(self, server: Server, scan: Scan, is_first: Callable[[], bool]) -> None:
        self._server = server
        self._scan = scan
        self._is_first = is_first
        self._reopened = False
        self._index: str | None = None

    def opened(self, options: Mapping[str, Any]) -> None:
        """After a cursor was opened, and before its first batch is used."""
        self._reopened |= not (self._is_first() or "collectionUUID" in options)
        self._index = hint if isinstance(hint := options.get("hint"), str) else self._index
        if not self._scan.staged:  # Else no row is used until all are read.
            self.verify()

    def verify(self) -> None:
        table = self._scan.table
        names = table.source.database, table.source.collection
        if self._reopened and table.identity:
            found = [str(known.identity or "") for known in self._server.collections(*names)]
            if found not in ([table.identity], [""]):  # Not every user may know it.
                raise ScanLost(REPLACED.format(table.source))
        if self._index:
            indexes = map(as_index, self._server.indexes(*names) or ())
            if not any(index.name == self._index and index.ordered for index in indexes):
                raise ScanLost(
                    f'The index "{self._index}" of {table.source} was changed while it was read;'
                    " run the query again."
                )
