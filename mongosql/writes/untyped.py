"""Values for a column that is text only because its type was not known.

pandas makes a TEXT column for dicts, lists, bytes and decimals alike. The SQLAlchemy dialect marks
such parameters, and an INSERT stores them as what they are.
"""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from mongosql.engine.context import StatementContext
from mongosql.errors import DataError
from mongosql.writes import extended_json
from mongosql.writes.alter_table import infer_columns
from mongosql.writes.syntax import WriteStatement
from mongosql.writes.target import WriteTarget
from mongosql.writes.target_column import TargetColumn


class UntypedParameter(NamedTuple):
    """A parameter that is bound as TEXT, though it is no text."""

    value: Any


def has_untyped(context: StatementContext) -> bool:
    return any(UntypedParameter in map(type, parameters.values()) for parameters in context.sets)


def prepare_untyped(
    context: StatementContext,
    write: WriteStatement,
    slots_of: Callable[[WriteTarget], list[TargetColumn]],
) -> tuple[StatementContext, WriteTarget, list[TargetColumn] | None]:
    """The call with such columns' values as JSON text, and the slots that take them."""
    target = WriteTarget(context, write.table)
    marked = {
        f"${name}"
        for given in context.sets
        for name, v in given.items()
        if type(v) is UntypedParameter
    }
    columns = {
        at: {sql[1:] for sql in texts}
        for at, texts in enumerate(zip(*write.rows, strict=False))
        if marked & set(texts) and all(sql[1:] in context.parameters for sql in texts)
    }
    slots = slots_of(target) if columns and not write.conflict else None
    if slots:
        texts = {at: slots[at] for at in columns if _is_declared_text(slots[at])}
        unused = {at: slot for at, slot in texts.items() if not target.has_values(slot)}
        for at in texts.keys() - unused.keys():
            names = columns.pop(at)
            _check_is_text(slots[at], [given[name] for given in context.sets for name in names])
        if unused:
            infer_columns(context, target, list(unused.values()))
            target = WriteTarget(context, write.table)
            slots = slots_of(target)
        slots = [slot.taking_json() if at in columns else slot for at, slot in enumerate(slots)]
    as_json = set().union(*columns.values()) if slots else set()

    def parameter(name: str, value: Any) -> Any:
        value = value.value if type(value) is UntypedParameter else value
        return extended_json.from_python(value) if name in as_json and value is not None else value

    sets = [{name: parameter(name, v) for name, v in given.items()} for given in context.sets]
    return replace(context, sets=sets), target, slots


def _is_declared_text(slot: TargetColumn) -> bool:
    return bool(slot.declared) and slot.type.name == "VARCHAR"


def _check_is_text(slot: TargetColumn, values: list[Any]) -> None:
    """A decimal's text has all its digits. That of a container or of bytes is only for display."""
    for value in values:
        if type(value) is UntypedParameter and not isinstance(value.value, Decimal):
            raise DataError(
                f'The column "{slot.name}" holds text, and cannot take a value of type'
                f" {type(value.value).__name__}; give it another type, such as JSON or LargeBinary."
            )
