"""Marks the filtered fields whose type is inferred, so that values of other types are found too."""

from collections.abc import Iterator

from mongosql.pushdown.analysis.expressions import (
    ColumnRef,
    columns,
)
from mongosql.pushdown.cost.model import SMALL
from mongosql.pushdown.mql.elements import ELEM_MATCH, unwrapped
from mongosql.pushdown.mql.match import operators
from mongosql.pushdown.mql.other_types import OtherTypes, by_path
from mongosql.pushdown.mql.times import has_other_forms
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.pushdown.statistics import Document
from mongosql.schema import Kind, Type, dotted


def widen_filters(state: PlannerState) -> None:
    """Records those fields on each scan. Its filter is widened when the scan is sent."""
    query = state.query
    tested = [column for expr in query.conditions.values() for column in columns(expr)]
    tested = [each for each in tested if (each.ref, each.path) not in query.read_in_two_ways]
    tested += [target for _, target in query.join_equalities]
    carried = (each.condition for builder in state.builders for each in builder.propagated)
    tested += [column for condition in carried for column in columns(condition)]
    for builder in state.builders:
        nullable = set(_tested_for_null(builder.filter))
        own = [
            column
            for column in tested
            if column.ref == builder.number
            and (_may_be_other(column.type) or dotted(column.path) in nullable)
        ]
        types = by_path((key, column.type) for column in own if (key := dotted(column.path)))
        if not types:
            continue
        listed = builder.costs.indexes is not None
        unindexed = frozenset(key for key in types if listed and not builder.costs.indexes_on(key))
        ours = (index for index in builder.costs.indexes or () if index.not_null)
        unique = frozenset().union(*(index.partial for index in ours))
        arrays = {element.array for column in own for element in column.elements}
        lone = frozenset(array.key for array in arrays if _may_be_lone(state, builder, array))
        builder.other_types = OtherTypes(
            types,
            builder.table.casts,
            unindexed,
            unique=unique,
            is_collated=builder.collated,
            lone=lone,
            zone=builder.table.zone,
            negated=_negated(builder, own, unindexed),
        )
        for key in _leaving_partial_indexes(builder):
            reason = f'"{key}" may hold other types; declare its type in a mapping or a validator'
            builder.notes.append(f"no partial index is used, since {reason}")
            if builder.costs.documents > SMALL:
                source = builder.table.source
                builder.warnings.append(
                    f"The partial index of {source} is not used, since {reason}."
                )


def _negated(
    builder: ScanBuilder, tested: list[ColumnRef], unindexed: frozenset[str]
) -> dict[str, str]:
    """A negation tests all values at a path together, so no array may lie below its filter."""
    found: dict[str, set[str | None]] = {}
    for column in tested:
        is_plain = not (column.has_position or column.type.decoding.skips)
        is_worth_it = column.element or builder.costs.documents > SMALL
        if (key := dotted(column.path)) and key in unindexed and column.type.kind is not Kind.LIST:
            array = ".".join(column.array) if is_plain and is_worth_it else None
            found.setdefault(key, set()).add(array)
    return {
        key: array for key, (array, *others) in found.items() if array is not None and not others
    }


def _may_be_lone(state: PlannerState, builder: ScanBuilder, array: ColumnRef) -> bool:
    """Asking for a single value keeps an index from combining two members of an element.

    Where that would cost, the server is asked whether there is such a value.
    """
    if not (array.type.decoding.unseen and (key := dotted(array.path))):
        return False
    inside = (index.keys[:2] for index in builder.costs.indexes or () if index.keys[1:])
    is_compound = any(all(each.startswith(f"{key}.") for each in keys) for keys in inside)
    if not (is_compound and ELEM_MATCH in operators(builder.filter)):
        return True
    return not state.stats.holds_only_arrays(builder.table, key)


def _tested_for_null(filter: Document) -> Iterator[str]:
    """Even a declared column may hold undefined, which MongoDB does not take for null."""
    for key, tests in filter.items():
        if key in ("$and", "$or"):
            yield from (inner for part in tests for inner in _tested_for_null(part))
        elif isinstance(tests, dict) and ELEM_MATCH in tests:
            yield from _tested_for_null(unwrapped(key, tests[ELEM_MATCH]))
        elif isinstance(tests, dict) and tests.get("$eq", True) is None:
            yield key


def _may_be_other(type: Type) -> bool:
    return bool(type.decoding.unseen or type.decoding.casts) or has_other_forms(type)


def _leaving_partial_indexes(builder: ScanBuilder) -> list[str]:
    """The paths whose other types keep MongoDB from using the only index for the filter."""
    others = builder.other_types
    needed = [
        index
        for index in builder.costs.indexes or ()
        if index.keys[0] in others.types
        and all(each.partial for each in builder.costs.indexes_on(index.keys[0]))
    ]
    return [
        key
        for key in others.types
        if any(key in index.partial - index.not_null for index in needed)
        and others.widen(builder.filter) != others.widen(builder.filter, except_key=key)
    ]
