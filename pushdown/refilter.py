"""Rebuilds the filter of a prepared plan's scan for new parameter values, without planning."""

from collections.abc import Mapping
from typing import Any

from bson import ObjectId

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import ColumnRef, Constant, FunctionCall, Unpushable
from mongosql.pushdown.mql.comparisons import OBJECT_ID
from mongosql.pushdown.mql.constants import PLAIN, ConstantFolder
from mongosql.pushdown.mql.filter_translator import FilterTranslator
from mongosql.pushdown.mql.match import all_of
from mongosql.pushdown.plan import RuntimeFilter, Scan
from mongosql.pushdown.statistics import Document, FoldedConstants
from mongosql.schema import BIGINT, VARCHAR, BsonType, Table

_USUAL_TYPES = {type.name: type.decoding.holds for type in (BIGINT, VARCHAR)}


class Refilter:
    """Gives the filter of an unshared scan, before it is widened."""

    def __init__(self, query: AnalyzedQuery, scan: Scan) -> None:
        self._scan = scan
        [self._reference] = scan.references
        is_only_test = self._reference.exact_conditions and not self._reference.runtime_filters
        self._equality = Equality.of(query, scan.table) if is_only_test else None

    def __call__(
        self, constants: ConstantFolder, keys: Mapping[RuntimeFilter, list[Any]]
    ) -> Document | None:
        """None if the filter is not exact for these values, so that a new plan is needed."""
        if self._equality and (filter := self._equality.filter(constants.parameters)):
            return filter
        scan = self._scan
        reference = self._reference
        translator = FilterTranslator(reference.number, scan.table, constants, scan.collated)
        matches = list(map(translator.match, reference.exact_conditions))
        if any(match.why_inexact for match in matches):
            return None
        matches += map(translator.match, reference.narrowing_conditions)
        try:
            matches += [
                translator.compare(sent.target, "in", FoldedConstants(sent.type, values))
                for sent, values in keys.items()
            ]
        except Unpushable:
            return None
        return all_of(matches).filter


class Equality:
    """A query's only condition, `column = ?`. The usual values need no translation."""

    def __init__(self, column: ColumnRef, parameter: str, holds_ids: bool) -> None:
        self._key = column.key
        self._parameter = parameter
        self._fits = PLAIN[column.type.name]
        self._holds_ids = holds_ids

    @classmethod
    def of(cls, query: AnalyzedQuery, table: Table) -> "Equality | None":
        match list(query.conditions.values()):
            case [FunctionCall("=", (ColumnRef() as column, Constant(parameter=str(name))))]:
                type = column.type
            case _:
                return None
        holds_ids = type.name == "VARCHAR" and type.decoding.holds == {BsonType.OBJECT_ID}
        is_plain = type.decoding.holds == _USUAL_TYPES.get(type.name)
        if table.casts or table.text_errors != "strict" or not (holds_ids or is_plain):
            return None
        return cls(column, name, holds_ids)

    def filter(self, parameters: Mapping[str, Any]) -> Document | None:
        value = parameters[self._parameter]
        if not self._fits(value) or (self._holds_ids and not OBJECT_ID.fullmatch(value)):
            return None
        return {self._key: {"$eq": ObjectId(value) if self._holds_ids else value}}
