"""A query as a lazy Dask DataFrame."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mongosql.catalog.server import Address
from mongosql.dbapi import frames
from mongosql.engine.call import Call
from mongosql.engine.cluster import TASK_DOCUMENTS
from mongosql.engine.context import Context
from mongosql.engine.execution import Execution
from mongosql.engine.rows import Rows
from mongosql.engine.translate import translated
from mongosql.extras import require
from mongosql.options import Options
from mongosql.sharing import division, partition
from mongosql.sharing.partition import Partition

if TYPE_CHECKING:
    import dask.dataframe
    import pandas


@dataclass(frozen=True, repr=False)
class _Source:
    address: Address
    options: Options


def lazy_frame(call: Call, count: int | None) -> dask.dataframe.DataFrame:
    dataframe, context = require("dask.dataframe", "dask"), call.context
    examined = division.examine(call)
    if count is None:
        count = min(division.documents(call, examined) // TASK_DOCUMENTS + 1, division.MAX_CELLS)
    divided = division.divide(call, division.checked_count(count), context.options.snapshot)
    meta = _frame(context, divided.nothing(call), call.execution.part())
    options = replace(context.options, executor=None, row_factory=None, lease_table=None)
    parts = divided.partitions(call)
    # Dask would turn every column of objects into text, decimals and lists too.
    with require("dask", "dask").config.set({"dataframe.convert-string": False}):
        frame: dask.dataframe.DataFrame = dataframe.from_map(
            read_partition, parts, args=[_Source(context.address, options)], meta=meta
        )
    return frame


def read_partition(part: Partition, source: _Source) -> pandas.DataFrame:
    address = source.address
    with translated():
        context = Context(address.uri, None, source.options, dict(address.options))
    with contextlib.closing(context):
        return _frame(context, part, Execution(source.options.timeout))


def _frame(context: Context, part: Partition, execution: Execution) -> pandas.DataFrame:
    with contextlib.closing(partition.read(context, part, execution)) as result:
        assert result.heading
        return frames.to_pandas(Rows(result, result.heading, context).table(), result.heading, True)
