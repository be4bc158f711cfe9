"""A cached schema that comes from a validator or a sample, and can be widened later."""

import contextlib
import copy
import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator

from bson import Timestamp

from mongosql import forks
from mongosql.catalog.server import CollectionInfo
from mongosql.errors import NotSupportedError
from mongosql.inference import search
from mongosql.inference.columns import row_type
from mongosql.inference.exact import learn_everything
from mongosql.inference.flatten import FlattenedShape
from mongosql.inference.profile import TypeProfile, id_text
from mongosql.inference.shape import LearningMode, Shape, TooWide
from mongosql.inference.validator import declared_shape
from mongosql.inference.witnesses import Witnesses
from mongosql.lazy import cached_property
from mongosql.pushdown.selectivity import DocumentSample
from mongosql.scan.cursors import wire
from mongosql.schema import BsonType, Origin, Steps, TableSource, Type, dotted

KEPT_EXAMPLES = 10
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
        self._widening: deque[bytes] = deque(maxlen=KEPT_EXAMPLES)  # The latest that widened it.
        self._examples: dict[Steps, tuple[str, str] | None] = {}
        # For each place and type, a document whose value there is of another kind than its column.
        self.strays: list[bytes] = []
        with self._changing():
            (self._flattened or self.shape).learn(documents, LearningMode.SAMPLE)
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
            _widening=self._widening.copy(),
            _examples={},
            strays=[],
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

    @cached_property
    def _profile(self) -> TypeProfile:
        """The type counts of the documents that the schema was learned from."""
        return TypeProfile([*self.documents, *self._widening])

    def example(self, keys: Steps, reader: wire.CollectionReader | None) -> tuple[str, str] | None:
        """The rarest type at a path, and the `_id` of a document that has it there."""
        if keys not in self._examples and (rarest := self._profile.rarest(keys)):
            (tag, example), key = rarest, dotted(tuple(filter(None, keys)))
            if example is None and key and reader:  # The scan that met it did not read `_id`.
                example = next(map(id_text, search.with_type(reader, key, tag)), None)
            self._examples[keys] = (tag.alias, example) if example else None
        return self._examples.get(keys)

    def widen(self, documents: Iterable[bytes], mode: LearningMode = LearningMode.WIDEN) -> bool:
        """Adds new fields and wider types, and returns whether the row type has changed.

        In the mode WIDEN no column changes its kind, so that no answer depends on the statements
        that ran before it. The mode EXACT is for the strays, which then are strays no longer.
        """
        documents, before = list(documents), self.row
        if not documents:
            return False
        with self._changing():
            self.strays += (self._flattened or self.shape).learn(documents, mode)
        if mode is LearningMode.EXACT:
            self.strays = []
        if self.row != before:
            self._widening += documents[:KEPT_EXAMPLES]
            vars(self).pop("_profile", None)
        return self.row != before

    def analyze(self, reader: wire.CollectionReader, how: LearningMode) -> None:
        """Learn from every document."""
        with self._changing():
            for shape in (self._flattened.shape if self._flattened else self.shape).walk():
                shape.strays.clear()
            if self._flattened:  # No $jsonSchema describes flattened documents, so all are read.
                documents = reader.documents(wire.AggregateRequest([]))
                self.strays = self._flattened.learn(documents, how)
            else:
                self.strays = learn_everything(reader, self.shape, how)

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
            self.row: Type = self._flattened.row() if self._flattened else row_type(self.shape)
