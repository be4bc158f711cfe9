"""Builds an Expr from DuckDB's own parse of a SQL expression.

sqlglot only says where an expression stands. It reads some of them otherwise than DuckDB does,
such as `a IN [1, NULL]`, so what MongoDB is asked never rests on its reading.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import ClassVar

from mongosql.pushdown.analysis.column_names import ColumnResolver, element, is_named, name_of
from mongosql.pushdown.analysis.expressions import (
    ANY,
    HAS,
    ColumnRef,
    Constant,
    Expr,
    FunctionCall,
    OpaqueExpr,
    Reach,
    call,
    walk,
)
from mongosql.pushdown.analysis.lists import (
    ListBuilder,
    as_list,
    part_of,
    position_of,
)
from mongosql.pushdown.analysis.scopes import FromItem, SelectScope
from mongosql.sql.names import MISMATCH, Name
from mongosql.sql.parsed_sql import Node
from mongosql.sql.syntax import Syntax, descendants
from mongosql.sql.text import fold, literal

TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
TIME_UNITS = (*TIME_PARTS, "quarter", "week")
OBJECT_ID_TIME = "objectid_timestamp"
OF_DAY = "of_day"  # Any function of a time that depends only on its day.
MAX_REPEATED = 100  # expressions in an operand that the translation uses more than once

_OF_DAY = (
    *("quarter", "week", "weekofyear", "yearweek", "isoyear", "dayofyear", "doy", "last_day"),
    *("dayofweek", "weekday", "dow", "isodow", "dayname", "monthname", "decade"),
)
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
        ("regexp", ["regexp_matches"], [2, 3]),
        ("full_regexp", ["regexp_full_match"], [2, 3]),
        ("replace", ["replace"], [3]),
        ("strftime", ["strftime"], [2]),
        ("date_diff", ["date_diff", "datediff"], [3]),
        ("epoch_ms", ["epoch_ms"], [1]),
        ("to_timestamp", ["to_timestamp"], [1]),
        ("at_zone", ["timezone"], [2]),
        (OF_DAY, _OF_DAY, [1]),
        ("append", ["list_append", "array_append", "array_push_back"], [2]),
        ("prepend", ["list_prepend", "array_prepend"], [2]),
        ("list_concat", ["list_concat", "list_cat", "array_concat", "array_cat"], [2]),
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
        self,
        names: ColumnResolver,
        scope: SelectScope,
        visible: Mapping[FromItem, Reach] | None,
        is_filter: bool = False,
    ) -> None:
        self._is_filter = is_filter
        self._text = names.text
        self._names = names
        self._scope = scope
        self._visible = visible
        self._variables: dict[Name, Expr] = {}  # Those of the lambdas and subqueries around.
        self._lists = ListBuilder(self.of, self._binding)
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
        if self._variables and (struct := self._lists.struct(syntax)):
            return struct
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
        folded = tuple(map(fold, name))
        expr = None
        found = self._names.resolve(name, self._scope, self._visible)
        if end := next((n for n in (2, 1) if folded[:n] in self._variables), 0):
            # To DuckDB, `t.a` is first of all a table's column.
            is_column = found and name[1:] and is_named(found[0], name[:1])
            expr = None if is_column else part_of(self._variables[folded[:end]], name[end:])
        elif any(variable[0] == folded[0] for variable in self._variables):
            expr = None
        elif found:
            expr = found[1] if isinstance(found[1], ColumnRef) else self._computed(found[0], name)
        return expr or OpaqueExpr(f"{'.'.join(name)} is not a stored field")

    def _computed(self, source: FromItem, name: Name) -> Expr | None:
        """The expression behind a subquery's column, if the subquery computes it row by row."""
        names = self._names
        definition = self._names.definition(source, name)
        if not definition or (self._visible or self._scope.reach).get(source) is not Reach.FULL:
            return None
        if any(each.scope.reach.get(each) is not Reach.FULL for each in definition.sources):
            return None
        inner_scopes = filter(None, (each.inner for each in definition.sources))
        if not all(names.passes_filters(s) and not names.is_aggregation(s) for s in inner_scopes):
            return None
        scope = definition.scope
        builder = ExprBuilder(names, scope, None, self._is_filter)
        expr = part_of(builder(definition.value), definition.members)
        parts = list(walk(expr)) if expr else []
        is_known = not any(isinstance(part, OpaqueExpr) for part in parts)
        has_column = any(isinstance(part, ColumnRef) for part in parts)
        return expr if is_known and has_column and len(parts) <= MAX_REPEATED else None

    def _binding(self, variables: Mapping[Name, Expr], syntax: Syntax) -> Expr:
        """The expression, in which some names stand for the given values."""
        outer = self._variables
        hidden = {name[0] for name in variables}
        self._variables = {k: v for k, v in outer.items() if k[0] not in hidden} | dict(variables)
        try:
            return self.of(syntax)
        finally:
            self._variables = outer

    def _call(self, name: str, syntax: Syntax) -> Expr | None:
        operands = _operands(syntax)
        if name == "COMPARE_IN" and (items := self._text.long_list(_string(operands[-1]))):
            return call("in", self.of(operands[0]), *map(_item, items))
        if name == "OPERATOR_COALESCE" and _is_check(operands[-1]):
            # A filter may leave out the documents for which the check would fail. A computation
            # meets their types as faults.
            reading = self.of(operands[0])
            return reading if self._is_filter else call("coalesce", reading)
        if of_list := self._lists.call(name, operands):
            return of_list
        if known := _OPERATORS.get(name) or _FUNCTIONS.get((name, len(operands))):
            return FunctionCall(known, tuple(map(self.of, operands)))
        if name == "OPERATOR_CAST":
            return self._cast(syntax)
        if name == "SUBQUERY":
            container = _any_of_list(syntax)
            if container:
                return self._contains(container, syntax["child"], ANY)
            return self._lists.subquery(syntax)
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

    def _contains(self, container: Syntax, item: Syntax, quantifier: str = HAS) -> Expr:
        whole, part = self.of(container), self.of(item)
        if isinstance(whole, Constant):
            return call("in", part, replace(whole, spread=True))
        if items := as_list(whole, id(container)):
            return call(quantifier, items.element, items.where(call("=", items.value, part)), part)
        return call("contains", whole, part)

    def _overlaps(self, container: Syntax, others: Syntax) -> Expr | None:
        items = as_list(self.of(container), id(container))
        wanted = self.of(others)
        if items and isinstance(wanted, Constant):
            test = call("in", items.value, replace(wanted, spread=True))
            return call(ANY, items.element, items.where(test))
        return None

    def _member(self, container: Syntax, key: Syntax) -> Expr | None:
        parent = self.of(container)
        if name := _string(key):
            return part_of(parent, (name,))
        if not (isinstance(parent, ColumnRef) and (position := position_of(key))):
            return None
        found = element(parent, position=position)
        return found if isinstance(found, ColumnRef) else None

    def _date_part(self, part: Syntax, moment: Syntax) -> Expr | None:
        name = _string(part).lower()
        if name in _OF_DAY:
            return call(OF_DAY, self.of(moment))
        return call(name, self.of(moment)) if name in TIME_PARTS else None

    def _date_trunc(self, unit: Syntax, moment: Syntax) -> Expr | None:
        name = _string(unit).lower()
        return call(f"trunc_{name}", self.of(moment)) if name in TIME_UNITS else None

    _BINARY: ClassVar[dict[str, Callable[["ExprBuilder", Syntax, Syntax], Expr | None]]] = {
        "COMPARE_NOT_DISTINCT_FROM": _not_distinct,
        **dict.fromkeys(_CONTAINS, _contains),
        **dict.fromkeys(["list_has_any", "array_has_any", "&&"], _overlaps),
        **dict.fromkeys(["ARRAY_EXTRACT", "STRUCT_EXTRACT", "struct_extract"], _member),
        **dict.fromkeys(["list_extract", "list_element", "array_extract"], _member),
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


def _item(sql: str) -> Constant:
    """A parameter, a string or a number."""
    if sql[0] == "$":
        return Constant(sql, parameter=sql[1:].lower())
    if sql[0] == "'":
        return Constant(sql, (sql[1:-1].replace("''", "'"),))
    whole = sql.removeprefix("-").isdigit() and len(sql) <= 18
    return Constant(sql, (int(sql),)) if whole else Constant(sql)
