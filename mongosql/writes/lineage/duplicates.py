"""Spells DISTINCT and the set operations so that they compare the columns and not the carriers."""

from mongosql.sql import query_tree, syntax
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import fold

# Which rows of both sides stay, by the operation and whether it has ALL. `nth` numbers the equal
# rows of one side, and `right` counts the equal rows of the right side.
_KEPT = {
    ("EXCEPT", False): "{nth} = 1 AND {right} = 0",
    ("EXCEPT", True): "{nth} > {right}",
    ("INTERSECT", False): "{nth} = 1 AND {right} > 0",
    ("INTERSECT", True): "{nth} <= {right}",
}


def plain_distinct(select: Syntax) -> Syntax | None:
    """The modifier DISTINCT, unless it has ON."""
    distinct = (each for each in select.get("modifiers", ()) if each["type"] == "DISTINCT_MODIFIER")
    return next((each for each in distinct if not each.get("distinct_on_targets")), None)


def compare_only(distinct: Syntax, width: int) -> None:
    """Limits a DISTINCT to the first columns of its select list."""
    positions = (query_tree.read_expression(str(at + 1)) for at in range(width))
    distinct["distinct_on_targets"] = list(positions)


def orders_by_columns(operation: Syntax, names: list[str]) -> bool:
    """Whether its ORDER BY means the same outside it. It may repeat an expression of a branch."""
    known = {(fold(name),) for name in names}
    orders = (order for each in operation["modifiers"] for order in each.get("orders", ()))
    return all(
        key["class"] in ("CONSTANT", "STAR")
        or (key["class"] == "COLUMN_REF" and tuple(map(fold, key["column_names"])) in known)
        for key in (order["expression"] for order in orders)
    )


def over_union_all(operation: Syntax, width: int, side: str | None) -> Syntax:
    """The set operation as a SELECT that picks from the rows of all its branches.

    For EXCEPT and INTERSECT, the column `side` has 0 in the left rows and 1 in the right ones.
    """
    every = operation | {"setop_all": True, "modifiers": [], "cte_map": {"map": []}}
    select = syntax.select_all(syntax.subquery(every))
    select.update(cte_map=operation["cte_map"], modifiers=operation["modifiers"])
    if side is None:
        distinct = {"type": "DISTINCT_MODIFIER"}
        compare_only(distinct, width)
        return select | {"modifiers": [distinct, *select["modifiers"]]}
    every["setop_type"] = "UNION"
    columns = ", ".join(f"#{at + 1}" for at in range(width))
    kept = _KEPT[operation["setop_type"], operation["setop_all"]].format(
        nth=f"row_number() OVER (PARTITION BY {columns}, {side})",
        right=f"sum({side}) OVER (PARTITION BY {columns})",
    )
    return select | {"qualify": query_tree.read_expression(f"{side} = 0 AND {kept}")}
