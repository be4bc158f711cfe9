"""The dialect's own column types, under the module name that release 0.1 has for them."""

from mongosql.dbapi.sqlalchemy.column_types import MAP, STRUCT

__all__ = ["MAP", "STRUCT"]
