"""Results as pandas and Polars frames. Neither is imported until it is asked for."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from mongosql.engine.interface import ResultSchema
from mongosql.extras import require
from mongosql.inference.columns import distinct_names

if TYPE_CHECKING:
    import pandas
    import polars


def to_pandas(
    table: pa.Table, result_schema: ResultSchema, by_types: bool = False
) -> pandas.DataFrame:
    """Integers and booleans with NULLs get pandas' nullable types, and decimals stay exact.

    `by_types` lets the SQL types alone decide, so that the frames of several parts agree.
    """
    pd = require("pandas", "pandas")
    series = []
    for column in (table if by_types else _with_plain_sums(table, result_schema)).columns:
        nullable = by_types or column.null_count
        options: dict[str, Any] = {"integer_object_nulls": True, "maps_as_pydicts": "lossy"}
        if nullable and pa.types.is_boolean(column.type):
            options["types_mapper"] = lambda _: pd.BooleanDtype()
        elif nullable and pa.types.is_integer(column.type):
            name = str(column.type).replace("uint", "UInt").replace("int", "Int")
            options["types_mapper"] = {column.type: pd.api.types.pandas_dtype(name)}.get
        series.append(column.to_pandas(**options))
    frame: pandas.DataFrame = pd.DataFrame(dict(enumerate(series)), copy=False)
    frame.columns = pd.Index(_frame_columns(result_schema))
    return frame


def to_polars(table: pa.Table, result_schema: ResultSchema) -> polars.DataFrame:
    table = _with_plain_sums(table, result_schema).rename_columns(_frame_columns(result_schema))
    frame: polars.DataFrame = require("polars", "polars").from_arrow(table, rechunk=False)
    return frame


def _frame_columns(result_schema: ResultSchema) -> list[str]:
    names = list(result_schema.names)
    return names if len(set(names)) == len(names) else distinct_names(names)


def _with_plain_sums(table: pa.Table, result_schema: ResultSchema) -> pa.Table:
    """The sum of integers is a HUGEINT, which Arrow holds as a decimal."""
    for at, type in enumerate(result_schema.types):
        if type.id == "hugeint":
            with contextlib.suppress(pa.ArrowInvalid):
                table = table.set_column(at, result_schema.names[at], table[at].cast(pa.int64()))
    return table
