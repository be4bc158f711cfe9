"""Warms up the fork server, so that client processes skip the slow first-use work."""

import gc

import pyarrow as pa
import pyarrow.compute
import pyarrow.dataset
import sqlglot

import mongosql.dbapi.bridge.worker
import mongosql.engine.execute.cache_router  # noqa: F401
from mongosql.sql.duckdb_parser import functions

functions()
sqlglot.transpile("SELECT 1", "mysql", "duckdb")
pa.array([0])  # This imports pandas, if it is installed.
gc.freeze()
