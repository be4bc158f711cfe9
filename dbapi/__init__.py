"""The interfaces that users call: PEP 249, and the integrations that are built on it."""

import importlib


def __getattr__(name: str) -> object:
    """Migration scripts that Alembic wrote with release 0.1 import the types under this name."""
    if name != "dialect_types":
        raise AttributeError(name)
    return importlib.import_module("mongosql.dbapi.sqlalchemy.column_types")
