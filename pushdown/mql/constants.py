"""Evaluates constants and casts them as DuckDB does. Only simple values bypass DuckDB."""

import re
from collections.abc import Callable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from typing import Any

from mongosql.pushdown.analysis.expressions import Constant, Expr, OpaqueExpr, Unpushable
from mongosql.pushdown.statistics import FoldedConstants
from mongosql.schema import INT64, ZONED
from mongosql.sql.lifted_literals import as_sql, is_lifted

EPOCH = datetime(1970, 1, 1)
MICROSECOND = timedelta(microseconds=1)
EXACT_NUMBER = re.compile(r"U?(?:TINY|SMALL|BIG|HUGE)INT|U?INTEGER|DECIMAL\(\d+,(\d+)\)")
_DESCRIBED = "list_transform({}, lambda item: typeof(item) || ' ' || item::VARCHAR)"

PLAIN: dict[str, Callable[[Any], bool]] = {
    "VARCHAR": lambda value: type(value) is str,
    "BOOLEAN": lambda value: type(value) is bool,
    "BIGINT": lambda value: type(value) is int and INT64[0] <= value <= INT64[1],
    "DOUBLE": lambda value: type(value) is float or (type(value) is int and abs(value) < 2**53),
    # Python's extremes become DuckDB's infinities.
    "TIMESTAMP": lambda value: (
        (type(value) is date or (type(value) is datetime and value.tzinfo is None))
        and 1 < value.year < 9999
    ),
    ZONED: lambda value: (
        type(value) is datetime and value.utcoffset() is not None and 1 < value.year < 9999
    ),
}
_AS_FOLDED: dict[str, Callable[[Any], Any]] = {
    "DOUBLE": float,
    "TIMESTAMP": lambda value: (
        (value - (EPOCH.date() if type(value) is date else EPOCH)) // MICROSECOND
    ),
    ZONED: lambda value: (value - EPOCH.replace(tzinfo=UTC)) // MICROSECOND,
}


class ConstantFolder:
    """Evaluates the constant expressions of a statement, with its parameter values."""

    def __init__(
        self, parameters: Mapping[str, Any], evaluate: Callable[[str], FoldedConstants | None]
    ) -> None:
        self.parameters = parameters
        self._evaluate = evaluate

    def beside(self, types: Sequence[str], exprs: Sequence[Expr]) -> FoldedConstants:
        """The expressions' values, in the type that they have in common with values of `types`."""
        constants = [_constant(expr) for expr in exprs]
        if len(set(types)) == 1 and (plain := self._plain(types[0], constants)):
            return plain
        items = [f"NULL::{type}" for type in types]
        items += [f"({constant.sql})" for constant in constants if not constant.spread]
        spread = [f"({constant.sql})" for constant in constants if constant.spread]
        folded = self._evaluate(" || ".join([f"[{', '.join(items)}]", *spread]))
        if folded is None:
            raise Unpushable("DuckDB must cast the column, or cannot compute the constant")
        return FoldedConstants(folded.type, folded.values[len(types) :])

    def common_type(self, first: str, second: str) -> str:
        """The type as which DuckDB compares values of two types, if neither is rounded to it."""
        common = self.beside([first, second], []).type
        if common.startswith("DECIMAL") and _scale(common) != max(_scale(first), _scale(second)):
            raise Unpushable("DuckDB may round one side to the type of the other")
        return common

    def compared_with(self, type: str, exprs: Sequence[Expr]) -> FoldedConstants:
        """The expressions' values as DuckDB compares them with a column of the type.

        A list rounds its items to a common type, where a comparison loses no digit. Text is
        rounded in both, but to the column's type, which a value that is left out could widen.
        """
        constants = [_constant(expr) for expr in exprs]
        if plain := self._plain(type, constants):
            return plain
        constants = list(map(_constant, self.items(exprs)))
        folded = self.beside([type], constants)
        if not EXACT_NUMBER.fullmatch(folded.type):
            return folded
        if _scale(folded.type) < _scale(type):
            raise Unpushable("DuckDB may round the column to the type of the constant")
        lists = [f"({c.sql})" if c.spread else f"[{c.sql}]" for c in constants]
        described = self._evaluate(f"flatten([{', '.join(map(_DESCRIBED.format, lists))}])")
        try:
            texts = [text and text.split(" ", 1) for text in described.values] if described else []
            exact = [text and Decimal(text[1]) for text in texts]
        except ArithmeticError:
            raise Unpushable("DuckDB casts a constant to a number") from None
        if exact == folded.values:
            return folded
        textual = any(text and text[0] == "VARCHAR" for text in texts)
        if textual or not described or any(constant.spread for constant in constants):
            raise Unpushable("DuckDB rounds a constant to the column's type")
        return FoldedConstants(folded.type, exact)

    def items(self, exprs: Sequence[Expr]) -> list[Expr]:
        """The expressions, with the literals of a lifted list in place of its parameter."""
        found: list[Expr] = []
        for expr in exprs:
            if isinstance(expr, Constant) and (listed := self._lifted_list(expr)):
                found += [Constant(as_sql(item), (item,)) for item in listed]
            else:
                found.append(expr)
        return found

    def _lifted_list(self, constant: Constant) -> list[Any] | None:
        value = self.parameters[name] if (name := constant.parameter) and is_lifted(name) else None
        return value if isinstance(value, list) else None

    def value(self, type: str, expr: Expr) -> Any:
        """The value of a constant that must be of the given type."""
        folded = self.beside([type], [expr])
        if folded.type != type:
            raise Unpushable(f"a constant is not {type}")
        return folded.values[0]

    def _plain(self, type: str, constants: Sequence[Constant]) -> FoldedConstants | None:
        is_plain, convert = PLAIN.get(type), _AS_FOLDED.get(type)
        values = []
        for constant in constants:
            if constant.parameter is not None:
                value = self.parameters[constant.parameter]
            elif constant.literal:
                value = constant.literal[0]
            else:
                return None
            if constant.spread and not isinstance(value, list):
                return None
            for item in value if constant.spread else self._lifted_list(constant) or [value]:
                if item is not None and not (is_plain and is_plain(item)):
                    return None
                values.append(convert(item) if convert and item is not None else item)
        return FoldedConstants(type, values)


def _constant(expr: Expr) -> Constant:
    if isinstance(expr, Constant):
        return expr
    raise Unpushable(
        expr.why if isinstance(expr, OpaqueExpr) else "it is not compared with a constant"
    )


def _scale(type: str) -> int:
    found = EXACT_NUMBER.fullmatch(type)
    return int(found[1] or 0) if found else 0
