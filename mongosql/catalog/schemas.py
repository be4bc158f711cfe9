"""Schemas that come from a validator or a sample: learned, kept for a time, and widened."""

import contextlib
import math
import threading
import time
from collections.abc import Iterable, Iterator

from mongosql import forks
from mongosql.catalog.server import Description
from mongosql.errors import NotSupportedError
from mongosql.inference.columns import row_type
from mongosql.inference.exact import learn_everything
from mongosql.inference.flatten import Flattened
from mongosql.inference.shape import Shape, TooWide
from mongosql.inference.validator import declared_shape
from mongosql.lazy import cached_property
from mongosql.pushdown.selectivity import Sample
from mongosql.scan import wire
from mongosql.schema import Origin, Place, Type


class Learned:
    """One collection's schema, and the documents that it was learned from."""

    def __init__(
        self, place: Place, description: Description, documents: list[bytes], lifetime: float
    ) -> None:
        self.description = description
        declared = None if place.flatten else declared_shape(description.validator)
        self.origin = Origin.VALIDATOR if declared else Origin.SAMPLE
        self.shape = declared or Shape()
        self._place = place
        self._flattened = Flattened(place.flatten) if place.flatten else None
        self._lock = threading.Lock()
        forks.renew(self)
        self._documents = documents
        self.widen(documents, thorough=False)
        # An empty collection says nothing about the documents to come.
        self.blank = not (documents or declared)
        self.expires = time.monotonic() + lifetime * (not self.blank)

    def after_fork(self) -> None:
        if self._lock.locked():  # It was half widened.
            self._lock, self.expires = threading.Lock(), 0

    @cached_property
    def sample(self) -> Sample:
        return Sample([wire.as_values(document) for document in self._documents])

    def widen(self, documents: Iterable[bytes], thorough: bool = True) -> None:
        with self._changing():
            (self._flattened or self.shape).learn(documents, thorough)

    def analyze(self, channel: wire.Channel) -> None:
        if self._flattened:  # No $jsonSchema describes flattened documents, so all are read.
            self.widen(channel.documents(wire.Request([])))
            return
        with self._changing():
            learn_everything(channel, self.shape)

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
