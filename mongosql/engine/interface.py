"""All that the DB-API and the command line may use of the engine. They work through a `Session`."""

import importlib

from mongosql.engine.bind.expansion import expand
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.database import EmbeddedDuckDB, under_gevent
from mongosql.engine.duckdb.scope import Frame
from mongosql.engine.duckdb.spill import collect
from mongosql.engine.execute.query import materialize, result_schema_of
from mongosql.engine.results.materialized import MaterializedResult
from mongosql.engine.results.result import Fetch, Result, ResultSchema, Row, parts_of
from mongosql.engine.results.row_reader import RowReader
from mongosql.engine.runtime.error_translation import translate, translated
from mongosql.engine.runtime.interruption import Interruption, current_interruption
from mongosql.engine.runtime.running_statement import (
    CANCELLED,
    RunningStatement,
    StatementProgress,
    Watcher,
)
from mongosql.engine.session import Session
from mongosql.engine.sources import listings
from mongosql.engine.sources.dask_scan import TASK_DOCUMENTS
from mongosql.engine.statements.commands import create_data_connection

__all__ = [
    "CANCELLED",
    "TASK_DOCUMENTS",
    "EmbeddedDuckDB",
    "Fetch",
    "Frame",
    "Interruption",
    "MaterializedResult",
    "Result",
    "ResultSchema",
    "Row",
    "RowReader",
    "RunningStatement",
    "Session",
    "StatementContext",
    "StatementProgress",
    "Watcher",
    "collect",
    "create_data_connection",
    "current_interruption",
    "expand",
    "listings",
    "materialize",
    "parts_of",
    "preload",
    "result_schema_of",
    "translate",
    "translated",
    "under_gevent",
]


def preload() -> None:
    """Imports the parts of the engine that are otherwise imported at their first use."""
    importlib.import_module("mongosql.engine.execute.cache_router")
