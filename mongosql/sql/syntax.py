"""What the planner knows of DuckDB's parser, which it may not import."""

from dataclasses import dataclass
from typing import Any, Protocol

Syntax = dict[str, Any]  # An expression in DuckDB's own syntax tree, as its JSON has it.


class ExpressionParser(Protocol):
    """DuckDB's parser. Each method returns None for input that DuckDB rejects."""

    def parse(self, sql: str) -> Syntax | None: ...

    def write(self, expression: Syntax) -> str | None:
        """The expression as SQL, which is also the name that it gives a column."""


@dataclass(frozen=True)
class FunctionKinds:
    """The names of DuckDB's functions and macros that are not pure scalar functions."""

    aggregate: frozenset[str]
    volatile: frozenset[str]
    unnesting: frozenset[str]
    momentary: frozenset[str]  # Such as now(): the same within a query, but not between two.
