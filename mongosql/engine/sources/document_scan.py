"""The part that all scans of BSON share: decoding, and checking that the values fit."""

import contextlib
from collections.abc import Generator
from typing import NamedTuple

import pyarrow as pa

from mongosql.engine.mismatches.reports import DocumentSource
from mongosql.engine.sources.provider import TableScan
from mongosql.scan.bson.decoder import decoder
from mongosql.scan.bson.layout import DecodeResult, RowLayout


class DecodedBatch(NamedTuple):
    """Rows, and how many documents and bytes were read for them."""

    decoded: DecodeResult
    documents: int
    bytes: int


def decode_arrays(layout: RowLayout, arrays: Generator[memoryview]) -> Generator[DecodedBatch]:
    """Each of `arrays` is a BSON array of documents."""
    decode = decoder(layout)
    with contextlib.closing(arrays):
        for array in arrays:
            for number, decoded in enumerate(decode(array)):
                yield DecodedBatch(decoded, decoded.batch.num_rows, 0 if number else len(array))


class DocumentScan(TableScan):
    """A scan whose rows are BSON documents."""

    def _decoded(self, arrays: Generator[memoryview]) -> Generator[pa.RecordBatch]:
        return self._checked(decode_arrays(self.layout, arrays))

    def _checked(self, batches: Generator[DecodedBatch]) -> Generator[pa.RecordBatch]:
        with contextlib.closing(batches):
            for decoded, documents, size in batches:
                self.bytes += size
                self.documents += documents
                self._check(decoded)
                yield decoded.batch

    def _check(self, decoded: DecodeResult) -> None:
        """Returns only if the batch may be used as it is."""
        if not decoded.is_whole:
            source = self._document_source()
            self._environment.mismatches.meet(self.scan.table, self.layout, decoded, source)

    def _document_source(self) -> DocumentSource:
        return DocumentSource()
