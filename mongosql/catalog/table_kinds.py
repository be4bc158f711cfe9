"""How each kind of table in MongoDB is sampled, and what its row is."""

from collections.abc import Callable
from dataclasses import replace

from mongosql.catalog import unions
from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.catalog.names import ResolvedName
from mongosql.inference import events
from mongosql.inference.sample import sample
from mongosql.scan.cursors import wire
from mongosql.schema import COLLECTION_TRAITS, TableSource, Type

MIN_SAMPLE = 20  # from each collection that a pattern matches

OpenReader = Callable[[TableSource], wire.CollectionReader]


class CollectionKind:
    """A collection, a view or a pipeline. Each document is a row."""

    traits = COLLECTION_TRAITS

    def __init__(self, resolved: ResolvedName) -> None:
        self._resolved = resolved

    def sample(self, open_reader: OpenReader, size: int) -> list[bytes]:
        return sample(open_reader(self._resolved.source), size, self._resolved.stored)

    def row(self, inferred: InferredSchema) -> Type:
        return inferred.row


class ChangeStreamKind(CollectionKind):
    """A change stream. Each event is a row, and has the collection's documents inside it."""

    traits = replace(COLLECTION_TRAITS, is_endless=True)

    @property
    def _is_of_database(self) -> bool:
        return self._resolved.source.collection == events.WHOLE_DATABASE

    def sample(self, open_reader: OpenReader, size: int) -> list[bytes]:
        return (
            [] if self._is_of_database else sample(open_reader(self._resolved.source), size, True)
        )

    def row(self, inferred: InferredSchema) -> Type:
        return events.event_row(None if inferred.blank else inferred.row, self._is_of_database)


class UnionKind(CollectionKind):
    """The collections of `read_collections`. Each of them is sampled."""

    def sample(self, open_reader: OpenReader, size: int) -> list[bytes]:
        union, members = self._resolved.source, self._resolved.members
        documents, size = [], max(size // len(members), MIN_SAMPLE)
        for member in members:
            source = replace(union, collection=member.name, pipeline="", members=())
            found = sample(open_reader(source), size, member.kind == "collection")
            documents += [unions.labelled(each, source, union.member_column) for each in found]
        return documents


def kind_of(resolved: ResolvedName) -> CollectionKind:
    if resolved.source.start:
        return ChangeStreamKind(resolved)
    return UnionKind(resolved) if resolved.members else CollectionKind(resolved)
