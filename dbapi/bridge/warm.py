"""Warms up the fork server, so that client processes skip the slow first-use work."""

import gc

import pyarrow as pa
import pyarrow.compute
import pyarrow.dataset
import sqlglot

import mongosql.dbapi.bridge.worker  # noqa: F401
from mongosql.engine.interface import preload
from mongosql.sql.duckdb_parser import functions

preload()
functions()
sqlglot.transpile("SELECT 1", "mysql", "duckdb")
pa.array([0])  # This imports pandas, if it is installed.
gc.freeze()
