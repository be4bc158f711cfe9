"""Schemas that come from a validator or a sample: learned, kept for a time, and widened."""

import contextlib
import math
import threading
import time
from collections import deque
from collections.abc import Iterable, Iterator

from mongosql import forks
from mongosql.catalog.server import Description
from mongosql.errors import NotSupportedError
from mongosql.inference import search
from mongosql.inference.columns import row_type
from mongosql.inference.exact import learn_everything
from mongosql.inference.flatten import Flattened
from mongosql.inference.profile import Profile, id_text
from mongosql.inference.shape import Learning, Shape, TooWide
from mongosql.inference.validator import declared_shape
from mongosql.lazy import cached_property
from mongosql.pushdown.selectivity import Sample
from mongosql.scan import wire
from mongosql.schema import Origin, Place, Steps, Tag, Type, dotted

KEPT_EXAMPLES = 10


class Learned:
    """One collection's schema, and the documents that it was learned from."""

    def __init__(
        self,
        place: Place,
        description: Description,
        documents: list[bytes],
        lifetime: float,
        legacy_uuids: int = 0,
    ) -> None:
        self.description = description
        declared = None if place.flatten else declared_shape(description.validator)
        self.origin = Origin.VALIDATOR if declared else Origin.SAMPLE
        self.shape = declared or Shape()
        self._place = place
        self._flattened = Flattened(place.flatten) if place.flatten else None
        for shape in (self._flattened.shape if self._flattened else self.shape).walk():
            shape.legacy_uuids = legacy_uuids
        self._lock = threading.Lock()
        forks.renew(self)
        self._documents = documents
        self._widening: deque[bytes] = deque(maxlen=KEPT_EXAMPLES)  # The latest that widened it.
        self._examples: dict[Steps, tuple[str, str] | None] = {}
        # For each place and type, a document whose value there is of another kind than its column.
        self.strays: list[bytes] = []
        with self._changing():
            (self._flattened or self.shape).learn(documents, Learning.SAMPLE)
            if time_field := (description.options or {}).get("timeseries", {}).get("timeField"):
                self.shape.at([time_field]).allowed = frozenset({Tag.DATE, Tag.FAR_DATE})
        # An empty collection says nothing about the documents to come.
        self.blank = not (documents or declared)
        self.made = time.monotonic()
        self.expires = -math.inf if self.blank else self.made + lifetime

    def after_fork(self) -> None:
        if self._lock.locked():  # It was half widened.
            self._lock, self.expires = threading.Lock(), 0

    @cached_property
    def sample(self) -> Sample:
        return Sample([wire.as_values(document) for document in self._documents])

    @cached_property
    def _profile(self) -> Profile:
        """Of the documents that it was learned from."""
        return Profile([*self._documents, *self._widening])

    def example(self, keys: Steps, channel: wire.Channel) -> tuple[str, str] | None:
        """The rarest type at a path, and the `_id` of a document that has it there."""
        if keys not in self._examples and (rarest := self._profile.rarest(keys)):
            (tag, example), key = rarest, dotted(tuple(filter(None, keys)))
            if example is None and key:  # The scan that met it did not read `_id`.
                example = next(map(id_text, search.with_type(channel, key, tag)), None)
            self._examples[keys] = (tag.alias, example) if example else None
        return self._examples.get(keys)

    def widen(self, documents: Iterable[bytes]) -> None:
        """No column changes its kind, so that no answer depends on the statements before it."""
        documents, before = list(documents), self.row
        if not documents:
            return
        with self._changing():
            self.strays += (self._flattened or self.shape).learn(documents, Learning.WIDEN)
        if self.row != before:
            self._widening += documents[:KEPT_EXAMPLES]
            vars(self).pop("_profile", None)

    def analyze(self, channel: wire.Channel, how: Learning) -> None:
        """Learn from every document."""
        with self._changing():
            for shape in (self._flattened.shape if self._flattened else self.shape).walk():
                shape.strays.clear()
            if self._flattened:  # No $jsonSchema describes flattened documents, so all are read.
                self.strays = self._flattened.learn(channel.documents(wire.Request([])), how)
            else:
                self.strays = learn_everything(channel, self.shape, how)

    def keep(self, seconds: float = math.inf) -> None:
        if not self.blank:
            self.expires = max(self.expires, time.monotonic() + seconds)

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except TooWide as what:
                self.expires = 0
                raise NotSupportedError(
                    f"The documents of {self._place} have {what};"
                    " name the ones that you need with CREATE MAPPING."
                ) from None
            self.row: Type = self._flattened.row() if self._flattened else row_type(self.shape)
