"""MySQL's functions, each as DuckDB SQL for arguments whose types are known."""

from mongosql.dbapi.bridge.mysql.functions import (  # noqa: F401  # Each adds to the table.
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
