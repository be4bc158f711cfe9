"""Groups a chain of binary operators by MySQL's precedence, which is not sqlglot's."""

from typing import NamedTuple

from sqlglot import exp

from mongosql.sql.parsed_sql import Node

# From the loosest to the tightest. All associate to the left.
_LEVELS: list[dict[type, str]] = [
    {exp.Or: "OR"},
    {exp.Xor: "XOR"},
    {exp.And: "AND"},
    {
        exp.EQ: "=",
        exp.NEQ: "<>",
        exp.LT: "<",
        exp.LTE: "<=",
        exp.GT: ">",
        exp.GTE: ">=",
        exp.NullSafeEQ: "IS NOT DISTINCT FROM",
    },
    {exp.BitwiseOr: "|"},
    {exp.BitwiseAnd: "&"},
    {exp.BitwiseLeftShift: "<<", exp.BitwiseRightShift: ">>"},
    {exp.Add: "+", exp.Sub: "-"},
    {exp.Mul: "*", exp.Div: "/", exp.IntDiv: "DIV", exp.Mod: "%"},
    {exp.BitwiseXor: "^"},
]
_OPERATORS = {
    type: (level, sign) for level, signs in enumerate(_LEVELS) for type, sign in signs.items()
}


class Operation(NamedTuple):
    """An operator with two operands, or AND or OR with any number."""

    sign: str
    operands: "list[Node | Operation]"


def regrouped(node: Node | Operation) -> Node | Operation:
    if isinstance(node, Operation) or type(node) not in _OPERATORS:
        return node
    operands: list[Node | Operation] = []
    waiting: list[tuple[int, str]] = []

    def reduce_down_to(level: int) -> None:
        while waiting and waiting[-1][0] >= level:
            (_, sign), right, left = waiting.pop(), operands.pop(), operands.pop()
            if sign in ("AND", "OR") and isinstance(left, Operation) and left.sign == sign:
                left.operands.append(right)
                operands.append(left)
            else:
                operands.append(Operation(sign, [left, right]))

    pending: list[Node | tuple[int, str]] = [node]
    while pending:  # In the order of the text.
        if isinstance(item := pending.pop(), tuple):
            reduce_down_to(item[0])
            waiting.append(item)
        elif operator := _OPERATORS.get(type(item)):
            pending += [item.expression, operator, item.this]
        else:
            operands.append(item)
    reduce_down_to(0)
    return operands[0]
