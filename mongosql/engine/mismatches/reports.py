"""Builds the messages for a type mismatch: where the value is, and what to do about it."""

import contextlib
from collections.abc import Sequence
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
from mongosql.schema import BsonType, Origin, Steps, Table, dotted, is_utf8
from mongosql.sql.text import quote

LONGEST_TYPE = 200  # characters that a cure spells out
AS_NULL = 'connect with on_mismatch="null"'


def path_text(keys: Keys) -> str:
    return b".".join(keys).decode(errors="replace")


class DocumentSource(NamedTuple):
    """Where documents were read, so that one of them can be read again with its `_id`."""

    reader: wire.CollectionReader | None = None
    requests: Sequence[wire.AggregateRequest] = ()


@dataclass
class MismatchReport:
    """One mismatch, with the document that holds it as a scan has read that."""

    table: Table
    mismatch: TypeMismatch
    document: bytes
    layout: RowLayout
    source: DocumentSource

    @property
    def is_stray(self) -> bool:
        """Whether the column's type is a guess that this value shows to be incomplete."""
        expected = self.mismatch.expected
        return bool(
            expected and self.mismatch.tag in expected.decoding.unseen and not self._is_bad_text
        )

    @cached_property
    def finding(self) -> str:
        """Describes the mismatch, as a sentence without its full stop."""
        mismatch, identity = self.mismatch, self._identity()
        holder = f"the document with _id {identity}" if identity else "a document"
        if not all(is_utf8(elements.key(key)) for key in mismatch.path):
            fault = "has a name that is not valid UTF-8"
        elif self._is_bad_text:
            fault = "holds text that is not valid UTF-8"
        else:
            expected = mismatch.expected.sql if mismatch.expected else "a path to a single value"
            fault = f"holds a value of type {mismatch.tag.alias} that does not fit {expected}"
        return f'In {self.table.source}, the field "{path_text(mismatch.path)}" of {holder} {fault}'

    @property
    def cure(self) -> str:
        """What to do, apart from reading the value as NULL."""
        if self._is_bad_text:
            return 'mend the document, or connect with unicode_decode_error_handler="replace"'
        castable = self._fits(RowLayout(self.layout.root.type.casting(), "replace"))
        if self.is_stray:
            return declaration(self.table, self.mismatch.steps, "cast" if castable else "null")
        if self.table.origin is Origin.VALIDATOR:
            return "name a wider type with CREATE TEMPORARY MAPPING"
        wider = "give the column a wider type in the mapping"
        return f"{wider}, or add the option 'onMismatch' = 'cast'" if castable else wider

    @cached_property
    def _is_bad_text(self) -> bool:
        return self._fits(RowLayout(self.layout.root.type, "replace"))

    def _fits(self, layout: RowLayout) -> bool:
        found = reference.read(layout, self.document)[1]
        return all(other.path != self.mismatch.path for other in found.mismatches)

    def _identity(self) -> str | None:
        values = wire.as_values(self.document)
        with contextlib.suppress(OperationFailure):
            values = values if "_id" in values else self._whole()
        return json_util.dumps(values["_id"]) if "_id" in values else None

    def _whole(self) -> dict[str, object]:
        """Scans leave `_id` out unless it is used, so look up a document with this mismatch."""
        found, path = elements.Element(b"", BsonType.OBJECT, self.document), []
        for key in self.mismatch.path:
            if found.tag is not BsonType.OBJECT or not (inner := elements.find(found.value, key)):
                break
            found = inner
            path.append(elements.key(key))
        test = RawBSONDocument(elements.as_document([found._replace(key=b"$eq")]))
        key_text = dotted(tuple(path))
        if not (key_text and self.source.reader):
            return {}
        for read in self.source.requests:
            stages = [stage for stage in read.pipeline if "$project" not in stage]
            request = wire.AggregateRequest([*stages, {"$match": {key_text: test}}], read.options)
            with contextlib.closing(self.source.reader.documents(request, lambda: 100)) as whole:
                for document in whole:
                    if reference.read(self.layout, document)[1].mismatches:
                        return wire.as_values(document)
        return {}


def declaration(table: Table, steps: Steps, rule: str, type: str | None = None) -> str:
    """How to declare the column that `steps` lead into, as it is unless a type is given."""
    column = table.row.field(steps[0] or "")
    assert column
    if not table.traits.runs_pipelines:  # No mapping can describe it.
        return (
            f"cast the column, as in TRY_CAST({quote(column.name)} AS {type or column.type.name})"
        )
    type = type or (column.type.sql if len(column.type.sql) <= LONGEST_TYPE else "...")
    mapping = f"{quote(table.source.collection)} (*, {quote(column.name)} {type})"
    return (
        f"declare the column, as in CREATE TEMPORARY MAPPING {mapping}"
        f" OPTIONS ('onMismatch' = '{rule}')"
    )
