"""Carries a stored number through a grouping, where equality would not tell 5 from 5.0."""

from collections.abc import Callable
from dataclasses import replace

from mongosql.schema import Kind
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax
from mongosql.writes.lineage.origins import Lineage, Moved, expression_of


def from_row_of_group(
    item: Syntax, trace: Callable[[Syntax], Lineage], has_several_forms: Callable[[Moved], bool]
) -> Moved | None:
    """The lineage of a key, a `min` or a `max`, with the carrier of a row that has its value.

    A carrier keeps MongoDB from grouping, so it is only for numbers that are likely to need it.
    """
    name = item.get("function_name", "").lower() if item["class"] == "FUNCTION" else ""
    is_extreme = name in ("min", "max") and len(item["arguments"]) == 1
    value = item["arguments"][0]["expression"] if is_extreme else item
    if value["type"] not in ("COLUMN_REF", "STRUCT_EXTRACT"):
        return None
    moved = trace(value)
    if not isinstance(moved, Moved) or moved.element or not (carrier := moved.carrier):
        return None
    # A key that is a double is rare, and may be an integer outside the sample.
    if not (has_several_forms(moved) or (moved.type.kind is Kind.DOUBLE and not is_extreme)):
        return None

    def of_group() -> Syntax:
        row, plain = expression_of(carrier), value | {"alias": ""}
        if not is_extreme:
            return filled("first($1) FILTER (WHERE $2 IS NOT NULL)", row, plain)
        call = filled(f"arg_{name}($1, $2)", row, plain)
        return call | {"filter": item["filter"]} if "filter" in item else call

    return replace(moved, carrier=of_group)
