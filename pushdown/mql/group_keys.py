"""The keys of a `$group` stage, and the columns that each group carries from one of its documents.

A key need not be an expression's value. It only has to determine that value, since DuckDB computes
the expression again from the carried columns.
"""

import contextlib
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from mongosql.pushdown.analysis.expr_builder import OF_DAY, TIME_UNITS
from mongosql.pushdown.analysis.expressions import (
    ColumnRef,
    Constant,
    Element,
    Expr,
    FunctionCall,
    Unpushable,
    call,
    columns,
)
from mongosql.pushdown.analysis.inputs import Inputs, Term
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.pushdown.mql.expression_translator import COLLATION, ExpressionTranslator
from mongosql.pushdown.mql.values import NATIVE
from mongosql.pushdown.statistics import Document
from mongosql.schema import BsonType, Field, Kind, Type
from mongosql.sql.names import Name
from mongosql.sql.text import quote

CONTAINERS = (Kind.JSON, Kind.STRUCT, Kind.LIST, Kind.MAP)

_UNITS = ("minute", "hour", "day", "month", "year")  # Each determines those after it.
_UNIT_OF = {"date": "day", OF_DAY: "day", "week": "day", "quarter": "month"}
_UNIT_OF_FORMAT = {
    **dict.fromkeys("Yy%", "year"),
    **dict.fromkeys("mbB", "month"),
    **dict.fromkeys("daAjwuUWVGx", "day"),
    **dict.fromkeys("HIp", "hour"),
    "M": "minute",
}
# Since then, every zone's offset and every change of it has been a whole quarter of an hour.
_REGULAR_ZONES = datetime(2012, 1, 1)


class GroupKeys:
    """Collects keys that are at least as fine as some expressions."""

    def __init__(
        self,
        inputs: Inputs,
        ref: int,
        constants: ConstantFolder,
        new_translator: Callable[[], ExpressionTranslator],
    ) -> None:
        self._inputs = inputs
        self._ref = ref
        self._constants = constants
        self._new_translator = new_translator
        self._covered: set[int] = set()
        self.translator = new_translator()
        self.keys: Document = {}
        self.firsts: Document = {}  # The accumulators of carried columns that are no keys.
        self.carried: dict[Name, Field] = {}  # By the names of the table's column.
        self.are_exact = True  # Each key is the value of an expression, as SQL compares it.
        self.has_computed = False

    def cover(self, term: Term) -> None:
        """Adds the keys that determine an expression's value."""
        if id(term.node) in self._covered or not (read := list(self._inputs.columns(term))):
            return
        self._covered.add(id(term.node))
        parts = self._inputs.parts(term)
        if not isinstance(parts[0], ColumnRef) and self._add_computed(self._inputs.expr(term)):
            for column in read:
                self._carry(column)
            return
        for part in parts:
            if isinstance(part, ColumnRef):
                self.add_column(part)
            else:
                self.are_exact = False
                self.cover(part)

    def _add_computed(self, expr: Expr) -> bool:
        if isinstance(expr, ColumnRef) and expr.type.kind in CONTAINERS:
            return False
        if not any(columns(expr)) or any(column.ref != self._ref for column in columns(expr)):
            return False
        with contextlib.suppress(Unpushable):
            self._key_for(expr, self._new_translator())  # A failure leaves hazards behind.
            self._add(self._key_for(expr, self.translator))
            self.has_computed = True
            return True
        return False

    def _key_for(self, expr: Expr, translator: ExpressionTranslator) -> Any:
        if isinstance(expr, ColumnRef):
            return _stored_key(expr, translator)
        if not isinstance(expr, FunctionCall):
            raise Unpushable("it is no function of stored fields")
        unit = self._unit_of(expr)
        moment = expr.args[0]
        is_shifted = False
        while isinstance(moment, FunctionCall) and moment.name == "at_zone":
            if not isinstance(moment.args[0], Constant):
                raise Unpushable("its time zone is no constant")
            moment = moment.args[1]
            is_shifted = True
        if unit and ((value := translator.value(moment)).type.kind is Kind.TIMESTAMP):
            if is_shifted or translator.is_local(value):
                self.are_exact = False
                return _bin(value.expression, 1 if unit == "minute" else 15)
            if expr.name in ("strftime", OF_DAY):
                self.are_exact = False
                expr = call(f"trunc_{unit}", moment)
        value = translator.value_or_truth(expr)
        if translator.collated and value.type.kind is Kind.TEXT:
            raise Unpushable(COLLATION)
        return value.expression

    def _unit_of(self, expr: FunctionCall) -> str:
        """The longest unit of time that determines the function of a time, if it is one."""
        if expr.name == "strftime":
            letters = re.findall(r"%-?(.)", self._constants.value("VARCHAR", expr.args[1]) or "%S")
            units = [_UNIT_OF_FORMAT.get(letter, "") for letter in letters]
            return min(units, key=_UNITS.index, default="") if all(units) else ""
        unit = expr.name.removeprefix("trunc_")
        return _UNIT_OF.get(unit) or (unit if unit in _UNITS and unit in TIME_UNITS else "")

    def _add(self, expression: Any) -> str:
        key = {"$ifNull": [expression, None]}
        same = (name for name, other in self.keys.items() if repr(other) == repr(key))
        name = next(same, f"k{len(self.keys)}")
        self.keys[name] = key
        return name

    def add_column(self, column: ColumnRef) -> None:
        type = column.type
        holds = column.type.decoding.holds
        key = self._add(_stored_key(column, self.translator))
        is_native = type.name in NATIVE and holds <= NATIVE[type.name].decoding.holds
        self.are_exact &= (is_native and type.kind is not Kind.DOUBLE) or len(holds) == 1
        field = Field(f"__key{len(self.carried)}", ("_id", key), type)
        self.carried.setdefault(column.names, field)

    def _carry(self, column: ColumnRef) -> None:
        if column.names not in self.carried:
            name = f"__key{len(self.carried)}"
            value = self.translator.stored(column, column.type.decoding.holds).expression
            self.firsts[name] = {"$first": value}
            self.carried[column.names] = Field(name, (name,), column.type)

    def columns(self, row: Type, unwound: Sequence[Element]) -> tuple[list[Field], list[str]]:
        """The fields of a group, and the select list that makes a row of the table from them."""
        fields: list[Field] = []
        arrays = {element.array.names for element in unwound}

        def rebuilt(names: Name, type: Type, is_element: bool = False) -> str:
            if names in arrays and type.element and not is_element:
                return f"[{rebuilt(names, type.element, True)}]"
            if carried := self.carried.get(names):
                fields.append(replace(carried, type=type))
                return f"{quote(carried.name)}::{type.sql}"
            if not any(other[: len(names)] == names for other in (*self.carried, *arrays)):
                return f"NULL::{type.sql}"
            members = (
                f"{quote(f.name)} := {rebuilt((*names, f.name), f.type)}" for f in type.fields
            )
            return f"struct_pack({', '.join(members)})"

        return fields, [f"{rebuilt((f.name,), f.type)} AS {quote(f.name)}" for f in row.fields]


def _stored_key(column: ColumnRef, translator: ExpressionTranslator) -> Any:
    type = column.type
    holds = column.type.decoding.holds
    if type.kind in CONTAINERS:
        raise Unpushable(f"MongoDB does not group {type.name} as SQL does")
    if translator.collated and BsonType.STRING in holds:
        raise Unpushable(COLLATION)
    # 5 and 5.0 are one group to MongoDB and two texts to SQL.
    safe = holds - {BsonType.DOUBLE, BsonType.DECIMAL} if type.kind is Kind.TEXT else holds
    return translator.stored(column, safe).expression


def _bin(moment: object, minutes: int) -> Document:
    """A key for which, in every zone, the instants share their local hour or minute."""
    start = {"$subtract": [moment, {"$mod": [{"$toLong": moment}, minutes * 60_000]}]}
    is_regular = {"$eq": [{"$type": moment}, "date"]}, {"$gte": [moment, _REGULAR_ZONES]}
    return {"$cond": [{"$and": list(is_regular)}, start, moment]}
