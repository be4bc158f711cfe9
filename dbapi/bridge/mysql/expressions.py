"""Translates one expression of a MySQL statement into a typed `Value`."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING, Any, TypeGuard

from sqlglot import exp
from sqlglot.errors import ErrorLevel, SqlglotError

from mongosql.dbapi.bridge.mysql import operators
from mongosql.dbapi.bridge.mysql.call_syntax import MARK, OF_SESSION
from mongosql.dbapi.bridge.mysql.collations import collate, collated
from mongosql.dbapi.bridge.mysql.conversions import shown, to_binary, to_bool
from mongosql.dbapi.bridge.mysql.functions import casts, choices, patterns, table
from mongosql.dbapi.bridge.mysql.functions.aggregates import AGGREGATES, AggregateCall
from mongosql.dbapi.bridge.mysql.functions.date_arithmetic import Interval, interval, shifted
from mongosql.dbapi.bridge.mysql.parameter_types import for_call
from mongosql.dbapi.bridge.mysql.precedence import Operation, regrouped
from mongosql.dbapi.bridge.mysql.scopes import Scope
from mongosql.dbapi.bridge.mysql.values import Kind, Value, build, constant, folded, unsupported
from mongosql.dbapi.bridge.mysql_errors import ErrorCode, MysqlError
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import quote

if TYPE_CHECKING:
    from mongosql.dbapi.bridge.mysql.translation import Translation

Convert = Callable[[list[Value]], list[Value]]

_COMPARISONS = {"=", "<>", "<", "<=", ">", ">=", "IS NOT DISTINCT FROM"}
_BITS = {"&": "@0 & @1", "|": "@0 | @1", "^": "xor(@0, @1)"}
_BITS["<<"] = f"(@0::UHUGEINT << (@1 % 64)::UHUGEINT) % {2**64}::UHUGEINT * (@1 < 64)::UHUGEINT"
_BITS[">>"] = "!@0 >> least(@1, 64)"
_COMPARING = {"INSTR", "LOCATE", "POSITION", "STRCMP", "FIELD", "FIND_IN_SET", "GREATEST", "LEAST"}
_ADDING = {"DATE_ADD": "", "ADDDATE": "", "DATE_SUB": "-", "SUBDATE": "-"}
# Such a node is part of another's syntax, and has no value of its own.
_SYNTAX = (
    exp.TableAlias,
    exp.Identifier,
    exp.Var,
    exp.DataType,
    exp.Star,
    exp.JSONPath,
    exp.Lambda,
)
_AROUND_A_CALL = (exp.Filter, exp.WithinGroup)
_CLAUSES = (exp.Order, exp.Ordered, exp.Distinct, exp.Where, exp.WindowSpec, exp.PropertyEQ)


def generated(node: Node) -> str:
    try:
        return node.sql(
            "duckdb", copy=False, identify=True, comments=False, unsupported_level=ErrorLevel.RAISE
        )
    except SqlglotError as error:
        unsupported(f"this: {error}")


def called(node: object) -> str:
    """The name of the function of MySQL's that the node calls, or else an empty string."""
    name = node.name if isinstance(node, exp.Anonymous) else ""
    return name.removeprefix(MARK) if name.startswith(MARK) else ""


def sort_key(sql: str, key: Node) -> str:
    """sqlglot has noted in the key that MySQL sorts NULL before every value."""
    nulls = "FIRST" if key.args.get("nulls_first") else "LAST"
    return f"{sql} {'DESC ' * bool(key.args.get('desc'))}NULLS {nulls}"


class Expressions:
    """Translates the expressions of one scope."""

    def __init__(self, statement: "Translation", scope: Scope) -> None:
        self._statement = statement
        self._scope = scope

    def __call__(self, node: Node | Operation) -> Value:
        if isinstance(node := regrouped(node), Operation):
            return self._operation(node)
        value = self._translated(node)
        return build(Kind.BOOL, "NOT @0", value) if node.args.get("negate") else value

    def condition(self, node: Node) -> Value:
        return to_bool(self(node))

    def _translated(self, node: Node) -> Value:
        match node:
            case exp.Column() if not node.is_star:
                return self._column(node)
            case exp.Literal():
                return self._statement.client_text(node.name) if node.is_string else _number(node)
            case exp.Anonymous() if called(node):
                return self._call(node)
            case exp.Paren():
                return self(node.this)
            case exp.Null() | exp.Boolean():
                return constant(node.to_py())
            case exp.National():
                return constant(node.name)
            case exp.Concat():  # Only adjacent string literals are left for sqlglot to make one of.
                return folded(table.call("CONCAT", *map(self, node.expressions)))
            case exp.HexString() | exp.BitString():
                return _digits(node)
            case exp.Introducer():
                return self._introducer(node)
            case exp.Placeholder():
                return self._parameter(node)
            case exp.SessionParameter():
                return self._statement.of_session(f"@@{node.name}")
            case exp.Parameter():
                return self._statement.user_variable(node.name, self._scope)
            case exp.PropertyEQ(this=exp.Parameter()):
                return self._assignment(node)
            case exp.Neg():
                return operators.negate(self(node.this))
            case exp.Not():
                return build(Kind.BOOL, "NOT @0", self.condition(node.this))
            case exp.BitwiseNot():
                return operators.bitwise(f"{2**64 - 1} - @0", self(node.this))
            case exp.In() if query := node.args.get("query"):
                return self._against_query(node.this, "IN", query)
            case exp.In() if node.expressions:
                return self._in(node)
            case exp.Between():
                return operators.between(*(self(node.args[k]) for k in ("this", "low", "high")))
            case exp.Like():
                return patterns.matches_like(self(node.this), self(node.expression), None)
            case exp.Escape(this=exp.Like() as test):
                escape = self(node.expression)
                value = patterns.matches_like(self(test.this), self(test.expression), escape)
                return build(Kind.BOOL, "NOT @0", value) if test.args.get("negate") else value
            case exp.RegexpLike():
                return patterns.regexp_like(self(node.this), self(node.expression))
            case exp.Case():
                return self._case(node)
            case exp.Collate():
                return collate(self(node.this), node.expression.name)
            case exp.Exists():
                sql, _ = self._statement.subquery(node.this, self._scope)
                return Value(f"(EXISTS {sql})", Kind.BOOL)
            case exp.Query():
                sql, [first, *_] = self._statement.subquery(node, self._scope)
                return Value(sql, first.kind, first.scale, first.scale)
            case exp.Window():
                return self._window(node)
            case exp.Filter() if called(node.this) in AGGREGATES:
                return self._aggregate(node)
        return self._other(node)

    def _operation(self, operation: Operation) -> Value:
        sign, operands = operation
        if sign in ("AND", "OR"):
            return operators.joined(sign, [to_bool(self(each)) for each in operands])
        left, right = operands
        if sign in _COMPARISONS:
            return self._comparison(sign, left, right)
        if sign in "+-" and called(right) == "DURATION":
            return shifted(self(left), self._interval(right), sign.strip("+"))
        if sign == "+" and called(left) == "DURATION":
            return shifted(self(right), self._interval(left))
        if sign == "XOR":
            return build(Kind.BOOL, "@0 <> @1", to_bool(self(left)), to_bool(self(right)))
        if sign in _BITS:
            return operators.bitwise(_BITS[sign], self(left), self(right))
        return operators.arithmetic(sign, self(left), self(right))

    def _interval(self, node: Any) -> Interval:
        amount, unit = node.expressions
        return interval(self(amount), unit.name)

    def _row(self, node: Node | Operation) -> list[Value]:
        """The values of a row such as (a, b), or else the one value."""
        if isinstance(node, exp.Tuple) or _is_row_call(node):
            return list(map(self, node.expressions))
        return [self(node)]

    def _comparison(self, sign: str, left: Node | Operation, right: Node | Operation) -> Value:
        if called(right) == "IS" and isinstance(right, exp.Anonymous):
            test, value = right.expressions[0].name.replace("UNKNOWN", "NULL"), self(left)
            return build(Kind.BOOL, f"@0 IS {test}", value if "NULL" in test else to_bool(value))
        if isinstance(right, exp.Any | exp.All):
            return self._against_query(left, f"{sign} {right.key.upper()}", right.this)
        subjects = self._row(left)
        others = self._row(right)
        others[0] = self._statement.placeholder(subjects[0], right, others[0])
        return _compare_rows(sign, subjects, others)

    def _against_query(self, left: Node | Operation, operator: str, query: Node) -> Value:
        subjects = self._row(left)

        def convert(columns: list[Value]) -> list[Value]:
            pairs = [operators.comparable(*pair) for pair in _paired(subjects, columns)]
            subjects[:] = [subject for subject, _ in pairs]
            return [column for _, column in pairs]

        sql, _ = self._statement.subquery(query, self._scope, convert)
        return Value(f"(({', '.join(each.sql for each in subjects)}) {operator} {sql})", Kind.BOOL)

    def _in(self, node: exp.In) -> Value:
        subject, items = self._row(node.this), list(map(self._row, node.expressions))
        if len(subject) == 1 and all(len(item) == 1 for item in items):
            return operators.is_in(subject[0], [item[0] for item in items])
        return operators.joined("OR", [_compare_rows("=", subject, item) for item in items])

    def _introducer(self, node: exp.Introducer) -> Value:
        value, charset = self(node.expression), node.name.lower()
        if charset == "_binary":
            return replace(to_binary(value), origin=None)
        if not (charset.startswith("_utf8") or str(value.literal).isascii()):
            unsupported(f"text in the character set {charset[1:]}")
        return casts.cast(value, constant("CHAR"))

    def _column(self, node: exp.Column) -> Value:
        found = self._scope.find(node.table, node.name)
        as_typed = ".".join(map(quote, filter(None, [node.table, node.name])))
        return found.value if found else Value(as_typed, Kind.OTHER)

    def _case(self, node: exp.Case) -> Value:
        branches, default = node.args["ifs"], node.args.get("default")
        subject = self(node.this) if node.this else None
        tests = [self(branch.this) for branch in branches]
        if subject and subject.is_volatile:
            unsupported("CASE of a random value")
        tests = (
            [operators.compare("=", subject, t, is_case=True) for t in tests] if subject else tests
        )
        return self._chosen(tests, [*(b.args["true"] for b in branches), default or exp.Null()])

    def _chosen(self, tests: list[Value], branches: list[Node]) -> Value:
        """A variable that the branches assign gets the value from the branch that is taken."""
        scope, results, assigned = self._scope, [], []
        before = scope.variables
        for branch in branches:
            scope.variables = dict(before)
            results.append(self(branch))
            assigned.append(scope.variables)
        scope.variables, variable = before, self._statement.user_variable
        for name in {name for own in assigned for name in own if own[name] != before.get(name)}:
            values = [own.get(name) or variable(name, scope) for own in assigned]
            variable(name, scope, choices.case(tests, values))
        return choices.case(tests, results)

    def _assignment(self, node: exp.PropertyEQ) -> Value:
        holder = node.find_ancestor(exp.Connector, exp.Anonymous)
        if isinstance(holder, exp.Connector) or called(holder) not in ("", "IF", "CAST"):
            unsupported("an assignment that MySQL may skip, as inside AND or a function")
        return self._statement.user_variable(node.this.name, self._scope, self(node.expression))

    def _window(self, node: exp.Window) -> Value:
        if called(_unfiltered(node.this)) not in AGGREGATES:
            return Value(f"({self(node.this).sql[1:-1]} OVER {self.window(node)})", Kind.OTHER)
        return self._aggregate(node.this, f" OVER {self.window(node)}")

    def window(self, node: exp.Window) -> str:
        """What follows OVER, or AS in a WINDOW clause."""
        base, order, frame = (node.args.get(key) for key in ("alias", "order", "spec"))
        parts = [quote(base.name)] if base else []
        if keys := node.args.get("partition_by"):
            parts.append(f"PARTITION BY {', '.join(shown(self(key)).sql for key in keys)}")
        if order:
            listed = (sort_key(shown(self(key.this)).sql, key) for key in order.expressions)
            parts.append(f"ORDER BY {', '.join(listed)}")
        if frame:
            parts.append(generated(self._with_values(frame.copy())))
        return parts[0] if base and len(parts) == 1 else f"({' '.join(parts)})"

    def _aggregate(self, call: Node, over: str = "") -> Value:
        scope, name = self._scope, called(node := _unfiltered(call))
        listed = [(called(each), each) for each in node.expressions]
        if name == "ANY_VALUE" and not scope.has_group_by and len(listed) == 1:
            return self(node.expressions[0])
        scope.has_aggregates |= not over
        scope.aggregate_depth += not over
        arguments = [self(each) for mark, each in listed if mark not in ("ASC", "DESC", "DISTINCT")]
        keys = [(m, self(each.expressions[0])) for m, each in listed if m in ("ASC", "DESC")]
        test = "" if call is node else f" FILTER ({self.condition(call.expression.this).sql})"
        scope.aggregate_depth -= not over
        ordered = []
        for mark, key in keys:
            # In GROUP_CONCAT, a number is the position of an argument. The first is the separator.
            if type(key.literal) is int and 0 < key.literal < len(arguments):
                key = arguments[key.literal]
            if not key.is_constant:
                direction = "DESC NULLS LAST" if mark == "DESC" else "NULLS FIRST"
                ordered.append(f"{shown(key).sql} {direction}")
        order = f" ORDER BY {', '.join(ordered)}" if ordered else ""
        is_distinct = any(mark == "DISTINCT" for mark, _ in listed)
        translated = AggregateCall(
            name.lower(), for_call(name, arguments), is_distinct, order, test + over
        )
        return AGGREGATES[name](translated)

    def _call(self, node: exp.Anonymous) -> Value:
        name, arguments = called(node), node.expressions
        if name in AGGREGATES:
            return self._aggregate(node)
        if name in OF_SESSION and not arguments:
            return self._statement.of_session(name)
        if name == "IF" and len(arguments) == 3:
            return self._chosen([self(arguments[0])], arguments[1:])
        if name == "DURATION":  # As in a window's frame.
            return replace(self._interval(node).as_duckdb(), kind=Kind.OTHER, is_constant=False)
        if name in _ADDING and len(arguments) == 2 and called(arguments[1]) == "DURATION":
            return shifted(self(arguments[0]), self._interval(arguments[1]), _ADDING[name])
        if name not in table.FUNCTIONS:
            unsupported(f"{name}()")
        values = for_call(name, list(map(self, arguments)))
        return table.call(name, *(collated(*values) if name in _COMPARING else values))

    def _other(self, node: Node) -> Value:
        """What MySQL lacks goes to DuckDB as sqlglot writes it, with its operands translated."""
        if isinstance(node, exp.MatchAgainst | exp.Soundex):
            unsupported(node.key.upper())
        is_aggregate = isinstance(node, exp.AggFunc) or (
            isinstance(node, exp.Anonymous) and node.name.lower() in functions().aggregate
        )
        self._scope.has_aggregates |= is_aggregate and not isinstance(node.parent, exp.Window)
        sql = generated(self._with_values(node.copy()))
        if node.is_star or isinstance(node, exp.Var | exp.Cube | exp.Rollup | exp.GroupingSets):
            return Value(sql, Kind.OTHER)
        kinds: dict[type, Kind] = {exp.JSONExtract: Kind.JSON, exp.JSONExtractScalar: Kind.TEXT}
        return Value(f"({sql})", kinds.get(type(node), Kind.OTHER))

    def table_of_duckdb(self, node: exp.Unnest | exp.Values) -> str:
        rows = node.copy()
        for row in rows.expressions if isinstance(rows, exp.Values) else [rows]:
            if _is_row_call(only := row.expressions[0]):
                row.set("expressions", only.expressions)
            self._with_values(row)
        rows.set("alias", None)
        alias = node.args.get("alias")
        sql = f"({generated(rows)})" if isinstance(rows, exp.Values) else generated(rows)
        return f"{sql} AS {generated(alias.copy())}" if alias else sql

    def _with_values(self, node: Node) -> Node:
        for operand in list(_operands(node)):
            if not isinstance(operand, exp.Literal) or "\0" in operand.name:
                operand.replace(exp.Var(this=shown(self(operand)).sql))
        return node

    def _parameter(self, node: exp.Placeholder) -> Value:
        found, given = re.fullmatch(r"p(\d{1,5})", node.name), self._statement.parameters
        if not found or int(found[1]) >= len(given):
            raise MysqlError(ErrorCode.SYNTAX, "MySQL's only placeholder is the question mark.")
        sent = given[int(found[1])]
        value = self._statement.client_text(sent) if isinstance(sent, str) else constant(sent)
        return replace(value, is_parameter=value.kind is Kind.TEXT)


def _number(node: exp.Literal) -> Value:
    text = node.name
    if "e" in text.lower():
        return constant(float(text))
    return constant(Decimal(text) if "." in text else int(text))


def _digits(node: exp.HexString | exp.BitString) -> Value:
    """It is a binary string, and an integer where a number is needed."""
    bits = 4 if isinstance(node, exp.HexString) else 1
    number = int(node.name or "0", 2**bits)
    size = -(-len(node.name) * bits // 8)
    return replace(constant(number.to_bytes(size)), origin=constant(number))


def _is_row_call(node: object) -> TypeGuard[exp.Anonymous]:
    return isinstance(node, exp.Anonymous) and node.name.upper() == "ROW"


def _unfiltered(node: Node) -> Node:
    inner: Node = node.this if isinstance(node, exp.Filter) else node
    return inner


def _operands(node: Node) -> Iterator[Node]:
    for child in node.iter_expressions():
        if isinstance(child, _CLAUSES) or (
            isinstance(node, _AROUND_A_CALL) and child is node.this and not called(child)
        ):
            yield from _operands(child)
        elif isinstance(child, exp.Lambda) and (
            child.find(exp.Query) or any(map(called, child.walk()))
        ):
            unsupported("a lambda with a subquery or with one of MySQL's functions")
        elif not isinstance(child, _SYNTAX):
            yield child


def _paired(left: list[Value], right: list[Value]) -> Iterator[tuple[Value, Value]]:
    if len(left) != len(right):
        raise MysqlError(
            ErrorCode.OPERAND_COLUMNS, f"Operand should contain {len(left)} column(s)."
        )
    return zip(left, right, strict=True)


def _compare_rows(sign: str, left: list[Value], right: list[Value]) -> Value:
    *pairs, last = _paired(left, right)
    result = operators.compare(sign, *last)
    for pair in reversed(pairs):
        if sign[0] in "<>" and sign != "<>":  # The first pair that differs decides.
            result = operators.joined("AND", [operators.compare("=", *pair), result])
            result = operators.joined("OR", [operators.compare(sign[0], *pair), result])
        else:
            result = operators.joined(
                "OR" if sign == "<>" else "AND", [operators.compare(sign, *pair), result]
            )
    return result
