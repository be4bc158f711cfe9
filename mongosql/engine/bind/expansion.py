"""Replaces the views, macros and calls of read_pipeline in a statement by what they stand for.

The planner then sees an ordinary query. Each mention of a view becomes a CTE of its own at the
start of the statement, where nothing of the user's is in scope. A macro's body stands in its call's
place. Either way the statement reads with the rights of whoever runs it.
"""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

from mongosql.engine.bind import read_pipeline
from mongosql.engine.context.statement_context import StatementContext
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.schema import TableSource
from mongosql.sql.definition_syntax import bodies
from mongosql.sql.definitions import Definition, DefinitionKind, definition_key
from mongosql.sql.duckdb_parser import DuckDBParser
from mongosql.sql.macro_calls import Argument, bind_arguments, substituted
from mongosql.sql.names import COLLECTIONS, FUNCTION, INFORMATION_SCHEMA, NESTED, PIPELINE, Name
from mongosql.sql.outline import Call, Item, Mention, Outline
from mongosql.sql.statements import MAX_CACHED, MAX_LENGTH, Statement
from mongosql.sql.table_functions import READ_PIPELINE
from mongosql.sql.text import fold, quote
from mongosql.sql.text_edits import TextEdits, with_ctes

MAX_EXPANSIONS = 1000
MAX_DEPTH = 50

_outline = functools.lru_cache(maxsize=200)(Outline)


def expand(context: StatementContext, statement: Statement) -> Statement:
    """Returns the statement itself if it has nothing to replace."""
    outline = (_outline if len(statement.sql) <= MAX_CACHED else Outline)(statement.sql)
    expander = _Expander(context)
    sql = expander.text(TextEdits(outline), _Scope(context.catalog.names.database))
    if sql == outline.sql[slice(*outline.span(0, len(outline.tokens)))]:
        return statement
    context.execution.uses_definitions = True
    return Statement.of(with_ctes(sql, expander.ctes))


@dataclass(frozen=True)
class _Scope:
    """What the names in a text mean."""

    database: str | None
    chain: tuple[Definition, ...] = ()  # The definitions that have led to it, the outermost first.
    ctes: frozenset[str] = field(default_factory=frozenset)  # Of the texts that it is put into.

    @property
    def sees_temporary(self) -> bool:
        return not self.chain or self.chain[-1].is_temporary


class _Expander:
    """Expands one statement."""

    def __init__(self, context: StatementContext) -> None:
        self._context = context
        self._names = context.catalog.names
        self._new = context.new_definition
        self._stored = functools.cache(self._names.definitions)
        self._count = 0
        self.ctes: list[str] = []

    def text(self, edits: TextEdits, scope: _Scope) -> str:
        """Parts are replaced in the order in which they end, so the inner ones come first."""
        outline = edits.outline
        parts: list[Mention | Call | Item] = [*outline.tables, *outline.calls, *outline.items]
        for part in sorted(parts, key=lambda each: each.stop):
            if isinstance(part, Call):
                self._call(edits, part, scope)
            elif isinstance(part, Mention):
                self._mention(edits, part, scope)
            else:
                _keep_name(edits, *part)
        if len(sql := edits.text(0, len(outline.tokens))) > MAX_LENGTH:
            raise ProgrammingError(f"The macros expand to more than {MAX_LENGTH:,} characters.")
        return sql

    def _find(self, kind: DefinitionKind, name: Name, scope: _Scope) -> Definition | None:
        key, new = definition_key(kind, name[-1]), self._new
        new = new if new and new.key == key else None
        if len(name) == 1 and scope.sees_temporary:
            temporary = self._names.temporary_definitions.get(key)
            if kind == "view" and self._is_temporary_table(name):
                return None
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
        return other if isinstance(other, Definition) else None

    def _is_temporary_table(self, name: Name) -> bool:
        key = fold(name[0])
        return key in self._context.session.frames or key in self._names.temporary

    def _enter(self, definition: Definition, scope: _Scope, ctes: frozenset[str]) -> _Scope:
        chain = (*scope.chain, definition)
        if definition in scope.chain:
            path = " -> ".join(each.name for each in chain[chain.index(definition) :])
            raise ProgrammingError(
                f'The {definition.kind} "{definition.name}" uses itself: {path}.'
            )
        self._count += 1
        if self._count > MAX_EXPANSIONS or len(chain) > MAX_DEPTH:
            raise ProgrammingError(
                f"A statement can use views and macros {MAX_EXPANSIONS:,} times, and nest them"
                f" {MAX_DEPTH} deep."
            )
        return _Scope(definition.database or self._names.database, chain, ctes)

    def _hoisted(self, query: str, columns: Sequence[str] = ()) -> str:
        name = f"__view_{len(self.ctes) + 1}"
        listed = f"({', '.join(map(quote, columns))})" if columns else ""
        self.ctes.append(f"{name}{listed} AS ({query})")
        return name

    def _mention(self, edits: TextEdits, mention: Mention, scope: _Scope) -> None:
        name, is_nested = mention.name, mention.name[0] == NESTED
        if mention.bracket is not None:
            if sql := self._table_function(edits, mention, mention.bracket, scope):
                edits.replace_table(mention, sql)
        elif name[0] in (INFORMATION_SCHEMA, FUNCTION, COLLECTIONS, PIPELINE):
            if scope.chain and (home := self._driver_name(name, scope)) != name:
                edits.replace_table(mention, _sql(home))
        elif view := self._find("view", name[is_nested:], scope):
            [body], inner = bodies(view), self._enter(view, scope, frozenset())
            query = self.text(TextEdits(body.outline), inner)
            edits.replace_table(mention, self._hoisted(query, body.columns))
        elif scope.chain and not edits.outline.words[mention.first].startswith("'"):  # A file.
            home = self._nested(self._qualified(name, scope))
            if len(home) == 1 and fold(home[0]) in scope.ctes:
                edits.replace_table(mention, self._hoisted(f"FROM {_sql(home)}"))
            elif home != name:
                edits.replace_table(mention, _sql(home))

    def _qualified(self, name: Name, scope: _Scope) -> Name:
        """A name from a definition's text, written so that it means the same in the statement."""
        names, home = self._names, scope.database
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

    def _driver_name(self, name: Name, scope: _Scope) -> Name:
        if name[0] == COLLECTIONS:
            is_own = "." not in name[2] and scope.database != self._names.database
            return self._nested((*name[:2], f"{scope.database}.{name[2]}") if is_own else name)
        if name[:2] == (FUNCTION, "profile") and scope.database != self._names.database:
            raise NotSupportedError(
                f'"{scope.chain[-1].name}" calls profile(), so run USE {scope.database} first.'
            )
        return name

    def _table_function(
        self, edits: TextEdits, mention: Mention, bracket: int, scope: _Scope
    ) -> str | None:
        if tuple(map(fold, mention.name)) == (READ_PIPELINE,):
            table, stages = read_pipeline.evaluate(self._context, _arguments(edits, bracket))
            name = (PIPELINE, ".".join(self._qualified(table, scope)), stages)
            return _sql(self._nested(name) if scope.chain else name)
        macro = self._find("macro", mention.name, scope)
        return self._macro(edits, macro, _arguments(edits, bracket), scope, True) if macro else None

    def _call(self, edits: TextEdits, call: Call, scope: _Scope) -> None:
        outline, first, receiver = edits.outline, call.at, []
        macro = None
        if outline.words[call.at - 1] == ".":
            first = outline.operand_start(call.at - 2)
            if first == call.at - 2 and outline.is_name(first):  # It may be a database.
                macro = self._find("macro", (outline.name_at(first), call.name), scope)
            receiver = [] if macro else [Argument(None, edits.text(first, call.at - 1))]
        if macro := macro or self._find("macro", (call.name,), scope):
            arguments = [*receiver, *_arguments(edits, call.at + 1)]
            sql = self._macro(edits, macro, arguments, scope, False)
            edits.replace(
                first, call.stop, sql[1:-1] if outline.words[call.stop] == "OVER" else sql
            )

    def _macro(
        self,
        edits: TextEdits,
        macro: Definition,
        arguments: Sequence[Argument],
        scope: _Scope,
        in_from: bool,
    ) -> str:
        """The body of a macro for one call, in brackets."""
        body, values = bind_arguments(macro, arguments, in_from)
        inner = self._enter(macro, scope, scope.ctes | edits.outline.cte_names)
        return f"({self.text(substituted(macro, body, values, self._count), inner)})"


def _arguments(edits: TextEdits, bracket: int) -> list[Argument]:
    outline = edits.outline
    return [
        Argument(fold(outline.name_at(first)), edits.text(first + 2, stop))
        if outline.words[first + 1] in (":=", "=>")
        else Argument(None, edits.text(first, stop))
        for first, stop in outline.arguments(bracket)
    ]


def _keep_name(edits: TextEdits, first: int, stop: int) -> None:
    """DuckDB names a column after its expression, so an item that has changed gets an alias."""
    outline, parser = edits.outline, DuckDBParser()
    if not edits.has_expansion(first, stop) or "COLUMNS" in outline.words[first:stop]:
        return
    syntax = parser.parse(outline.sql[slice(*outline.span(first, stop))])
    if syntax and syntax["type"] != "STAR" and (name := parser.write(syntax)):
        edits.replace(first, stop, f"{edits.text(first, stop)} AS {quote(name)}")


def _sql(name: Name) -> str:
    return ".".join(map(quote, name))
