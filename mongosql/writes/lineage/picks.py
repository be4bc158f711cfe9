"""The lineage of an aggregate or a window function that returns values of its first argument.

The same function picks the carriers, so that they come from the row that the value comes from.
"""

from mongosql.sql import syntax
from mongosql.sql.query_tree import filled, read_expression
from mongosql.sql.syntax import Syntax
from mongosql.writes.lineage.origins import (
    Lineage,
    Operation,
    combined,
    matched,
    merged,
    needs_carrier,
    with_expressions,
)

_BY_POSITION = {"first", "last", "arbitrary", "first_value", "last_value", "nth_value"}
_SHIFTING = {"lag", "lead"}
_LISTING = {"list", "array_agg"}
_BY_KEY = {"arg_min_null", "arg_max_null", "arg_min_nulls_last", "arg_max_nulls_last"}
_SKIPPING_NULLS = {"any_value", "arg_min", "arg_max", "min_by", "max_by", "argmin", "argmax"}
_EXTREMES = {"min", "max"}
_BY_VALUES = {"mode", "quantile", "quantile_disc"}
PICKING = _BY_POSITION | _SHIFTING | _LISTING | _BY_KEY | _SKIPPING_NULLS | _EXTREMES | _BY_VALUES


def picked(call: Syntax, lineage: Lineage, default: Lineage) -> Lineage:
    """`lineage` is that of the first argument, and `default` that of the third."""
    name = call["function_name"].lower()
    value, *others = (argument["expression"] for argument in call["arguments"])
    if name in _EXTREMES | _LISTING | _BY_VALUES and not needs_carrier(lineage):
        return merged(lineage)
    gives_several = len(others) > (name not in _EXTREMES) and name not in _SHIFTING
    if name in _BY_VALUES or gives_several or call["distinct"]:
        return _among_all(call, lineage)
    if name in _EXTREMES:
        return with_expressions(lineage, lambda c: _called(call, f"arg_{name}_null", c, value))

    def pick(carrier: Syntax) -> Syntax:
        if not (name in _SKIPPING_NULLS or call.get("ignore_nulls")):
            return _called(call, name, carrier, *others[:1])
        boxed = filled("CASE WHEN $1 IS NOT NULL THEN [$2] END", value, carrier)
        return filled("($1)[1]", _called(call, name, boxed, *others[:1]))

    found = with_expressions(lineage, pick)
    if name in _LISTING:
        return combined(Operation.ITEMS, [found])
    if len(others) < 2:
        return found
    is_default = filled("coalesce($1, 1)", pick(read_expression("0")))
    return combined(Operation.CHOICE, [found, default], [lambda: is_default])


def _among_all(call: Syntax, lineage: Lineage) -> Lineage:
    """The function does not say which rows it has picked, so all rows of the group are carried."""
    if call["class"] == "WINDOW":
        return merged(lineage)
    unordered = call | {"distinct": False, "order_bys": {"type": "ORDER_MODIFIER"}}
    every = with_expressions(lineage, lambda carrier: _called(unordered, "list", carrier))
    return matched([every], reorders=True)


def _called(call: Syntax, name: str, *values: Syntax) -> Syntax:
    """Another function, with the window, the order and the filter of the call."""
    arguments = [{"name": "", "expression": value | {"alias": ""}} for value in values]
    other = call | {"alias": "", "function_name": name, "arguments": arguments}
    syntax.rename(other, (name,))
    return other
