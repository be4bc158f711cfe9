"""Partitions that release 0.1 has pickled name this module."""

from mongosql.engine.context.statement_context import Pinned

__all__ = ["Pinned"]
