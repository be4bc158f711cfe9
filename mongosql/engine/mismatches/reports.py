"""Builds the messages for a type mismatch: where the value is, and what to do about it."""

import contextlib
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bson import json_util
from bson.raw_bson import RawBSONDocument
from pymongo.errors import OperationFailure

from mongosql.lazy import cached_property
from mongosql.scan.bson import elements, reference
from mongosql.scan.bson.layout import RowLayout
from mongosql.scan.bson.reference import Keys, TypeMismatch
from mongosql.scan.cursors import wire
from mongosql.schema import NUMBERS, BsonType, Origin, Steps, Table, dotted, is_utf8
from mongosql.sql.text import quote

LONGEST_TYPE = 200  # characters that a cure spells out
AS_NULL = 'connect with on_mismatch="null"'


def path_text(keys: Keys) -> str:
    return b".".join(keys).decode(errors="replace")


def identity(document: bytes | None) -> str | None:
    """The document's `_id` for a message."""
    values = wire.as_values(document) if document else {}
    return json_util.dumps(values["_id"]) if "_id" in values else None


class DocumentSource(NamedTuple):
    """Where documents were read, so that one of them can be read again with its `_id`."""

    reader: wire.CollectionReader | None = None
    requests: Sequence[wire.AggregateRequest] = ()

    def having(self, path: tuple[str, ...], test: object) -> Generator[bytes]:
        """The whole documents that pass a test of the field at the path."""
        if not (self.reader and (key := dotted(path))):
            return
        for read in self.requests:
            filters = [stage for stage in read.pipeline if "$match" in stage][:1]
            request = wire.AggregateRequest([*filters, {"$match": {key: test}}], read.options)
            yield from self.reader.documents(request, lambda: 100)


@dataclass
class MismatchReport:
    """One mismatch, with the document that holds it as a scan has read that."""

    table: Table
    mismatch: TypeMismatch
    document: bytes
    layout: RowLayout
    source: DocumentSource

    @cached_property
    def finding(self) -> str:
        """Describes the mismatch, as a sentence without its full stop."""
        mismatch = self.mismatch
        id = self._identity()
        holder = f"the document with _id {id}" if id else "a document"
        if not all(is_utf8(elements.key(key)) for key in mismatch.path):
            fault = "has a name that is not valid UTF-8"
        elif self._is_bad_text:
            fault = "holds text that is not valid UTF-8"
        else:
            expected = mismatch.expected.sql if mismatch.expected else "a path to a single value"
            fault = f"holds a value of type {mismatch.tag.alias} that does not fit {expected}"
        return f'In {self.table.source}, the field "{path_text(mismatch.path)}" of {holder} {fault}'

    @property
    def is_refused(self) -> bool:
        """Whether the value may never be read as NULL."""
        expected = self.mismatch.expected
        return expected is not None and self.mismatch.tag in expected.decoding.refuses

    @property
    def cure(self) -> str:
        """What to do, apart from reading the value as NULL."""
        if self._is_bad_text:
            return 'mend the document, or connect with unicode_decode_error_handler="replace"'
        castable = self._fits(RowLayout(self.layout.root.type.casting(), "replace"))
        expected = self.mismatch.expected
        if expected and expected.decoding.unseen and self.table.origin is not Origin.VALIDATOR:
            keys = tuple(map(elements.key, self.mismatch.path))
            return declaration(self.table, keys, "cast" if castable else "null", expected.sql)
        if self.table.origin is Origin.VALIDATOR:
            return "name a wider type with CREATE TEMPORARY MAPPING"
        if expected and expected.decoding.epoch and self.mismatch.tag in NUMBERS:
            return "give EPOCH the right unit in the mapping, SECONDS or MILLISECONDS"
        wider = "give the column a wider type in the mapping"
        return f"{wider}, or add the option 'onMismatch' = 'cast'" if castable else wider

    @cached_property
    def _is_bad_text(self) -> bool:
        return self._fits(RowLayout(self.layout.root.type, "replace"))

    def _fits(self, layout: RowLayout) -> bool:
        found = reference.read(layout, self.document)[1]
        return all(other.path != self.mismatch.path for other in found.mismatches)

    def _identity(self) -> str | None:
        with contextlib.suppress(OperationFailure):
            return identity(self.document) or identity(self._whole())
        return None

    def _whole(self) -> bytes | None:
        """Scans leave `_id` out unless it is used, so look up a document with this mismatch."""
        found, path = elements.Element(b"", BsonType.OBJECT, self.document), []
        for key in self.mismatch.path:
            if found.tag is not BsonType.OBJECT or not (inner := elements.find(found.value, key)):
                break
            found = inner
            path.append(elements.key(key))
        test = RawBSONDocument(elements.as_document([found._replace(key=b"$eq")]))
        with contextlib.closing(self.source.having(tuple(path), test)) as documents:
            unfit = (each for each in documents if reference.read(self.layout, each)[1].mismatches)
            return next(unfit, None)


def declaration(table: Table, keys: Steps, rule: str, type: str) -> str:
    """How to declare the field at a path."""
    path = ".".join(quote(key or "") for key in keys)
    if not table.traits.runs_pipelines:  # No mapping can describe it.
        return f"cast the field, as in TRY_CAST({path} AS {type})"
    mapping = f"{quote(table.source.collection)} (*, {path} {type[:LONGEST_TYPE]})"
    return (
        f"declare the field, as in CREATE TEMPORARY MAPPING {mapping}"
        f" OPTIONS ('onMismatch' = '{rule}')"
    )
