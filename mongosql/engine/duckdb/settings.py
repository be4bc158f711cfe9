"""What SET has given a connection: values of DuckDB's options, and variables.

They are set on each cursor that runs the user's SQL, and never on the database. Any other cursor
therefore has DuckDB's defaults.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import duckdb
import pyarrow as pa

from mongosql.lazy import cached_property
from mongosql.sql.text import fold, literal, quote

# Options that change no query's meaning. While any other is set, nothing is pushed down.
_NEUTRAL = re.compile(r"(max|s3|http|azure|enable)_.*|preserve_insertion_order")
# A call of getvariable with a plain name, or else a word that may lead to any variable.
_VARIABLE_USE = re.compile(r"getvariable\('([^']+)'\)|variable|\bquery\b", re.IGNORECASE)


class Variable(NamedTuple):
    """The value of a variable."""

    name: str
    value: pa.Table  # It has one row and one column.
    type: str  # Its SQL type, which Arrow may not have.


@dataclass(frozen=True)
class Settings:
    """The options that differ from their defaults, and the variables. Both are by folded name."""

    options: Mapping[str, str] = field(default_factory=dict)
    variables: Mapping[str, Variable] = field(default_factory=dict)
    zone: str = ""  # Without one, DuckDB has UTC.

    @cached_property
    def are_semantic(self) -> bool:
        """Whether they may change what a query means."""
        return bool(self.variables) or not all(map(_NEUTRAL.fullmatch, self.options))

    def for_casts(self) -> "Settings":
        """Without the options. The time zone is part of what a user's time means."""
        return replace(self, options={})

    def for_query(self, sql: str) -> "Settings":
        """Leaves out the variables that the query cannot read, since setting each takes time."""
        if not self.variables:
            return self
        names = set(map(fold, _VARIABLE_USE.findall(sql)))
        if "" in names:
            return self
        used = {name: self.variables[name] for name in names if name in self.variables}
        return replace(self, variables=used)

    def apply(self, cursor: duckdb.DuckDBPyConnection) -> None:
        if self.zone:
            cursor.execute(f"SET SESSION TimeZone = {literal(self.zone)}")
        for name, value, type in self.variables.values():
            cursor.register("__variable", value)
            cursor.execute(f"SET VARIABLE {quote(name)} = (SELECT #1::{type} FROM __variable)")
            cursor.unregister("__variable")
        for name, text in self.options.items():
            cursor.execute(f"SET SESSION {quote(name)} = {literal(text)}")


DEFAULTS = Settings()
