"""What a name means in the text of a statement, a view or a macro."""

import functools
from typing import NamedTuple

from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.schema import TableSource
from mongosql.sql.definitions import Definition, DefinitionKind, definition_key
from mongosql.sql.duckdb_parser import built_in_functions
from mongosql.sql.names import COLLECTIONS, FUNCTION, INFORMATION_SCHEMA, NESTED, PIPELINE, Name
from mongosql.sql.printer import OBJECT_ID
from mongosql.sql.text import fold

_RESERVED = (INFORMATION_SCHEMA, FUNCTION, COLLECTIONS, PIPELINE)


class NameScope(NamedTuple):
    """The place where a name is written."""

    database: str | None
    chain: tuple[Definition, ...] = ()  # The definitions that have led to it, the outermost first.
    ctes: frozenset[str] = frozenset()  # Those of its own text.

    @property
    def sees_temporary(self) -> bool:
        return not self.chain or self.chain[-1].is_temporary

    def with_ctes(self, names: frozenset[str]) -> "NameScope":
        return self._replace(ctes=self.ctes | names) if names else self


class DefinitionNames:
    """Finds views and macros for one statement. It reads each database's definitions once."""

    def __init__(self, context: StatementContext) -> None:
        self._context = context
        self._names = context.catalog.names
        self._new = context.new_definition
        self._stored = functools.cache(self._definitions)

    def _definitions(self, database: str | None) -> dict[str, Definition]:
        found = self._names.definitions(database)
        if (consulted := self._context.execution.definitions) is not None:
            consulted[database] = found
        return found

    def find(self, kind: DefinitionKind, name: Name, scope: NameScope) -> Definition | None:
        if kind == "macro" and (fold(name[-1]) in built_in_functions() or name == (OBJECT_ID,)):
            return None
        if name[0] in _RESERVED:
            return None
        if name[0] == NESTED and len(name) > 1:
            name = name[1:]
        key = definition_key(kind, name[-1])
        new = self._new if self._new and self._new.key == key else None
        if len(name) == 1 and scope.sees_temporary:
            if kind == "view" and self._is_temporary_table(name):
                return None
            temporary = self._names.temporary_definitions.get(key)
            if found := (new if new and new.is_temporary else temporary):
                return found
        if len(name) > 2 or (len(name) == 2 and fold(name[0]) in self._names.servers):
            return None
        database = name[0] if len(name) == 2 else scope.database
        if new and not new.is_temporary and new.database == database:
            return new
        if (found := self._stored(database).get(key)) or len(name) == 1 or kind == "macro":
            return found
        other = self._names.look_up(name)  # The database may be written in another case.
        if not isinstance(other, Definition):
            return None
        self._definitions(other.database)
        return other

    def table(self, name: Name, scope: NameScope) -> Name:
        """A table's name, written so that it means in the statement what it does in its scope."""
        if not scope.chain:
            return name
        is_abroad = scope.database != self._names.database
        if name[0] == COLLECTIONS:
            is_own = is_abroad and "." not in name[2]
            return self._nested((*name[:2], f"{scope.database}.{name[2]}") if is_own else name)
        if name[:2] == (FUNCTION, "profile") and is_abroad:
            raise NotSupportedError(
                f'"{scope.chain[-1].name}" calls profile(), so run USE {scope.database} first.'
            )
        if name[0] in (*_RESERVED, NESTED):
            return name
        home = self._qualified(name, scope)
        may_be_file = len(name) == 1 and "." in name[0] and home != name
        if may_be_file and not (self._names.look_up(home) or self._names.look_up(name)):
            return name
        return self._nested(home)

    def pipeline(self, table: Name, stages: str, scope: NameScope) -> Name:
        """The name that stands for a call of read_pipeline."""
        name = (PIPELINE, ".".join(self._qualified(table, scope)), stages)
        return self._nested(name) if scope.chain else name

    def _is_temporary_table(self, name: Name) -> bool:
        key = fold(name[0])
        return key in self._context.session.frames or key in self._names.temporary

    def _qualified(self, name: Name, scope: NameScope) -> Name:
        names = self._names
        home = scope.database
        is_temporary = len(name) == 1 and (
            self._is_temporary_table(name) or fold(name[0]) in names.temporary_definitions
        )
        if is_temporary and not scope.sees_temporary and scope.chain[-1] is self._new:
            raise ProgrammingError(
                f'A stored {self._new.kind} cannot read "{name[0]}", which only this connection'
                f" has; write CREATE TEMPORARY {self._new.kind.upper()}."
            )
        if home is None or (is_temporary and scope.sees_temporary):
            return name
        if len(name) > 1:  # It may be a collection with a dot in its name.
            is_own = home != names.database and names.describe(TableSource(home, ".".join(name)))
            return (home, ".".join(name)) if is_own else name
        return (home, *name) if is_temporary or home != names.database else name

    def _nested(self, name: Name) -> Name:
        """A definition is written for nested columns, which the bridge's tables do not have."""
        return (NESTED, *name) if self._context.session.policy.flattens_rows else name
