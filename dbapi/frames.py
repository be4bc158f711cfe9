"""Results as pandas and Polars frames. Neither is imported until it is asked for."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any, Literal

import pyarrow as pa

from mongosql.engine.interface import ResultSchema
from mongosql.extras import require
from mongosql.inference.columns import distinct_names

if TYPE_CHECKING:
    import pandas
    import polars

Decimals = Literal["exact", "float"]


def to_pandas(
    table: pa.Table,
    result_schema: ResultSchema,
    by_types: bool = False,
    decimals: Decimals = "exact",
) -> pandas.DataFrame:
    """Integers and booleans with NULLs get pandas' nullable types.

    `by_types` lets the SQL types alone decide, so that the frames of several parts agree.
    """
    pd = require("pandas", "pandas")
    columns = (table if by_types else _with_plain_sums(table, result_schema)).columns
    if decimals == "float":
        columns = [_with_floats(column) for column in columns]
    series = []
    for column in columns:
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


def _with_floats(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Converts by way of text, since Arrow's direct cast does not give the nearest double."""
    as_text = _replace_decimals(column.type, pa.large_string())
    if as_text == column.type:
        return column
    return column.cast(as_text).cast(_replace_decimals(column.type, pa.float64()))


def _replace_decimals(type: pa.DataType, new: pa.DataType) -> pa.DataType:
    """The type with `new` for each decimal in it. Map keys stay, since two could round alike."""

    def replaced(field: pa.Field) -> pa.Field:
        return field.with_type(_replace_decimals(field.type, new))

    if pa.types.is_decimal(type):
        return new
    if pa.types.is_struct(type):
        return pa.struct(map(replaced, type))
    if pa.types.is_map(type):
        return pa.map_(type.key_field, replaced(type.item_field))
    if pa.types.is_list(type):
        return pa.list_(replaced(type.value_field))
    if pa.types.is_fixed_size_list(type):
        return pa.list_(replaced(type.value_field), type.list_size)
    return type
