"""How each kind of table in MongoDB is sampled."""

from collections.abc import Callable
from dataclasses import replace

from mongosql.catalog import unions
from mongosql.catalog.names import ResolvedName
from mongosql.inference import events
from mongosql.inference.sample import sample
from mongosql.scan.cursors import wire
from mongosql.schema import TableSource

MIN_SAMPLE = 20  # from each collection that a pattern matches

OpenReader = Callable[[TableSource], wire.CollectionReader]


def draw_sample(resolved: ResolvedName, open_reader: OpenReader, size: int) -> list[bytes]:
    """A change stream's sample is of its collection, and a pattern's of each of its collections."""
    source = resolved.source
    if source.start:
        is_of_database = source.collection == events.WHOLE_DATABASE
        return [] if is_of_database else sample(open_reader(source), size, stored=True)
    if not resolved.members:
        return sample(open_reader(source), size, resolved.stored)
    documents = []
    share = max(size // len(resolved.members), MIN_SAMPLE)
    for member in resolved.members:
        own = replace(source, collection=member.name, pipeline="", members=())
        found = sample(open_reader(own), share, member.kind == "collection")
        documents += [unions.labelled(each, own, source.member_column) for each in found]
    return documents
