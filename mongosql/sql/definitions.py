"""Views and macros: SQL that has been saved under a name."""

from dataclasses import dataclass
from typing import Literal

from mongosql.errors import ProgrammingError
from mongosql.sql.text import fold, quote

VERSION = 1

DefinitionKind = Literal["view", "macro"]


@dataclass(frozen=True)
class Definition:
    """A view or a macro. Its text is parsed only when a statement uses it."""

    kind: DefinitionKind
    name: str
    text: str  # What follows the name in its CREATE statement.
    database: str | None  # Where the names in its text are looked up.
    is_temporary: bool = False
    version: int = VERSION

    @property
    def key(self) -> str:
        return definition_key(self.kind, self.name)

    @property
    def home(self) -> str | None:
        """The database that stores it."""
        return None if self.is_temporary else self.database

    def sql(self) -> str:
        """The statement that creates it."""
        kind = f"{'TEMPORARY ' if self.is_temporary else ''}{self.kind.upper()}"
        return f"CREATE {kind} {quote(self.name)} {self.text}"


def definition_key(kind: DefinitionKind, name: str) -> str:
    """Views share their names with tables. Macros have names of their own."""
    return fold(name) if kind == "view" else f"{fold(name)}()"


class ViewFound(ProgrammingError):
    """A name means a view where a table is needed. A query catches this, and expands the view."""

    def __init__(self, name: str) -> None:
        super().__init__(
            f'"{name}" is a view, which can only be queried; CREATE OR REPLACE VIEW changes it,'
            " and DROP VIEW removes it."
        )
