"""Values and tests as aggregation expressions.

Where MongoDB may compute another value than DuckDB, such as on overflow, the translation records a
hazard: an expression that is true of such documents. A filter passes them on to DuckDB, and an
aggregate that meets one is run again without being pushed.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from bson import DatetimeMS

from mongosql import schema
from mongosql.pushdown import patterns
from mongosql.pushdown.constants import Constants
from mongosql.pushdown.match import NAN, Match
from mongosql.pushdown.terms import Call, Column, Constant, Opaque, Term, Unpushable, call
from mongosql.schema import EXACT_IN_DOUBLE, Kind, Table, Tag, Type, aliases

FLIPPED = {"=": "=", "<>": "<>", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
NEGATED = {"=": "<>", "<>": "=", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}
PATTERNS = ("like", "ilike", "starts_with", "ends_with", "contains")
MISFITS = "misfits read as NULL"
MENDED = "MongoDB does not mend text that is not UTF-8"

# Nodes in one value. Some translations repeat an operand, so nesting them multiplies it.
MAX_SIZE = 10_000

Sizes = dict[int, tuple[object, int]]  # Each expression with its size, by its id.

_OPERATORS = {"=": "$eq", "<>": "$ne", "<": "$lt", "<=": "$lte", ">": "$gt", ">=": "$gte"}
_DATE = Type(Kind.TIMESTAMP, "DATE", schema.TIMESTAMP.holds)
_INTEGER = Type(Kind.INTEGER, "INTEGER", schema.INTEGERS, bounds=(-(2**31), 2**31 - 1))
# The SQL types that are computed with, and the BSON types that MongoDB treats as SQL does.
NATIVE = {
    type.name: type
    for type in (
        _INTEGER,
        schema.BIGINT,
        schema.DOUBLE,
        schema.VARCHAR,
        schema.TIMESTAMP,
        schema.BOOLEAN,
    )
}
_RESULTS = NATIVE | {"DATE": _DATE}


class Value(NamedTuple):
    expression: Any  # NULL is null or missing.
    type: Type
    nullable: bool = True


def has_type(expression: Any, tags: frozenset[Tag]) -> dict[str, Any]:
    return {"$in": [{"$type": expression}, [*aliases(tags), "null", "missing"]]}


def _is_large_long(expression: Any) -> dict[str, Any]:
    ends = {"$gt": [expression, EXACT_IN_DOUBLE]}, {"$lt": [expression, -EXACT_IN_DOUBLE]}
    return {"$and": [{"$eq": [{"$type": expression}, "long"]}, {"$or": list(ends)}]}


def is_mended(table: Table, type: Type) -> bool:
    """Whether the driver may read one of its strings as another than MongoDB sees."""
    return table.text_errors != "strict" and Tag.STRING in type.holds and type.kind is Kind.TEXT


def not_null(value: Value) -> Any:
    return {"$gt": [value.expression, None]} if value.nullable else True


def joined(operator: str, tests: Sequence[Any]) -> Any:
    neutral = operator == "$and"
    needed = [test for test in tests if test is not neutral]
    return {operator: needed} if len(needed) > 1 else needed[0] if needed else neutral


class Computation:
    """Translates terms, and collects what the translation counts on."""

    def __init__(self, constants: Constants, table: Table, collated: bool) -> None:
        self._constants = constants
        self._table = table
        self._collated = collated
        self._expected: dict[str, frozenset[Tag]] = {}  # The BSON types counted on, by path.
        self._as_doubles: set[str] = set()  # The paths whose longs are counted on to be exact.
        self._narrower = False  # Some value that fits its column is not of those types.
        self._sizes: Sizes = {}
        self.hazards: list[tuple[Any, str]] = []

    def fault(self, also: Any = False) -> Any:
        """True of documents that the translation cannot be trusted with."""
        foreign = [{"$not": [has_type(path, tags)]} for path, tags in self._expected.items()]
        foreign += map(_is_large_long, sorted(self._as_doubles))
        judged = joined("$or", [*(hazard for hazard, _ in self.hazards), also])
        if foreign and judged is not False:
            # $cond, unlike $or, promises not to evaluate what it does not need.
            return {"$cond": [joined("$or", foreign), True, judged]}
        return joined("$or", [*foreign, judged])

    def as_match(self, test: Any) -> Match:
        """The test as a filter that also passes whatever it cannot judge."""
        doubts = [why for _, why in self.hazards]
        if self._narrower:
            doubts.append("the field holds types that MongoDB computes with otherwise")
        return Match({"$expr": self.fault(also=test)}, doubts[0] if doubts else "")

    def stored(self, column: Column, tags: frozenset[Tag]) -> Value:
        """A field as it is, for a use that is right for these BSON types."""
        if column.among_others and not column.array:
            raise Unpushable("an expression's path selects no element of an array")
        if self._table.misfits_are_null:
            raise Unpushable(MISFITS)
        if column.type.legacy_uuids and Tag.UUID in column.type.holds:
            raise Unpushable("a UUID may be stored in either of two ways")
        if is_mended(self._table, column.type):
            raise Unpushable(MENDED)
        self._narrower |= bool(column.type.casts)
        path, field = column.array or column.path, f"${column.key}"
        for end in range(1, len(path)):
            self._expect("$" + ".".join(path[:end]), frozenset({Tag.OBJECT}))
        self._expect("$" + ".".join(path), frozenset({Tag.ARRAY}) if column.array else tags)
        self._narrower |= bool(column.type.holds - tags)
        return Value(field, column.type)

    def _expect(self, path: str, tags: frozenset[Tag]) -> None:
        self._expected[path] = self._expected.get(path, tags) & tags

    def value_or_truth(self, term: Call) -> Value:
        if term.name in _VALUES:
            return self.value(term)
        unless = {"$cond": [self.test(term, False), False, None]}
        return Value({"$cond": [self.test(term, True), True, unless]}, schema.BOOLEAN)

    def value(self, term: Term) -> Value:
        if isinstance(term, Column):
            return self._column(term)
        if isinstance(term, Constant):
            return self._together([term])[0]
        if isinstance(term, Opaque):
            raise Unpushable(term.why)
        if term.name not in _VALUES:
            raise Unpushable(f"{term.name} is not computed by MongoDB here")
        value = _VALUES[term.name](self, term)
        if _size(value.expression, self._sizes) > MAX_SIZE:
            raise Unpushable("its translation for MongoDB is too large")
        return value

    def test(self, term: Term, wanted: bool) -> Any:
        """An expression that is true when the term has the wanted outcome, and else false."""
        if not isinstance(term, Call) or term.name in _VALUES:
            return {"$eq": [self._typed(term, "BOOLEAN").expression, wanted]}
        name, args = term.name, term.args
        if name == "not":
            return self.test(args[0], not wanted)
        if name in ("and", "or"):
            operator = "$and" if (name == "and") == wanted else "$or"
            return joined(operator, [self.test(part, wanted) for part in args])
        if name == "is_null":
            present = not_null(self.value(args[0]))
            return {"$not": [present]} if wanted else present
        if name in PATTERNS:
            return self._pattern(term, wanted)
        if name not in (*_OPERATORS, "in", "between"):
            raise Unpushable(f"{name} is not computed by MongoDB here")
        subject, *others = self._together(args)
        operators = {"in": ["="] * len(others), "between": [">=", "<="]}.get(name, [name])
        tests = [
            self._compare(operator if wanted else NEGATED[operator], subject, other)
            for operator, other in zip(operators, others, strict=True)
        ]
        return joined("$or" if (name == "in") == wanted else "$and", tests)

    def _column(self, column: Column) -> Value:
        if column.among_others or column.type.name not in NATIVE:
            raise Unpushable(f"MongoDB does not compute with {column.type.name} as SQL does")
        if not column.type.holds & NATIVE[column.type.name].holds:
            raise Unpushable("the field is not known to hold values of its SQL type")
        field = self.stored(column, column.type.holds & NATIVE[column.type.name].holds).expression
        is_double = column.type.kind is Kind.DOUBLE  # It may be stored as an integer.
        self._as_doubles |= {field} if is_double else set()
        return Value({"$toDouble": field} if is_double else field, NATIVE[column.type.name])

    def _typed(self, term: Term, name: str) -> Value:
        if isinstance(term, Constant):
            return _literal(self._constants.value(name, term), NATIVE[name])
        value = self.value(term)
        if value.type.name != name:
            raise Unpushable(f"DuckDB casts {value.type.name} to {name}")
        return value

    def _together(self, terms: Sequence[Term]) -> list[Value]:
        """The values, in the type that DuckDB gives them all."""
        constants = [term for term in terms if isinstance(term, Constant)]
        if any(constant.spread for constant in constants):
            raise Unpushable("its list is not compared with a stored field")
        values = [None if isinstance(term, Constant) else self.value(term) for term in terms]
        types = [value.type.name for value in values if value]
        folded = self._constants.beside(types, constants)
        type = _RESULTS.get(folded.type)
        kinds = {value.type.kind for value in values if value}
        widens = {Kind.INTEGER} if type is schema.DOUBLE else set()
        if type is None or not kinds <= {type.kind, *widens}:
            raise Unpushable(f"DuckDB computes it as {folded.type}")
        literals = (_literal(item, type) for item in folded.values)
        return [_cast(value, type) if value else next(literals) for value in values]

    def _compare(self, operator: str, left: Value, right: Value) -> Any:
        if self._collated and left.type.kind is Kind.TEXT:
            raise Unpushable("the collection's collation compares strings otherwise")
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

    def _pattern(self, term: Call, wanted: bool) -> Any:
        subject = self._typed(term.args[0], "VARCHAR")
        texts = [self._constants.value("VARCHAR", other) for other in term.args[1:]]
        if None in texts:
            return False
        regex = patterns.regex(patterns.parse(term.name, *texts), term.name == "ilike")
        test = {"$regexMatch": {"input": subject.expression, "regex": regex}}
        return test if wanted else joined("$and", [not_null(subject), {"$not": [test]}])

    def _arithmetic(self, term: Call) -> Value:
        left, right = self._together(term.args)
        if term.name == "/" and left.type.kind is Kind.INTEGER:
            left, right = _cast(left, schema.DOUBLE), _cast(right, schema.DOUBLE)
        if left.type.kind not in (Kind.INTEGER, Kind.DOUBLE):
            raise Unpushable(f"MongoDB does not compute with {left.type.name} as SQL does")
        if term.name == "%" and (left.type is schema.DOUBLE or not _is_positive(right)):
            raise Unpushable("its divisor is not a positive integer")
        operator = {"+": "$add", "-": "$subtract", "*": "$multiply", "/": "$divide", "%": "$mod"}
        result: Any = {operator[term.name]: [left.expression, right.expression]}
        if term.name == "/" and not _is_positive(right):
            zero = {"$eq": [right.expression, 0]}
            self.hazards.append((zero, "MongoDB cannot divide by zero"))
            result = {"$cond": [zero, None, result]}
        elif left.type.kind is Kind.INTEGER and term.name != "%":
            overflow: Any = {"$not": [has_type(result, schema.INTEGERS)]}
            if left.type is _INTEGER:
                overflow = {"$gt": [{"$abs": result}, _INTEGER.bounds[1]]}
            self.hazards.append((overflow, "an integer may overflow"))
        return Value(result, left.type)

    def _negate(self, term: Call) -> Value:
        return self._arithmetic(call("*", term.args[0], Constant("-1", (-1,))))

    def _abs(self, term: Call) -> Value:
        value = self.value(term.args[0])
        if value.type.kind is Kind.INTEGER:
            least = {"$eq": [value.expression, value.type.bounds[0]]}
            self.hazards.append((least, "an integer may overflow"))
        elif value.type.kind is not Kind.DOUBLE:
            raise Unpushable(f"MongoDB does not compute with {value.type.name} as SQL does")
        # $abs would stop the query at the least long, which this product makes a double.
        return Value({"$abs": {"$multiply": [value.expression, -1]}}, value.type)

    def _double(self, term: Call) -> Value:
        value = self.value(term.args[0])
        if value.type.kind not in (Kind.INTEGER, Kind.DOUBLE):
            raise Unpushable(f"DuckDB casts {value.type.name} otherwise")
        return _cast(value, schema.DOUBLE)

    def _of_string(self, term: Call, build: Callable[[Any], Any], type: Type) -> Value:
        """These operators refuse null, or take it for an empty string."""
        text = self._typed(term.args[0], "VARCHAR")
        result = build({"$ifNull": [text.expression, ""]})
        return Value({"$cond": [not_null(text), result, None]}, type)

    def _length(self, term: Call) -> Value:
        return self._of_string(term, lambda text: {"$strLenCP": text}, schema.BIGINT)

    def _change_case(self, term: Call) -> Value:
        def change(text: Any) -> Any:
            beyond_ascii = {"$ne": [{"$strLenCP": text}, {"$strLenBytes": text}]}
            self.hazards.append((beyond_ascii, "MongoDB changes the case of ASCII letters only"))
            return {"$toLower" if term.name == "lower" else "$toUpper": text}

        return self._of_string(term, change, schema.VARCHAR)

    def _substring(self, term: Call) -> Value:
        numbers = [self._constants.value("BIGINT", number) for number in term.args[1:]]
        start, length = [1, *numbers] if term.name == "left" else [*numbers, 2**30][:2]
        if start is None or length is None or not (0 < start <= 2**30 and 0 <= length <= 2**30):
            raise Unpushable("it counts characters from the end")
        return self._of_string(
            term, lambda text: {"$substrCP": [text, start - 1, length]}, schema.VARCHAR
        )

    def _concatenate(self, term: Call) -> Value:
        parts = [self._typed(part, "VARCHAR").expression for part in term.args]
        if term.name == "concat":
            parts = [{"$ifNull": [part, ""]} for part in parts]
        return Value({"$concat": parts}, schema.VARCHAR)

    def _of_time(self, term: Call) -> Value:
        moment = self.value(term.args[0])
        if moment.type.kind is not Kind.TIMESTAMP:
            raise Unpushable(f"DuckDB casts {moment.type.name} to a time")
        if term.name in _PARTS:
            return Value({_PARTS[term.name]: moment.expression}, schema.BIGINT)
        unit = "day" if term.name == "date" else term.name.removeprefix("trunc_")
        week = {"startOfWeek": "monday"} if unit == "week" else {}
        result = {"$dateTrunc": {"date": moment.expression, "unit": unit, **week}}
        return Value(result, _DATE if term.name == "date" else schema.TIMESTAMP)

    def _coalesce(self, term: Call) -> Value:
        values = self._together(term.args)
        return Value({"$ifNull": [*(value.expression for value in values), None]}, values[0].type)

    def _case(self, term: Call) -> Value:
        *results, otherwise = self._together([*term.args[1::2], term.args[-1]])
        branches = [
            {"case": self.test(test, True), "then": result.expression}
            for test, result in zip(term.args[:-1:2], results, strict=True)
        ]
        switch = {"$switch": {"branches": branches, "default": otherwise.expression}}
        return Value(switch, otherwise.type)


def _size(expression: object, known: Sizes) -> int:
    """The number of its nodes as they are sent, found without visiting a shared one twice."""
    if not isinstance(expression, dict | list):
        return 1
    if id(expression) not in known:
        parts = expression.values() if isinstance(expression, dict) else expression
        known[id(expression)] = expression, 1 + sum(_size(part, known) for part in parts)
    return known[id(expression)][1]


def _literal(value: Any, type: Type) -> Value:
    if value is not None and type.kind is Kind.TIMESTAMP:
        if value % 1000 or abs(value) > 2**62:
            raise Unpushable("a time is infinite, or finer than a millisecond")
        value = DatetimeMS(value // 1000)
    return Value({"$literal": value}, type, nullable=value is None)


def _cast(value: Value, type: Type) -> Value:
    if type.kind is Kind.DOUBLE and value.type.kind is not Kind.DOUBLE:
        if not value.nullable:
            return _literal(float(value.expression["$literal"]), type)
        return Value({"$toDouble": value.expression}, type)
    return value._replace(type=type)


def _is_positive(value: Value) -> bool:
    return not value.nullable and bool(value.expression["$literal"] > 0)


_PARTS = {part: f"${part}" for part in ("year", "month", "hour", "minute", "second")}
_PARTS["day"] = "$dayOfMonth"
_TRUNCATIONS = [f"trunc_{unit}" for unit in (*_PARTS, "quarter", "week")]
_VALUES: dict[str, Callable[[Computation, Call], Value]] = {
    **dict.fromkeys("+-*/%", Computation._arithmetic),
    "negate": Computation._negate,
    "abs": Computation._abs,
    "double": Computation._double,
    "length": Computation._length,
    **dict.fromkeys(["lower", "upper"], Computation._change_case),
    **dict.fromkeys(["substring", "left"], Computation._substring),
    **dict.fromkeys(["||", "concat"], Computation._concatenate),
    **dict.fromkeys([*_PARTS, *_TRUNCATIONS, "date"], Computation._of_time),
    "coalesce": Computation._coalesce,
    "case": Computation._case,
}
