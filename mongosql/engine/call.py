"""One statement as its handler gets it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from bson import Timestamp

from mongosql.catalog.catalog import Catalog
from mongosql.engine.context import Context
from mongosql.engine.execution import Execution
from mongosql.engine.statements import Statement
from mongosql.errors import ProgrammingError
from mongosql.pushdown.scopes import Name
from mongosql.scan.control import Control
from mongosql.schema import Table
from mongosql.tokens import Words


@dataclass(frozen=True)
class Pinned:
    """What all who read parts of one query agree on."""

    tables: Mapping[Name, Table]
    moment: Timestamp | None  # The snapshot of the connection's own server.


@dataclass(frozen=True)
class Call:
    context: Context
    execution: Execution
    statement: Statement
    sets: Sequence[Mapping[str, Any]]  # Of parameters: one, unless by executemany.
    opening: str  # The words that chose the handler.
    words: Words  # Those after them.
    pinned: Pinned | None = None
    # For some tables, the name of a further column that is each row's stored document.
    stored: Mapping[Name, str] = field(default_factory=dict)

    @property
    def parameters(self) -> Mapping[str, Any]:
        return self.sets[0]

    @property
    def catalog(self) -> Catalog:
        return self.context.catalog

    @property
    def control(self) -> Control:
        return self.execution.control

    def using(self, parameters: Mapping[str, Any]) -> "Call":
        return replace(self, sets=[parameters])

    def require_writing(self) -> None:
        if self.context.options.read_only:
            raise ProgrammingError("The connection is read-only, so the statement was refused.")

    def require_external_access(self, what: str) -> None:
        if not self.context.options.external_access:
            raise ProgrammingError(f"{what} needs a connection with external_access=True.")
