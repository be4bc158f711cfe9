"""How far away a server is, and whether messages to it are therefore compressed.

MongoDB compresses a reply only if the request was compressed. So the client always agrees on zstd
with the server, and uses it once the server is known to be far.
"""

import contextlib
import math
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from typing import Any

from pymongo.compression_support import CompressionSettings, validate_compressors

LOCAL_HOSTS = ("localhost", "127.0.0.1", "::1")
TUNNEL_SECONDS = 0.005  # A local address with so long a round trip leads somewhere else.
TIMINGS = 4

_is_off: ContextVar[bool] = ContextVar("uncompressed", default=False)


@contextlib.contextmanager
def uncompressed() -> Iterator[None]:
    """Sends this thread's commands as they are, as a test of the link's speed must."""
    token = _is_off.set(True)
    try:
        yield
    finally:
        _is_off.reset(token)


class Distance:
    """What one client has found out about the way to its servers."""

    def __init__(self, settings: CompressionSettings, is_chosen: bool) -> None:
        """`is_chosen` says that the user has given `compressors`, which then always apply."""
        self.round_trip = math.inf  # The shortest so far, in seconds.
        self.is_on_this_machine = True  # By its address.
        self._is_chosen = is_chosen
        self._is_agreed = False
        self._timings = 0
        self._context_for = settings.get_compression_context
        settings.get_compression_context = self._switched  # type: ignore[method-assign]
        if not is_chosen:
            settings.compressors = validate_compressors(None, ["zstd"])

    def note(self, hosts: Iterable[str], seconds: float) -> None:
        self.is_on_this_machine = all(h in LOCAL_HOSTS or h.endswith(".sock") for h in hosts)
        self.round_trip = min(self.round_trip, seconds)
        self._timings += 1

    @property
    def is_doubtful(self) -> bool:
        """Whether a local address seems far, which may be only because the machine is busy."""
        return self.is_on_this_machine and self.is_far and self._timings < TIMINGS

    @property
    def is_far(self) -> bool:
        return not self.is_on_this_machine or TUNNEL_SECONDS <= self.round_trip < math.inf

    @property
    def compresses(self) -> bool:
        return self._is_agreed and (self._is_chosen or self.is_far)

    def _switched(self, compressors: list[str] | None) -> Any:
        context = self._context_for(compressors)
        self._is_agreed = context is not None
        return context and _Switch(context, self)


class _Switch:
    """A compression context of PyMongo's, which does not use one that is false."""

    def __init__(self, context: Any, distance: Distance) -> None:
        self.compressor_id = context.compressor_id
        self.compress = context.compress
        self._distance = distance

    def __bool__(self) -> bool:
        return self._distance.compresses and not _is_off.get()
