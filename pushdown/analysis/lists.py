"""Reads lambdas, list functions and subqueries on UNNEST as uses of a stored array's elements."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from mongosql.pushdown.analysis.column_names import element, member
from mongosql.pushdown.analysis.expressions import (
    ANY,
    EACH,
    EXISTS,
    TRUE,
    ColumnRef,
    Expr,
    FunctionCall,
    both,
    call,
    quantified,
)
from mongosql.sql.names import Name
from mongosql.sql.syntax import Syntax, descendants
from mongosql.sql.text import fold

FILTERS = ("list_filter", "array_filter", "filter")
TRANSFORMS = ("list_transform", "array_transform", "list_apply", "array_apply", "apply")
LENGTHS = ("len", "length", "array_length")
LIST_AGGREGATES = ("list_sum", "list_avg", "list_min", "list_max", "list_count")
MAX_POSITION = 10**6

_STRUCT = "struct "  # With the names of its members. DuckDB reads a comprehension as using one.
_CLAUSES = ("modifiers", "group_expressions", "having", "qualify", "sample")


class Items(NamedTuple):
    """A list that is made from a stored array: a value for each element that passes a test."""

    element: ColumnRef
    test: Expr
    value: Expr

    def where(self, test: Expr) -> Expr:
        return both(self.test, test)


def as_list(expr: Expr, use: int) -> Items | None:
    if isinstance(expr, FunctionCall) and expr.name == EACH:
        return Items(quantified(expr)[0], *expr.args[1:])
    item = element(expr, use) if isinstance(expr, ColumnRef) else None
    return Items(item, TRUE, item) if isinstance(item, ColumnRef) else None


def part_of(expr: Expr, names: Name) -> Expr | None:
    """A member of a STRUCT, at any depth."""
    if not names:
        return expr
    if isinstance(expr, FunctionCall) and expr.name.startswith(_STRUCT):
        members = dict(zip(expr.name.split()[1:], expr.args, strict=True))
        inner = members.get(fold(names[0]))
        return inner and part_of(inner, names[1:])
    found = member(expr, names) if isinstance(expr, ColumnRef) else None
    return found if isinstance(found, ColumnRef) else None


def position_of(subscript: Syntax) -> int:
    """The number in `list[2]` or `list[-1]`, and 0 for any other subscript."""
    literal = subscript.get("literal", {})
    position = int(literal["text"]) if literal.get("kind") == "INTEGER" else 0
    return position if abs(position) <= MAX_POSITION else 0


class ListBuilder:
    """The part of `ExprBuilder` for lists. `binding` builds an expression with some variables."""

    def __init__(
        self, of: Callable[[Syntax], Expr], binding: Callable[[Mapping[Name, Expr], Syntax], Expr]
    ) -> None:
        self._of = of
        self._binding = binding

    def call(self, name: str, operands: Sequence[Syntax]) -> Expr | None:
        takes_lambda = name in FILTERS or name in TRANSFORMS
        if not (takes_lambda or name in (*LENGTHS, *LIST_AGGREGATES, "list_bool_or")):
            return None
        if len(operands) != 1 + takes_lambda:
            return None
        if not (items := as_list(self._of(operands[0]), id(operands[0]))):
            return None
        if name == "list_bool_or":
            return call(ANY, items.element, items.where(items.value))
        if not takes_lambda:
            return call("size" if name in LENGTHS else name, call(EACH, *items))
        match operands[1]:
            case {"class": "LAMBDA", "lhs": {"column_names": [variable]}, "expr": body}:
                result = self._binding({(fold(variable),): items.value}, body)
            case _:
                return None
        if name in FILTERS:
            return call(EACH, items.element, items.where(result), items.value)
        return call(EACH, items.element, items.test, result)

    def struct(self, syntax: Syntax) -> Expr | None:
        arguments = syntax["arguments"] if syntax.get("function_name") == "struct_pack" else []
        names = [fold(argument["name"]) for argument in arguments]
        if not (names and all(name.isidentifier() for name in names)):
            return None
        values = (self._of(argument["expression"]) for argument in arguments)
        return call(_STRUCT + " ".join(names), *values)

    def subquery(self, syntax: Syntax) -> Expr | None:
        """EXISTS or IN, with a SELECT from one UNNEST."""
        select = syntax["subquery"]["node"]
        if not (_is_plain(select) and (unnest := _unnest_in(select["from_table"]))):
            return None
        array, names = unnest
        if not (items := as_list(self._of(array), id(array))):
            return None
        variables = dict.fromkeys(names, items.value)
        where = select.get("where_clause")
        shown = select["select_list"]
        if any(item.get("alias") for item in shown):  # WHERE could name it.
            return None
        test = items.where(self._binding(variables, where)) if where else items.test
        kinds = {inner["class"] for item in shown for inner in descendants(item)}
        if syntax["subquery_type"] == "EXISTS" and kinds <= {"STAR", "CONSTANT", "COLUMN_REF"}:
            return call(EXISTS, items.element, test)
        if syntax["comparison_type"] == "COMPARE_EQUAL" and kinds == {"COLUMN_REF"}:
            equal = call("=", self._binding(variables, shown[0]), self._of(syntax["child"]))
            return None if shown[1:] else call(ANY, items.element, both(test, equal))
        return None


def _is_plain(select: Syntax) -> bool:
    is_select = select["type"] == "SELECT_NODE" and not select["cte_map"]["map"]
    is_grouped = select.get("aggregate_handling") != "STANDARD_HANDLING" or select["group_sets"]
    return is_select and not (is_grouped or any(select.get(clause) for clause in _CLAUSES))


def _unnest_in(table: Syntax) -> tuple[Syntax, list[Name]] | None:
    """The array of an UNNEST in FROM, and the names of its element."""
    alias = fold(table.get("alias", ""))
    renamed = table.get("column_name_alias", [])
    unnest = table.get("function", {})
    column = "".join(renamed[:1])
    if table["type"] == "SUBQUERY":
        inner = table["subquery"]["node"]
        if not _is_plain(inner) or inner["from_table"]["type"] != "EMPTY":
            return None
        [unnest, *others] = inner["select_list"]
        column = "" if others or inner.get("where_clause") else column or unnest["alias"]
    is_numbered = table.get("with_ordinality", "WITHOUT_ORDINALITY") != "WITHOUT_ORDINALITY"
    if not column or is_numbered or table.get("sample") or renamed[1:]:
        return None
    match unnest:
        case {"function_name": "unnest", "arguments": [{"expression": array, "name": ""}]}:
            return array, [(fold(column),), *([(alias, fold(column))] if alias else [])]
    return None
