"""The SQLAlchemy dialect under the module name that release 0.1 registers."""

from mongosql.dbapi.sqlalchemy.dialect import Dialect, SrvDialect

__all__ = ["Dialect", "SrvDialect"]
