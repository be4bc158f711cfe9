"""The lineage of an expression in DuckDB's syntax tree."""

from collections.abc import Callable, Sequence

from mongosql.schema import NUMBERS
from mongosql.sql.duckdb_parser import functions
from mongosql.sql.query_tree import filled
from mongosql.sql.syntax import Syntax, nodes
from mongosql.writes.lineage import origins
from mongosql.writes.lineage.origins import Carrier, Lineage, Operation, combined, matched
from mongosql.writes.lineage.picks import PICKING, picked
from mongosql.writes.lineage.relations import Column, Scope, lineage_of

UNNEST = ("unnest", "unlist")
_MAX_NESTING = 16  # of choices, each of which repeats the tests of those around it
_ITEM_NUMBER = (
    "CASE WHEN ($1)[$2] IS NULL THEN NULL"
    " WHEN $2::BIGINT < 0 THEN array_length($1) + $2::BIGINT + 1 ELSE $2::BIGINT END"
)
_LISTS = {"list_value", "list_pack", "array_value"}
_EXTRACTING = {"struct_extract", "list_extract", "list_element", "array_extract"}
_APPENDING = {"list_append", "array_append", "array_push_back"}
_CONCATENATING = {"list_concat", "list_cat", "array_concat", "array_cat"}
_FILTERING = {"list_filter", "array_filter", "filter"}
_IN_ORDER = {"list_transform", "list_apply", "array_transform", "list_slice", "array_slice"}
_IN_ORDER |= {*UNNEST, "row", "apply", "element_at"}
_OF_CONTAINERS = ("list_", "array_", "struct_", "map", "flatten")


class ExpressionTracer:
    """Traces the expressions of one SELECT. `of_subquery` traces a scalar subquery."""

    def __init__(
        self,
        scope: Scope,
        of_subquery: Callable[[Syntax, Scope], Lineage],
        is_grouped: bool = False,
    ) -> None:
        self._scope = scope
        self._of_subquery = of_subquery
        self._is_grouped = is_grouped
        self._nesting = 0

    def trace(self, node: Syntax) -> Lineage:
        match node:
            case {"type": "COLUMN_REF", "column_names": names}:
                return lineage_of(self._scope.resolve(names))
            case {"type": "POSITIONAL_REFERENCE", "index": int(number)} if self._scope.is_known:
                return self._scope.by_position()[number - 1].lineage
            case {"type": "POSITIONAL_REFERENCE"} | {"type": "STAR"}:
                return matched(column.lineage for column in self._scope.columns)
            case {"type": "CASE_EXPR", "case_checks": checks, "else_expr": otherwise}:
                values = [*(check["then_expr"] for check in checks), otherwise]
                return self._choice([check["when_expr"] for check in checks], values)
            case {"type": "OPERATOR_COALESCE", "children": values}:
                tests = [filled("$1 IS NOT NULL", value) for value in values[:-1]]
                return self._choice(tests, values)
            case {"type": "ARRAY_EXTRACT" | "STRUCT_EXTRACT", "children": [container, key]}:
                return self._extracted(container, key)
            case {"type": "ARRAY_SLICE" | "OPERATOR_UNPACK", "children": [container, *_]}:
                return matched([self.trace(container)])
            case {"type": "ARRAY_CONSTRUCTOR"}:
                return combined(Operation.LIST, map(self.trace, node.get("children", ())))
            case {"type": "COLLATE", "child": child}:
                return self.trace(child)
            case {"type": "SUBQUERY", "subquery_type": "SCALAR"}:
                return self._of_subquery(node, self._scope)
            case {"type": "LAMBDA", "expr": body}:
                return ExpressionTracer(in_lambda(node, self._scope), self._of_subquery).trace(body)
            case {"function_name": name, "arguments": [_, *_] as arguments}:
                return self._call(node, name.lower(), arguments)
        return None

    def starred(self, lineage: Lineage) -> Lineage:
        """The lineage of a column of FROM that a star selects."""
        return lineage

    def _call(self, call: Syntax, name: str, arguments: list[Syntax]) -> Lineage:
        values = [argument["expression"] for argument in arguments]
        labels = [argument.get("name") or _last_name(argument) for argument in arguments]
        if name == "if":
            return self._choice(values[:1], values[1:])
        if name == "nullif":
            return self.trace(values[0])
        if name == "struct_pack" and all(labels):
            return combined(Operation.STRUCT, [None, *map(self.trace, values)], names=labels)
        if name in ("struct_update", "struct_insert") and all(labels[1:]):
            return combined(Operation.STRUCT, map(self.trace, values), names=labels[1:])
        if name in _LISTS and all(value["type"] != "OPERATOR_UNPACK" for value in values):
            return combined(Operation.LIST, map(self.trace, values))
        if name in _EXTRACTING and len(values) == 2:
            return self._extracted(*values)
        if name in _APPENDING:
            return self._concatenated([values[0], filled("[$1]", values[1])])
        if name in ("list_prepend", "array_prepend", "array_push_front"):
            item, items = values[::-1] if name == "array_push_front" else values
            return self._concatenated([filled("[$1]", item), items])
        if name in _CONCATENATING:
            return self._concatenated(values)
        if name == "||":
            while values[0].get("function_name") == "||":
                values[:1] = [argument["expression"] for argument in values[0]["arguments"]]
            return self._concatenated(values, may_be_text=True)
        if name in UNNEST and len(values) == 1 and not (self._is_grouped or is_volatile(call)):
            numbers = filled("unnest(range(1, array_length($1) + 1))", values[0])
            return origins.unnested(self.trace(values[0]), lambda: numbers)
        if name in PICKING:
            value = self.trace(values[0])
            default = self.trace(values[2]) if values[2:] else None
            has_star = any(node.get("type") == "STAR" for node in nodes(call, in_subqueries=False))
            if has_star or is_volatile(call) or any(argument["name"] for argument in arguments):
                return origins.merged(matched([value, default]))
            return picked(call, value, default)
        if name in ("greatest", "least"):
            return self._extreme(call, values)
        if name in _FILTERING:
            return matched([self.trace(values[0])])
        if name in _IN_ORDER or name.startswith(_OF_CONTAINERS):
            return matched(map(self.trace, values), reorders=name not in _IN_ORDER)
        return None

    def _extracted(self, container: Syntax, key: Syntax) -> Lineage:
        match key.get("literal"):
            case {"kind": "STRING", "text": name}:
                return origins.member(self.trace(container), name)
            case {"kind": "INTEGER", "text": number} if number.isdigit():
                return origins.item(self.trace(container), int(number))
        items = self.trace(container)
        if not isinstance(origins.item(items, 1), origins.Moved) or is_volatile(container, key):
            return matched([items])
        number = filled(_ITEM_NUMBER, container, key)
        return origins.unnested(items, lambda: number)

    def _extreme(self, call: Syntax, values: Sequence[Syntax]) -> Lineage:
        """Equal numbers may differ in their BSON type, so the first of them is carried."""
        found = matched(map(self.trace, values))
        if not all(moved.type.decoding.holds <= NUMBERS for moved in origins.moved_in(found)):
            return found
        tests = [filled("$1 = $2", value, call | {"alias": ""}) for value in values[:-1]]
        return self._choice(tests, values) if found else None

    def _choice(self, tests: Sequence[Syntax], values: Sequence[Syntax]) -> Lineage:
        """The value after the first test that holds, or else the last value."""
        self._nesting += 1
        inputs = list(map(self.trace, values))
        self._nesting -= 1
        # A second evaluation of a volatile test may choose otherwise.
        if self._nesting >= _MAX_NESTING or is_volatile(*tests):
            return origins.one_of(inputs)
        if not (tests and any(inputs)):
            return inputs[0]
        numbers = " ".join(f"WHEN ${at + 1} THEN {at}" for at in range(len(tests)))
        chosen = filled(f"CASE {numbers} ELSE {len(tests)} END", *tests)
        guarded = (_only_if(chosen, at, each) for at, each in enumerate(inputs))
        return combined(Operation.CHOICE, guarded, [lambda: chosen])

    def _concatenated(self, lists: Sequence[Syntax], may_be_text: bool = False) -> Lineage:
        inputs = list(map(self.trace, lists))
        if may_be_text and not any(map(origins.is_list, inputs)):
            moved = (part for each in inputs for part in origins.moved_in(each))
            return matched(inputs, reorders=True) if any(map(origins.is_list, moved)) else None
        if is_volatile(*lists):
            return matched(inputs, reorders=True)
        return combined(Operation.CONCAT, inputs, map(_length_of, lists))


def _length_of(items: Syntax) -> Carrier:
    return lambda: filled("array_length($1)", items)


def _only_if(chosen: Syntax, number: int, lineage: Lineage) -> Lineage:
    """The carriers of a branch are computed only in its own rows, since they may fail in others."""

    def guarded(carrier: Syntax) -> Syntax:
        if _cannot_fail(carrier):
            return carrier
        return filled(f"CASE WHEN $1 = {number} THEN $2 END", chosen, carrier)

    return origins.with_expressions(lineage, guarded)


def _cannot_fail(carrier: Syntax) -> bool:
    """Whether the carrier is a column, or only tests columns for NULL."""
    return all(
        node["type"] in ("COLUMN_REF", "VALUE_CONSTANT", "CASE_EXPR", "OPERATOR_IS_NOT_NULL")
        if "class" in node
        else "when_expr" not in node or node["when_expr"]["type"] == "OPERATOR_IS_NOT_NULL"
        for node in nodes(carrier)
    )


def _last_name(argument: Syntax) -> str:
    name: str = argument["expression"].get("column_names", [""])[-1]
    return name


def in_lambda(function: Syntax, scope: Scope) -> Scope:
    """The scope of a lambda's body. Its parameters come from the call's other arguments."""
    if function.get("syntax_type") != "LAMBDA_KEYWORD":
        return scope
    names = (node["column_names"][0] for node in nodes(function["lhs"]) if "column_names" in node)
    return scope.inside([], [Column(name, None) for name in names])


def is_volatile(*trees: Syntax) -> bool:
    volatile = functions().volatile
    every = (node for tree in trees for node in nodes(tree))
    return any(node.get("function_name") in volatile or "sample" in node for node in every)
