"""The reads from MongoDB that fill a cached copy and keep it current."""

import contextlib
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace

import pyarrow as pa

from mongosql.cache.column_decoder import ColumnDecoder
from mongosql.cache.columns import ID, paths_read
from mongosql.engine.sources.collections import CollectionProvider
from mongosql.engine.sources.mongo_scan import MongoScan
from mongosql.engine.sources.provider import ScanEnvironment
from mongosql.pushdown.cost.access_paths import BATCH_BYTES, choose_access
from mongosql.pushdown.plan import Scan, whole_scan
from mongosql.pushdown.projection import path_projection
from mongosql.scan.bson import elements
from mongosql.scan.cursors import wire
from mongosql.schema import Among, BsonType, Field, Table

MOST_IDS = 50_000  # in one command


def among(ids: pa.ChunkedArray) -> Iterator[Among]:
    """Divides ids, which are stored values, into lists that each fit in one command."""
    if len(ids) > MOST_IDS or (len(ids) > 1 and ids.nbytes > BATCH_BYTES):
        yield from among(ids[: len(ids) // 2])
        yield from among(ids[len(ids) // 2 :])
    elif len(ids):
        array = elements.as_document(
            elements.Element(b"%d" % at, BsonType(id[0]), id[1:])
            for at, id in enumerate(ids.to_pylist())
        )
        yield Among(elements.as_document([elements.Element(b"$in", BsonType.ARRAY, array)]), 0)


def read_columns(
    environment: ScanEnvironment,
    table: Table,
    identity: object,
    columns: Sequence[Field],
    ids: pa.ChunkedArray | None,
) -> Generator[pa.RecordBatch]:
    """Reads for a `CopyWriter`. With `identity`, it fails unless the collection has that UUID."""
    context, stats = environment.context, environment.stats
    paths = list(dict.fromkeys(paths_read([ID, *columns])))
    is_whole = table.row.decoding.open and {field.path for field in table.row.fields} <= set(paths)
    stages = [] if is_whole else path_projection(paths, context.session.mode)
    decode = ColumnDecoder(columns, table.text_errors)
    for within in [None] if ids is None else among(ids):
        part = replace(table, within=within)
        scan = replace(whole_scan(part, "*"), stages=tuple(stages), staged=True)
        reader = CollectionProvider(context, part, identity).reader(environment, part.source)
        access = choose_access(scan, {}, stats, "auto", context.session.options.readers)
        yield from _ColumnScan(scan, environment, reader, decode).batches(access)


class _ColumnScan(MongoScan):
    """A scan that flags the documents which do not fit, where other scans would stop for them."""

    def __init__(
        self,
        scan: Scan,
        environment: ScanEnvironment,
        collection: wire.CollectionReader,
        decode: ColumnDecoder,
    ) -> None:
        super().__init__(scan, environment, collection)
        self._decode = decode

    def _decoded(self, arrays: Generator[memoryview]) -> Generator[pa.RecordBatch]:
        execution = self._environment.context.execution
        usual = execution.reading
        execution.reading = lambda: (self.documents, self.expected)
        with contextlib.closing(arrays):
            for array in arrays:
                for batch in self._decode(array):
                    self.documents += len(batch)
                    yield batch
        execution.reading = usual
