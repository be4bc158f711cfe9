"""Builds an Expr from DuckDB's own parse of a SQL expression.

sqlglot only says where an expression stands. It reads some of them otherwise than DuckDB does,
such as `a IN [1, NULL]`, so what MongoDB is asked never rests on its reading.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

from mongosql.pushdown.analysis.column_names import ColumnResolver, element, member, name_of
from mongosql.pushdown.analysis.expressions import (
    ColumnRef,
    Constant,
    Expr,
    FunctionCall,
    OpaqueExpr,
    Reach,
    call,
    walk,
)
from mongosql.pushdown.analysis.scopes import FromItem, SelectScope
from mongosql.sql.names import MISMATCH, Name
from mongosql.sql.parsed_sql import Node
from mongosql.sql.syntax import Syntax, descendants
from mongosql.sql.text import literal

TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
TIME_UNITS = (*TIME_PARTS, "quarter", "week")
OBJECT_ID_TIME = "objectid_timestamp"
MAX_REPEATED = 100  # expressions in an operand that the translation uses more than once

_OPERATORS = {
    "COMPARE_EQUAL": "=",
    "COMPARE_NOTEQUAL": "<>",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
    "COMPARE_BETWEEN": "between",
    "COMPARE_IN": "in",
    "CONJUNCTION_AND": "and",
    "CONJUNCTION_OR": "or",
    "OPERATOR_NOT": "not",
    "OPERATOR_IS_NULL": "is_null",
    "OPERATOR_COALESCE": "coalesce",
    "CASE_EXPR": "case",
}
# The expression's name, by the function's name and its number of arguments.
_FUNCTIONS = {
    (function, count): name
    for name, functions, counts in [
        *((operator, [operator], [2]) for operator in ("+", "-", "*", "/", "||", "left")),
        *((part, [part], [1]) for part in (*TIME_PARTS, "date", "abs")),
        ("%", ["%", "mod"], [2]),
        ("negate", ["-"], [1]),
        ("day", ["dayofmonth"], [1]),
        ("length", ["length", "len", "char_length", "character_length"], [1]),
        ("lower", ["lower", "lcase"], [1]),
        ("upper", ["upper", "ucase"], [1]),
        ("substring", ["substring", "substr"], [2, 3]),
        ("concat", ["concat"], range(1, 100)),
        ("like", ["~~", "like_escape"], [2, 3]),
        ("ilike", ["~~*"], [2]),
        ("starts_with", ["starts_with", "prefix", "^@"], [2]),
        ("ends_with", ["ends_with", "suffix"], [2]),
        ("case", ["if"], [3]),
        (OBJECT_ID_TIME, [OBJECT_ID_TIME], [1]),
    ]
    for function in functions
    for count in counts
}
_NEGATIONS = {
    "COMPARE_NOT_IN": "COMPARE_IN",
    "COMPARE_DISTINCT_FROM": "COMPARE_NOT_DISTINCT_FROM",
    "OPERATOR_IS_NOT_NULL": "OPERATOR_IS_NULL",
    "!~~": "~~",
    "!~~*": "~~*",
    "not_like_escape": "like_escape",
}
_CONTAINS = ("contains", "list_contains", "array_contains", "list_has", "array_has")
_CASTS = {"date": "date", "double": "double", "float8": "double"}
_CONSTANT_CLASSES = {
    *("CONSTANT", "PARAMETER", "TYPE", "CAST", "FUNCTION", "OPERATOR", "COMPARISON", "BETWEEN"),
    *("CONJUNCTION", "CASE"),
}
# DuckDB parses these as names, and binds them as functions if no column has the name.
MOMENTS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")


class ExprBuilder:
    """Turns the SQL expressions of one SELECT into the planner's Expr trees."""

    def __init__(
        self, names: ColumnResolver, scope: SelectScope, visible: Mapping[FromItem, Reach] | None
    ) -> None:
        self._text = names.text
        self._names = names
        self._scope = scope
        self._visible = visible
        self.known: list[tuple[Syntax | None, Expr]] = []  # Replacements for given expressions.

    def __call__(self, node: Node) -> Expr:
        if (name := name_of(node)) and not self._text.parameter(node.unnest()):
            return self._column(name)
        return self.of(self._text.syntax(node))

    def of(self, syntax: Syntax | None) -> Expr:
        if syntax is None:
            return OpaqueExpr("the planner cannot tell how DuckDB reads it")
        if known := next((expr for other, expr in self.known if other == syntax), None):
            return known
        if self._is_constant(syntax):
            return self._constant(syntax)
        if syntax["class"] == "COLUMN_REF":
            return self._column(tuple(syntax["column_names"]))
        name = syntax.get("function_name", "").lower() or syntax["type"]
        expr = self._call(_NEGATIONS.get(name, name), syntax) if _is_plain(syntax) else None
        if expr is None:
            nested = any(inner["class"] == "SUBQUERY" for inner in descendants(syntax))
            what = name.lower().removeprefix("operator_")
            return OpaqueExpr("it has a subquery" if nested else f"{what} is DuckDB's")
        return call("not", expr) if name in _NEGATIONS else expr

    def _column(self, name: Name) -> Expr:
        found = self._names.resolve(name, self._scope, self._visible)
        if found and isinstance(found[1], ColumnRef):
            return found[1]
        return OpaqueExpr(f"{'.'.join(name)} is not a stored field")

    def _call(self, name: str, syntax: Syntax) -> Expr | None:
        operands = _operands(syntax)
        if name == "COMPARE_IN" and (items := self._text.long_list(_string(operands[-1]))):
            return call("in", self.of(operands[0]), *map(_item, items))
        if name == "OPERATOR_COALESCE" and _is_check(operands[-1]):
            # A filter may leave out the documents for which the check would fail. A computation
            # meets their types as faults.
            reading = self.of(operands[0])
            return reading if self._visible is not None else call("coalesce", reading)
        if known := _OPERATORS.get(name) or _FUNCTIONS.get((name, len(operands))):
            return FunctionCall(known, tuple(map(self.of, operands)))
        if name == "OPERATOR_CAST":
            return self._cast(syntax)
        if name == "SUBQUERY":
            container = _any_of_list(syntax)
            return self._contains(container, syntax["child"]) if container else None
        binary = self._BINARY.get(name) if len(operands) == 2 else None
        return binary(self, *operands) if binary else None

    def _is_constant(self, syntax: Syntax) -> bool:
        for inner in descendants(syntax):
            if inner["class"] == "COLUMN_REF":
                name = tuple(inner["column_names"])
                if ".".join(name).lower() not in MOMENTS or self._names.resolve(name, self._scope):
                    return False
            elif (
                inner["class"] not in _CONSTANT_CLASSES
                or inner.get("schema")  # It may be the column of a method call.
                or not self._names.is_pure(inner.get("function_name", "").lower())
            ):
                return False
        return True

    def _constant(self, syntax: Syntax) -> Expr:
        if syntax["class"] == "PARAMETER":
            return _item(f"${syntax['identifier']}")
        kind, text = (syntax.get("literal", {}).get(key, "") for key in ("kind", "text"))
        if kind == "STRING":
            return Constant(literal(text), (text,))
        if kind == "BOOLEAN":
            return Constant(text, (text == "true",))
        if kind == "NULL_LITERAL":
            return Constant("NULL", (None,))
        if kind in ("INTEGER", "NUMERIC"):
            return _item(text)
        sql = self._text.written(syntax)
        return Constant(sql) if sql else OpaqueExpr("DuckDB cannot write its constant as SQL")

    def _cast(self, syntax: Syntax) -> Expr | None:
        type, value = syntax["type_expr"].get("type_name", "").lower(), self.of(syntax["child"])
        is_same = isinstance(value, ColumnRef) and value.type.name.lower() == type
        if is_same and type in ("boolean", "varchar"):  # As in IS TRUE.
            return value
        return call(_CASTS[type], value) if type in _CASTS else None

    def _not_distinct(self, left: Syntax, right: Syntax) -> Expr | None:
        """IS NOT DISTINCT FROM, which is never NULL."""
        operands = self.of(left), self.of(right)
        if sum(1 for operand in operands for _ in walk(operand)) > MAX_REPEATED:
            return None
        nulls = [call("is_null", operand) for operand in operands]
        equal = call("and", call("=", *operands), *(call("not", null) for null in nulls))
        return call("or", equal, call("and", *nulls))

    def _contains(self, container: Syntax, item: Syntax) -> Expr:
        whole, part = self.of(container), self.of(item)
        if isinstance(whole, Constant):
            return call("in", part, replace(whole, spread=True))
        if items := _element_of(whole):
            return call("any", call("=", items, part))
        return call("contains", whole, part)

    def _overlaps(self, container: Syntax, others: Syntax) -> Expr | None:
        items, wanted = _element_of(self.of(container)), self.of(others)
        if items and isinstance(wanted, Constant):
            return call("any", call("in", items, replace(wanted, spread=True)))
        return None

    def _member(self, container: Syntax, key: Syntax) -> Expr | None:
        parent, name = self.of(container), _string(key)
        found = member(parent, (name,)) if isinstance(parent, ColumnRef) and name else None
        return found if isinstance(found, ColumnRef) else None

    def _date_part(self, part: Syntax, moment: Syntax) -> Expr | None:
        name = _string(part).lower()
        return call(name, self.of(moment)) if name in TIME_PARTS else None

    def _date_trunc(self, unit: Syntax, moment: Syntax) -> Expr | None:
        name = _string(unit).lower()
        return call(f"trunc_{name}", self.of(moment)) if name in TIME_UNITS else None

    _BINARY: ClassVar[dict[str, Callable[["ExprBuilder", Syntax, Syntax], Expr | None]]] = {
        "COMPARE_NOT_DISTINCT_FROM": _not_distinct,
        **dict.fromkeys(_CONTAINS, _contains),
        **dict.fromkeys(["list_has_any", "array_has_any", "&&"], _overlaps),
        **dict.fromkeys(["ARRAY_EXTRACT", "STRUCT_EXTRACT", "struct_extract"], _member),
        **dict.fromkeys(["date_part", "datepart"], _date_part),
        **dict.fromkeys(["date_trunc", "datetrunc"], _date_trunc),
    }


def membership(syntax: Syntax) -> tuple[Syntax, Syntax] | None:
    """The container and the item of `list_contains`, `= ANY`, or another spelling of that test."""
    if container := _any_of_list(syntax):
        return container, syntax["child"]
    is_call = syntax.get("function_name", "").lower() in _CONTAINS and _is_plain(syntax)
    operands = _operands(syntax) if is_call else []
    return (operands[0], operands[1]) if len(operands) == 2 else None


def _operands(syntax: Syntax) -> list[Syntax]:
    keys = ("left", "right", "input", "lower", "upper", "else_expr")
    return [
        *syntax.get("children", ()),
        *(argument["expression"] for argument in syntax.get("arguments", ())),
        *(
            when[key]
            for when in syntax.get("case_checks", ())
            for key in ("when_expr", "then_expr")
        ),
        *(syntax[key] for key in keys if key in syntax),
    ]


def _is_plain(syntax: Syntax) -> bool:
    """Whether its name and its operands are all that it means."""
    named = any(argument.get("name") for argument in syntax.get("arguments", ()))
    modified = any(syntax.get(key) for key in ("schema", "distinct", "filter", "try_cast"))
    return not (named or modified or syntax["class"] == "WINDOW")


def _is_check(syntax: Syntax) -> bool:
    """Whether it only raises the error for a mixed field's value that its use cannot read."""
    while syntax["class"] == "CASE" and len(syntax["case_checks"]) == 1:
        syntax = syntax["case_checks"][0]["then_expr"]
    is_error = syntax.get("function_name") == "error"
    return is_error and any(_string(inner).startswith(MISMATCH) for inner in descendants(syntax))


def _any_of_list(subquery: Syntax) -> Syntax | None:
    """The list in `= ANY(list)`, which DuckDB parses as `= ANY(SELECT unnest(list))`."""
    match subquery:
        case {
            "subquery_type": "ANY",
            "comparison_type": "COMPARE_EQUAL",
            "subquery": {
                "node": {
                    "select_list": [{"function_name": "unnest", "arguments": [items]}],
                    "from_table": {"type": "EMPTY"},
                } as select
            },
        }:
            clauses = ("where_clause", "modifiers", "group_expressions", "having", "qualify")
            if not any(select.get(clause) for clause in (*clauses, "sample")):
                found: Syntax = items["expression"]
                return found
    return None


def _string(syntax: Syntax) -> str:
    """The text of a string literal, and nothing for any other expression."""
    value = syntax.get("literal", {})
    return str(value.get("text", "")) if value.get("kind") == "STRING" else ""


def _element_of(expr: Expr) -> ColumnRef | None:
    found = element(expr) if isinstance(expr, ColumnRef) else None
    return found if isinstance(found, ColumnRef) else None


def _item(sql: str) -> Constant:
    """A parameter, a string or a number."""
    if sql[0] == "$":
        return Constant(sql, parameter=sql[1:].lower())
    if sql[0] == "'":
        return Constant(sql, (sql[1:-1].replace("''", "'"),))
    whole = sql.removeprefix("-").isdigit() and len(sql) <= 18
    return Constant(sql, (int(sql),)) if whole else Constant(sql)
