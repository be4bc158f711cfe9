"""Translates SQL expressions into aggregation expressions.

Where MongoDB may compute another value than DuckDB, such as on overflow, the translation records a
hazard: an expression that is true of such documents. A filter passes them on to DuckDB, and an
aggregate that meets one is run again without being pushed.
"""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from mongosql import schema
from mongosql.pushdown.analysis.expressions import (
    EXISTS,
    QUANTIFIERS,
    TRUE,
    ColumnRef,
    Constant,
    Element,
    Expr,
    FunctionCall,
    OpaqueExpr,
    Unpushable,
    call,
    falsity,
    quantified,
)
from mongosql.pushdown.mql import (
    list_functions,
    patterns,
    regular_expressions,
    text_functions,
    time_functions,
)
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.pushdown.mql.match import NAN, Match
from mongosql.pushdown.mql.values import (
    INTEGER,
    LOCAL_TIME,
    NATIVE,
    RESULTS,
    MqlValue,
    cast,
    has_type,
    joined,
    literal,
    not_null,
)
from mongosql.schema import EXACT_IN_DOUBLE, BsonType, Kind, Table, Type

FLIPPED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
NEGATED = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
REGEXPS = {"regexp": False, "full_regexp": True}  # Whether each matches the whole string.
PATTERNS = ("like", "ilike", "starts_with", "ends_with", "contains", *REGEXPS)
COLLATION = "the collection's collation compares strings otherwise"
MISMATCHES = "mismatches read as NULL"
INVALID_UTF8 = "MongoDB does not mend text that is not UTF-8"

# Nodes in one value. Some translations repeat an operand, so nesting them multiplies it.
MAX_SIZE = 10_000

Sizes = dict[int, tuple[object, int]]  # Each expression with its size, by its id.

_OPERATORS = {"=": "$eq", "<>": "$ne", "<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}
_FACTORS = ("BIGINT", "DOUBLE")
_CONTAINERS = {BsonType.ARRAY, BsonType.OBJECT}


def _is_large_long(expression: Any) -> dict[str, Any]:
    ends = {"$gt": [expression, EXACT_IN_DOUBLE]}, {"$lt": [expression, -EXACT_IN_DOUBLE]}
    return {"$and": [{"$eq": [{"$type": expression}, "long"]}, {"$or": list(ends)}]}


def repairs_text(table: Table, type: Type) -> bool:
    """Whether the driver may replace invalid UTF-8, and so read other text than MongoDB sees."""
    return (
        table.text_errors != "strict"
        and BsonType.STRING in type.decoding.holds
        and type.kind is Kind.TEXT
    )


class ExpressionTranslator:
    """Translates expressions, and records the types and value ranges that the result assumes."""

    def __init__(
        self,
        constants: ConstantFolder,
        table: Table,
        collated: bool,
        unwound: Sequence[Element] = (),
        only_reads: bool = False,
    ) -> None:
        """The documents are those that `$unwind` has made for the `unwound` elements.

        A statement that `only_reads` takes a member of a scalar as NULL, without a check.
        """
        self.only_reads = only_reads
        self.constants = constants
        self._table = table
        self.collated = collated
        self._unwound = unwound
        self.bound = {element: f"${element.array.key}" for element in unwound}
        # By its text: each stored value that is read, and the BSON types that it is counted on for.
        self._expected: dict[str, tuple[Any, frozenset[BsonType]]] = {}
        self._as_doubles: dict[str, Any] = {}  # Those whose longs are counted on to be exact.
        self.is_narrower = False  # Some value that fits its column is not of those types.
        self._sizes: Sizes = {}
        self._faulty_elements: list[Any] = []  # Tests for elements of other types.
        self.hazards: list[tuple[Any, str]] = []

    def fault(self, also: Any = False) -> Any:
        """Returns an expression that is true of documents which break those assumptions."""
        foreign = [{"$not": [has_type(*expected)]} for expected in self._expected.values()]
        foreign += map(_is_large_long, self._as_doubles.values())
        foreign += self._faulty_elements
        judged = joined("$or", [*(hazard for hazard, _ in self.hazards), also])
        if foreign and judged is not False:
            # $cond, unlike $or, promises not to evaluate what it does not need.
            return {"$cond": [joined("$or", foreign), True, judged]}
        return joined("$or", [*foreign, judged])

    def as_match(self, test: Any) -> Match:
        """The test as a filter that also passes whatever it cannot judge."""
        reasons = [why for _, why in self.hazards]
        if self.is_narrower:
            reasons.append("the field holds types that MongoDB computes with otherwise")
        return Match({"$expr": self.fault(also=test)}, reasons[0] if reasons else "")

    def stored(self, column: ColumnRef, tags: frozenset[BsonType]) -> MqlValue:
        """A field as it is, for a use that is right for these BSON types."""
        field = self.unchecked(column)
        self.expect(field, tags)
        self.is_narrower |= bool(column.type.decoding.holds - tags)
        if column.type.kind is Kind.DOUBLE and BsonType.LONG in tags:
            self._as_doubles[repr(field)] = field
        return MqlValue(field, column.type)

    def unchecked(self, column: ColumnRef) -> Any:
        """A field as it is, for a use in which a value of another type shows by itself."""
        if column.has_position:
            raise Unpushable("an expression's path selects no element of an array")
        if self._table.mismatches_are_null:
            raise Unpushable(MISMATCHES)
        if column.type.decoding.legacy_uuids and BsonType.UUID in column.type.decoding.holds:
            raise Unpushable("a UUID may be stored in either of two ways")
        if repairs_text(self._table, column.type):
            raise Unpushable(INVALID_UTF8)
        self.is_narrower |= bool(column.type.decoding.casts)
        return self._field(column)

    def expect_to_fit(self, columns: Sequence[ColumnRef]) -> None:
        """Makes it a fault if a value does not fit its column, also in any element of an array."""
        inside: dict[Element, list[ColumnRef]] = {}
        for column in columns:
            free = (e for e in column.elements if not (e.position or e in self.bound))
            if element := next(free, None):
                inside.setdefault(element, []).append(column)
            else:
                self.stored(column, column.type.decoding.holds)
        for element, parts in inside.items():
            _, _, inner = self.elements(element)
            inner.expect_to_fit(parts)
            self.adopt(element, inner)

    def _field(self, column: ColumnRef) -> Any:
        """The value at a column's path. Each of its parents is counted on to be a document."""
        element = column.element
        keys = column.key.split(".")[len(column.array) :]
        for other in self._unwound:
            if column.path[: len(other.array.path)] == other.array.path and (
                other not in column.elements
            ):
                raise Unpushable("it needs an array both whole and by its elements")

        def at(keys: list[str]) -> Any:
            if element is None:
                return "$" + ".".join(keys)
            if element in self.bound:
                return ".".join([self.bound[element], *keys])
            if not element.position:
                raise Unpushable("it needs the elements that another part of the query takes")
            index = element.position - (element.position > 0)
            item = {"$arrayElemAt": [self._array(element), index]}
            return {"$let": {"vars": {"e": item}, "in": ".".join(["$$e", *keys])}} if keys else item

        if not (self.only_reads and column.type.decoding.unseen):
            for end in range(0 if element else 1, len(keys)):
                self.expect(at(keys[:end]), frozenset({BsonType.OBJECT}))
        return at(keys)

    def expect(self, field: Any, tags: frozenset[BsonType]) -> None:
        _, before = self._expected.get(repr(field), (field, tags))
        self._expected[repr(field)] = field, before & tags

    def _array(self, element: Element) -> Any:
        """The array of an element. No value in its place makes an operator fail."""
        field = self.stored(element.array, frozenset({BsonType.ARRAY})).expression
        return {"$cond": [{"$isArray": field}, field, []]}

    def elements(self, element: Element) -> tuple[Any, str, "ExpressionTranslator"]:
        """The array, the name of a variable for the element, and a translator that knows it."""
        inner = ExpressionTranslator(
            self.constants, self._table, self.collated, self._unwound, self.only_reads
        )
        name = f"e{len(self.bound)}"
        inner.bound = self.bound | {element: f"$${name}"}
        return self._array(element), name, inner

    def adopt(self, element: Element, inner: "ExpressionTranslator") -> None:
        """A fault in any element is one of the document."""
        if (fault := inner.fault()) is False:
            return
        each = {"input": self._array(element), "as": inner.bound[element][2:], "in": fault}
        self.is_narrower |= inner.is_narrower
        if inner.hazards:
            self.hazards.append(({"$anyElementTrue": [{"$map": each}]}, inner.hazards[0][1]))
        else:
            self._faulty_elements.append({"$anyElementTrue": [{"$map": each}]})

    def passing(self, element: Element, test: Expr, keeps_faults: bool = False) -> Any:
        """The elements for which a test is true."""
        array, name, inner = self.elements(element)
        if test == TRUE:
            return array
        passes = inner.test(test, True)
        self.adopt(element, inner)
        passes = inner.fault(also=passes) if keeps_faults else passes
        return {"$filter": {"input": array, "as": name, "cond": passes}}

    def value_or_truth(self, expr: FunctionCall) -> MqlValue:
        if expr.name in self._VALUES:
            return self.value(expr)
        unless = {"$cond": [self.test(expr, False), False, None]}
        return MqlValue({"$cond": [self.test(expr, True), True, unless]}, schema.BOOLEAN)

    def value(self, expr: Expr) -> MqlValue:
        if isinstance(expr, ColumnRef):
            return self._column(expr)
        if isinstance(expr, Constant):
            return self.together([expr])[0]
        if isinstance(expr, OpaqueExpr):
            raise Unpushable(expr.why)
        if expr.name not in self._VALUES:
            raise Unpushable(f"{expr.name} is not computed by MongoDB here")
        value = self._VALUES[expr.name](self, expr)
        if _node_count(value.expression, self._sizes) > MAX_SIZE:
            raise Unpushable("its translation for MongoDB is too large")
        return value

    def test(self, expr: Expr, wanted: bool) -> Any:
        """An expression that is true when the expression has the wanted outcome, and else false."""
        if not isinstance(expr, FunctionCall) or expr.name in self._VALUES:
            return {"$eq": [self.typed(expr, "BOOLEAN").expression, wanted]}
        name, args = expr.name, expr.args
        if name == "not":
            return self.test(args[0], not wanted)
        if name in ("and", "or"):
            operator = "$and" if (name == "and") == wanted else "$or"
            return joined(operator, [self.test(part, wanted) for part in args])
        if name == "is_null":
            present = not_null(self._nullable(args[0]))
            return {"$not": [present]} if wanted else present
        if name in QUANTIFIERS:
            if not wanted and name != EXISTS:
                return self.test(falsity(expr), True)
            count = {"$size": self.passing(quantified(expr)[1], args[1])}
            return {"$gt" if wanted else "$eq": [count, 0]}
        if name in PATTERNS:
            return self._pattern(expr, wanted)
        if name not in (*_OPERATORS, "in", "between"):
            raise Unpushable(f"{name} is not computed by MongoDB here")
        subject, *others = self.together(self.constants.items(args))
        operators = {"in": ["="] * len(others), "between": [">=", "<="]}.get(name, [name])
        tests = [
            self._compare(operator if wanted else NEGATED[operator], subject, other)
            for operator, other in zip(operators, others, strict=True)
        ]
        return joined("$or" if (name == "in") == wanted else "$and", tests)

    def _nullable(self, expr: Expr) -> MqlValue:
        """A value of which only counts whether it is NULL."""
        if isinstance(expr, ColumnRef) and expr.type.kind in (Kind.LIST, Kind.STRUCT):
            return self.stored(expr, expr.type.decoding.holds & _CONTAINERS)
        return self.value(expr)

    def _column(self, column: ColumnRef) -> MqlValue:
        if column.has_position or column.type.name not in NATIVE:
            raise Unpushable(f"MongoDB does not compute with {column.type.name} as SQL does")
        native = NATIVE[column.type.name]
        if not (tags := column.type.decoding.holds & native.decoding.holds):
            raise Unpushable("the field is not known to hold values of its SQL type")
        field = self.stored(column, tags).expression
        is_double = column.type.kind is Kind.DOUBLE  # It may be stored as an integer.
        return MqlValue({"$toDouble": field} if is_double else field, native)

    def typed(self, expr: Expr, name: str) -> MqlValue:
        if isinstance(expr, Constant):
            return literal(self.constants.value(name, expr), NATIVE[name])
        value = self.value(expr)
        if value.type.name != name:
            raise Unpushable(f"DuckDB casts {value.type.name} to {name}")
        return value

    def together(self, exprs: Sequence[Expr]) -> list[MqlValue]:
        """The values, in the type that DuckDB gives them all."""
        constants = [expr for expr in exprs if isinstance(expr, Constant)]
        if any(constant.spread for constant in constants):
            raise Unpushable("its list is not compared with a stored field")
        values = [None if isinstance(expr, Constant) else self.value(expr) for expr in exprs]
        types = [value.type.name for value in values if value]
        folded = self.constants.beside(types, constants)
        type = RESULTS.get(folded.type)
        kinds = {value.type.kind for value in values if value}
        widens = {Kind.INTEGER} if type is schema.DOUBLE else set()
        if type is None or not kinds <= {type.kind, *widens}:
            raise Unpushable(f"DuckDB computes it as {folded.type}")
        if self._table.has_local_times and type.is_instant and set(types) - {type.name}:
            raise Unpushable(LOCAL_TIME)
        literals = (literal(item, type) for item in folded.values)
        return [cast(value, type) if value else next(literals) for value in values]

    def _compare(self, operator: str, left: MqlValue, right: MqlValue) -> Any:
        if self.collated and left.type.kind is Kind.TEXT:
            raise Unpushable(COLLATION)
        if ">" in operator and operator != "<>":
            operator, left, right = FLIPPED[operator], right, left
        test: Any = {_OPERATORS[operator]: [left.expression, right.expression]}
        if left.type.kind is Kind.DOUBLE and operator in ("<", "<="):
            # NaN is the least number here, and the greatest in SQL.
            left_nan, right_nan = ({"$eq": [side.expression, NAN]} for side in (left, right))
            if operator == "<":
                test = {"$and": [{"$not": [left_nan]}, {"$or": [right_nan, test]}]}
            else:
                test = {"$or": [right_nan, {"$and": [{"$not": [left_nan]}, test]}]}
        return joined("$and", [not_null(left), not_null(right), test])

    def _pattern(self, expr: FunctionCall, wanted: bool) -> Any:
        subject = self.typed(expr.args[0], "VARCHAR")
        texts = [self.constants.value("VARCHAR", other) for other in expr.args[1:]]
        if None in texts:
            return False
        if expr.name in REGEXPS:  # Unlike a filter, this fails if PCRE gives up.
            is_whole = REGEXPS[expr.name]
            regex = regular_expressions.translate(texts[0], "".join(texts[1:]), is_whole).pattern
        else:
            regex = patterns.regex(patterns.parse(expr.name, *texts), expr.name == "ilike")
        test = {"$regexMatch": {"input": subject.expression, "regex": {"$literal": regex}}}
        return test if wanted else joined("$and", [not_null(subject), {"$not": [test]}])

    def _arithmetic(self, expr: FunctionCall) -> MqlValue:
        left, right = self.together(expr.args)
        if expr.name == "/" and left.type.kind is Kind.INTEGER:
            left, right = cast(left, schema.DOUBLE), cast(right, schema.DOUBLE)
        if left.type.kind not in (Kind.INTEGER, Kind.DOUBLE):
            raise Unpushable(f"MongoDB does not compute with {left.type.name} as SQL does")
        if expr.name == "%" and (left.type is schema.DOUBLE or not _is_positive(right)):
            raise Unpushable("its divisor is not a positive integer")
        operator = {"+": "$add", "-": "$subtract", "*": "$multiply", "/": "$divide", "%": "$mod"}
        result: Any = {operator[expr.name]: [left.expression, right.expression]}
        if expr.name == "/" and not _is_positive(right):
            zero = {"$eq": [right.expression, 0]}
            self.hazards.append((zero, "MongoDB cannot divide by zero"))
            result = {"$cond": [zero, None, result]}
        elif left.type.kind is Kind.INTEGER and expr.name != "%":
            overflow: Any = {"$not": [has_type(result, schema.INTEGERS)]}
            if left.type is INTEGER:
                overflow = {"$gt": [{"$abs": result}, INTEGER.bounds[1]]}
            self.hazards.append((overflow, "an integer may overflow"))
        return MqlValue(result, left.type)

    def product(self, expr: Expr) -> MqlValue | None:
        """A product of an element's numbers without checks, which would take longer than it does.

        MongoDB fails on an operand that is no number, and a wider type shows in the result.
        """
        factors = [expr]
        while found := next(
            (f for f in factors if isinstance(f, FunctionCall) and f.name == "*"), None
        ):
            factors.remove(found)
            factors += found.args
        constants = [factor for factor in factors if isinstance(factor, Constant)]
        numbers = [
            factor
            for factor in factors
            if isinstance(factor, ColumnRef) and factor.type.name in _FACTORS
            if factor.type.decoding.unseen and not factor.type.decoding.skips
        ]
        if not (self._unwound and numbers and 1 < len(factors) == len(numbers) + len(constants)):
            return None
        folded = self.constants.beside([number.type.name for number in numbers], constants)
        if folded.type not in _FACTORS:
            return None
        operands = [
            *({"$literal": value} for value in folded.values),
            *map(self.unchecked, numbers),
        ]
        return MqlValue({"$multiply": operands}, NATIVE[folded.type])

    def _negate(self, expr: FunctionCall) -> MqlValue:
        return self._arithmetic(call("*", expr.args[0], Constant("-1", (-1,))))

    def _abs(self, expr: FunctionCall) -> MqlValue:
        value = self.value(expr.args[0])
        if value.type.kind is Kind.INTEGER:
            least = {"$eq": [value.expression, value.type.bounds[0]]}
            self.hazards.append((least, "an integer may overflow"))
        elif value.type.kind is not Kind.DOUBLE:
            raise Unpushable(f"MongoDB does not compute with {value.type.name} as SQL does")
        # $abs would stop the query at the least long, which this product makes a double.
        return MqlValue({"$abs": {"$multiply": [value.expression, -1]}}, value.type)

    def _double(self, expr: FunctionCall) -> MqlValue:
        value = self.value(expr.args[0])
        if value.type.kind not in (Kind.INTEGER, Kind.DOUBLE):
            raise Unpushable(f"DuckDB casts {value.type.name} otherwise")
        return cast(value, schema.DOUBLE)

    def is_local(self, moment: MqlValue) -> bool:
        """Whether SQL's functions take the time in another zone than UTC."""
        return moment.type.is_instant and self._table.has_local_times

    def _coalesce(self, expr: FunctionCall) -> MqlValue:
        values = self.together(expr.args)
        result = None
        for value in reversed(values):  # Before MongoDB 5.0, $ifNull takes only two operands.
            result = {"$ifNull": [value.expression, result]}
        return MqlValue(result, values[0].type)

    def _case(self, expr: FunctionCall) -> MqlValue:
        *results, otherwise = self.together([*expr.args[1::2], expr.args[-1]])
        branches = [
            {"case": self.test(test, True), "then": result.expression}
            for test, result in zip(expr.args[:-1:2], results, strict=True)
        ]
        switch = {"$switch": {"branches": branches, "default": otherwise.expression}}
        return MqlValue(switch, otherwise.type)

    _VALUES: ClassVar[dict[str, Callable[["ExpressionTranslator", FunctionCall], MqlValue]]] = {
        **dict.fromkeys("+-*/%", _arithmetic),
        "negate": _negate,
        "abs": _abs,
        "double": _double,
        **text_functions.FUNCTIONS,
        **time_functions.FUNCTIONS,
        **list_functions.FUNCTIONS,
        "coalesce": _coalesce,
        "case": _case,
    }


def _node_count(expression: object, known: Sizes) -> int:
    """The number of its nodes as they are sent, found without visiting a shared one twice."""
    if not isinstance(expression, dict | list):
        return 1
    if id(expression) not in known:
        parts = expression.values() if isinstance(expression, dict) else expression
        known[id(expression)] = expression, 1 + sum(_node_count(part, known) for part in parts)
    return known[id(expression)][1]


def _is_positive(value: MqlValue) -> bool:
    return not value.nullable and bool(value.expression["$literal"] > 0)
