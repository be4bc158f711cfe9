"""Aggregate calls as accumulators of $group, and as the SQL that combines their results."""

from collections.abc import Sequence
from typing import Any

from bson import Decimal128

from mongosql import schema
from mongosql.pushdown.analysis.expressions import ColumnRef, Expr, Unpushable
from mongosql.pushdown.mql.expression_translator import ExpressionTranslator
from mongosql.pushdown.mql.match import NAN
from mongosql.pushdown.mql.ordering import ordered_types, ordered_value
from mongosql.pushdown.mql.values import MqlValue, joined, not_null
from mongosql.pushdown.statistics import Document
from mongosql.schema import Field, Kind, Type
from mongosql.sql.text import quote

# A Decimal128 keeps 34 digits. This many leave room for adding up a trillion values.
SUMMED_DIGITS = 22
_NUMBERS = (Kind.INTEGER, Kind.DOUBLE, Kind.DECIMAL)
_SUMS = ("sum", "avg", "mean")
_BY_ANOTHER = {
    name: end for end in ("min", "max") for name in (f"arg_{end}", f"arg{end}", f"{end}_by")
}
_ARGUMENTS = {
    "count": (0, 1),
    **dict.fromkeys([*_SUMS, "min", "max"], (1,)),
    **dict.fromkeys(_BY_ANOTHER, (2,)),
}

# The combining SQL, and the field that holds the whole value if a group is not divided.
Combined = tuple[str, ColumnRef | None]


class Accumulators:
    """Collects the accumulators of one `$group` stage, and the SQL that combines their results."""

    def __init__(self, translator: ExpressionTranslator, ref: int) -> None:
        self._translator = translator
        self._ref = ref
        self.fields: Document = {}
        self.partials: list[Field] = []

    @property
    def does_more_than_count(self) -> bool:
        return any(field != {"$sum": 1} for field in self.fields.values())

    def add(self, name: str, arguments: Sequence[Expr], test: Expr | None) -> Combined:
        """There are no `arguments` for count(*), and `test` is the condition of FILTER."""
        if len(arguments) not in _ARGUMENTS.get(name, ()):
            raise Unpushable(f"{name} is DuckDB's")
        chosen = self._translator.test(test, True) if test else True
        if name == "count":
            present = [not_null(self._countable(argument)) for argument in arguments]
            count = self._counted(joined("$and", [chosen, *present]))
            return f"coalesce(sum({quote(count.key)}), 0)::BIGINT", count
        if name in _BY_ANOTHER:
            return self._by_another(_BY_ANOTHER[name], arguments, chosen), None
        return (self._sum if name in _SUMS else self._extreme)(name, arguments[0], chosen)

    def _partial(self, operator: str, expression: Any, type: Type) -> ColumnRef:
        accumulator = {operator: expression}
        # By their text, since to Python 1 and 1.0 are one value.
        same = (f.name for f in self.partials if repr(self.fields[f.name]) == repr(accumulator))
        name = next(same, None)
        if name is None:
            name = f"__part{len(self.partials)}"
            self.fields[name] = accumulator
            self.partials.append(Field(name, (name,), type))
        return ColumnRef(self._ref, (name,), (name,), type)

    def _counted(self, test: Any) -> ColumnRef:
        return self._partial("$sum", _when(test, 1, 0), schema.BIGINT)

    def _countable(self, argument: Expr) -> MqlValue:
        if isinstance(argument, ColumnRef):
            holds = argument.type.decoding.holds
            if schema.BsonType.UNDEFINED not in holds:
                return self._translator.stored(argument, holds)
        return self._translator.value(argument)

    def _summed(self, argument: Expr) -> MqlValue:
        if not isinstance(argument, ColumnRef) or argument.type.kind not in _NUMBERS:
            return self._translator.product(argument) or self._translator.value(argument)
        value = self._translator.stored(
            argument, ordered_types(argument, self._translator.collated)
        )
        if argument.type.kind is not Kind.DECIMAL:
            return value
        scale = argument.type.scale
        # NaN is less than every number here.
        bound = Decimal128(f"1E{SUMMED_DIGITS - scale}")
        size = {"$abs": {"$ifNull": [value.expression, 0]}}
        large = {"$not": [{"$and": [{"$gte": [size, 0]}, {"$lt": [size, bound]}]}]}
        self._translator.hazards.append((large, "a sum may have more digits than BSON keeps"))
        exact = {"$toDecimal": value.expression}
        return MqlValue(exact, schema.decimal(schema.MAX_PRECISION, scale))

    def _sum(self, name: str, argument: Expr, chosen: Any) -> Combined:
        value = self._summed(argument)
        if value.type.kind not in _NUMBERS:
            raise Unpushable(f"MongoDB does not add {value.type.name} values")
        # A sum of integers that overflows becomes a double, and so a mismatch.
        type = schema.BIGINT if value.type.kind is Kind.INTEGER else value.type
        total = self._partial("$sum", _when(chosen, value.expression, None), type)
        if name == "sum":  # The sum of nothing is 0 here. A maximum tells that sooner than a count.
            most = self._partial("$max", _when(chosen, value.expression, None), type)
            return (
                f"sum(CASE WHEN {quote(most.key)} IS NOT NULL THEN {quote(total.key)} END)",
                total,
            )
        count = quote(self._counted(joined("$and", [chosen, not_null(value)])).key)
        return (
            f"sum(CASE WHEN {count} > 0 THEN {quote(total.key)} END)::DOUBLE / sum({count})",
            None,
        )

    def _ordered(self, argument: Expr) -> MqlValue:
        value = ordered_value(self._translator, argument)
        if value.type.kind is Kind.DOUBLE:
            is_nan = {"$eq": [value.expression, NAN]}
            self._translator.hazards.append((is_nan, "MongoDB orders NaN otherwise"))
        return value

    def _by_another(self, end: str, arguments: Sequence[Expr], chosen: Any) -> str:
        """MongoDB compares documents by their first field. DuckDB leaves out a row with a NULL."""
        value = self._countable(arguments[0])
        key = self._ordered(arguments[1])
        if value.type.kind > Kind.BLOB or value.type.decoding.skips:
            raise Unpushable(f"arg_{end} of {value.type.name} is DuckDB's")
        fields = Field("k", ("k",), key.type), Field("v", ("v",), value.type)
        is_known = joined("$and", [chosen, not_null(value), not_null(key)])
        pair = _when(is_known, {"k": key.expression, "v": value.expression}, None)
        part = quote(self._partial(f"${end}", pair, schema.struct(fields)).key)
        return f"arg_{end}({part}.v, {part}.k)"

    def _extreme(self, name: str, argument: Expr, chosen: Any) -> Combined:
        value = self._ordered(argument)
        extreme = self._partial(f"${name}", _when(chosen, value.expression, None), value.type)
        return f"{name}({quote(extreme.key)})", extreme


def _when(test: Any, value: Any, otherwise: Any) -> Any:
    return value if test is True else {"$cond": [test, value, otherwise]}
