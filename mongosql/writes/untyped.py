"""Values for a column that is text only because its type was not known.

pandas makes a TEXT column for dicts, lists, bytes and decimals alike. The SQLAlchemy dialect marks
such parameters, and an INSERT stores them as what they are.
"""

from dataclasses import replace
from decimal import Decimal
from typing import Any, NamedTuple

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.results.result import Result
from mongosql.errors import DataError
from mongosql.sql.write_syntax import parse_insert
from mongosql.writes.ddl.alter_table import infer_columns
from mongosql.writes.dml.insert import insert as plain_insert
from mongosql.writes.dml.insert import insert_from, target_columns
from mongosql.writes.encoding import extended_json
from mongosql.writes.encoding.target_column import TargetColumn
from mongosql.writes.send.target import WriteTarget


class UntypedParameter(NamedTuple):
    """A parameter that SQLAlchemy binds as TEXT, although its value is not a string."""

    value: Any


def insert(context: StatementContext) -> Result:
    """Runs an INSERT. The values for columns with untyped parameters are passed as JSON text."""
    if not any(UntypedParameter in map(type, given.values()) for given in context.sets):
        return plain_insert(context)
    write = parse_insert(context.opening, context.words)
    target = WriteTarget(context, write.table)
    marked = {
        f"${name}"
        for given in context.sets
        for name, v in given.items()
        if type(v) is UntypedParameter
    }
    parameters_at = {
        at: {sql[1:] for sql in texts}
        for at, texts in enumerate(zip(*write.rows, strict=False))
        if marked & set(texts) and all(sql[1:] in context.parameters for sql in texts)
    }
    columns = (
        target_columns(target, write, write.rows[0])
        if parameters_at and not write.conflict
        else None
    )
    if columns:
        texts = {at: columns[at] for at in parameters_at if _is_declared_text(columns[at])}
        unused = {at: column for at, column in texts.items() if not target.has_values(column)}
        for at in texts.keys() - unused.keys():
            names = parameters_at.pop(at)
            _check_is_text(columns[at], [given[name] for given in context.sets for name in names])
        if unused:
            infer_columns(context, target, list(unused.values()))
            target = WriteTarget(context, write.table)
            columns = target_columns(target, write, write.rows[0])
        columns = [
            column.taking_json() if at in parameters_at else column
            for at, column in enumerate(columns)
        ]
    as_json = set().union(*parameters_at.values()) if columns else set()

    def parameter(name: str, value: Any) -> Any:
        value = value.value if type(value) is UntypedParameter else value
        return extended_json.from_python(value) if name in as_json and value is not None else value

    sets = [{name: parameter(name, v) for name, v in given.items()} for given in context.sets]
    return insert_from(replace(context, sets=sets), write, None, target, columns)


def _is_declared_text(column: TargetColumn) -> bool:
    return bool(column.declared) and column.type.name == "VARCHAR"


def _check_is_text(column: TargetColumn, values: list[Any]) -> None:
    """Refuse untyped values other than decimals for a text column.

    A decimal's text keeps all its digits, but the text of a container or of bytes is only for
    display.
    """
    for value in values:
        if type(value) is UntypedParameter and not isinstance(value.value, Decimal):
            raise DataError(
                f'The column "{column.name}" holds text, and cannot take a value of type'
                f" {type(value.value).__name__}; give it another type, such as JSON or LargeBinary."
            )
