"""Rebuilds the filter of a cached lookup plan for new parameter values, without planning."""

from collections.abc import Callable, Mapping
from typing import Any

from bson import ObjectId

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import ColumnRef, Constant, FunctionCall, Unpushable
from mongosql.pushdown.mql.comparisons import OBJECT_ID
from mongosql.pushdown.mql.constants import PLAIN, ConstantFolder
from mongosql.pushdown.mql.filter_translator import FilterTranslator
from mongosql.pushdown.mql.match import all_of
from mongosql.pushdown.mql.other_types import OtherTypes
from mongosql.pushdown.plan import RuntimeFilter, Scan
from mongosql.pushdown.statistics import Document, FoldedConstants
from mongosql.schema import BIGINT, VARCHAR, BsonType, Table

Parameters = Mapping[str, Any]
Keys = Mapping[RuntimeFilter, list[Any]]
Refilter = Callable[[Parameters, Keys], Document | None]

_USUAL_TYPES = {type.name: type.decoding.holds for type in (BIGINT, VARCHAR)}


def refilter(query: AnalyzedQuery, scan: Scan, widens: bool = True) -> Refilter:
    """Returns a function from parameters and join keys to the filter of an unshared scan.

    The function returns None if the filter is not exact for them, so that a new plan is needed.
    """
    [reference] = scan.references
    other_types = scan.other_types if widens else OtherTypes()
    quick = single_equality(query, other_types, scan.table) if reference.exact_conditions else None

    def translate(parameters: Parameters, keys: Keys) -> Document | None:
        if quick and (filter := quick(parameters)):
            return filter
        constants = ConstantFolder(parameters, lambda _: None)
        translator = FilterTranslator(reference.number, scan.table, constants, scan.collated)
        matches = list(map(translator.match, reference.exact_conditions))
        if any(match.why_inexact for match in matches):
            return None
        matches += map(translator.match, reference.propagated_conditions)
        try:
            matches += [
                translator.compare(sent.target, "in", FoldedConstants(sent.type, values))
                for sent, values in keys.items()
            ]
        except Unpushable:
            return None
        return other_types.widen(all_of(matches).filter)

    return translate


def single_equality(
    query: AnalyzedQuery, other_types: OtherTypes, table: Table
) -> Callable[[Parameters], Document | None] | None:
    """For a query whose only condition is `column = ?`: a quicker way, for the usual values."""
    match list(query.conditions.values()):
        case [FunctionCall("=", (ColumnRef() as column, Constant(parameter=str(name))))]:
            type, key = column.type, column.key
        case _:
            return None
    holds_ids = type.name == "VARCHAR" and type.decoding.holds == {BsonType.OBJECT_ID}
    is_plain = type.decoding.holds == _USUAL_TYPES.get(type.name)
    is_altered = table.casts or table.text_errors != "strict" or other_types.is_encrypted
    if is_altered or not (holds_ids or is_plain):
        return None
    fits = PLAIN[type.name]

    def equal(parameters: Parameters) -> Document | None:
        value = parameters[name]
        if not fits(value) or (holds_ids and not OBJECT_ID.fullmatch(value)):
            return None
        return other_types.equal(key, ObjectId(value) if holds_ids else value)

    return equal
