"""What a table's name means on one connection: a mapping, else a collection."""

import fnmatch
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NoReturn

from mongosql.catalog import owners, unions
from mongosql.catalog.server import CATALOG, Description, Server
from mongosql.catalog.stored import StoredMappings
from mongosql.errors import NotSupportedError, ProgrammingError, suggestion
from mongosql.inference.events import NOW, WHOLE_DATABASE
from mongosql.inference.mapping import Mapping, ParseType
from mongosql.schema import Ownership, Place
from mongosql.sqltext import fold

Name = tuple[str, ...]

# A name of this, a column and a pattern stands for a call of read_collections.
COLLECTIONS = "__collections"
# Before a table's name on a connection of the bridge, this gives it with its nesting.
NESTED = "__nested"


@dataclass(frozen=True)
class Located:
    place: Place
    description: Description
    mapping: Mapping | None = None
    home: str | None = None  # The database that stores the mapping, unless it is temporary.
    members: tuple[Description, ...] = ()  # The collections that a pattern matches,
    source: str = ""  # and the column that tells them apart.

    @property
    def stored(self) -> bool:
        return self.description.kind == "collection" and not (self.place.hidden or self.place.start)


class Names:
    def __init__(self, server: Server, parse_type: ParseType, served: Sequence[str] | None) -> None:
        self.servers = {"": server}  # With the data connections, by folded name.
        self.database = server.database
        self.temporary: dict[str, Mapping] = {}  # By folded name.
        self.stored = StoredMappings(server, parse_type)
        self.served = served  # If set, a name reaches only these databases.
        self._parse_type = parse_type

    def database_names(self) -> list[str]:
        return self.servers[""].database_names() if self.served is None else list(self.served)

    def _reaches(self, place: Place) -> bool:
        """Whether a statement may name it. A mapping may lead anywhere."""
        internal = place.collection == CATALOG or place.collection.startswith("system.")
        return self.served is None or (
            place.database in self.served and not (place.server or internal)
        )

    def server(self, name: str) -> Server:
        if name not in self.servers:
            raise ProgrammingError(
                f'There is no data connection "{name}"; it lasts for one connection, so run CREATE'
                " DATA CONNECTION or put it in the mappings file."
            )
        return self.servers[name]

    def require_database(self) -> str:
        if self.database is None:
            raise ProgrammingError(
                "The connection has no database; name one in the URI or with database=,"
                " or write tables as database.collection."
            )
        return self.database

    def locate(self, name: Name) -> Located | None:
        located = self._locate(name)
        return located and self.ruled(located)

    def _locate(self, name: Name) -> Located | None:
        if name[0] == COLLECTIONS:
            return self._matching(name[1], name[2])
        for place in self._readings(name):
            if found := self._at(place):
                return found
        # SQL ignores case where MongoDB does not.
        for place in self._readings(name):
            server = self.servers[place.server]
            if place.database != server.database:
                names = server.database_names() if place.server else self.database_names()
                databases = {fold(known): known for known in names}
                place = replace(place, database=databases.get(fold(place.database), place.database))
            listed = self._listed(place)
            same = [d.name for d in listed if fold(d.name) == fold(place.collection)]
            if len(same) > 1:
                choices = " or ".join(f'"{choice}"' for choice in same)
                raise ProgrammingError(
                    f'The name "{place.collection}" is ambiguous; write {choices}.'
                )
            if found := self._at(replace(place, collection=same[0]) if same else place):
                return found
        return None

    def _listed(self, place: Place) -> list[Description]:
        reached = self._reaches(replace(place, collection=""))
        return self.servers[place.server].collections(place.database) if reached else []

    def ruled(self, located: Located) -> Located:
        """With the rule of ownership that any mapping of its collection has."""
        place, rules = located.place, self._rules(located)
        if not rules:
            return located

        def rule(collection: str) -> Ownership | None:
            return owners.strictest(place, (r for name, r in rules if name == collection))

        if hidden := {name for name, ownership in rules if ownership.hidden}:
            if place.start and place.collection in {*hidden, WHOLE_DATABASE}:
                raise ProgrammingError(
                    f"A change stream of {place} would show documents that are hidden from all"
                    " but their owners."
                )
            owners.check_sources(
                place,
                [member.name for member in located.members],
                rule,
                lambda name: self.describe(replace(place, collection=name)),
            )
        return replace(located, place=replace(place, ownership=rule(place.collection)))

    def _rules(self, located: Located) -> list[tuple[str, Ownership]]:
        """Those of its database, each with its collection."""
        place, own = located.place, located.mapping
        stored = self.stored
        if place.server:
            stored = StoredMappings(self.server(place.server), self._parse_type)
        default = self.server(place.server).database if place.server else self.database
        homes: list[tuple[Mapping, str | None]] = [
            *((mapping, place.database) for mapping in stored.with_owners(place.database)),
            *(
                (mapping, None)
                for mapping in self.temporary.values()
                if (mapping.server, mapping.database or default) == (place.server, place.database)
            ),
        ]
        # One that is about to be replaced has no say.
        key = own and (fold(own.name), located.home)
        mappings = [mapping for mapping, home in homes if (fold(mapping.name), home) != key]
        return [(m.collection, m.ownership) for m in [*mappings, own] if m and m.ownership]

    def _readings(self, name: Name) -> Iterator[Place]:
        """`a.b` is collection b of database a, else the collection with a dot in its name."""
        remote = len(name) > 1 and name[0] and fold(name[0]) in self.servers
        for server, rest in [(fold(name[0]), name[1:])] * bool(remote) + [("", name)]:
            if len(rest) > 1:
                yield Place(rest[0], ".".join(rest[1:]), server)
            if database := self.servers[server].database:
                yield Place(database, ".".join(rest), server)
        if len(name) == 1 and fold(name[0]) in self.temporary and not self.database:
            yield Place("", name[0])

    def _at(self, place: Place) -> Located | None:
        name = place.collection
        if not self._reaches(place):
            return None
        if not place.server:
            own = place.database == (self.database or "")
            if own and fold(name) in self.temporary:
                return self.mapped(self.temporary[fold(name)], None)
            mapping = self.stored.get(place.database, name)
            # A table is gone with its collection, however that was dropped.
            own_place = replace(place, collection=mapping.collection) if mapping else place
            if mapping and (not mapping.is_table or self.describe(own_place)):
                return self.mapped(mapping, place.database)
        description = self.describe(place)
        return Located(place, description) if description else None

    def describe(self, place: Place) -> Description | None:
        server, database, name = self.server(place.server), place.database, place.collection

        def ask() -> Description | None:
            return next(iter(server.collections(database, name)), None)

        return server.kept((database, name), ask, vital=True) if name else None

    def mapped(self, mapping: Mapping, home: str | None) -> Located:
        server = self.server(mapping.server)
        database = mapping.database or (server.database if mapping.server else home)
        if mapping.server and not database:
            raise ProgrammingError(
                f'The data connection "{mapping.server}" has no database; write'
                " EXTERNAL NAME database.collection."
            )
        pipeline = mapping.options.get("pipeline", "")
        database = database or self.require_database()
        place = Place(database, mapping.collection, mapping.server, pipeline, mapping.flatten)
        whole = mapping.is_stream and mapping.collection == WHOLE_DATABASE
        description = None if whole else self.describe(place)
        if not (description or whole) and mapping.options.get("checkExistence") != "false":
            known = [description.name for description in server.collections(database)]
            raise ProgrammingError(
                f'The mapping "{mapping.name}" is of the collection "{place}", which does not'
                f" exist{suggestion(mapping.collection, known)}"
            )
        description = description or Description(mapping.collection, options={})
        if pipeline:  # Its documents are no longer those that the validator describes.
            description = _as_view(description, description.collated)
        if mapping.is_stream:
            if description.kind != "collection":
                raise NotSupportedError(f"{place} is a {description.kind}, which has no changes.")
            place = replace(place, start=mapping.options.get("startAt", NOW))
        return Located(place, description, mapping, home)

    def _matching(self, source: str, pattern: str) -> Located:
        if not source or "." in source or source.startswith("$"):
            raise ProgrammingError(f'"{source}" cannot be the name of the source column.')
        for place in self._readings(tuple(pattern.split("."))):
            members = [
                d for d in self._listed(place) if fnmatch.fnmatchcase(d.name, place.collection)
            ]
            if members:
                place = unions.place(place, [member.name for member in members], source)
                description = _as_view(members[0], any(member.collated for member in members))
                return Located(place, description, members=tuple(members), source=source)
        raise ProgrammingError(f'No collection matches "{pattern}".')

    def mappings(self, database: str | None) -> dict[str, tuple[Mapping, bool]]:
        """Each by its folded name, with whether it is temporary."""
        stored = (
            self.stored.all(database) if database and self._reaches(Place(database, "")) else []
        )
        temporary = self.temporary.values() if database == self.database else ()
        listed = [(mapping, False) for mapping in stored] + [(m, True) for m in temporary]
        return {fold(mapping.name): (mapping, kind) for mapping, kind in listed}

    def table_kinds(self, database: str) -> dict[str, str]:
        """The names of a database's tables, each with "collection", "view" or "timeseries"."""
        mapped, listed = self.mappings(database), self._listed(Place(database, ""))
        present = {description.name for description in listed}
        kinds = {d.name: d.kind for d in listed if fold(d.name) not in mapped}
        for mapping, _ in mapped.values():
            if not mapping.is_table or mapping.collection in present:
                kinds[mapping.name] = (
                    "view" if "pipeline" in mapping.options or mapping.is_stream else "collection"
                )
        return dict(sorted(kinds.items()))

    def missing(self, name: Name) -> NoReturn:
        if len(name) == 1:
            self.require_database()
        known = [
            f"{place.database}.{table}" if place.database == name[0] and len(name) > 1 else table
            for place in self._readings(name)
            for table in (() if place.server else self.table_kinds(place.database))
        ]
        text = ".".join(name)
        where = f' in the database "{self.database}"' if len(name) == 1 else ""
        raise ProgrammingError(f'There is no table "{text}"{where}{suggestion(text, known)}')


def _as_view(description: Description, collated: bool) -> Description:
    return replace(description, kind="view", options={"collation": {}} if collated else {})
