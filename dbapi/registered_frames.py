"""A pandas, Polars or Arrow table as DuckDB is to read it."""

import itertools
from collections.abc import Sequence
from typing import Any

import duckdb
import pyarrow as pa

from mongosql.engine.interface import EmbeddedDuckDB, Frame
from mongosql.errors import ProgrammingError
from mongosql.sql.text import quote
from mongosql.writes.encoding.extended_json import from_python


def as_frame(data: Any, duck: EmbeddedDuckDB) -> Frame:
    """It can be read any number of times."""
    library = type(data).__module__.partition(".")[0]
    if library in ("pandas", "polars") and type(data).__name__ != "Series":
        return _with_json_columns(data, duck) if library == "pandas" else Frame(data)
    if hasattr(data, "scanner") or not hasattr(data, "__arrow_c_stream__"):
        if library != "pyarrow":
            raise ProgrammingError(
                f"A {type(data).__name__} is not a pandas, Polars or Arrow table."
            )
        return Frame(data)
    return Frame(pa.table(data))


def _with_json_columns(frame: Any, duck: EmbeddedDuckDB) -> Frame:
    """A column of dicts or lists that no SQL type holds is JSON, where DuckDB would make text."""
    odd = [
        name
        for name, column in frame.items()
        if column.dtype == object and {dict, list} & set(map(type, column))
        if not (_share_a_type(column.dropna().tolist()) and _is_readable(column, duck))
    ]
    if not odd:
        return Frame(frame)
    frame = frame.copy(deep=False)
    for name in odd:
        frame[name] = frame[name].map(from_python, na_action="ignore")
    casts = (f"{quote(str(name))}::VARCHAR::JSON AS {quote(str(name))}" for name in odd)
    return Frame(frame, f"* REPLACE ({', '.join(casts)})")


def _share_a_type(values: Sequence[Any]) -> bool:
    """Whether DuckDB gives the values one type without turning any of them into text."""
    values = [value for value in values if value is not None]
    kinds = {list if type(value) is tuple else type(value) for value in values}
    if kinds == {list}:
        return _share_a_type(list(itertools.chain.from_iterable(values)))
    if kinds != {dict}:
        return len(kinds) <= 1 or kinds == {int, float}
    if len(orders := set(map(tuple, values))) > 1:  # They become a MAP.
        return _share_a_type([item for value in values for item in value.values()])
    return all(_share_a_type([value[key] for value in values]) for key in orders.pop())


def _is_readable(column: Any, duck: EmbeddedDuckDB) -> bool:
    """DuckDB takes the type from a sample, and fails at a later dict with other keys."""
    with duck.cursor() as cursor:
        try:
            cursor.register("frame", column.to_frame("value"))
            cursor.execute("SELECT max(hash(value)) FROM frame").fetchall()
        except duckdb.Error:
            return False
    return True
