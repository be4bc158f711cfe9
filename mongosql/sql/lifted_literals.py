"""Parameters that stand for the literals of a statement, so that its plan can serve other values.

DuckDB types a literal and a parameter differently, so it never sees these parameters. Each is put
back as its literal before DuckDB binds or runs any text.
"""

import re
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from mongosql.sql.text import literal

PREFIX = "__literal_"  # of the parameter's name, which ends in a number

_PARAMETER = re.compile(rf"\$({PREFIX}\d+)")

Scalar = int | Decimal | str
Lifted = Scalar | list[Scalar]  # A list stands for all the items of an IN.


def is_lifted(name: str | None) -> bool:
    return name is not None and name.startswith(PREFIX)


def as_sql(value: Lifted) -> str:
    if isinstance(value, list):
        return ", ".join(map(as_sql, value))
    if isinstance(value, Decimal):
        return f"{value:f}"
    return literal(value) if isinstance(value, str) else str(value)


def with_literals(sql: str, parameters: Mapping[str, Any]) -> str:
    """Returns the SQL with the literals in place of their parameters."""
    if not is_lifted(next(iter(parameters), None)):
        return sql
    return _PARAMETER.sub(lambda found: as_sql(parameters[found[1]]), sql)


def shortened(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters with only a few items of each lifted list, which bind as all would."""
    return {
        name: value[:10] if is_lifted(name) and isinstance(value, list) else value
        for name, value in parameters.items()
    }
