from collections.abc import Iterator

from mongosql.scan.layout import Decoded, Layout

class Decoder:
    def __init__(self, layout: Layout, max_culprits: int) -> None: ...
    def decode(self, array: bytes | memoryview) -> Iterator[Decoded]: ...
