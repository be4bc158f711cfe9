from typing import Any

import pyarrow as pa

def as_rows(
    columns: list[pa.Array | list[Any]], rows: int, zones: list[Any]
) -> list[tuple[Any, ...]]: ...
