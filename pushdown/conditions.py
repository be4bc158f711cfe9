"""A condition as a filter for one table reference. SQL's three-valued logic is settled here.

NOT is never sent. Each term is instead translated for the outcome that is wanted of it, true or
false, so a row for which it is NULL passes neither filter.
"""

from collections.abc import Callable
from dataclasses import dataclass

from mongosql.pushdown import comparisons, patterns, periods
from mongosql.pushdown.computed import (
    FLIPPED,
    MENDED,
    MISFITS,
    NEGATED,
    PATTERNS,
    Computation,
    is_mended,
)
from mongosql.pushdown.constants import Constants
from mongosql.pushdown.facts import Document, Folded
from mongosql.pushdown.match import ALWAYS, NEVER, Match, all_of, any_of
from mongosql.pushdown.terms import (
    Call,
    Column,
    Constant,
    Opaque,
    Reach,
    Term,
    Unpushable,
    call,
    columns,
)
from mongosql.schema import Kind, Table, Tag

TRUE = Constant("TRUE", (True,))
COLLATION = "the collection's collation compares strings otherwise"
FLATTENED = "flattening reads some of the field's values as NULL"
CASTS = "the driver casts text to the column's type"
ELEMENTS = "MongoDB finds the documents, and DuckDB the elements"


@dataclass(frozen=True)
class Conditions:
    ref: int
    table: Table
    constants: Constants
    collated: bool = False  # The server will compare strings by the collection's collation.
    compute: bool = False  # Expressions may be evaluated on the server.

    def match(self, term: Term) -> Match:
        """With an empty filter and a doubt if nothing of the condition can be sent."""
        reach = min((c.reach for c in columns(term) if c.ref == self.ref), default=Reach.FULL)
        if reach is Reach.NONE:
            return Match({}, "dropping rows here would change a join, limit or window above")
        if reach is Reach.NARROW and _survives_nulls(term, True, self.ref):
            return Match({}, "it is also true of the NULLs that an outer join adds")
        match = self._match(term, True)
        if reach is Reach.NARROW:
            return match.doubting("an outer join adds rows of NULLs")
        if any(column.type.skips for column in columns(term)):
            return match.doubting(FLATTENED)
        if self.table.misfits_are_null:
            return match.doubting(MISFITS)
        return match

    def _match(self, term: Term, wanted: bool) -> Match:
        try:
            if isinstance(term, Call) and term.name == "not":
                return self._match(term.args[0], not wanted)
            if isinstance(term, Call) and term.name in ("and", "or"):
                combine = all_of if (term.name == "and") == wanted else any_of
                return combine(self._match(part, wanted) for part in term.args)
            return self._test(term, wanted)
        except Unpushable as refusal:
            return Match({}, str(refusal))

    def _test(self, term: Term, wanted: bool) -> Match:
        if isinstance(term, Opaque):
            raise Unpushable(term.why)
        if isinstance(term, Constant):
            return ALWAYS if self.constants.value("BOOLEAN", term) is wanted else NEVER
        if any(column.ref != self.ref for column in columns(term)):
            raise Unpushable("it also depends on another table")
        if isinstance(term, Column):
            term = call("=", term, TRUE)
        if term.name in FLIPPED and isinstance(term.args[0], Constant):
            term = call(FLIPPED[term.name], *reversed(term.args))
        subject = term.args[0]
        if term.name == "is_null" and isinstance(subject, Constant):
            return self._test(Constant(f"({subject.sql}) IS NULL"), wanted)
        if term.name == "any":
            return self._any(term, wanted)
        period = ""
        if (
            isinstance(subject, Call)
            and subject.name in periods.NAMES
            and term.name in _COMPARISONS
        ):
            period, subject = subject.name, subject.args[0]
        simple = all(isinstance(other, Constant) for other in term.args[1:])
        if not (isinstance(subject, Column) and simple and term.name in _TESTS):
            return self._computed(term, wanted)
        if period and subject.type.kind is not Kind.TIMESTAMP:
            raise Unpushable(f"DuckDB casts {subject.type.name} to a time")
        match = _TESTS[term.name](self, term, subject, wanted, period)
        if subject.among_others or Tag.ARRAY in subject.type.skips:
            if not _is_positive(match.filter):
                raise Unpushable("MongoDB applies a negation to the whole array")
            return match.doubting(ELEMENTS)
        return match

    def _any(self, term: Call, wanted: bool) -> Match:
        if not wanted:
            raise Unpushable("MongoDB applies a negation to the whole array")
        match = self._test(term.args[0], True)
        [items, *others] = columns(term)
        # An equality on some element is just what MongoDB tests; two bounds may meet two elements.
        tests = match.filter.get(items.key, {})
        whole = (
            not others and items.array == items.path and len(items.path) == len(items.names) == 1
        )
        plain = (
            whole
            and match.doubt == ELEMENTS
            and not items.type.casts
            and tests.keys() & {"$eq", "$in"}
        )
        return Match(match.filter) if plain else match

    def _computed(self, term: Call, wanted: bool) -> Match:
        computation = Computation(self.constants, self.table, self.collated)
        test = computation.test(term, wanted)
        if not self.compute:
            raise Unpushable("MongoDB would compute it more slowly than it sends the rows")
        return computation.as_match(test)

    def _fold(self, subject: Column, period: str, constants: tuple[Term, ...]) -> Folded:
        type = subject.type.sql
        if period:
            type = {"year": "BIGINT", "date": "DATE"}.get(period, "TIMESTAMP")
        return self.constants.compared_with(type, constants)

    def compare(self, subject: Column, operator: str, folded: Folded, period: str = "") -> Match:
        match = comparisons.compare(subject, operator, folded, period)
        if is_mended(self.table, subject.type) and (
            operator != "in" or any("\ufffd" in str(value) for value in folded.values)
        ):
            raise Unpushable(MENDED)
        if subject.type.casts and match != NEVER:
            match = match.doubting(CASTS)
        if not (self.collated and subject.type.name == "VARCHAR") or match == NEVER:
            return match
        if operator != "in":
            raise Unpushable(COLLATION)
        return match.doubting(COLLATION)

    def _comparison(self, term: Call, subject: Column, wanted: bool, period: str) -> Match:
        folded = self._fold(subject, period, term.args[1:])
        if term.name == "between":
            operators = (">=", "<=") if wanted else ("<", ">")
            sides = [
                self.compare(subject, operator, Folded(folded.type, [value]), period)
                for operator, value in zip(operators, folded.values, strict=True)
            ]
            return all_of(sides) if wanted else any_of(sides)
        spread = any(isinstance(other, Constant) and other.spread for other in term.args)
        if spread and not wanted and None in folded.values:
            raise Unpushable("its list holds a NULL")
        name = "=" if term.name == "in" else term.name
        name = name if wanted else NEGATED[name]
        return self.compare(subject, {"=": "in", "<>": "not in"}.get(name, name), folded, period)

    def _is_null(self, term: Call, subject: Column, wanted: bool, period: str) -> Match:
        if wanted and self.table.misfits_are_null:
            raise Unpushable(MISFITS)
        if subject.type.skips:
            raise Unpushable(FLATTENED)
        return comparisons.is_null(subject, wanted)

    def _pattern(self, term: Call, subject: Column, wanted: bool, period: str) -> Match:
        if subject.type.name != "VARCHAR" or not subject.type.holds:
            raise Unpushable("the field is not known to hold strings")
        if is_mended(self.table, subject.type):
            raise Unpushable(MENDED)
        texts = [self.constants.value("VARCHAR", other) for other in term.args[1:]]
        if None in texts:
            return NEVER
        pattern = patterns.parse(term.name, *texts)
        ignore_case = term.name == "ilike"
        regex: Document = {"$regex": patterns.regex(pattern, ignore_case)}
        if not wanted:
            test: Document = {"$not": regex, "$ne": None}
        elif ignore_case or self.collated:
            test = dict(regex)
        else:
            bounds, enough = patterns.prefix_range(pattern)
            test = bounds if enough else bounds | regex
        return comparisons.among_strings(subject, Match({subject.key: test}))


_COMPARISONS = (*FLIPPED, "in", "between")
_TESTS: dict[str, Callable[[Conditions, Call, Column, bool, str], Match]] = {
    **dict.fromkeys(_COMPARISONS, Conditions._comparison),
    **dict.fromkeys(PATTERNS, Conditions._pattern),
    "is_null": Conditions._is_null,
}


def _is_positive(filter: object) -> bool:
    """Whether an array passes as soon as one of its elements does."""
    if isinstance(filter, list):
        return all(map(_is_positive, filter))
    if isinstance(filter, dict):
        return not filter.keys() & {"$ne", "$nin", "$not"} and _is_positive(list(filter.values()))
    return filter is not None


def _survives_nulls(term: Term, wanted: bool, ref: int) -> bool:
    """Whether the term can have the wanted outcome when every column of the reference is NULL."""
    if isinstance(term, Column):
        return term.ref != ref
    if not isinstance(term, Call):
        return True
    if term.name == "not":
        return _survives_nulls(term.args[0], not wanted, ref)
    if term.name in ("and", "or"):
        combine = all if (term.name == "and") == wanted else any
        return combine(_survives_nulls(part, wanted, ref) for part in term.args)
    if term.name == "is_null":
        return wanted or _survives_nulls(term.args[0], True, ref)
    if term.name in ("case", "coalesce", "concat") or (term.name == "in" and not wanted):
        return True
    needed = term.args[:1] if term.name in ("in", "between") else term.args
    return all(_survives_nulls(argument, True, ref) for argument in needed)
