"""A query as a lazy Dask DataFrame."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from mongosql.catalog.deployment import ServerAddress
from mongosql.catalog.policy import UNRESTRICTED
from mongosql.dbapi import frames
from mongosql.engine.interface import TASK_DOCUMENTS, RunningStatement, Session, StatementContext
from mongosql.extras import require
from mongosql.options import Options
from mongosql.sharing import partition, partitioned_query
from mongosql.sharing.partition import Partition

if TYPE_CHECKING:
    import dask.dataframe
    import pandas


@dataclass(frozen=True, repr=False)
class _WorkerSettings:
    """The server's address and the options with which a Dask worker connects."""

    address: ServerAddress
    options: Options


def lazy_frame(
    session: Session, context: StatementContext, count: int | None
) -> dask.dataframe.DataFrame:
    """Returns a Dask frame with `count` partitions, or by default one sized to the collection."""
    session.require_unlimited_rows("dask_frame")
    dataframe = require("dask.dataframe", "dask")
    examined = partitioned_query.examine(context)
    if count is None:
        count = min(
            partitioned_query.documents(context, examined) // TASK_DOCUMENTS + 1,
            partitioned_query.MAX_CELLS,
        )
    divided = partitioned_query.divide(context, count, session.options.snapshot)
    meta = _frame(session, divided.empty_partition(context), context.execution.part())
    options = replace(session.options, executor=None, row_factory=None, lease_table=None)
    parts = divided.partitions(context)
    # Dask would turn every column of objects into text, decimals and lists too.
    with require("dask", "dask").config.set({"dataframe.convert-string": False}):
        frame: dask.dataframe.DataFrame = dataframe.from_map(
            read_partition, parts, args=[_WorkerSettings(session.address, options)], meta=meta
        )
    return frame


def read_partition(part: Partition, settings: _WorkerSettings) -> pandas.DataFrame:
    """Runs on a Dask worker: connects, and reads one partition into a pandas frame."""
    address = settings.address
    session = Session(address.uri, None, settings.options, dict(address.options), UNRESTRICTED, {})
    with contextlib.closing(session):
        return _frame(session, part, RunningStatement(settings.options.timeout))


def _frame(session: Session, part: Partition, execution: RunningStatement) -> pandas.DataFrame:
    with contextlib.closing(partition.read(session, part, execution)) as result:
        rows = session.rows(result)
        assert rows
        return frames.to_pandas(rows.table(), rows.result_schema, by_types=True)
