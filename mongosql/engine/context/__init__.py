"""The state of a connection, and the context that a statement's handler receives."""

from mongosql.engine.context.statement_context import Pinned

__all__ = ["Pinned"]  # Released pickles of partitions name it here.
