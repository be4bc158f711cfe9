from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")

def as_documents(fields: list[Any], rows: int, max_bytes: int) -> list[bytes]: ...
def untracked(wrap: Callable[[bytes], T], documents: list[bytes]) -> list[T]: ...
