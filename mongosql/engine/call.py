"""One statement as its handler gets it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from mongosql.engine.context import Context
from mongosql.engine.execution import Execution
from mongosql.engine.statements import Statement
from mongosql.tokens import Words


@dataclass(frozen=True)
class Call:
    context: Context
    execution: Execution
    statement: Statement
    parameters: Mapping[str, Any]
    opening: str  # The words that chose the handler.
    words: Words  # Those after them.
