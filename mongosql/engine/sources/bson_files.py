"""The table function `read_bson`: the files that mongodump writes, as a table."""

import contextlib
import glob
import itertools
import math
import os
import time
from collections.abc import Generator, Iterator, Sequence, Set

import pyarrow as pa

from mongosql.catalog.inferred_schema import InferredSchema
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.mismatches.inference import SchemaInference
from mongosql.engine.mismatches.reports import identity
from mongosql.engine.sources.document_scan import DocumentScan
from mongosql.engine.sources.provider import ScanEnvironment, TableProvider, TableScan
from mongosql.errors import DataError, ProgrammingError
from mongosql.inference.search import SEARCH_MILLIS
from mongosql.pushdown.cost.access_paths import AccessPath
from mongosql.pushdown.plan import Plan, Scan
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.pushdown.statistics import Statistics
from mongosql.scan.bson import elements
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import RowLayout
from mongosql.scan.cursors import wire
from mongosql.scan.dump_files import batches_of, valid
from mongosql.schema import BsonType, Origin, Table, TableSource, TableTraits
from mongosql.sql.text import counted

MIN_SAMPLE = 20  # from each file
GZIP_RATIO = 5  # A guess, for the planner.


class BsonFileProvider(TableProvider):
    """The files that a path or a glob pattern names. DuckDB applies all filters."""

    def __init__(self, context: StatementContext, path: str) -> None:
        context.require_external_access("read_bson")
        self._context = context
        self._files = _matching_files(path)
        source, server = TableSource("", path), context.catalog.names.servers[""]
        self._inferred = context.catalog.file_schema(
            path, self._files, self._first_documents, context.cancel_scope
        )
        self._table = Table(
            source,
            self._inferred.row.in_zone(context.catalog.zone),
            Origin.SAMPLE,
            stored=False,
            mismatches_are_null=context.session.options.on_mismatch == "null",
            inferred=self._inferred.row,
            text_errors=server.text_errors,
            traits=TableTraits(has_documents=True),
            zone=context.catalog.zone,
        )

    def _first_documents(self) -> list[bytes]:
        count = max(self._context.session.options.sample_size // len(self._files), MIN_SAMPLE)
        documents: list[bytes] = []
        for path in self._files:
            with contextlib.closing(batches_of(path, self._context.cancel_scope)) as batches:
                first = itertools.chain.from_iterable(batch for _, batch in batches)
                documents += valid(path, 0, list(itertools.islice(first, count)))
        return documents

    def statistics(self) -> Statistics:
        size = sum(s * GZIP_RATIO if p.endswith(".gz") else s for p, (s, _) in self._files.items())
        return Statistics(int(size / (self._inferred.sample.whole_bytes + 1)), ())

    def sample(self, unbiased: bool) -> DocumentSample:
        return self._inferred.sample

    def scan(self, scan: Scan, environment: ScanEnvironment) -> TableScan:
        return _FileScan(scan, environment, list(self._files))

    def inference(self) -> SchemaInference:
        return _FileInference(self._context, self._table, self._inferred, list(self._files))

    def id_of_holder(
        self,
        path: tuple[str, ...],
        tag: BsonType,
        data: bytes | None,
        requests: Sequence[wire.AggregateRequest],
    ) -> str | None:
        element = bytes([tag]) + path[-1].encode(errors="surrogateescape") + b"\0"
        for name in self._files:
            for _, documents in batches_of(name, self._context.cancel_scope):
                for document in documents:
                    if (element + (data or b"")) in document:
                        return identity(document)
        return None

    def stored_documents(self, environment: ScanEnvironment, key: str | None) -> Iterator[bytes]:
        for path in self._files:
            for _, documents in batches_of(path, self._context.cancel_scope):
                yield from documents


class _FileScan(DocumentScan):
    """A scan that decodes the files one after another, a megabyte at a time."""

    def __init__(self, scan: Scan, environment: ScanEnvironment, paths: list[str]) -> None:
        super().__init__(scan, environment)
        self._paths = paths

    def batches(self, access: AccessPath) -> Generator[pa.RecordBatch]:
        current: tuple[str, int, list[bytes]] = ("", 0, [])

        def arrays() -> Generator[memoryview]:
            nonlocal current
            for path in self._paths:
                for offset, documents in batches_of(path, self._environment.cancel_scope):
                    current = path, offset, documents
                    yield memoryview(elements.as_array(documents))

        try:
            yield from self._decoded(arrays())
        except DataError:
            valid(*current)  # If the cause is a damaged document, this says where it is.
            raise

    def explain(self, plan: Plan, access: AccessPath) -> Iterator[str]:
        yield f"files: {counted(len(self._paths), 'file')} of BSON, read whole"


class _FileInference(SchemaInference):
    """Finds what the sample has missed by decoding the files."""

    def __init__(
        self, context: StatementContext, table: Table, schema: InferredSchema, paths: list[str]
    ) -> None:
        super().__init__(context, table, schema)
        self._paths = paths

    def analyze(self, seconds: float = math.inf) -> None:
        deadline, row = time.monotonic() + seconds, self.schema.row
        decode = decoder(RowLayout(row, self._table.text_errors))
        for path in self._paths:
            for offset, documents in batches_of(path, self._context.cancel_scope):
                try:
                    is_whole = all(part.is_whole for part in decode(elements.as_array(documents)))
                except DataError:
                    is_whole = False
                if not is_whole:
                    self.schema.widen(valid(path, offset, documents))
                if self.schema.row != row:
                    decode = decoder(RowLayout(row := self.schema.row, self._table.text_errors))
                if time.monotonic() > deadline:
                    return

    def look_for(self, field: str | None, is_member: bool, mentioned: Set[str]) -> None:
        self.analyze(SEARCH_MILLIS / 1000)


def _matching_files(pattern: str) -> dict[str, tuple[int, int]]:
    """Each with its size and its time of change. A pattern leaves out a dump's metadata."""
    paths = [path := os.path.expanduser(pattern)]
    if not os.path.isfile(path):
        found = glob.glob(path, recursive=True)
        paths = sorted(name for name in found if name.endswith((".bson", ".bson.gz")))
    if not (paths := list(filter(os.path.isfile, paths))):
        raise ProgrammingError(f'read_bson finds no .bson or .bson.gz file at "{pattern}".')
    return {p: (status.st_size, status.st_mtime_ns) for p in paths for status in [os.stat(p)]}
