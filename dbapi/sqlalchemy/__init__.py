"""The SQLAlchemy dialect, its types for documents, and an `insert` with ON CONFLICT."""

from sqlalchemy.dialects.postgresql import insert

from mongosql.dbapi.sqlalchemy.column_types import ARRAY, MAP, STRUCT

__all__ = ["ARRAY", "MAP", "STRUCT", "insert"]
