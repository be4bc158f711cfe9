"""The decoder that scans use: the compiled one where it was built."""

import warnings
from collections.abc import Callable, Iterator

from mongosql import errors
from mongosql.scan import reference
from mongosql.scan.layout import Decoded, Layout

try:
    from mongosql.scan._decoder import Decoder
except ImportError:
    COMPILED = False
else:
    COMPILED = True

Decode = Callable[[bytes | memoryview], Iterator[Decoded]]


def decoder(layout: Layout) -> Decode:
    """A function from a BSON array of documents to batches, for one thread at a time."""
    if COMPILED:
        return Decoder(layout, reference.MAX_CULPRITS).decode
    return lambda array: reference.decode(layout, array)


def warn_if_slow() -> None:
    if not COMPILED:
        warnings.warn(
            "mongosql was installed without its compiled decoder, so scans are many times slower;"
            " install a C compiler and reinstall mongosql-dbapi.",
            errors.Warning,
            stacklevel=4,
        )
