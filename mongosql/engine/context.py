"""What the statements of one connection share."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from mongosql.catalog.catalog import Catalog
from mongosql.catalog.server import Server
from mongosql.engine.duck import Duck
from mongosql.engine.facts import measurements
from mongosql.engine.workspace import EmptyTables
from mongosql.options import Options
from mongosql.pushdown.planning import Mode


class Context:
    def __init__(
        self, uri: str, database: str | None, options: Options, client_options: Mapping[str, Any]
    ) -> None:
        server = Server(uri, client_options)
        self.options = options
        self.catalog = Catalog(server, database or server.default_database, options)
        self.measured = measurements()
        self.frames: dict[str, object] = {}  # By folded name.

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
        self.catalog.server.client.close()
        if "duck" in vars(self):
            self.duck.close()
