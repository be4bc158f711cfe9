"""MySQL's aggregate and window functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from mongosql.dbapi.bridge.mysql.conversions import shown, to_double, to_int, to_number
from mongosql.dbapi.bridge.mysql.functions.strings import concat
from mongosql.dbapi.bridge.mysql.operators import UNSIGNED, divide, unify, unsigned
from mongosql.dbapi.bridge.mysql.values import (
    EXACT,
    Kind,
    Value,
    build,
    decimal_type,
    unsupported,
)


@dataclass(frozen=True)
class AggregateCall:
    """A call's arguments, and the clauses that change which rows it gets."""

    name: str  # In lower case.
    arguments: Sequence[Value]
    is_distinct: bool
    order: str  # The SQL of an ORDER BY inside the call.
    over: str  # The SQL of its FILTER and OVER clauses.

    @property
    def only(self) -> Value:
        if len(self.arguments) != 1:
            unsupported("this number of arguments")
        return self.arguments[0]

    def of(self, name: str, model: Value | Kind, *arguments: Value) -> Value:
        """DuckDB's function of that name, with these clauses. `model` gives the result's type."""
        listed = "DISTINCT " * self.is_distinct + ", ".join(each.sql for each in arguments)
        sql = f"({name}({listed}{self.order}){self.over})"
        if isinstance(model, Kind):
            return Value(sql, model)
        return Value(sql, model.kind, model.scale, model.digits)


def _count(call: AggregateCall) -> Value:
    counted = call.arguments or [Value("*", Kind.OTHER)]
    one = build(Kind.OTHER, "!row(@*)", *counted) if len(counted) > 1 else shown(counted[0])
    return call.of("count", Kind.INT, one)


def _sum(call: AggregateCall) -> Value:
    number = to_number(call.only)
    total = call.of("sum", number, number)
    return (
        build(Kind.DECIMAL, f"@0::{decimal_type(0)}", total) if number.kind is Kind.INT else total
    )


def _average(call: AggregateCall) -> Value:
    number = to_number(call.only)
    if number.kind in EXACT:
        return divide(_sum(call), call.of("count", Kind.INT, number), max(14 - number.scale, 1))
    return call.of("avg", number, number)


def _same_type(call: AggregateCall) -> Value:
    return call.of(call.name, call.only, call.only)


def _statistic(name: str) -> Callable[[AggregateCall], Value]:
    return lambda call: call.of(name, Kind.DOUBLE, to_double(call.only))


def _bits(call: AggregateCall) -> Value:
    of_no_rows = UNSIGNED - 1 if call.name == "bit_and" else 0
    bits = call.of(call.name, Kind.INT, unsigned(call.only))
    return build(Kind.DECIMAL, f"coalesce(@0, {of_no_rows})::{decimal_type(0)}", bits)


def _group_concat(call: AggregateCall) -> Value:
    """The parser gives the separator as the first argument."""
    separator, *values = call.arguments
    text = concat(*values)
    if text.kind is Kind.BINARY:
        unsupported("GROUP_CONCAT of binary strings")
    if call.is_distinct and not call.order:  # MySQL finds the distinct values by sorting them.
        call = replace(call, order=f" ORDER BY {', '.join(value.sql for value in values)}")
    if call.is_distinct:  # DuckDB would order distinct values only by themselves.
        listed = replace(call, is_distinct=False).of("list", Kind.OTHER, text)
        firsts = (
            "list_filter(@0, lambda __x, __i: list_position(@0, __x) = __i AND __x IS NOT NULL)"
        )
        return build(Kind.TEXT, f"list_aggregate({firsts}, 'string_agg', @1)", listed, separator)
    return call.of("string_agg", Kind.TEXT, text, separator)


def _offset(call: AggregateCall) -> Value:
    if not call.arguments:
        unsupported("this number of arguments")
    value, *default = unify([call.arguments[0], *call.arguments[2:]])
    return call.of(call.name, value, value, *map(to_int, call.arguments[1:2]), *default)


def _ranking(kind: Kind) -> Callable[[AggregateCall], Value]:
    return lambda call: call.of(call.name, kind, *map(to_int, call.arguments))


def _json_array(call: AggregateCall) -> Value:
    return build(Kind.JSON, "to_json(@0)", call.of("list", Kind.OTHER, shown(call.only)))


AGGREGATES: dict[str, Callable[[AggregateCall], Value]] = {
    "COUNT": _count,
    "SUM": _sum,
    "AVG": _average,
    **dict.fromkeys(["MIN", "MAX", "FIRST_VALUE", "LAST_VALUE"], _same_type),
    "ANY_VALUE": lambda call: call.of("first", call.only, call.only),
    **dict.fromkeys(["STD", "STDDEV", "STDDEV_POP"], _statistic("stddev_pop")),
    **dict.fromkeys(["VARIANCE", "VAR_POP"], _statistic("var_pop")),
    "STDDEV_SAMP": _statistic("stddev_samp"),
    "VAR_SAMP": _statistic("var_samp"),
    **dict.fromkeys(["BIT_AND", "BIT_OR", "BIT_XOR"], _bits),
    "GROUP_CONCAT": _group_concat,
    "JSON_ARRAYAGG": _json_array,
    "GROUPING": lambda call: call.of("grouping", Kind.INT, *map(shown, call.arguments)),
    **dict.fromkeys(["ROW_NUMBER", "RANK", "DENSE_RANK", "NTILE"], _ranking(Kind.INT)),
    **dict.fromkeys(["PERCENT_RANK", "CUME_DIST"], _ranking(Kind.DOUBLE)),
    **dict.fromkeys(["LAG", "LEAD", "NTH_VALUE"], _offset),
}
