"""What the statements of one connection share."""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import duckdb
from cachetools import LRUCache

from mongosql.catalog.catalog import Catalog
from mongosql.catalog.server import Server
from mongosql.engine.duck import Duck
from mongosql.engine.facts import measurements
from mongosql.engine.prepared import CACHED_CHARACTERS, Prepared, weight
from mongosql.engine.workspace import EmptyTables, Frame
from mongosql.options import Options
from mongosql.pushdown.planning import Mode


class Context:
    def __init__(
        self, uri: str, database: str | None, options: Options, client_options: Mapping[str, Any]
    ) -> None:
        self.options = options
        self.catalog = Catalog(Server(uri, client_options, database), options, duckdb.sqltype)
        self.measured = measurements()
        self.frames: dict[str, Frame] = {}  # By folded name.
        self.queries: LRUCache[Hashable, Prepared] = LRUCache(
            CACHED_CHARACTERS, lambda prepared: weight(prepared.text)
        )

    @cached_property
    def duck(self) -> Duck:
        return Duck(self.options)

    @cached_property
    def empty_tables(self) -> EmptyTables:
        return EmptyTables(self.duck)

    @property
    def mode(self) -> Mode:
        return "off" if self.duck.means_otherwise else self.options.pushdown

    def close(self) -> None:
        self.catalog.transaction.fail()
        for server in self.catalog.names.servers.values():
            server.client.close()
        if "duck" in vars(self):
            self.duck.close()
