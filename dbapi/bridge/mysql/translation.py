"""Translates a query or a write from MySQL's dialect to the driver's."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from mongosql.dbapi.bridge.mysql import functions, tables, writes
from mongosql.dbapi.bridge.mysql.variables import VERSION
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.dbapi.bridge.session import BridgeSession
from mongosql.pushdown.analysis.parsed_sql import Node


class QueryTranslator:
    """Rewrites one MySQL syntax tree into the driver's `sql` and `parameters`."""

    def __init__(self, session: BridgeSession, tree: Node, values: Sequence[Any]) -> None:
        self._session = session
        self.parameters = {f"p{number}": value for number, value in enumerate(values)}
        holder = exp.Paren(this=tree.copy())
        for node in reversed(list(holder.dfs())):  # Children come before their parents.
            rule = next((rule for kind, rule in self._RULES if isinstance(node, kind)), None)
            if rule and (changed := rule(self, node)) is not None:
                node.replace(changed)
        tree = tables.resolve(session, writes.translate(holder.this.pop()))
        try:
            self.sql = tree.sql(
                "duckdb",
                copy=False,
                identify=True,
                comments=False,
                unsupported_level=ErrorLevel.RAISE,
            )
        except SqlglotError as error:
            raise MysqlError(
                ErrorCode.UNSUPPORTED, f"The bridge cannot translate this: {error}."
            ) from None

    def _value(self, value: Any) -> Node:
        if (
            value is None
            or isinstance(value, int)
            or (isinstance(value, str) and value.isprintable())
        ):
            return exp.convert(value)
        self.parameters[name := f"p{len(self.parameters)}"] = value
        return exp.Placeholder(this=name)

    def _literal(self, node: exp.Literal) -> Node | None:
        """Bind a literal with a NUL as a parameter, since the driver's SQL cannot hold a NUL."""
        plain = "\0" not in node.name or isinstance(node.parent, exp.Introducer)
        return None if plain else self._value(node.name)

    def _introducer(self, node: exp.Introducer) -> Node:
        text: Node = node.expression
        if not text.is_string:
            return text
        binary = node.name.lower() == "_binary"
        return self._value(text.name.encode(errors="surrogateescape") if binary else text.name)

    def _variable(self, node: exp.SessionParameter) -> Node:
        return self._value(self._session.variables[node.name])

    def _user_variable(self, node: exp.Parameter) -> Node:
        raise MysqlError(ErrorCode.UNSUPPORTED, "The bridge has no user variables.")

    def _function(self, node: exp.Func) -> Node | None:
        session, name = self._session, functions.name_of(node)
        known = {
            **dict.fromkeys(["DATABASE", "SCHEMA", "CURRENT_SCHEMA"], session.database),
            **dict.fromkeys(
                ["USER", "CURRENT_USER", "SESSION_USER", "SYSTEM_USER"], f"{session.user}@%"
            ),
            **dict.fromkeys(["VERSION", "CURRENT_VERSION"], VERSION),
            "CONNECTION_ID": session.slot.number,
            "LAST_INSERT_ID": session.last_identity,
        }
        return self._value(known[name]) if name in known else functions.translate(node)

    def _length(self, node: exp.Length) -> Node | None:
        text = exp.cast(node.this, "TEXT")
        return exp.Anonymous(this="strlen", expressions=[text]) if node.args.get("binary") else None

    def _like(self, node: exp.Like) -> Node | None:
        """Add ESCAPE, since the backslash is MySQL's default escape character."""
        pattern = node.expression
        text = pattern.name if pattern.is_string else None
        if isinstance(pattern, exp.Placeholder):
            text = self.parameters.get(pattern.name)
        if isinstance(node.parent, exp.Escape) or (isinstance(text, str) and "\\" not in text):
            return None
        return exp.Escape(this=node.copy(), expression=exp.Literal.string("\\"))

    def _collate(self, node: exp.Collate) -> Node:
        text, name = exp.cast(node.this, "TEXT"), node.expression.name.lower()
        if not name.endswith("_ci"):
            return text
        return exp.Collate(
            this=text, expression=exp.var("NOCASE" if "_as_" in name else "NOCASE.NOACCENT")
        )

    def _cast(self, node: exp.Cast) -> Node | None:
        type, value = node.to, node.this
        if type.this.name == "CHARACTER_SET":
            return exp.cast(value, "TEXT")
        if type.is_type("char") and type.expressions:
            return exp.Left(this=exp.cast(value, "TEXT"), expression=type.expressions[0].this)
        if type.is_type("decimal") and not type.expressions:
            return exp.cast(value, "DECIMAL(10, 0)")
        if type.is_type("binary") and isinstance(node.parent, exp.Predicate | exp.Ordered):
            return exp.paren(value)  # Every comparison is binary here.
        return None

    def _interval(self, node: exp.Interval) -> None:
        if isinstance(node.this, exp.Placeholder):
            node.set("this", exp.paren(node.this))

    def _group(self, node: exp.Group) -> Node | None:
        if node.args.get("rollup") and node.expressions:
            return exp.Group(expressions=[exp.Rollup(expressions=node.expressions)])
        return None

    def _column(self, node: exp.Column) -> None:
        node.set("db", None)  # Each table goes by an alias.

    def _join(self, node: exp.Join) -> None:
        if node.kind == "STRAIGHT_JOIN":
            node.set("kind", None)

    def _select(self, node: exp.Select) -> None:
        if node.args.get("into"):
            raise MysqlError(ErrorCode.FORBIDDEN, "SELECT INTO is not allowed through the bridge.")
        for advice in ("hint", "operation_modifiers"):
            node.set(advice, None)
        source = node.args.get("from_")
        if source and isinstance(source.this, exp.Table) and source.this.sql().upper() == "DUAL":
            source.pop()

    # The first rule whose class matches a node applies. It returns a replacement node, or None.
    _RULES: ClassVar[list[tuple[type[Any], Callable[["QueryTranslator", Any], Node | None]]]] = [
        (exp.Literal, _literal),
        (exp.Column, _column),
        (exp.Introducer, _introducer),
        (exp.SessionParameter, _variable),
        (exp.Parameter, _user_variable),
        (exp.Length, _length),
        (exp.Like, _like),
        (exp.Collate, _collate),
        (exp.Cast, _cast),
        (exp.Interval, _interval),
        (exp.Group, _group),
        (exp.Join, _join),
        (exp.Select, _select),
        (exp.Func, _function),
    ]
