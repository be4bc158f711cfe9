"""Translates a condition into a `$match` filter that follows SQL's three-valued logic.

NOT is never sent. Each expression is instead translated for the outcome that is wanted of it, true
or false, so a row for which it is NULL passes neither filter.
"""

from dataclasses import dataclass

from mongosql.pushdown.analysis.expr_builder import OBJECT_ID_TIME
from mongosql.pushdown.analysis.expressions import (
    ColumnRef,
    Constant,
    Expr,
    FunctionCall,
    OpaqueExpr,
    Reach,
    Unpushable,
    call,
    columns,
)
from mongosql.pushdown.mql import comparisons, patterns, periods
from mongosql.pushdown.mql.clock import Clock
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.pushdown.mql.expression_translator import (
    COLLATION,
    FLIPPED,
    INVALID_UTF8,
    MISMATCHES,
    NEGATED,
    PATTERNS,
    ExpressionTranslator,
    repairs_text,
)
from mongosql.pushdown.mql.match import ALWAYS, NEVER, Match, all_of, any_of
from mongosql.pushdown.statistics import Document, FoldedConstants
from mongosql.schema import ZONED, BsonType, Kind, Table

TRUE = Constant("TRUE", (True,))
SKIPPED = "some of the field's values are NULL here"
CASTS = "the driver casts text to the column's type"
ELEMENTS = "MongoDB finds the documents, and DuckDB the elements"

_COMPARISONS = (*FLIPPED, "in", "between")
_PERIOD_TYPES = {"year": "BIGINT", "date": "DATE"}
_TESTS = (*_COMPARISONS, *PATTERNS, "is_null")


@dataclass(frozen=True)
class FilterTranslator:
    """Translates conditions into filters in MongoDB's query language, for one table reference."""

    ref: int
    table: Table
    constants: ConstantFolder
    collated: bool = False  # The server will compare strings by the collection's collation.
    compute: bool = False  # Expressions may be evaluated on the server.

    def match(self, expr: Expr) -> Match:
        """Returns the filter. It is empty and inexact if no part of the condition can be pushed."""
        reach = min((c.reach for c in columns(expr) if c.ref == self.ref), default=Reach.FULL)
        if reach is Reach.NONE:
            return Match({}, "dropping rows here would change a join, limit or window above")
        if reach is Reach.NARROW and _survives_nulls(expr, True, self.ref):
            return Match({}, "it is also true of the NULLs that an outer join adds")
        match = self._match(expr, True)
        if reach is Reach.NARROW:
            return match.inexact("an outer join adds rows of NULLs")
        if any(column.type.decoding.skips for column in columns(expr)):
            return match.inexact(SKIPPED)
        if self.table.mismatches_are_null:
            return match.inexact(MISMATCHES)
        return match

    def _match(self, expr: Expr, wanted: bool) -> Match:
        try:
            if isinstance(expr, FunctionCall) and expr.name == "not":
                return self._match(expr.args[0], not wanted)
            if isinstance(expr, FunctionCall) and expr.name in ("and", "or"):
                combine = all_of if (expr.name == "and") == wanted else any_of
                return combine(self._match(part, wanted) for part in expr.args)
            return self._test(expr, wanted)
        except Unpushable as refusal:
            return Match({}, str(refusal))

    def _test(self, expr: Expr, wanted: bool) -> Match:
        if isinstance(expr, OpaqueExpr):
            raise Unpushable(expr.why)
        if isinstance(expr, Constant):
            return ALWAYS if self.constants.value("BOOLEAN", expr) is wanted else NEVER
        if any(column.ref != self.ref for column in columns(expr)):
            raise Unpushable("it also depends on another table")
        if isinstance(expr, ColumnRef):
            expr = call("=", expr, TRUE)
        if expr.name in FLIPPED and isinstance(expr.args[0], Constant):
            expr = call(FLIPPED[expr.name], *reversed(expr.args))
        subject = expr.args[0]
        if expr.name == "is_null" and isinstance(subject, Constant):
            return self._test(Constant(f"({subject.sql}) IS NULL"), wanted)
        if expr.name == "any":
            return self._any(expr, wanted)
        period = ""
        kind = Kind.TIMESTAMP
        if expr.name in _COMPARISONS:
            if isinstance(subject, FunctionCall) and subject.name in periods.NAMES:
                period, subject = subject.name, subject.args[0]
            if isinstance(subject, FunctionCall) and subject.name == OBJECT_ID_TIME:
                # An ObjectId's time is a whole second.
                period, subject, kind = period or "trunc_second", subject.args[0], Kind.TEXT
        simple = all(isinstance(other, Constant) for other in expr.args[1:])
        if not (isinstance(subject, ColumnRef) and simple and expr.name in _TESTS):
            return self._computed(expr, wanted)
        if period and subject.type.kind is not kind:
            raise Unpushable(f"DuckDB casts {subject.type.name} to a time")
        if expr.name == "is_null":
            match = self._is_null(subject, wanted)
        elif expr.name in PATTERNS:
            match = self._pattern(expr, subject, wanted)
        else:
            match = self._comparison(expr, subject, wanted, period)
        if subject.may_reach_others or BsonType.ARRAY in subject.type.decoding.skips:
            if not _is_positive(match.filter):
                raise Unpushable("MongoDB applies a negation to the whole array")
            return match.inexact(ELEMENTS)
        return match

    def _any(self, expr: FunctionCall, wanted: bool) -> Match:
        if not wanted:
            raise Unpushable("MongoDB applies a negation to the whole array")
        match = self._test(expr.args[0], True)
        [items, *others] = columns(expr)
        # An equality on some element is just what MongoDB tests; two bounds may meet two elements.
        tests = match.filter.get(items.key, {})
        whole = (
            not others and items.array == items.path and len(items.path) == len(items.names) == 1
        )
        plain = (
            whole
            and match.why_inexact == ELEMENTS
            and not items.type.decoding.casts
            and tests.keys() & {"$eq", "$in"}
        )
        return Match(match.filter) if plain else match

    def _computed(self, expr: FunctionCall, wanted: bool) -> Match:
        translator = ExpressionTranslator(self.constants, self.table, self.collated)
        test = translator.test(expr, wanted)
        if not self.compute:
            raise Unpushable("MongoDB would compute it more slowly than it sends the rows")
        return translator.as_match(test)

    def compare(
        self, subject: ColumnRef, operator: str, folded: FoldedConstants, period: str = ""
    ) -> Match:
        match = comparisons.compare(
            subject, operator, folded, period, Clock(self.table, self.constants)
        )
        if period and subject.type.kind is Kind.TEXT:
            return match  # It compares ObjectIds, and no strings.
        if repairs_text(self.table, subject.type) and (
            operator != "in" or any("\ufffd" in str(value) for value in folded.values)
        ):
            raise Unpushable(INVALID_UTF8)
        if subject.type.decoding.casts and match != NEVER:
            match = match.inexact(CASTS)
        if not (self.collated and subject.type.name == "VARCHAR") or match == NEVER:
            return match
        if operator != "in":
            raise Unpushable(COLLATION)
        return match.inexact(COLLATION)

    def _comparison(
        self, expr: FunctionCall, subject: ColumnRef, wanted: bool, period: str
    ) -> Match:
        is_id = subject.type.kind is Kind.TEXT
        moment = ZONED if subject.type.name == ZONED or (is_id and self.table.zone) else "TIMESTAMP"
        type = _PERIOD_TYPES.get(period, moment) if period else subject.type.sql
        folded = self.constants.compared_with(type, expr.args[1:])
        if expr.name == "between":
            operators = (">=", "<=") if wanted else ("<", ">")
            sides = [
                self.compare(subject, operator, FoldedConstants(folded.type, [value]), period)
                for operator, value in zip(operators, folded.values, strict=True)
            ]
            return all_of(sides) if wanted else any_of(sides)
        spread = any(isinstance(other, Constant) and other.spread for other in expr.args)
        if spread and not wanted and None in folded.values:
            raise Unpushable("its list holds a NULL")
        name = "=" if expr.name == "in" else expr.name
        name = name if wanted else NEGATED[name]
        return self.compare(subject, {"=": "in", "<>": "not in"}.get(name, name), folded, period)

    def _is_null(self, subject: ColumnRef, wanted: bool) -> Match:
        if wanted and self.table.mismatches_are_null:
            raise Unpushable(MISMATCHES)
        if subject.type.decoding.skips:
            raise Unpushable(SKIPPED)
        return comparisons.is_null(subject, wanted)

    def _pattern(self, expr: FunctionCall, subject: ColumnRef, wanted: bool) -> Match:
        if subject.type.name != "VARCHAR" or not subject.type.decoding.holds:
            raise Unpushable("the field is not known to hold strings")
        if repairs_text(self.table, subject.type):
            raise Unpushable(INVALID_UTF8)
        texts = [self.constants.value("VARCHAR", other) for other in expr.args[1:]]
        if None in texts:
            return NEVER
        pattern = patterns.parse(expr.name, *texts)
        ignore_case = expr.name == "ilike"
        regex: Document = {"$regex": patterns.regex(pattern, ignore_case)}
        if not wanted:
            test: Document = {"$not": regex, "$ne": None}
        elif ignore_case or self.collated:
            test = dict(regex)
        else:
            bounds, enough = patterns.prefix_range(pattern)
            test = bounds if enough else bounds | regex
        return comparisons.among_strings(subject, Match({subject.key: test}))


def _is_positive(filter: object) -> bool:
    """Whether an array passes as soon as one of its elements does."""
    if isinstance(filter, list):
        return all(map(_is_positive, filter))
    if isinstance(filter, dict):
        return not filter.keys() & {"$ne", "$nin", "$not"} and _is_positive(list(filter.values()))
    return filter is not None


def _survives_nulls(expr: Expr, wanted: bool, ref: int) -> bool:
    """Whether the expression can have the wanted outcome if all columns of `ref` are NULL."""
    if isinstance(expr, ColumnRef):
        return expr.ref != ref
    if not isinstance(expr, FunctionCall):
        return True
    if expr.name == "not":
        return _survives_nulls(expr.args[0], not wanted, ref)
    if expr.name in ("and", "or"):
        combine = all if (expr.name == "and") == wanted else any
        return combine(_survives_nulls(part, wanted, ref) for part in expr.args)
    if expr.name == "is_null":
        return wanted or _survives_nulls(expr.args[0], True, ref)
    if expr.name in ("case", "coalesce", "concat") or (expr.name == "in" and not wanted):
        return True
    needed = expr.args[:1] if expr.name in ("in", "between") else expr.args
    return all(_survives_nulls(argument, True, ref) for argument in needed)
