"""Translates a query, clause by clause. A clause that it does not know is an error."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sqlglot import exp

from mongosql.dbapi.bridge.mysql import operators
from mongosql.dbapi.bridge.mysql.collations import collated
from mongosql.dbapi.bridge.mysql.conversions import shown, to_int
from mongosql.dbapi.bridge.mysql.expressions import Convert, Expressions, sort_key
from mongosql.dbapi.bridge.mysql.parser import SOURCE_TEXT
from mongosql.dbapi.bridge.mysql.scopes import NamedValue, Scope, Source
from mongosql.dbapi.bridge.mysql.values import Kind, Value, required, unsupported
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold, quote

if TYPE_CHECKING:
    from mongosql.dbapi.bridge.mysql.translation import Translation

MAX_NAME = 255  # characters of a result's column
NO_LIMIT = 2**62  # DuckDB takes no larger LIMIT or OFFSET.

_MODIFIERS = {"with_", "order", "limit", "offset"}
_ADVICE = {"hint", "hints", "operation_modifiers"}  # They change no result.
_SELECT = {
    "expressions",
    "distinct",
    "from_",
    "joins",
    "where",
    "group",
    "having",
    "windows",
    "qualify",
}


@dataclass
class Query:
    """A translated query. Its SQL is written last, since UNION or IN may convert its columns."""

    columns: list[NamedValue]
    write: Callable[[list[NamedValue]], str]
    is_known: bool = True  # False if it has a `*` whose columns only DuckDB knows.
    is_select: bool = True

    def sql(self, finish: Callable[[Value], Value] = shown) -> str:
        return self.write([column._replace(value=finish(column.value)) for column in self.columns])

    def wrapped(self) -> "Query":
        """As a derived table, so that its columns can be converted after all its own clauses."""
        numbered = [NamedValue(f"c{at}", shown(c.value)) for at, c in enumerate(self.columns)]
        inner = self.write(numbered)
        outer = zip(self.columns, Source.of_query("__q", numbered).columns or (), strict=True)
        columns = [NamedValue(column.name, each.value) for column, each in outer]
        return Query(columns, lambda items: f"SELECT {_listed(items)} FROM ({inner}) AS __q")

    def converted(self, convert: Convert) -> "Query":
        if not self.is_known:
            return self
        query = self if self.is_select else self.wrapped()
        values = convert([shown(column.value) for column in query.columns])
        return Query(
            [c._replace(value=v) for c, v in zip(query.columns, values, strict=True)], query.write
        )


def _listed(columns: Sequence[NamedValue]) -> str:
    return ", ".join(
        f"{c.value.sql} AS {quote(c.name)}" if c.name else c.value.sql for c in columns
    )


def _as_key(value: Value) -> Value:
    return value if value.is_constant else collated(value)[0]


def check_clauses(node: Node, known: set[str]) -> None:
    for name in {name for name, value in node.args.items() if value} - known - _ADVICE:
        if name == "into":
            raise MysqlError(ErrorCode.FORBIDDEN, "SELECT INTO is not allowed through the bridge.")
        unsupported("FOR UPDATE or FOR SHARE" if name == "locks" else f"the clause {name.upper()}")


class Queries:
    """Translates the queries of one statement."""

    def __init__(self, statement: "Translation") -> None:
        self._statement = statement

    def __call__(
        self, node: Node, outer: Scope | None, anchored: Callable[[Query], object] = bool
    ) -> Query:
        """`anchored` gets the first branch of a UNION, which gives a recursive query its types."""
        scope = Scope(outer)
        opening = self.with_clause(node, scope)
        if isinstance(node, exp.Select):
            body = self._select(node, scope)
            return Query(body.columns, lambda columns: opening + body.write(columns), body.is_known)
        if isinstance(node, exp.SetOperation):
            body = self._set_operation(node, scope, anchored)
        elif isinstance(node, exp.Subquery):
            check_clauses(node, {"this", "alias", "joins", *_MODIFIERS})
            inner = self(node.this, scope)
            if not any(map(node.args.get, _MODIFIERS)):
                return inner
            body = Query(inner.columns, lambda columns: f"({inner.write(columns)})", inner.is_known)
        else:
            unsupported(f"{node.key.upper()} as a query")
        scope.star = [
            NamedValue(c.name, Value(quote(c.name), c.value.kind, c.value.scale, c.value.scale))
            for c in body.columns
        ]
        ending = self._ending(node, scope, scope.star)
        return Query(
            body.columns,
            lambda columns: opening + body.write(columns) + ending,
            body.is_known,
            False,
        )

    def with_clause(self, node: Node, scope: Scope) -> str:
        if not (clause := node.args.get("with_")):
            return ""
        parts = []
        for cte in clause.expressions:

            def define(query: Query, cte: exp.CTE = cte) -> None:
                scope.ctes[fold(cte.alias)] = _renamed(query, cte)

            query = self(cte.this, scope, define if clause.args.get("recursive") else bool)
            define(query)
            parts.append(f"{_alias(cte)} AS ({query.sql()})")
        return f"WITH {'RECURSIVE ' * bool(clause.args.get('recursive'))}{', '.join(parts)} "

    def _set_operation(
        self, node: exp.SetOperation, scope: Scope, anchored: Callable[[Query], object]
    ) -> Query:
        """Both MySQL and DuckDB apply INTERSECT first, so the operators stay as they stand."""
        check_clauses(node, {"this", "expression", "distinct", *_MODIFIERS})
        nodes, words, left = list[Node](), list[str](), node
        while isinstance(left, exp.SetOperation):
            nodes.insert(0, left.expression)
            words.insert(0, f" {left.key.upper()}{'' if left.args.get('distinct') else ' ALL'} ")
            left = left.this
        branches = [self(left, scope)]
        anchored(branches[0])
        branches += [self(each, scope) for each in nodes]
        is_known = all(branch.is_known for branch in branches)
        if is_known and len({len(branch.columns) for branch in branches}) == 1:
            branches = [each.converted(list) for each in branches]
            by_column = zip(*([c.value for c in each.columns] for each in branches), strict=True)
            by_branch = zip(*map(operators.unify, by_column), strict=True)
            branches = [
                each.converted(lambda _, row=row: list(row))
                for each, row in zip(branches, by_branch, strict=True)
            ]
        first = branches[0]
        rest = "".join(
            f"{word}({each.sql()})" for word, each in zip(words, branches[1:], strict=True)
        )
        columns = [NamedValue(column.name, column.value) for column in first.columns]

        def write(named: list[NamedValue]) -> str:
            own = [
                column._replace(name=new.name) for column, new in zip(columns, named, strict=True)
            ]
            return f"({first.write(own)}){rest}"

        return Query(columns, write, is_known)

    def _select(self, node: exp.Select, scope: Scope) -> Query:
        check_clauses(node, _SELECT | _MODIFIERS)
        value_of, args = Expressions(self._statement, scope), node.args
        source = self._from_clause(node, scope)
        tests = [value_of.condition(args["where"].this)] if args.get("where") else []
        scope.has_group_by, scope.outside_aggregates = bool(args.get("group")), []
        columns = [column for item in node.expressions for column in self._items(item, scope)]
        if scope.has_group_by or args.get("distinct"):
            columns = [column._replace(value=_as_key(column.value)) for column in columns]
        scope.aliases = {column.name.lower(): column.value for column in reversed(columns)}
        keys = [
            operators.result_of(_as_key(self._key(key, scope, columns, False)))
            for key in (args["group"].expressions if scope.has_group_by else ())
        ]
        scope.grouped, scope.prefers_aliases = {key.sql for key in keys}, True
        later = {
            name: value_of.condition(args[name].this)
            for name in ("having", "qualify")
            if args.get(name)
        }
        scope.prefers_aliases = False
        ending = self._ending(node, scope, columns)
        if "having" in later and not (scope.has_group_by or scope.has_aggregates):
            tests.append(later.pop("having"))
        windows = [
            f"{quote(each.name)} AS {value_of.window(each)}" for each in args.get("windows") or ()
        ]
        clauses = [
            source,
            f" WHERE {' AND '.join(test.sql for test in tests)}" if tests else "",
            _group_by(args["group"], keys, scope) if scope.has_group_by else "",
            f" HAVING {later['having'].sql}" if "having" in later else "",
            f" WINDOW {', '.join(windows)}" if windows else "",
            f" QUALIFY {later['qualify'].sql}" if "qualify" in later else "",
            ending,
        ]
        distinct = args.get("distinct")
        opening, rest = f"SELECT {'DISTINCT ' * bool(distinct)}", "".join(clauses)
        if distinct and (on := distinct.args.get("on")):
            opening += f"ON ({', '.join(value_of(key).sql for key in on.expressions)}) "
        return Query(
            columns,
            lambda items: opening + _listed(items) + rest,
            all(column.name for column in columns),
        )

    def _items(self, item: Node, scope: Scope) -> Iterator[NamedValue]:
        """A select item's columns. A `*` that only DuckDB can expand has no name."""
        value_of = Expressions(self._statement, scope)
        if isinstance(item, exp.Star | exp.Column) and item.is_star:
            sources = [scope.source(item.table)] if isinstance(item, exp.Column) else scope.sources
            is_plain = not any((item.find(exp.Star) or item).args.values())
            if not (is_plain and sources and all(each and each.columns for each in sources)):
                yield NamedValue("", value_of(item))
                return
            named = sources[0] if isinstance(item, exp.Column) else None
            columns = (named.columns or []) if named else scope.star
            scope.outside_aggregates += [column.value for column in columns]
            yield from columns
            return
        inner = item.unalias()
        found = scope.find(inner.table, inner.name) if isinstance(inner, exp.Column) else None
        is_named = isinstance(item, exp.Alias | exp.Column) or item.is_string
        name = item.alias_or_name if is_named else item.meta.get(SOURCE_TEXT, "?")
        name = name[:MAX_NAME].encode(errors="replace").decode().replace("\0", "") or "''"
        yield NamedValue(name, value_of(inner), found.origin if found else None)

    def _key(
        self, node: Node, scope: Scope, columns: list[NamedValue], prefers_alias: bool
    ) -> Value:
        """A key of GROUP BY or ORDER BY, which may be the position or the name of a select item."""
        if isinstance(node, exp.Literal) and node.is_int and all(column.name for column in columns):
            if not 1 <= int(node.name) <= len(columns):
                raise MysqlError(ErrorCode.UNKNOWN_COLUMN, f"Unknown column '{node.name}'.")
            return columns[int(node.name) - 1].value
        if isinstance(node, exp.Literal) and node.is_int:
            return Value(node.name, Kind.OTHER)
        if prefers_alias and isinstance(node, exp.Column) and not node.table:
            for column in columns:
                if column.name.lower() == node.name.lower():
                    return column.value
        return Expressions(self._statement, scope)(node)

    def _ending(self, node: Node, scope: Scope, columns: list[NamedValue]) -> str:
        """ORDER BY, LIMIT and OFFSET."""
        keys, args = [], node.args
        is_known = all(column.name for column in columns)
        positions = {c.value.sql: str(at) for at, c in enumerate(columns, 1) if is_known}
        if order := args.get("order"):
            for key in order.expressions:
                value = _as_key(self._key(key.this, scope, columns, True))
                if not value.is_constant:
                    keys.append(sort_key(positions.get(value.sql, shown(value).sql), key))
        sql = f" ORDER BY {', '.join(keys)}" if keys else ""
        for name in ("limit", "offset"):
            if clause := args.get(name):
                given = clause.args.get("count", clause.expression)  # FETCH has a count.
                options = clause.args.get("limit_options")
                if not given or (
                    options and (options.args["percent"] or options.args["with_ties"])
                ):
                    unsupported(f"this {clause.key.upper()}")
                value = Expressions(self._statement, Scope())(given)
                count: Any = required(
                    value if value.kind is Kind.DECIMAL else to_int(value), f"a {name.upper()}"
                )
                if count is not None and (count < NO_LIMIT or name == "offset"):
                    sql += f" {name.upper()} {int(min(count, NO_LIMIT - 1))}"
        return sql

    def _from_clause(self, node: Node, scope: Scope) -> str:
        first = node.args["from_"].this if node.args.get("from_") else None
        if first is None or (isinstance(first, exp.Table) and first.sql().upper() == "DUAL"):
            return ""
        sql, scope.star = self._joined(first, node.args.get("joins") or [], scope)
        return f" FROM {sql}"

    def _joined(
        self, first: Node, joins: list[exp.Join], scope: Scope
    ) -> tuple[str, list[NamedValue]]:
        """The SQL of some joined tables, and the columns of their `*`."""
        before = scope.star
        sql, star = self._table(first, scope)
        for join in joins:
            check_clauses(join, {"this", "on", "using", "side", "kind", "method"})
            scope.star = [*before, *star]
            other, own = self._table(join.this, scope)
            names = [each.name for each in join.args.get("using") or ()]
            if join.method == "NATURAL":
                names = [c.name for c in star if any(c.name.lower() == o.name.lower() for o in own)]
            side = f"{join.side} " if join.side else ""
            if names:
                sql += f" {side}JOIN {other} USING ({', '.join(map(quote, names))})"
                star = _merged(names, *((own, star) if join.side == "RIGHT" else (star, own)))
            elif on := join.args.get("on"):
                star += own
                scope.star = [*before, *star]
                kind = f"{join.kind} " if join.kind in ("SEMI", "ANTI") else ""
                test = Expressions(self._statement, scope).condition(on)
                sql += f" {side}{kind}JOIN {other} ON {test.sql}"
            else:
                sql, star = f"{sql} CROSS JOIN {other}", star + own
        scope.star = before
        return sql, star

    def _table(self, node: Node, scope: Scope) -> tuple[str, list[NamedValue]]:
        if joins := node.args.get("joins"):  # They are inside parentheses, or nested.
            (alone := node.copy()).set("joins", None)
            sql, star = self._joined(alone, joins, scope)
            return f"({sql})", star
        if isinstance(node, exp.Subquery) and not node.alias:
            inner = node.this
            is_join = isinstance(inner, exp.Subquery) and inner.args.get("joins")
            if is_join or isinstance(inner, exp.Table) or inner.alias:
                return self._table(inner, scope)
        if isinstance(node, exp.Table):
            check_clauses(node, {"this", "db", "catalog", "alias"})
            ctes = next((s.ctes for s in scope.outwards() if fold(node.name) in s.ctes), None)
            if ctes is None or node.db or not isinstance(node.this, exp.Identifier):
                sql, source = self._statement.open_table(node)
            else:
                sql = quote(node.name)
                source = Source.of_query(node.alias_or_name, ctes[fold(node.name)])
            sql = f"{sql} AS {quote(source.alias)}"
        elif isinstance(node, exp.Subquery) or (
            isinstance(node, exp.Lateral) and isinstance(node.this, exp.Query)
        ):
            is_lateral = isinstance(node, exp.Lateral)
            holder = node if node.alias else node.this
            query = self(node.this, scope if is_lateral else Scope(scope.outer, scope.ctes))
            source = Source.of_query(
                holder.alias or f"__t{len(scope.sources)}", _renamed(query, holder)
            )
            alias = _alias(holder) if holder.alias else quote(source.alias)
            sql = f"{'LATERAL ' * is_lateral}({query.sql()}) AS {alias}"
        elif isinstance(node, exp.Unnest | exp.Values):
            source = Source(node.alias, None)
            sql = Expressions(self._statement, scope).table_of_duckdb(node)
        else:
            raise MysqlError(
                ErrorCode.FORBIDDEN, "Only tables and queries can be read through the bridge."
            )
        scope.sources.append(source)
        return sql, list(source.columns or ())


def _alias(node: Node) -> str:
    names = ", ".join(map(quote, node.alias_column_names))
    return quote(node.alias) + (f" ({names})" if names else "")


def _renamed(query: Query, holder: Node) -> list[NamedValue] | None:
    names = holder.alias_column_names
    renamed = [
        column._replace(name=name) for column, name in zip(query.columns, names, strict=False)
    ]
    return renamed + query.columns[len(names) :] if query.is_known else None


def _merged(
    names: list[str], first: list[NamedValue], second: list[NamedValue]
) -> list[NamedValue]:
    """The columns of a join with USING: the common ones, and then the rest of each side."""
    common = {name.lower() for name in names}
    return [
        *(c for c in first if c.name.lower() in common),
        *(c for c in first + second if c.name.lower() not in common),
    ]


def _group_by(clause: exp.Group, keys: list[Value], scope: Scope) -> str:
    check_clauses(clause, {"expressions", "rollup", "all"})
    if clause.args.get("all"):
        return " GROUP BY ALL"
    # DuckDB would take an integer for a position.
    listed = [f"coalesce({key.sql})" if key.is_constant else key.sql for key in keys]
    if rollup := clause.args.get("rollup"):
        if any(each.expressions for each in rollup):
            unsupported("ROLLUP(...); write WITH ROLLUP")
        return f" GROUP BY ROLLUP ({', '.join(listed)})"
    # With a table's whole key among them, MySQL lets the query use that table's other columns.
    used = {value.sql for value in scope.outside_aggregates}
    for source in scope.sources:
        own = {
            name: operators.result_of(column.value).sql for name, column in source.by_name.items()
        }
        if source.key and all(own[name.lower()] in scope.grouped for name in source.key):
            listed += [
                own[name] for name, column in source.by_name.items() if column.value.sql in used
            ]
    return f" GROUP BY {', '.join(dict.fromkeys(listed))}"
