"""Resolves table names: to a view or a mapping if there is one, and otherwise to a collection."""

import fnmatch
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NoReturn

from mongosql.catalog import owners, pipelines, unions
from mongosql.catalog.no_server import NoServer
from mongosql.catalog.policy import Policy
from mongosql.catalog.server import CATALOG, CollectionInfo, Server, is_internal
from mongosql.catalog.stored import Entry, StoredMappings
from mongosql.errors import NotSupportedError, ProgrammingError, suggestion
from mongosql.inference.events import NOW, WHOLE_DATABASE
from mongosql.inference.mapping import TableMapping
from mongosql.schema import Ownership, TableSource
from mongosql.sql.definitions import Definition, ViewFound
from mongosql.sql.names import COLLECTIONS, PIPELINE, Name
from mongosql.sql.text import fold


@dataclass(frozen=True)
class ResolvedName:
    """The collection, and the mapping if any, that a table name refers to."""

    source: TableSource
    description: CollectionInfo
    mapping: TableMapping | None = None
    home: str | None = None  # The database that stores the mapping, unless it is temporary.
    members: tuple[CollectionInfo, ...] = ()  # The collections that a pattern matches.

    @property
    def is_derived(self) -> bool:
        """Whether its rows are made from a collection's documents, as by a view or a stream."""
        return self.description.kind == "view" or bool(self.source.start)

    @property
    def stored(self) -> bool:
        return self.description.kind == "collection" and not (
            self.source.hidden or self.source.start
        )


class NameResolver:
    """Looks up names: temporary views and mappings first, then stored ones, then collections."""

    def __init__(self, server: Server, policy: Policy, principal: str | None) -> None:
        self.servers = {"": server}  # With the data connections, by folded name.
        self.database = server.database
        self.temporary: dict[str, TableMapping] = {}  # By folded name.
        self.temporary_definitions: dict[str, Definition] = {}  # By their keys.
        self.stored = StoredMappings(server, self._may_change)
        self._policy = policy
        self._principal = principal
        self._used = {self.database}  # USE can return to these, even if they are still empty.

    def database_names(self) -> list[str]:
        served = self._policy.databases
        names = self.servers[""].database_names() if served is None else served
        return list(filter(self._policy.has_database, names))

    def _is_accessible(self, source: TableSource) -> bool:
        """Whether a statement may name the source directly. Mappings are not limited so."""
        internal = is_internal(source.collection)
        if (served := self._policy.databases) is None:
            return not source.database or self._policy.has_database(source.database)
        return source.database in served and not (source.server or internal)

    def server(self, name: str) -> Server:
        if name not in self.servers:
            raise ProgrammingError(
                f'There is no data connection "{name}"; it lasts for one connection, so run CREATE'
                " DATA CONNECTION or put it in the mappings file."
            )
        return self.servers[name]

    def require_database(self) -> str:
        if self.database is None:
            self.servers[""].require()
            raise ProgrammingError(
                "The connection has no database; name one in the URI or with database=,"
                " or write tables as database.collection."
            )
        return self.database

    def use(self, name: str) -> None:
        """Changes the current database. Temporary mappings keep their collections."""
        known = self.database_names()
        database = spelled_as_in(known, name)
        if database not in known and database not in self._used:
            raise ProgrammingError(f'There is no database "{name}"{suggestion(name, known)}')
        for key, mapping in self.temporary.items():
            if not (mapping.database or mapping.server):
                self.temporary[key] = replace(mapping, database=self.database)
        self.database = self.servers[""].database = database
        self._used.add(database)

    def locate(self, name: Name) -> ResolvedName | None:
        """The table of that name. Raises ViewFound if a view has the name."""
        if isinstance(found := self.look_up(name), Definition):
            raise ViewFound(found.name)
        return found

    def look_up(self, name: Name) -> ResolvedName | Definition | None:
        """The table or the view of that name."""
        found = self._look_up(name)
        if not isinstance(found, ResolvedName):
            return found
        return self.with_ownership(found, needs_rules=self._principal is not None)

    def definitions(self, database: str | None) -> dict[str, Definition]:
        """The stored views and macros of a database, by their keys."""
        if not (database and self._may_list(TableSource(database, ""))):
            return {}
        if isinstance(self.servers[""], NoServer):
            return {}
        return {
            key: each
            for key, each in self.stored.definitions(database).items()
            if each.kind == "macro" or self._policy.is_served(database, each.name)
        }

    def _look_up(self, name: Name) -> ResolvedName | Definition | None:
        if name[0] == COLLECTIONS:
            return self._matching(name[1], name[2])
        if name[0] == PIPELINE and len(name) == 3:
            return self._with_stages(tuple(name[1].split(".")), pipelines.from_name(name[2]))
        if len(name) == 1 and (view := self.temporary_definitions.get(fold(name[0]))):
            return view
        for source in self.candidates(name):
            if found := self._at(source):
                return found
        # SQL ignores case where MongoDB does not.
        for source in self.candidates(name):
            server = self.servers[source.server]
            if source.database != server.database:
                names = server.database_names() if source.server else self.database_names()
                source = replace(source, database=spelled_as_in(names, source.database))
            listed = self._listed(source)
            same = [d.name for d in listed if fold(d.name) == fold(source.collection)]
            if len(same) > 1:
                choices = " or ".join(f'"{choice}"' for choice in same)
                raise ProgrammingError(
                    f'The name "{source.collection}" is ambiguous; write {choices}.'
                )
            if found := self._at(replace(source, collection=same[0]) if same else source):
                return found
        return None

    def still_plain(self, known: Mapping[Name, ResolvedName]) -> set[Name]:
        """The names that still mean the same collection of the own database, without a mapping.

        It takes two commands, where resolving them takes three for each.
        """
        database = self.database or ""
        plain = {
            name[0]: resolved.description
            for name, resolved in known.items()
            if resolved == ResolvedName(TableSource(database, name[0]), resolved.description)
            and len(name) == 1
        }
        if not plain or self.stored.may_affect(database, list(plain)):
            return set()
        listed = self.servers[""].collections(database, {"$in": list(plain)})
        return {(each.name,) for each in listed if each == plain[each.name]}

    def _may_list(self, source: TableSource) -> bool:
        """Whether the collections and views of the source's database show."""
        return self._policy.declared is None and self._is_accessible(replace(source, collection=""))

    def _listed(self, source: TableSource) -> list[CollectionInfo]:
        if not self._may_list(source):
            return []
        listed = self.servers[source.server].collections(source.database)
        return [each for each in listed if self._policy.is_served(source.database, each.name)]

    def collections(self, database: str) -> list[CollectionInfo]:
        """The collections and views of MongoDB's that show in a database."""
        return self._listed(TableSource(database, ""))

    def is_served(self, database: str, name: str) -> bool:
        return self._policy.is_served(database, name)

    def check_served(self, source: TableSource) -> None:
        """For a source that no name has led to, such as a new table's."""
        self._policy.check_source(source)

    def source_of(self, mapping: TableMapping, home: str | None) -> TableSource:
        """Its database is empty if neither the mapping nor its place names one."""
        server = self.servers.get(mapping.server) if mapping.server else None
        database = mapping.database or (server.database if server else home or self.database)
        pipeline = mapping.options.get("pipeline", "")
        source = TableSource(
            database or "", mapping.collection, mapping.server, pipeline, mapping.flatten
        )
        if not mapping.is_stream:
            return source
        start = mapping.options.get("startAt", NOW)
        return replace(source, start=start, stop=mapping.options.get("stopAt", ""))

    def _is_mapping_served(self, mapping: TableMapping, home: str | None) -> bool:
        if mapping.server and not self._policy.confines:
            return True
        return not self._policy.hidden_part(self.source_of(mapping, home))

    def _may_change(self, database: str, key: str, new: Entry | None) -> bool:
        """A stored entry must not replace a hidden one, nor take the name of a hidden table."""
        if not self._policy.confines:
            return True
        if key.endswith("()"):  # It is a macro's.
            return self._policy.has_database(database)
        entries = [each for each in (self.stored.entry(database, key), new) if each]
        listed = self.servers[""].collections(database)
        names = [each.name for each in (*entries, *listed) if fold(each.name) == key]
        mappings = (each for each in entries if isinstance(each, TableMapping))
        return all(self.is_served(database, name) for name in names) and all(
            self._is_mapping_served(mapping, database) for mapping in mappings
        )

    def fingerprint(self, database: str) -> object:
        """All that decides which tables a database has, and their collections."""
        mappings = [mapping.sql() for mapping, _ in self.mappings(database).values()]
        mappings += [definition.sql() for definition in self.definitions(database).values()]
        listed = self.servers[""].collections(database)
        return mappings, [
            (each, each.identity) for each in listed if self._policy.is_served(database, each.name)
        ]

    def with_ownership(self, resolved: ResolvedName, needs_rules: bool = False) -> ResolvedName:
        """Adds the ownership rule that any mapping of the same collection declares.

        With `needs_rules`, it refuses a collection whose rule the login cannot find out.
        """
        source = resolved.source
        stored = StoredMappings(self.server(source.server)).with_owners(source.database)
        rules = self._rules(resolved, stored or [])
        # Ownership cannot restrict the MongoDB user, who has the credentials.
        are_unknown = needs_rules and stored is None and self._principal != self.servers[""].user
        if not (rules or are_unknown):
            return resolved

        def rule(collection: str) -> Ownership | None:
            found = owners.strictest(source, (r for name, r in rules if name == collection))
            if are_unknown and not found:
                raise ProgrammingError(
                    f"The login may not read {source.database}.{CATALOG}, which says whose"
                    f' documents of "{collection}" the principal may see. Grant it the privilege'
                    f" find on {CATALOG}, even if there is no such collection yet."
                )
            return found

        own = rule(source.collection)
        hidden = {name for name, ownership in rules if ownership.hidden}
        if source.start and hidden and source.collection in {*hidden, WHOLE_DATABASE}:
            raise ProgrammingError(
                f"A change stream of {source} would show documents that are hidden from all"
                " but their owners."
            )
        if hidden or are_unknown:
            owners.check_sources(
                source,
                [member.name for member in resolved.members],
                rule,
                lambda name: self.describe(replace(source, collection=name)),
            )
        return replace(resolved, source=replace(source, ownership=own))

    def _rules(
        self, resolved: ResolvedName, stored: list[TableMapping]
    ) -> list[tuple[str, Ownership]]:
        """Returns the ownership rules of the source's database, each with its collection."""
        source, own = resolved.source, resolved.mapping
        server = self.server(source.server)
        homes: list[tuple[TableMapping, str | None]] = [
            *((mapping, source.database) for mapping in stored),
            *(
                (mapping, None)
                for mapping in self.temporary.values()
                if mapping.server == source.server
                and (mapping.database or server.database) == source.database
            ),
        ]
        # The mapping being resolved replaces any stored mapping of the same name.
        key = own and (fold(own.name), resolved.home)
        mappings = [mapping for mapping, home in homes if (fold(mapping.name), home) != key]
        return [(m.collection, m.ownership) for m in [*mappings, own] if m and m.ownership]

    def candidates(self, name: Name) -> Iterator[TableSource]:
        """Yields what a name may mean: `a.b` is b in database a, or a collection named a.b."""
        splits = [("", name)]
        if len(name) > 1 and name[0] and fold(name[0]) in self.servers:
            splits.insert(0, (fold(name[0]), name[1:]))
        for server, rest in splits:
            if len(rest) > 1:
                yield TableSource(rest[0], ".".join(rest[1:]), server)
            if database := self.servers[server].database:
                yield TableSource(database, ".".join(rest), server)
        if len(name) == 1 and fold(name[0]) in self.temporary and not self.database:
            yield TableSource("", name[0])

    def _at(self, source: TableSource) -> ResolvedName | Definition | None:
        name = source.collection
        if not self._is_accessible(source):
            return None
        if self._policy.declared is not None:
            found = self.mappings(source.database).get(fold(name))
            return self.mapped(found[0], source.database) if found else None
        if not source.server:
            own = source.database == (self.database or "")
            if own and fold(name) in self.temporary:
                is_served = self._is_mapping_served(self.temporary[fold(name)], self.database)
                return self.mapped(self.temporary[fold(name)], None) if is_served else None
            mapping = self.stored.entry(source.database, name)
            if isinstance(mapping, Definition):
                return mapping if self._policy.is_served(source.database, name) else None
            # A table is gone with its collection, however that was dropped.
            own_place = replace(source, collection=mapping.collection) if mapping else source
            if mapping and (not mapping.is_table or self.describe(own_place)):
                is_served = self._is_mapping_served(mapping, source.database)
                return self.mapped(mapping, source.database) if is_served else None
        description = self._policy.is_served(source.database, name) and self.describe(source)
        return ResolvedName(source, description) if description else None

    def describe(self, source: TableSource) -> CollectionInfo | None:
        server, database, name = self.server(source.server), source.database, source.collection

        def ask() -> CollectionInfo | None:
            return next(iter(server.collections(database, name)), None)

        return server.look_up_name((database, name), ask) if name else None

    def mapped(self, mapping: TableMapping, home: str | None) -> ResolvedName:
        self.server(mapping.server)
        source = self.source_of(mapping, home)
        if mapping.server and not source.database:
            raise ProgrammingError(
                f'The data connection "{mapping.server}" has no database; write'
                " EXTERNAL NAME database.collection."
            )
        if not source.database:
            self.require_database()
        whole = mapping.is_stream and mapping.collection == WHOLE_DATABASE
        description = None if whole else self.describe(source)
        if not (description or whole) and mapping.options.get("checkExistence") != "false":
            known = [description.name for description in self._listed(source)]
            raise ProgrammingError(
                f'The mapping "{mapping.name}" is of the collection "{source}", which does not'
                f" exist{suggestion(mapping.collection, known)}"
            )
        description = description or CollectionInfo(mapping.collection, options={})
        if source.pipeline:  # Its documents are no longer those that the validator describes.
            description = _as_view(description, description.collated)
        if mapping.is_stream and description.kind != "collection":
            raise NotSupportedError(f"{source} is a {description.kind}, which has no changes.")
        return ResolvedName(source, description, mapping, home)

    def _with_stages(self, table: Name, stages: str) -> ResolvedName:
        """The documents that stages give when they run on a table's own."""
        resolved = self.locate(table) or self.missing(table)
        if resolved.source.start or resolved.members:
            raise NotSupportedError("read_pipeline runs on one collection, and not on a stream.")
        pipeline = pipelines.joined(resolved.source.pipeline, stages)
        source = replace(resolved.source, pipeline=pipeline, flatten=frozenset())
        self.check_served(source)
        return ResolvedName(source, _as_view(resolved.description, resolved.description.collated))

    def _matching(self, source_column: str, pattern: str) -> ResolvedName:
        if not source_column or "." in source_column or source_column.startswith("$"):
            raise ProgrammingError(f'"{source_column}" cannot be the name of the source column.')
        for source in self.candidates(tuple(pattern.split("."))):
            listed = self._listed(source)
            if members := [d for d in listed if fnmatch.fnmatchcase(d.name, source.collection)]:
                source = unions.union_source(source, [d.name for d in members], source_column)
                description = _as_view(members[0], any(member.collated for member in members))
                return ResolvedName(source, description, members=tuple(members))
        raise ProgrammingError(f'No collection matches "{pattern}".')

    def mappings(self, database: str | None) -> dict[str, tuple[TableMapping, bool]]:
        """Returns the mappings by folded name, each with whether it is temporary."""
        is_reached = database and self._is_accessible(TableSource(database, ""))
        if self._policy.declared is not None:
            declared = self._policy.declared.get(database, {}) if database and is_reached else {}
            listed = [(mapping, True) for mapping in declared.values()]
        else:
            stored = self.stored.all(database) if database and is_reached else []
            temporary = self.temporary.values() if database == self.database else ()
            listed = [(mapping, False) for mapping in stored] + [(m, True) for m in temporary]
        return {
            fold(m.name): (m, kind) for m, kind in listed if self._is_mapping_served(m, database)
        }

    def table_kinds(self, database: str) -> dict[str, str]:
        """The names of a database's tables, each with "collection", "view" or "timeseries"."""
        mapped, listed = self.mappings(database), self._listed(TableSource(database, ""))
        views = {key: d for key, d in self.definitions(database).items() if d.kind == "view"}
        present = {description.name for description in listed}
        kinds = {view.name: "view" for key, view in views.items() if key not in mapped}
        hidden = {*mapped, *views}
        kinds |= {d.name: d.kind for d in listed if fold(d.name) not in hidden}
        for mapping, _ in mapped.values():
            if not mapping.is_table or mapping.collection in present:
                is_derived = "pipeline" in mapping.options or mapping.is_stream
                kinds[mapping.name] = "view" if is_derived else "collection"
        return dict(sorted(kinds.items()))

    def missing(self, name: Name) -> NoReturn:
        if len(name) == 1:
            self.require_database()
        known = [
            f"{source.database}.{table}" if source.database == name[0] and len(name) > 1 else table
            for source in self.candidates(name)
            for table in (() if source.server else self.table_kinds(source.database))
        ]
        text = ".".join(name)
        where = f' in the database "{self.database}"' if len(name) == 1 else ""
        raise ProgrammingError(f'There is no table "{text}"{where}{suggestion(text, known)}')


def spelled_as_in(known: list[str], name: str) -> str:
    """The known name that differs from `name` only in case, or else `name` itself."""
    return next((each for each in known if fold(each) == fold(name)), name)


def _as_view(description: CollectionInfo, collated: bool) -> CollectionInfo:
    return replace(description, kind="view", options={"collation": {}} if collated else {})
