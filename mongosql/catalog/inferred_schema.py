"""A cached schema that comes from a validator or a sample, and can be widened later."""

import contextlib
import copy
import math
import threading
import time
from collections.abc import Iterable, Iterator

from bson import Timestamp

from mongosql import forks
from mongosql.catalog.server import CollectionInfo
from mongosql.errors import NotSupportedError
from mongosql.inference.columns import row_type
from mongosql.inference.exact import learn_everything
from mongosql.inference.flatten import FlattenedShape
from mongosql.inference.shape import Shape, TooWide
from mongosql.inference.validator import declared_shape
from mongosql.inference.witnesses import Witnesses
from mongosql.lazy import cached_property
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType, Origin, TableSource, Type

FIXED_BYTES = 20_000  # that even the smallest schema takes


class InferredSchema:
    """One collection's schema, and the documents that it was learned from."""

    def __init__(
        self,
        source: TableSource,
        description: CollectionInfo,
        documents: list[bytes],
        lifetime: float,
        legacy_uuids: int = 0,
    ) -> None:
        self.description = description
        declared = None if source.flatten else declared_shape(description.validator)
        self.origin = Origin.VALIDATOR if declared else Origin.SAMPLE
        self.shape = declared or Shape()
        self.source = source
        self._flattened = FlattenedShape(source.flatten) if source.flatten else None
        for shape in (self._flattened.shape if self._flattened else self.shape).walk():
            shape.legacy_uuids = legacy_uuids
        self._lock = threading.Lock()
        forks.renew(self)
        self.documents = documents
        self.holders: dict[tuple[str, ...], list[bytes]] = {}  # Documents with a value at a path.
        self.last_write: Timestamp | None = None  # A time at which they were the sample, if known.
        self._original: InferredSchema | None = None  # Set in a copy.
        self._borrows_shape = False
        self.was_analyzed = False
        self.confirmed = frozenset[str]()  # Folded keys for which a search found no other type.
        with self._changing():
            (self._flattened or self.shape).learn(documents, is_sample=True)
            if time_field := (description.options or {}).get("timeseries", {}).get("timeField"):
                self.shape.at([time_field]).allowed = frozenset({BsonType.DATE, BsonType.FAR_DATE})
        # An empty collection says nothing about the documents to come.
        self.blank = not (documents or declared)
        self.made = time.monotonic()
        self.expires = -math.inf if self.blank else self.made + lifetime
        self.needed_until = self.made  # To make room, only a statement that began later drops it.
        # Roughly the bytes of its documents, its pipeline, and its shape and types.
        self.size = sum(map(len, documents)) + 2 * len(source.pipeline) + 40 * len(self.row.sql)
        self.size += FIXED_BYTES

    def copy(self, lifetime: float, made: float = 0) -> "InferredSchema":
        """A schema that can be widened without changing this one, which must not change either."""
        other = copy.copy(self)
        vars(other).update(
            _original=self,
            _borrows_shape=True,
            _lock=threading.Lock(),
            expires=-math.inf if self.blank else (made or self.made) + lifetime,
        )
        forks.renew(other)
        return other

    def after_fork(self) -> None:
        if self._lock.locked():  # It was half widened.
            self._lock, self.expires = threading.Lock(), 0

    @cached_property
    def sample(self) -> DocumentSample:
        if self._original:
            return self._original.sample
        return DocumentSample([wire.as_values(document) for document in self.documents])

    @cached_property
    def witnesses(self) -> Witnesses:
        return Witnesses(self.shape, self.documents)

    def widen(self, documents: Iterable[bytes]) -> bool:
        """Adds new fields, wider types and other kinds. Returns whether the row has changed."""
        before = self.row
        if documents := list(documents):
            with self._changing():
                (self._flattened or self.shape).learn(documents)
        return self.row != before

    def analyze(self, reader: wire.CollectionReader) -> None:
        """Learn from every document."""
        with self._changing():
            if self._flattened:  # No $jsonSchema describes flattened documents, so all are read.
                self._flattened.learn(reader.documents(wire.AggregateRequest([])))
            else:
                learn_everything(reader, self.shape)
        self.was_analyzed = True

    def confirm(self, keys: Iterable[str]) -> None:
        self.confirmed = self.confirmed.union(keys)
        if self._original and self._borrows_shape:  # Later connections need not search again.
            self._original.confirm(keys)

    def keep(self, seconds: float = math.inf) -> None:
        if not self.blank:
            self.expires = max(self.expires, time.monotonic() + seconds)
            self.note_use(seconds)

    def note_use(self, seconds: float = 0) -> None:
        self.needed_until = max(self.needed_until, time.monotonic() + seconds)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            if self._borrows_shape:
                self.shape, self._flattened = copy.deepcopy((self.shape, self._flattened))
                self._borrows_shape = False
            try:
                yield
            except TooWide as what:
                self.expires = 0
                raise NotSupportedError(
                    f"The documents of {self.source} have {what};"
                    " name the ones that you need with CREATE MAPPING."
                ) from None
            row = self._flattened.row() if self._flattened else row_type(self.shape)
            if row != getattr(self, "row", None):  # Else what was made from the row stays valid.
                self.row: Type = row
