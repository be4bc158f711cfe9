"""The mappings and MongoDB views that read a collection, which a rename has to consider."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from mongosql.catalog import owners
from mongosql.catalog.names import NameResolver
from mongosql.inference.mapping import TableMapping, parse_pipeline
from mongosql.schema import TableSource
from mongosql.sql.text import fold
from mongosql.writes.ddl.undo import UndoLog


class KeptMapping(NamedTuple):
    """A mapping, and the database that stores it unless it is temporary."""

    mapping: TableMapping
    home: str | None

    def save(self, names: NameResolver) -> None:
        if self.home:
            names.stored.put(self.home, self.mapping, replace=True)
        else:
            names.temporary[fold(self.mapping.name)] = self.mapping

    def restore(self, names: NameResolver) -> None:
        """Save it unless it is unchanged, as after a write that the server has refused."""
        if not self.home or names.stored.get(self.home, self.mapping.name) != self.mapping:
            self.save(names)

    def drop(self, names: NameResolver) -> None:
        if not self.home:
            names.temporary.pop(fold(self.mapping.name), None)
        elif names.stored.get(self.home, self.mapping.name):
            names.stored.drop(self.home, self.mapping.name)

    def change(self, names: NameResolver, changed: TableMapping, undo: UndoLog) -> None:
        """Store another definition under the same name."""
        if changed != self.mapping:
            undo.add(f'restore the mapping "{self.mapping.name}"', lambda: self.restore(names))
            KeptMapping(changed, self.home).save(names)


def mappings_of(names: NameResolver, source: TableSource) -> list[KeptMapping]:
    return [k for k in _mappings_into(names, source) if k.mapping.collection == source.collection]


def pipelines_on(names: NameResolver, source: TableSource) -> Iterator[tuple[str, Any]]:
    """Each view, and each mapping's pipeline, that names the collection, with its definition."""
    for view in names.server(source.server).collections(source.database):
        if view.kind == "view" and source.collection in owners.named_collections(view.options):
            yield f'The view "{view.name}"', (view.options or {}).get("pipeline")
    for mapping, _ in _mappings_into(names, source):
        stages = parse_pipeline(mapping.options.get("pipeline", "[]"))
        if source.collection in owners.named_collections(stages):
            yield f'The mapping "{mapping.name}"', stages


def _mappings_into(names: NameResolver, source: TableSource) -> list[KeptMapping]:
    """Those of the source's database, as far as that or the connection's database keeps them."""
    homes = dict.fromkeys(filter(None, [source.database, names.database]))
    kept = [KeptMapping(mapping, home) for home in homes for mapping in names.stored.all(home)]
    kept += [KeptMapping(mapping, None) for mapping in names.temporary.values()]
    return [
        KeptMapping(mapping, home)
        for mapping, home in kept
        if not mapping.server and (mapping.database or home or names.database) == source.database
    ]
