"""Imported by the process that clients are forked from, to do once what each would do first."""

import gc

import pyarrow as pa
import sqlglot

import mongosql.dbapi.bridge.client  # noqa: F401
from mongosql.engine.duckdb.database import functions

functions()
sqlglot.transpile("SELECT 1", "mysql", "duckdb")
pa.array([0])  # It imports pandas, if that is there.
gc.freeze()
