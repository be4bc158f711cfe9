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
        return None if match.doubt else scan.other_types.admitted(match.filter)

    match terms:
        case [Call("=", (Column() as column, Constant(parameter=str(name))))]:
            type, equal = column.type, scan.other_types.equal
            # Their values are stored just as they are given.
            as_given = (type.name, type.holds) in [(t.name, t.holds) for t in (BIGINT, VARCHAR)]
            if as_given and not scan.table.casts and scan.table.text_errors == "strict":
                key, fits = column.key, PLAIN[type.name]
                return lambda given: (
                    equal(key, given[name]) if fits(given[name]) else translate(given)
                )
    return translate
