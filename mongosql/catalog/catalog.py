"""What a table's name means on one connection: a mapping, else a collection."""

import time
from collections.abc import Iterable, Iterator
from typing import NoReturn

from mongosql.catalog.schemas import Learned
from mongosql.catalog.server import Description, Server
from mongosql.errors import ProgrammingError, suggestion
from mongosql.inference.mapping import Mapping
from mongosql.options import Options
from mongosql.scan import wire
from mongosql.scan.control import Control
from mongosql.schema import Origin, Table
from mongosql.sqltext import fold

Name = tuple[str, ...]


class Catalog:
    def __init__(self, server: Server, database: str | None, options: Options) -> None:
        self.server = server
        self.database = database
        self._options = options
        self.mappings: dict[str, Mapping] = {}  # By folded name.
        self._learned: dict[str, Learned] = {}  # By namespace.
        self.version = 0  # Counts this connection's changes to what names mean.

    def channel(self, table: Table, control: Control) -> wire.Channel:
        return self.server.channel(table.database, table.collection, control)

    def table(self, name: Name, control: Control) -> Table | None:
        if mapping := self._mapping(name):
            return self.mapped(mapping, control)
        found = self.server.kept(("find", name), lambda: self._find(name))
        return self._table(*found, None, control) if found else None

    def mapped(self, mapping: Mapping, control: Control) -> Table:
        database, name = mapping.database or self.require_database(), mapping.collection
        found = self.server.kept((database, name), lambda: self._exactly(database, name))
        if found is None:
            known = [description.name for description in self.server.collections(database)]
            raise ProgrammingError(
                f'The mapping "{mapping.name}" is of the collection "{database}.{name}",'
                f" which does not exist{suggestion(name, known)}"
            )
        return self._table(database, found, mapping, control)

    def _mapping(self, name: Name) -> Mapping | None:
        own = len(name) == 1 or (len(name) == 2 and fold(name[0]) == fold(self.database or ""))
        return self.mappings.get(fold(name[-1])) if own else None

    def _exactly(self, database: str, name: str) -> Description | None:
        return next(iter(self.server.collections(database, name)), None) if name else None

    def _readings(self, name: Name) -> Iterator[tuple[str, str]]:
        """`a.b` is collection b of database a, else the collection with a dot in its name."""
        if len(name) > 1:
            yield name[0], ".".join(name[1:])
        if self.database:
            yield self.database, ".".join(name)

    def _find(self, name: Name) -> tuple[str, Description] | None:
        for database, collection in self._readings(name):
            if found := self._exactly(database, collection):
                return database, found
        # SQL ignores case where MongoDB does not.
        databases = {fold(known): known for known in self.server.database_names()}
        for database, collection in self._readings(name):
            database = databases.get(fold(database), database)
            same = [
                d for d in self.server.collections(database) if fold(d.name) == fold(collection)
            ]
            if len(same) > 1:
                choices = " or ".join(f'"{description.name}"' for description in same)
                raise ProgrammingError(f'The name "{collection}" is ambiguous; write {choices}.')
            if same:
                return database, same[0]
        return None

    def _table(
        self, database: str, description: Description, mapping: Mapping | None, control: Control
    ) -> Table:
        if mapping and mapping.row:
            row, origin = mapping.row, Origin.MAPPING
        else:
            learned = self._learn(database, description, control)
            row, origin = learned.row, learned.origin
        on_mismatch = (mapping.options if mapping else {}).get("onMismatch")
        return Table(
            database,
            description.name,
            row,
            origin,
            description.kind == "collection",
            description.collated,
            (on_mismatch or self._options.on_mismatch) == "null",
        )

    def _learn(self, database: str, description: Description, control: Control) -> Learned:
        key = f"{database}.{description.name}"
        learned = self._learned.get(key)
        if not learned or learned.expires <= time.monotonic() or learned.description != description:
            channel = self.server.channel(database, description.name, control)
            learned = self._learned[key] = Learned(channel, description, self._options)
        return learned

    def learned(self, table: Table) -> Learned | None:
        """None if the columns were mapped by hand."""
        return None if table.origin is Origin.MAPPING else self._learned.get(table.namespace)

    def widen(self, table: Table, documents: Iterable[bytes]) -> bool:
        """Whether the table's schema is now another."""
        learned = self.learned(table)
        if learned:
            learned.widen(documents)
            self.version += 1
        return learned is not None and learned.row != table.row

    def forget(self, table: Table) -> None:
        self._learned.pop(table.namespace, None)
        self.server.forget()
        self.version += 1

    def define(self, mapping: Mapping) -> None:
        self.mappings[fold(mapping.name)] = mapping
        self.version += 1

    def table_kinds(self, database: str) -> dict[str, str]:
        """The names of a database's tables, each with "collection", "view" or "timeseries"."""
        mapped = self.mappings if database == self.database else {}
        kinds = {
            d.name: d.kind for d in self.server.collections(database) if fold(d.name) not in mapped
        }
        return dict(sorted((kinds | {m.name: "collection" for m in mapped.values()}).items()))

    def require_database(self) -> str:
        if self.database is None:
            raise ProgrammingError(
                "The connection has no database; name one in the URI or with database=,"
                " or write tables as database.collection."
            )
        return self.database

    def missing(self, name: Name) -> NoReturn:
        if len(name) == 1:
            self.require_database()
        known = [
            f"{database}.{table}" if database == name[0] and len(name) > 1 else table
            for database, _ in self._readings(name)
            for table in self.table_kinds(database)
        ]
        text = ".".join(name)
        place = f' in the database "{self.database}"' if len(name) == 1 else ""
        raise ProgrammingError(f'There is no table "{text}"{place}{suggestion(text, known)}')
