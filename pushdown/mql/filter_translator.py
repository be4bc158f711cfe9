"""Translates a condition into a `$match` filter that follows SQL's three-valued logic.

NOT is never sent. Each expression is instead translated for the outcome that is wanted of it, true
or false, so a row for which it is NULL passes neither filter.
"""

import contextlib
from dataclasses import dataclass, replace

from mongosql import schema
from mongosql.pushdown.analysis.expr_builder import OBJECT_ID_TIME
from mongosql.pushdown.analysis.expressions import (
    EACH,
    EXISTS,
    HAS,
    NEGATION,
    QUANTIFIERS,
    TRUE,
    ColumnRef,
    Constant,
    Element,
    Expr,
    FunctionCall,
    OpaqueExpr,
    Reach,
    Unpushable,
    call,
    columns,
    falsity,
    quantified,
)
from mongosql.pushdown.mql import comparisons, elements, patterns, periods, regular_expressions
from mongosql.pushdown.mql.clock import Clock
from mongosql.pushdown.mql.constants import ConstantFolder
from mongosql.pushdown.mql.expression_translator import (
    COLLATION,
    FLIPPED,
    INVALID_UTF8,
    MISMATCHES,
    NEGATED,
    PATTERNS,
    REGEXPS,
    ExpressionTranslator,
    repairs_text,
)
from mongosql.pushdown.mql.match import ALWAYS, NEVER, Match, all_of, any_of
from mongosql.pushdown.mql.times import has_other_forms
from mongosql.pushdown.statistics import Document, FoldedConstants
from mongosql.schema import ZONED, BsonType, Kind, Table

SKIPPED = "some of the field's values are NULL here"
CASTS = "the driver casts text to the column's type"
ELEMENTS = "MongoDB finds the documents, and DuckDB the elements"
NULL_ELEMENTS = "a NULL element may pass"
LONG_TEXT = "MongoDB may give up on a long text"

_COMPARISONS = (*FLIPPED, "in", "between")
_PERIOD_TYPES = {"year": "BIGINT", "date": "DATE"}
# The comparisons of a length that ask whether there is an element, or none.
_FINDS = {(">", 0): True, (">=", 1): True, ("<>", 0): True, ("=", 0): False, ("<", 1): False}
_SECONDS = ("BIGINT", "INTEGER")
_TESTS = (*_COMPARISONS, *PATTERNS, "is_null")


@dataclass(frozen=True)
class FilterTranslator:
    """Translates conditions into filters in MongoDB's query language, for one table reference."""

    ref: int
    table: Table
    constants: ConstantFolder
    collated: bool = False  # The server will compare strings by the collection's collation.
    compute: bool = False  # Expressions may be evaluated on the server.
    element: Element | None = None  # Set while the test of one element is translated.

    def match(self, expr: Expr) -> Match:
        """Returns the filter. It is empty and inexact if no part of the condition can be pushed."""
        reach = min((c.reach for c in columns(expr) if c.ref == self.ref), default=Reach.FULL)
        if reach is Reach.NONE:
            return Match({}, "dropping rows here would change a join, limit or window above")
        if reach is Reach.NARROW and _survives_nulls(expr, True, self.ref):
            return Match({}, "it is also true of the NULLs that an outer join adds")
        match = self.outcome(expr, True)
        if reach is Reach.NARROW:
            return match.inexact("an outer join adds rows of NULLs")
        if any(column.type.decoding.skips for column in columns(expr)):
            return match.inexact(SKIPPED)
        if self.table.mismatches_are_null:
            return match.inexact(MISMATCHES)
        return match

    def outcome(self, expr: Expr, wanted: bool) -> Match:
        """The filter for the documents of which the condition is true, or else false."""
        try:
            if isinstance(expr, FunctionCall) and expr.name == "not":
                return self.outcome(expr.args[0], not wanted)
            if isinstance(expr, FunctionCall) and expr.name in ("and", "or"):
                combine = all_of if (expr.name == "and") == wanted else any_of
                return combine(self.outcome(part, wanted) for part in expr.args)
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
        if expr.name in QUANTIFIERS:
            return self._quantified(expr, wanted)
        if expr.name in FLIPPED and isinstance(expr.args[0], Constant):
            expr = call(FLIPPED[expr.name], *reversed(expr.args))
        subject = _as_stored_time(expr.args[0])
        if asked := self._as_quantified(expr):
            return self.outcome(asked, wanted)
        if expr.name == "is_null" and isinstance(subject, Constant):
            return self._test(Constant(f"({subject.sql}) IS NULL"), wanted)
        period = ""
        kind = Kind.TIMESTAMP
        if expr.name in _COMPARISONS:
            if isinstance(subject, FunctionCall) and subject.name in periods.NAMES:
                period = subject.name
                subject = _as_stored_time(subject.args[0])
            elif isinstance(subject, FunctionCall) and (found := self._as_period(expr, subject)):
                return self._test(found, wanted)
            if isinstance(subject, FunctionCall) and subject.name == OBJECT_ID_TIME:
                # An ObjectId's time is a whole second.
                period, subject, kind = period or "trunc_second", subject.args[0], Kind.TEXT
        simple = all(isinstance(other, Constant) for other in expr.args[1:])
        if not (isinstance(subject, ColumnRef) and simple and expr.name in _TESTS):
            return self._computed(expr, wanted)
        if period and subject.type.kind is not kind:
            raise Unpushable(f"DuckDB casts {subject.type.name} to a time")
        if self.element and self.element not in subject.elements:
            raise Unpushable("it compares an element with another part of the document")
        if expr.name == "is_null":
            match = self._is_null(subject, wanted)
        elif expr.name in PATTERNS:
            match = self._pattern(expr, subject, wanted)
        else:
            match = self._comparison(expr, subject, wanted, period)
        return self._at(subject, match)

    def _at(self, column: ColumnRef, match: Match) -> Match:
        """A test of the column's path, which may also lead to other elements of an array."""
        skips_arrays = BsonType.ARRAY in column.type.decoding.skips
        if column.element == self.element and not (column.has_position or skips_arrays):
            return match
        if not _is_positive(match.filter):
            raise Unpushable(NEGATION)
        if column.element != self.element and has_other_forms(column.type):
            raise Unpushable("the elements may store their times in several forms")
        return Match(elements.of_any_element(match.filter), match.why_inexact or ELEMENTS)

    def _as_period(self, expr: FunctionCall, subject: FunctionCall) -> Expr | None:
        """A comparison of a time's epoch or of its text, as one of the time itself."""
        moment, *others = subject.args
        is_time = isinstance(moment, ColumnRef) and moment.type.kind is Kind.TIMESTAMP
        if not (is_time and all(isinstance(each, Constant) for each in (*others, *expr.args[1:]))):
            return None
        if subject.name == "epoch_ms":
            assert isinstance(moment, ColumnRef)
            times = periods.of_epochs(moment, self.constants.compared_with("BIGINT", expr.args[1:]))
            return call(expr.name, moment, *times) if times else None
        if subject.name != "strftime" or expr.name not in ("=", "in"):  # Text has its own order.
            return None
        texts = self.constants.compared_with("VARCHAR", expr.args[1:])
        found = periods.of_texts(self.constants.value("VARCHAR", others[0]), texts)
        return found and call(expr.name, call(found[0], moment), *found[1])

    def _as_quantified(self, expr: FunctionCall) -> Expr | None:
        """A test such as `len(list_filter(...)) > 0` as a question about the array's elements."""
        match expr.args:
            case (FunctionCall("size", (FunctionCall(_, (item, test, _)),)), Constant() as count):
                if test == TRUE or expr.name not in FLIPPED:
                    return None
                folded = self.constants.compared_with("BIGINT", [count])
                finds = _FINDS.get((expr.name, folded.values[0]))
                has = call(HAS, item, test)
                return None if finds is None else has if finds else call("not", has)
        return None

    def _quantified(self, expr: FunctionCall, wanted: bool) -> Match:
        if not wanted and expr.name != EXISTS:
            return self.outcome(falsity(expr), True)
        match = self._of_elements(expr, wanted)
        if match.why_inexact and self.compute:
            with contextlib.suppress(Unpushable):
                computed = self._computed(expr, wanted)
                return all_of([Match(match.filter), computed])
        return match

    def _of_elements(self, expr: FunctionCall, wanted: bool) -> Match:
        item, element = quantified(expr)
        array = element.array
        test = expr.args[1]
        if self.element and self.element not in array.elements:
            return Match({}, "it compares an element with another part of the document")
        is_reached = array.element == self.element and not array.has_position
        if array.type.decoding.skips or self.collated or not is_reached:
            # $elemMatch would miss the single values that count as lists of one.
            each = replace(self, compute=False).outcome(test, True) if wanted else ALWAYS
            return each.inexact(ELEMENTS)
        inner = replace(self, compute=False, element=element).outcome(test, True)
        has_members = item.type.kind is Kind.STRUCT
        # Widening adds the other forms of a time, and only to the bounds of one element.
        has_forms = any(has_other_forms(column.type) for column in columns(test))
        if not inner.filter or (has_members and array.key in elements.keys_in(inner.filter)):
            return Match({}, inner.why_inexact or "it tests no value of an element")
        if has_members and elements.passes_null(inner.filter):
            if not wanted:
                return Match({}, NULL_ELEMENTS)
            nulls = elements.wrapped(array.key, {array.key: {"$eq": None}})
            match = any_of([elements.wrapped(array.key, inner.filter), nulls])
            match = match.inexact(NULL_ELEMENTS)
        elif wanted:
            wrap = elements.wrapped if has_forms else elements.some_element
            match = wrap(array.key, inner.filter)
        elif inner.why_inexact:
            return Match({}, inner.why_inexact)
        elif (
            has_forms
            or not _is_positive(inner.filter)
            or any(c.type.decoding.skips for c in columns(test))
        ):
            # An element of another type may pass it by mistake.
            return Match({}, NEGATION)
        else:
            match = elements.no_element(array.key, inner.filter)
        return match.inexact(inner.why_inexact)

    def _computed(self, expr: FunctionCall, wanted: bool) -> Match:
        if self.element:
            raise Unpushable("$elemMatch computes nothing")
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
        if expr.name in REGEXPS:
            return comparisons.among_strings(subject, self._regexp(expr, subject, texts, wanted))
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

    def _regexp(
        self, expr: FunctionCall, subject: ColumnRef, texts: list[str], wanted: bool
    ) -> Match:
        regex = regular_expressions.translate(texts[0], "".join(texts[1:]), REGEXPS[expr.name])
        test: Document = {"$regex": regex.pattern}
        if not wanted:
            match = Match({subject.key: {"$not": test, "$ne": None}})
            return match.inexact(LONG_TEXT if regex.longest else "")
        bounds: Document = {}
        if regex.prefix and not self.collated:
            bounds = patterns.prefix_range([*regex.prefix, patterns.Wildcard.MANY])[0]
        match = Match({subject.key: bounds | test})
        if not regex.longest:
            return match
        is_long = {"$regex": rf"(?s)\A.{{{regex.longest}}}"}
        return any_of([match, Match({subject.key: bounds | is_long}, LONG_TEXT)])


def _as_stored_time(expr: Expr) -> Expr:
    """`epoch_ms(column)` and `to_timestamp(column)` as a column of times, stored as numbers."""
    match expr:
        case FunctionCall("epoch_ms", (ColumnRef() as column,)) if column.type.kind is Kind.INTEGER:
            type = schema.TIMESTAMP
            unit = 1
        case FunctionCall("to_timestamp", (ColumnRef() as column,)) if column.type.name in _SECONDS:
            type = schema.TIMESTAMPTZ
            unit = 1000
        case _:
            return expr
    return replace(column, type=replace(type, decoding=replace(column.type.decoding, epoch=unit)))


def _is_positive(filter: object) -> bool:
    """Whether an array passes as soon as one of its elements does."""
    if isinstance(filter, list):
        return all(map(_is_positive, filter))
    if isinstance(filter, dict):
        others = [test for name, test in filter.items() if name != elements.ELEM_MATCH]
        return not filter.keys() & {"$ne", "$nin", "$not"} and _is_positive(others)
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
    if expr.name in QUANTIFIERS and not wanted:
        return True
    needed = expr.args[:1] if expr.name in ("in", "between", EACH, *QUANTIFIERS) else expr.args
    return all(_survives_nulls(argument, True, ref) for argument in needed)
