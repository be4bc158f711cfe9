"""`functools.cached_property` as Python 3.12 has it.

In 3.11 all instances share one lock, so a slow server would hold up every other connection, and a
fork could leave the lock held for ever.
"""

import contextlib
import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property(functools.cached_property):
        """A cached property that takes no lock."""

        def __init__(self, function):
            super().__init__(function)
            self.lock = contextlib.nullcontext()


__all__ = ["cached_property"]
