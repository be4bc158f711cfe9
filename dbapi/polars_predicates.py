"""Translates a Polars predicate into a SQL condition that passes at least the same rows.

Polars tests the rows again, so whatever SQL might read otherwise is left out of the condition.
The only public view of an expression's structure is its JSON, whose form changes between releases.
A form that is not known here costs speed, and never rows.
"""

import contextlib
import functools
import json
import math
import operator
import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, date, datetime
from typing import Any, NamedTuple

import polars as pl
from duckdb.sqltypes import DuckDBPyType

from mongosql.sql.text import literal, quote

MAX_VALUES = 100_000  # in one is_in
MAX_DEPTH = 100  # Each level of a predicate is serialized with all that is below it.

_COMPARISONS = {"Eq": "=", "NotEq": "<>", "Lt": "<", "LtEq": "<=", "Gt": ">", "GtEq": ">="}
_NEGATED = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_BOUNDS = {"Both": (">=", "<="), "Left": (">=", "<"), "Right": (">", "<="), "None": (">", "<")}
_ANDS = ("And", "LogicalAnd", "Boolean.AllHorizontal")
_ORS = ("Or", "LogicalOr", "Boolean.AnyHorizontal")
_TEXT_TESTS = {
    "StringExpr.StartsWith": "starts_with",
    "StringExpr.EndsWith": "ends_with",
    "StringExpr.Contains": "contains",
}
# SQL and Polars order these alike. In both, NaN equals NaN and is the greatest number.
_ORDERED = re.compile(
    r"BOOLEAN|U?(TINYINT|SMALLINT|INTEGER|BIGINT)|HUGEINT|FLOAT|DOUBLE|DECIMAL\(\d+,\d+\)|VARCHAR"
    r"|DATE|TIMESTAMP(_MS| WITH TIME ZONE)?"
)
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_POLARS_ERRORS = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


class _Untranslatable(Exception):
    """SQL has nothing that is known to mean the same."""


class _Node:
    """A Polars expression, with its operation's name, options and operands."""

    def __init__(self, expr: pl.Expr, depth: int = 0) -> None:
        self.expr = expr
        self.depth = depth
        self.tree = json.loads(expr.meta.serialize(format="json"))
        self.options: Any
        self._inputs: list[Any] = []
        match self.tree:
            case {"BinaryExpr": {"op": str(name), "left": left, "right": right}}:
                self.name, self.options, self._inputs = name, None, [left, right]
            case {"Function": {"function": function, "input": inputs}}:
                group, inner = _variant(function)
                name, self.options = _variant(inner)
                self.name, self._inputs = f"{group}.{name}", inputs
            case {"Ternary": {"predicate": test, "truthy": then, "falsy": otherwise}}:
                self.name, self.options, self._inputs = "Ternary", None, [test, then, otherwise]
            case _:
                self.name, self.options = _variant(self.tree)

    @functools.cached_property
    def operands(self) -> list["_Node"]:
        """They are not rebuilt from the JSON, which loses NaN and may round other floats."""
        exprs = self.expr.meta.pop() if self._inputs else []
        unused = [_Node(expr, self.depth + 1) for expr in exprs]
        return [unused.pop([node.tree for node in unused].index(tree)) for tree in self._inputs]

    def constant(self) -> pl.Series:
        inner = self.tree["Cast"]["expr"] if self.name == "Cast" else self.tree
        if "Literal" not in inner:
            raise _Untranslatable
        return pl.select(self.expr).to_series()


def _variant(value: Any) -> tuple[str, Any]:
    """The name and the contents of a Rust enum, as JSON has it."""
    if isinstance(value, dict) and len(value) == 1:
        [(name, contents)] = value.items()
        return name, contents
    return value if isinstance(value, str) else "", None


def without_hints(predicate: pl.Expr) -> pl.Expr | None:
    """Drops the bound of a top-k that some releases add, and that `filter` cannot evaluate."""

    def conjuncts(node: _Node) -> Iterator[pl.Expr]:
        if node.name in _ANDS:
            for operand in node.operands:
                yield from conjuncts(operand)
        elif not (node.name == "Display" and node.options["fmt_str"].startswith("dynamic_pred")):
            yield node.expr

    if "dynamic_pred" not in str(predicate):
        return predicate
    kept = list(conjuncts(_Node(predicate)))
    return functools.reduce(operator.and_, kept) if kept else None


class _Column(NamedTuple):
    """A column or a member of one, with its types in SQL and in Polars."""

    sql: str
    type: Any
    dtype: Any


def _as_returned(sql: str, type: Any, dtype: Any) -> _Column:
    """Polars has a field of several kinds as text, so it must be compared as that."""
    return _Column(f"{sql}::{type}" if type.id == "varchar" else sql, type, dtype)


class PredicateTranslator:
    """Writes conditions on the columns of one frame.

    `bind` makes a parameter of a value. `compares_bytes` says that a text has no collation.
    """

    def __init__(
        self,
        types: Mapping[str, DuckDBPyType],
        dtypes: Mapping[str, pl.DataType],
        bind: Callable[[object], str],
        compares_bytes: Callable[[str], bool],
    ) -> None:
        self._types = types
        self._dtypes = dtypes
        self._bind = bind
        self._compares_bytes = compares_bytes

    def condition(self, predicate: pl.Expr) -> str | None:
        """None if no part of the predicate can be translated."""
        with contextlib.suppress(RecursionError, *_POLARS_ERRORS):
            return self._where(_Node(predicate), True)
        return None

    def _where(self, node: _Node, outcome: bool) -> str | None:
        """A condition that holds wherever the expression has this value. None is for all rows.

        A null is neither outcome, so that a negation never lets a null pass or drops one.
        """
        try:
            return self._translated(node, outcome) if node.depth <= MAX_DEPTH else None
        except (_Untranslatable, ValueError, LookupError, *_POLARS_ERRORS):
            return None

    def _translated(self, node: _Node, outcome: bool) -> str | None:
        name, operands = node.name, node.operands
        if name in _ANDS or name in _ORS:
            combine = _all if (name in _ANDS) == outcome else _any
            return combine(self._where(operand, outcome) for operand in operands)
        if name == "Boolean.Not":
            return self._where(operands[0], not outcome)
        if name == "Ternary":  # DuckDB writes IN as one.
            test, then, otherwise = operands
            chosen = _all([self._where(test, True), self._where(then, outcome)])
            return _any([chosen, self._where(otherwise, outcome)])
        if name in ("Boolean.IsNull", "Boolean.IsNotNull"):
            is_null = (name == "Boolean.IsNull") == outcome
            return f"{self._column(operands[0]).sql} IS {'' if is_null else 'NOT '}NULL"
        if name in _COMPARISONS:
            return self._comparison(_COMPARISONS[name], operands[0], operands[1], outcome)
        if name in ("EqValidity", "NotEqValidity") and (name == "EqValidity") == outcome:
            return self._comparison("IS NOT DISTINCT FROM", operands[0], operands[1], True)
        if name == "Boolean.IsBetween":
            value, *bounds = operands
            pairs = zip(_BOUNDS[node.options["closed"]], bounds, strict=True)
            tests = [self._comparison(sign, value, bound, outcome) for sign, bound in pairs]
            return _all(tests) if outcome else _any(tests)
        if name == "Boolean.IsIn":
            return self._is_in(node, outcome)
        if name in _TEXT_TESTS:
            return self._text_test(node, outcome)
        if name == "ListExpr.Contains" and outcome:
            return self._list_contains(*operands)
        if name in ("Literal", "Cast"):
            [value] = node.constant()
            return "FALSE" if value is None or value is (not outcome) else None
        column = self._column(node)
        return f"{column.sql} = {outcome}" if column.dtype == pl.Boolean else None

    def _column(self, node: _Node) -> _Column:
        name = node.options
        if node.name == "Column":
            return _as_returned(f"__frame.{quote(name)}", self._types[name], self._dtypes[name])
        if node.name == "StructExpr.FieldByName" and name:
            sql, type, dtype = self._column(node.operands[0])
            if type.id == "struct":
                member = dict(type.children)[name], dtype.to_schema()[name]
                return _as_returned(f"{sql}[{literal(name)}]", *member)
        raise _Untranslatable

    def _comparison(self, sign: str, left: _Node, right: _Node, outcome: bool) -> str:
        sign = sign if outcome else _NEGATED[sign]
        if left.name in ("Literal", "Cast"):
            left, right, sign = right, left, _MIRRORED.get(sign, sign)
        column = self._column(left)
        [value] = self._values(column, right.constant(), is_ordered=sign in _MIRRORED)
        return f"{column.sql} {sign} {self._bind(value)}"

    def _is_in(self, node: _Node, outcome: bool) -> str:
        column, items = self._column(node.operands[0]), node.operands[1].constant()
        if items.dtype == pl.List:
            [items] = items
        if items is None or len(items) > MAX_VALUES:
            raise _Untranslatable
        values = self._values(column, items.drop_nulls())
        test = f"{column.sql} IN {self._bind(values)}" if values else "FALSE"
        if outcome and not node.options["nulls_equal"]:
            return test
        return f"({'' if outcome else 'NOT '}{test} OR {column.sql} IS NULL)"

    def _text_test(self, node: _Node, outcome: bool) -> str:
        column = self._column(node.operands[0])
        if str(column.type) != "VARCHAR":
            raise _Untranslatable
        [text] = self._values(column, node.operands[1].constant())
        is_pattern = node.name == "StringExpr.Contains" and not node.options["literal"]
        if is_pattern and not re.fullmatch(r"[\w @,:-]*", text):
            raise _Untranslatable
        test = f"{_TEXT_TESTS[node.name]}({column.sql}, {self._bind(text)})"
        return test if outcome else f"NOT {test}"

    def _list_contains(self, items: _Node, item: _Node) -> str:
        sql, type, dtype = self._column(items)
        if type.id != "list":
            raise _Untranslatable
        [value] = self._values(_Column(f"{sql}[1]", type.child, dtype.inner), item.constant())
        return f"list_contains({sql}, {self._bind(value)})"

    def _values(self, column: _Column, given: pl.Series, is_ordered: bool = False) -> list[Any]:
        """The values as parameters, if neither SQL nor Polars rounds them or the column."""
        type = str(column.type)
        if given.null_count() or (type == "VARCHAR" and not self._compares_bytes(column.sql)):
            raise _Untranslatable
        if given.dtype != column.dtype:
            is_exact = all(t.is_integer() for t in (given.dtype, column.dtype))
            if not (is_exact or (column.dtype.is_decimal() and given.dtype.is_decimal())):
                raise _Untranslatable
            if (fitted := given.cast(column.dtype)).to_list() != given.to_list():
                raise _Untranslatable
            given = fitted
        if given.dtype.is_temporal():
            return _moments(given, type)
        values = given.to_list()
        if type == "UUID" and not is_ordered and all(map(_UUID.fullmatch, values)):
            return list(map(uuid.UUID, values))
        if not _ORDERED.fullmatch(type):
            raise _Untranslatable
        # The JSON does not tell NaN from infinity, and a NaN parameter may be taken for NULL.
        if given.dtype.is_float() and not all(map(math.isfinite, values)):
            raise _Untranslatable
        return values


def _moments(given: pl.Series, type: str) -> list[date]:
    """Python's first and last years are left out, since their ends are DuckDB's infinities."""
    if not (
        _ORDERED.fullmatch(type) and given.dt.year().is_between(2, 9998).fill_null(False).all()
    ):
        raise _Untranslatable
    values = given.to_list()
    return [v.astimezone(UTC) if isinstance(v, datetime) and v.tzinfo else v for v in values]


def _all(conditions: Iterable[str | None]) -> str | None:
    known = list(filter(None, conditions))
    if "FALSE" in known:
        return "FALSE"
    return f"({' AND '.join(known)})" if known else None


def _any(conditions: Iterable[str | None]) -> str | None:
    possible = [condition for condition in conditions if condition != "FALSE"]
    if None in possible:
        return None
    return f"({' OR '.join(filter(None, possible))})" if possible else "FALSE"
