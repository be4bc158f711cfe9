"""Rebuilds the filter of a cached lookup plan for new parameter values, without planning."""

from collections.abc import Callable, Mapping
from typing import Any

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.expressions import ColumnRef, Constant, FunctionCall
from mongosql.pushdown.mql.constants import PLAIN, ConstantFolder
from mongosql.pushdown.mql.filter_translator import FilterTranslator
from mongosql.pushdown.mql.match import all_of
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.statistics import Document
from mongosql.schema import BIGINT, VARCHAR

Refilter = Callable[[Mapping[str, Any]], Document | None]


def refilter(query: AnalyzedQuery, scan: Scan) -> Refilter:
    """Returns a function from parameters to a filter, or to None if a new plan is needed."""
    exprs = list(query.conditions.values())

    def translate(parameters: Mapping[str, Any]) -> Document | None:
        conditions = FilterTranslator(
            0, scan.table, ConstantFolder(parameters, lambda _: None), scan.collated
        )
        match = all_of(map(conditions.match, exprs))
        return None if match.why_inexact else scan.other_types.widen(match.filter)

    match exprs:
        case [FunctionCall("=", (ColumnRef() as column, Constant(parameter=str(name))))]:
            type, equal = column.type, scan.other_types.equal
            # Their values are stored just as they are given.
            as_given = (type.name, type.holds) in [(t.name, t.holds) for t in (BIGINT, VARCHAR)]
            if as_given and not scan.table.casts and scan.table.text_errors == "strict":
                key, fits = column.key, PLAIN[type.name]
                return lambda given: (
                    equal(key, given[name]) if fits(given[name]) else translate(given)
                )
    return translate
