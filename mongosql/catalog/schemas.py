"""Schemas that come from a validator or a sample: learned, kept for a time, and widened."""

import math
import threading
import time
from collections.abc import Iterable
from functools import cached_property

from mongosql.catalog.server import Description
from mongosql.errors import NotSupportedError
from mongosql.inference.columns import row_type
from mongosql.inference.exact import learn_everything
from mongosql.inference.sample import sample
from mongosql.inference.shape import Shape
from mongosql.inference.validator import declared_shape
from mongosql.options import Options
from mongosql.pushdown.selectivity import Sample
from mongosql.scan import wire
from mongosql.schema import Origin, Type

MAX_COLUMNS = 10_000


class Learned:
    """One collection's schema, and the documents that it was learned from."""

    def __init__(self, channel: wire.Channel, description: Description, options: Options) -> None:
        self.description = description
        declared = declared_shape((description.options or {}).get("validator", {}))
        self.origin = Origin.VALIDATOR if declared else Origin.SAMPLE
        self._name = channel.collection.full_name
        self._shape = declared or Shape()
        self._lock = threading.Lock()
        self._documents = sample(channel, options.sample_size, description.kind == "collection")
        self._shape.learn(self._documents, thorough=False)
        self.row = self._row()
        # An empty collection says nothing about the documents to come.
        self.expires = time.monotonic() + options.schema_ttl * bool(self._documents or declared)

    @cached_property
    def sample(self) -> Sample:
        return Sample([wire.as_values(document) for document in self._documents])

    def widen(self, documents: Iterable[bytes]) -> None:
        with self._lock:
            self._shape.learn(documents)
            self.row = self._row()

    def analyze(self, channel: wire.Channel) -> None:
        with self._lock:
            learn_everything(channel, self._shape)
            self.row = self._row()

    def keep(self) -> None:
        self.expires = math.inf

    def _row(self) -> Type:
        if len(self._shape.members) > MAX_COLUMNS:
            raise NotSupportedError(
                f"The documents of {self._name} have more than {MAX_COLUMNS:,} different fields;"
                " name the ones that you need with CREATE TEMPORARY MAPPING."
            )
        return row_type(self._shape)
