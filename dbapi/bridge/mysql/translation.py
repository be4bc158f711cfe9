"""Translates a query or a write from MySQL's dialect to the driver's."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from sqlglot import exp

from mongosql.dbapi.bridge.charsets import UTF8
from mongosql.dbapi.bridge.columns import ColumnOrigin
from mongosql.dbapi.bridge.mysql import operators, tables, writes
from mongosql.dbapi.bridge.mysql.clock import Clock, clock
from mongosql.dbapi.bridge.mysql.collations import connection_collation
from mongosql.dbapi.bridge.mysql.conversions import shown, to_int, to_text
from mongosql.dbapi.bridge.mysql.expressions import Convert
from mongosql.dbapi.bridge.mysql.queries import Queries
from mongosql.dbapi.bridge.mysql.scopes import Scope, Source
from mongosql.dbapi.bridge.mysql.values import (
    TEMPORAL,
    UNKNOWN_VALUE,
    Kind,
    Value,
    constant,
    folded,
    unsupported,
)
from mongosql.dbapi.bridge.mysql.variables import VERSION
from mongosql.dbapi.bridge.session import BridgeSession
from mongosql.dbapi.bridge.templates import PLACEHOLDER, fits_a_placeholder
from mongosql.sql.parsed_sql import Node


class Translation:
    """One MySQL statement as the driver's `sql`, in which its parameters are literals.

    The `constants` that WHERE only compares with a column are left as `placeholders` in `sql`.
    """

    def __init__(
        self,
        session: BridgeSession,
        tree: Node,
        parameters: Sequence[Any],
        constants: Sequence[Any] = (),
    ) -> None:
        self._constants = constants
        self.placeholders: set[int] = set()
        self._session = session
        self.parameters = parameters
        self.origins: list[ColumnOrigin | None] = []  # For each column of the result, if known.
        self.scales: list[int | None] = []  # The digits of each column's fraction of a second.
        self.variables: dict[str, Any] = {}  # The user variables that running it sets.
        assignments = (node.this for node in tree.find_all(exp.PropertyEQ))
        self._assigned = {
            each.name.lower() for each in assignments if isinstance(each, exp.Parameter)
        }
        self._has_one_row = not tree.find(exp.From)
        self._has_cte = bool(tree.find(exp.CTE))
        self.queries = Queries(self)
        clock.set(Clock(datetime.now(UTC), session.variables.zone))
        connection_collation.set(session.variables["collation_connection"])
        if isinstance(tree, writes.WRITES):
            self.sql = writes.translate(self, tree)
        else:
            query = self.queries(tree, None)
            self.sql = query.sql(operators.result_of)
            known = query.columns if query.is_known else []
            self.origins = [column.origin for column in known]
            self.scales = [c.value.scale if c.value.kind in TEMPORAL else None for c in known]

    def placeholder(self, column: Value, node: object, value: Value) -> Value:
        """The right side of a comparison, as a placeholder if all values translate alike."""
        is_literal = isinstance(node, exp.Literal | exp.Placeholder)
        is_constant = is_literal and fits_a_placeholder(value.literal)
        is_alike = column.is_column and not column.origin and column.kind is value.kind
        found = [at for at, each in enumerate(self._constants) if each == value.literal]
        if not (is_constant and is_alike and len(found) == 1 and isinstance(node, Node)):
            return value
        where = node.find_ancestor(exp.Where, exp.Select)
        is_same = type(self._constants[found[0]]) is type(value.literal)
        if not (is_same and isinstance(where, exp.Where) and where.parent is node.root()):
            return value
        self.placeholders.add(found[0])
        return Value(
            f"{PLACEHOLDER}{found[0]}{PLACEHOLDER}", value.kind, is_coercible=value.is_coercible
        )

    def client_text(self, text: str) -> Value:
        """A string from the client. Where it is used as bytes, they are those that were sent."""
        charset = self._session.variables.client_charset
        if charset is UTF8 or text.isascii():
            return constant(text)
        try:
            sent = constant(text.encode(charset.codec, "surrogateescape"))
        except UnicodeError:  # A user variable may hold any text.
            return constant(text)
        value = constant(text)
        return replace(value, origin=sent) if value.kind is Kind.TEXT else sent

    def open_table(self, table: exp.Table, written: bool = False) -> tuple[str, Source]:
        return tables.open_table(self._session, table, not self._has_cte, written)

    def subquery(
        self, node: Node, outer: Scope, convert: Convert | None = None
    ) -> tuple[str, list[Value]]:
        """The query's SQL in parentheses, and its columns. `convert` may change those first."""
        query = self.queries(node.this if isinstance(node, exp.Paren) else node, outer)
        query = query.converted(convert) if convert else query
        return f"({query.sql()})", [shown(column.value) for column in query.columns]

    def of_session(self, name: str) -> Value:
        """A function such as DATABASE(), or a system variable if the name starts with @@."""
        session = self._session
        if name.startswith("@@"):
            return constant(session.variables[name[2:]])
        known = {
            **dict.fromkeys(["DATABASE", "SCHEMA"], session.database),
            "VERSION": VERSION,
            "CONNECTION_ID": session.slot.number,
            "LAST_INSERT_ID": session.last_identity,
        }
        return constant(known.get(name, f"{session.login.user}@%"))

    def user_variable(self, name: str, scope: Scope, assigned: Value | None = None) -> Value:
        """Where a query has rows, a variable may stand only for an earlier item of the same row."""
        name = name.lower()
        if assigned:
            value = to_text(assigned) if assigned.kind in TEMPORAL else assigned
            scope.variables[name] = value = folded(
                to_int(value) if value.kind is Kind.BOOL else value
            )
            self.variables[name] = value.literal if self._has_one_row else UNKNOWN_VALUE
            return value
        if name in scope.variables:
            return scope.variables[name]
        known = self._session.user_variables.get(name)
        if known is UNKNOWN_VALUE or (name in self._assigned and not self._has_one_row):
            unsupported(f"@{name}, whose value depends on the order of rows; use a window function")
        return constant(known)
