"""Has MongoDB send a smaller array than the stored one, if the query cannot tell them apart.

The user's SQL stays as written. A value that is no array is sent as it is.
"""

import contextlib
from typing import Any

from mongosql.pushdown.analysis.expressions import Element, Unpushable, both
from mongosql.pushdown.analysis.used_columns import (
    LENGTH,
    POSITION,
    UNNESTED,
    UNREAD,
    by_first_step,
)
from mongosql.pushdown.cost import model
from mongosql.pushdown.mql.expression_translator import ExpressionTranslator
from mongosql.pushdown.passes.push_filters import tests_of_elements
from mongosql.pushdown.planner_state import PlannerState, ScanBuilder
from mongosql.schema import Field, Kind, dotted
from mongosql.sql.text import fold

WORTH_A_PLAN = 0.005  # seconds to be saved by a stage that cannot be cached


def shorten_arrays(state: PlannerState) -> None:
    for scan in state.scans:
        [builder, *others] = scan.builders
        traits = builder.table.traits
        used = state.query.used_parts[builder.number]
        if others or builder.output or not traits.runs_pipelines or () in used or not state.compute:
            continue
        steps = by_first_step(used)
        for field in builder.row.fields:
            if field.type.kind is Kind.LIST and _is_read_alone(builder, field):
                uses = {path[:1] for path in steps[fold(field.name)]} - {(UNREAD,)}
                with contextlib.suppress(Unpushable):
                    _shorten(state, builder, field, {"".join(use) for use in uses})


def _is_read_alone(builder: ScanBuilder, field: Field) -> bool:
    others = (other.path[:1] for other in builder.row.fields if other is not field)
    is_plain = len(field.path) == 1 and dotted(field.path) and not field.type.decoding.skips
    return bool(is_plain) and not {(), field.path}.intersection(others)


def _shorten(state: PlannerState, builder: ScanBuilder, field: Field, uses: set[str]) -> None:
    [key] = field.path
    array = f"${field.path[0]}"
    sample = state.stats.sample(builder.table)
    length = max(sample.elements_each(key), 1)
    positions = [int(use.removeprefix(POSITION)) for use in uses if use.startswith(POSITION)]
    filters = [e for e in tests_of_elements(state, builder) if uses == {f"{UNNESTED}{e.use}"}]
    work = model.EVALUATE
    shorter: Any
    if uses == {LENGTH}:
        shorter = {"$map": {"input": array, "in": None}}
        kept = 0.0
    elif uses and len(positions) == len(uses) and min(positions) * max(positions) > 0:
        count = max(positions, key=abs)
        shorter = {"$slice": [array, count]}
        kept = abs(count) / length
    elif filters:
        shorter, kept = _passing(state, builder, filters[0])
        work *= 2 * length
    else:
        return
    link = state.stats.link(builder.table, measures=False)
    gain = sample.bytes([field.path]) * (1 - kept) * model.byte_seconds(link, sample) - work
    if state.mode == "max" or gain * max(builder.passing, 1) > (WORTH_A_PLAN if filters else 0):
        value = {"$cond": [{"$isArray": array}, shorter, array]}
        builder.require(value)
        builder.computed[key] = value
        state.has_filter_values |= bool(filters)


def _passing(state: PlannerState, builder: ScanBuilder, element: Element) -> tuple[Any, float]:
    """The elements that may pass the tests after an UNNEST, and their estimated share."""
    conjuncts = tests_of_elements(state, builder)[element]
    key = element.array.key
    test = both(*(state.query.conditions[conjunct] for conjunct in conjuncts))
    translator = ExpressionTranslator(state.constants, builder.table, builder.collated)
    passing = translator.passing(element, test, keeps_faults=True)
    sample = state.stats.sample(builder.table)
    filter = builder.matches[conjuncts[0]].filter
    return passing, sample.element_selectivity(key, filter)
