"""Libraries that come with an extra, imported when they are first needed."""

import importlib
from types import ModuleType

from mongosql.errors import InterfaceError


def require(module: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InterfaceError(
            f"This needs {module}; install mongosql-dbapi with its extra [{extra}]."
        ) from error
