"""The words for a value that does not fit its column: where it is, and what to do about it."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bson import json_util
from bson.raw_bson import RawBSONDocument
from pymongo.errors import ExecutionTimeout

from mongosql.lazy import cached_property
from mongosql.scan import elements, reference, wire
from mongosql.scan.layout import Layout
from mongosql.scan.reference import Keys, Misfit
from mongosql.schema import Origin, Steps, Table, Tag, dotted, is_utf8
from mongosql.sqltext import quote

LONGEST_TYPE = 200  # characters that a cure spells out
AS_NULL = 'connect with on_mismatch="null"'


def path_text(keys: Keys) -> str:
    return b".".join(keys).decode(errors="replace")


class DocumentSource(NamedTuple):
    """Where documents were read, so that one of them can be read again with its `_id`."""

    channel: wire.Channel
    requests: Sequence[wire.Request] = ()


@dataclass
class MisfitReport:
    """One misfit, with the document that holds it as a scan has read that."""

    table: Table
    misfit: Misfit
    document: bytes
    layout: Layout
    source: DocumentSource

    @property
    def is_stray(self) -> bool:
        """Whether the column's type is a guess that this value shows to be incomplete."""
        expected = self.misfit.expected
        return bool(expected and self.misfit.tag in expected.unseen and not self._is_bad_text)

    @cached_property
    def finding(self) -> str:
        """A sentence without its end."""
        misfit, identity = self.misfit, self._identity()
        holder = f"the document with _id {identity}" if identity else "a document"
        if not all(is_utf8(elements.key(key)) for key in misfit.path):
            fault = "has a name that is not valid UTF-8"
        elif self._is_bad_text:
            fault = "holds text that is not valid UTF-8"
        else:
            expected = misfit.expected.sql if misfit.expected else "a path to a single value"
            fault = f"holds a value of type {misfit.tag.alias} that does not fit {expected}"
        return f'In {self.table.place}, the field "{path_text(misfit.path)}" of {holder} {fault}'

    @property
    def cure(self) -> str:
        """What to do, apart from reading the value as NULL."""
        if self._is_bad_text:
            return 'mend the document, or connect with unicode_decode_error_handler="replace"'
        castable = self._fits(Layout(self.layout.root.type.casting(), "replace"))
        if self.is_stray:
            return declaration(self.table, self.misfit.steps, "cast" if castable else "null")
        if self.table.origin is Origin.VALIDATOR:
            return "name a wider type with CREATE TEMPORARY MAPPING"
        wider = "give the column a wider type in the mapping"
        return f"{wider}, or add the option 'onMismatch' = 'cast'" if castable else wider

    @cached_property
    def _is_bad_text(self) -> bool:
        return self._fits(Layout(self.layout.root.type, "replace"))

    def _fits(self, layout: Layout) -> bool:
        found = reference.read(layout, self.document)[1]
        return all(other.path != self.misfit.path for other in found.misfits)

    def _identity(self) -> str | None:
        values = wire.as_values(self.document)
        with contextlib.suppress(ExecutionTimeout):
            values = values if "_id" in values else self._whole()
        return json_util.dumps(values["_id"]) if "_id" in values else None

    def _whole(self) -> dict[str, object]:
        """Scans leave `_id` out unless it is used, so a document with this misfit is looked up."""
        found, path = elements.Element(b"", Tag.OBJECT, self.document), []
        for key in self.misfit.path:
            if found.tag is not Tag.OBJECT or not (inner := elements.find(found.value, key)):
                break
            found = inner
            path.append(elements.key(key))
        test = RawBSONDocument(elements.as_document([found._replace(key=b"$eq")]))
        key_text = dotted(tuple(path))
        for read in self.source.requests if key_text else ():
            stages = [stage for stage in read.pipeline if "$project" not in stage]
            request = wire.Request([*stages, {"$match": {key_text: test}}], read.options)
            with contextlib.closing(self.source.channel.documents(request, lambda: 100)) as whole:
                for document in whole:
                    if reference.read(self.layout, document)[1].misfits:
                        return wire.as_values(document)
        return {}


def declaration(table: Table, steps: Steps, rule: str, type: str | None = None) -> str:
    """How to declare the column that `steps` lead into, as it is unless a type is given."""
    column = table.row.field(steps[0] or "")
    assert column
    type = type or (column.type.sql if len(column.type.sql) <= LONGEST_TYPE else "...")
    mapping = f"{quote(table.place.collection)} (*, {quote(column.name)} {type})"
    return (
        f"declare the column, as in CREATE TEMPORARY MAPPING {mapping}"
        f" OPTIONS ('onMismatch' = '{rule}')"
    )
