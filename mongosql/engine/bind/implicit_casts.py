"""Finds the uses of a field whose meaning depends on whether the field has a second kind.

DuckDB casts the operand in `price = '12.50'` to a number, and searches text for `'red' IN tags`.
Neither holds for a field of several kinds, so the schema must be sure before such a use is bound.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sqlglot import exp

from mongosql import schema
from mongosql.engine.kinds.comparisons import is_spelling
from mongosql.kinds import ValueKind
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_names import element, member
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.schema import Kind, Table, Type
from mongosql.sql.parsed_sql import Node

_COMPARISONS = (exp.EQ, exp.NEQ, exp.NullSafeEQ, exp.NullSafeNEQ, exp.LT, exp.LTE, exp.GT, exp.GTE)
_CONTAINS = ("contains", "list_contains", "array_contains", "list_has", "array_has")
_CAST_KINDS = (ValueKind.NUMBER, ValueKind.TEXT, ValueKind.BOOLEAN, ValueKind.TIME)
_TYPES: dict[type, Type] = {bool: schema.BOOLEAN, int: schema.BIGINT, float: schema.DOUBLE}
_AS_LIST = schema.list_of(schema.VARCHAR)


class Parameter(NamedTuple):
    """An operand whose value differs from run to run."""

    name: str


Operand = Type | Parameter | str


class ImplicitCasts:
    """The fields that a query compares or subscripts, each with the other operand."""

    def __init__(self, query: AnalyzedQuery) -> None:
        self._query = query
        pairs = [pair for node in query.root.walk() for pair in self._pairs(node)]
        pairs += [(target, source.type) for source, target in query.join_equalities]
        self._pairs_found = [
            (column, other, {each for each in _TYPES if _is_cast(column.type, _TYPES[each])})
            for column, other in pairs
            if column.type.decoding.unseen and not column.type.decoding.kinds
            if ValueKind.of_type(column.type) in _CAST_KINDS
            if isinstance(other, Parameter) or _is_cast(column.type, other)
        ]

    def fields(self, parameters: Mapping[str, Any]) -> Iterator[tuple[Table, str]]:
        """The table and the key of each field that is cast, or whose operand is."""
        for column, other, cast_classes in self._pairs_found:
            if not isinstance(other, Parameter) or _has_cast(
                column.type, cast_classes, parameters.get(other.name)
            ):
                yield self._query.scopes.refs[column.ref][1], column.path[-1]

    def _pairs(self, node: Node) -> Iterator[tuple[ColumnRef, Operand]]:
        subject = node.this
        others = list[Node]()
        if isinstance(node, _COMPARISONS):
            others = [node.expression]
        elif isinstance(node, exp.Between):
            others = [node.args["low"], node.args["high"]]
        elif isinstance(node, exp.Case) and subject:
            others = [when.this for when in node.args["ifs"]]
        elif isinstance(node, exp.In) and node.args.get("field"):
            yield from self._membership(node.args["field"], subject)
        elif isinstance(node, exp.In):
            others = node.expressions
        elif isinstance(node, exp.Bracket):
            yield from self._membership(subject, None)
        elif isinstance(node, exp.Func) and self._query.text.function_name(node) in _CONTAINS:
            operands = list(node.iter_expressions())
            if len(operands) == 2:
                yield from self._membership(*operands)
        for other in others:
            yield from self._compared(self._operand(subject), self._operand(other))

    def _membership(
        self, container: Node, item: Node | None
    ) -> Iterator[tuple[ColumnRef, Operand]]:
        whole = self._operand(container)
        if isinstance(whole, ColumnRef) and whole.type.kind is Kind.TEXT:
            yield whole, _AS_LIST
        elif item:
            items = element(whole) if isinstance(whole, ColumnRef) else whole
            if isinstance(items, ColumnRef | Parameter):
                yield from self._compared(items, self._operand(item))

    def _compared(
        self, left: ColumnRef | Operand | None, right: ColumnRef | Operand | None
    ) -> Iterator[tuple[ColumnRef, Operand]]:
        for column, other in ((left, right), (right, left)):
            if isinstance(column, ColumnRef) and other is not None:
                yield column, other.type if isinstance(other, ColumnRef) else other

    def _operand(self, node: Node) -> ColumnRef | Operand | None:
        node = node.this if isinstance(node, exp.Neg) else node.unnest()
        if name := self._query.text.parameter(node):
            return Parameter(name)
        if isinstance(node, exp.Literal):
            return node.name if node.is_string else schema.DOUBLE
        if isinstance(node, exp.Boolean):
            return schema.BOOLEAN
        scope = self._query.scopes.of(node)
        if column := scope and self._query.names.column(node, scope):
            return column
        whole = self._operand(node.this) if isinstance(node, exp.Bracket | exp.Dot) else None
        if not isinstance(whole, ColumnRef):
            return None
        part = member(whole, (node.name,)) if isinstance(node, exp.Dot) else element(whole)
        return part if isinstance(part, ColumnRef) else None


def _has_cast(column: Type, cast_classes: set[type], value: object) -> bool:
    """`value` is that of a parameter, and may be a long list."""
    values = value if isinstance(value, list) else [value]
    for each in set(map(type, values)):
        if each in cast_classes:
            return True
        if issubclass(each, str) and any(_is_cast(column, v) for v in values if type(v) is each):
            return True
    return False


def _is_cast(type: Type, other: Type | str) -> bool:
    """`other` is the type of what a column is compared with, or else its text."""
    if isinstance(other, str):
        is_rounded = type.kind in (Kind.INTEGER, Kind.DECIMAL) and "." in other
        return is_rounded or (type.is_castable and not is_spelling(other, type))
    return ValueKind.of_type(other) is not ValueKind.of_type(type)
