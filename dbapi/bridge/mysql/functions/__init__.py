"""MySQL's functions, each as DuckDB SQL for arguments whose types are known."""

from mongosql.dbapi.bridge.mysql.functions import (
    aggregates,
    casts,
    choices,
    date_arithmetic,
    date_formats,
    dates,
    json_values,
    numbers,
    patterns,
    strings,
)
from mongosql.dbapi.bridge.mysql.functions.table import FUNCTIONS, UNTRANSLATED

__all__ = [
    "FUNCTIONS",
    "UNTRANSLATED",
    "aggregates",
    "casts",
    "choices",
    "date_arithmetic",
    "date_formats",
    "dates",
    "json_values",
    "numbers",
    "patterns",
    "strings",
]
