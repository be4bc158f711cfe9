"""The filter of a repeatable plan for other values of its parameters, at the least cost."""

from collections.abc import Callable, Mapping
from typing import Any

from mongosql.pushdown.conditions import Conditions
from mongosql.pushdown.constants import PLAIN, Constants
from mongosql.pushdown.facts import Document
from mongosql.pushdown.match import all_of
from mongosql.pushdown.plan import Scan
from mongosql.pushdown.query import Query
from mongosql.pushdown.terms import Call, Column, Constant
from mongosql.schema import BIGINT, VARCHAR

Refilter = Callable[[Mapping[str, Any]], Document | None]


def refilter(query: Query, scan: Scan) -> Refilter:
    """The function gives None for values that call for another plan."""
    terms = list(query.conditions.values())

    def translate(parameters: Mapping[str, Any]) -> Document | None:
        conditions = Conditions(0, scan.table, Constants(parameters, lambda _: None), scan.collated)
        match = all_of(map(conditions.match, terms))
        return None if match.doubt else match.filter

    match terms:
        case [Call("=", (Column() as column, Constant(parameter=str(name))))]:
            if column.type in (BIGINT, VARCHAR):  # Their values are stored just as they are given.
                key, fits = column.key, PLAIN[column.type.name]
                return lambda given: {key: given[name]} if fits(given[name]) else translate(given)
    return translate
