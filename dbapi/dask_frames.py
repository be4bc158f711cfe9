"""A query as a lazy Dask DataFrame."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mongosql.catalog.server import ServerAddress
from mongosql.dbapi import frames
from mongosql.engine.context import StatementContext
from mongosql.engine.error_translation import translated
from mongosql.engine.execution import RunningStatement
from mongosql.engine.results.row_reader import RowReader
from mongosql.engine.sources.dask_scan import TASK_DOCUMENTS
from mongosql.engine.state import SessionState
from mongosql.extras import require
from mongosql.options import Options
from mongosql.sharing import division, partition
from mongosql.sharing.partition import Partition

if TYPE_CHECKING:
    import dask.dataframe
    import pandas


@dataclass(frozen=True, repr=False)
class _Source:
    address: ServerAddress
    options: Options


def lazy_frame(context: StatementContext, count: int | None) -> dask.dataframe.DataFrame:
    dataframe, session = require("dask.dataframe", "dask"), context.session
    examined = division.examine(context)
    if count is None:
        count = min(division.documents(context, examined) // TASK_DOCUMENTS + 1, division.MAX_CELLS)
    divided = division.divide(context, division.checked_count(count), session.options.snapshot)
    meta = _frame(session, divided.nothing(context), context.execution.part())
    options = replace(session.options, executor=None, row_factory=None, lease_table=None)
    parts = divided.partitions(context)
    # Dask would turn every column of objects into text, decimals and lists too.
    with require("dask", "dask").config.set({"dataframe.convert-string": False}):
        frame: dask.dataframe.DataFrame = dataframe.from_map(
            read_partition, parts, args=[_Source(session.address, options)], meta=meta
        )
    return frame


def read_partition(part: Partition, source: _Source) -> pandas.DataFrame:
    address = source.address
    with translated():
        session = SessionState(address.uri, None, source.options, dict(address.options))
    with contextlib.closing(session):
        return _frame(session, part, RunningStatement(source.options.timeout))


def _frame(session: SessionState, part: Partition, execution: RunningStatement) -> pandas.DataFrame:
    with contextlib.closing(partition.read(session, part, execution)) as result:
        assert result.result_schema
        return frames.to_pandas(
            RowReader(result, result.result_schema, session).table(), result.result_schema, True
        )
