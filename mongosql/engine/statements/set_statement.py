"""SET and RESET. Each evaluates its expression once, and the connection keeps the value."""

from dataclasses import replace

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.settings import Settings, Variable
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.sql.duckdb_parser import parse_expression
from mongosql.sql.text import fold, literal

# These would change how the driver itself exchanges rows with DuckDB, or keep it from doing so.
_RESERVED = ("arrow_", "lock_configuration", "standard_vector_size", "warnings_as_errors")


def set_or_reset(context: StatementContext) -> Result:
    context.require_external_access(context.opening)
    if context.words.take("VARIABLE"):
        _change_variable(context)
    else:
        _change_option(context)
    return Result()


def _change_option(context: StatementContext) -> None:
    """GLOBAL and SESSION mean the same, as each connection has a DuckDB of its own."""
    words = context.words
    words.take("GLOBAL", "SESSION")
    if words.sees("LOCAL"):
        raise NotSupportedError(f"DuckDB has no {context.opening} LOCAL.")
    assignment = words.rest
    name = "timezone" if words.take("TIME ZONE") else fold(words.name("a setting"))
    if name.startswith(_RESERVED):
        raise NotSupportedError(f"The driver depends on {name}, so it cannot be changed.")
    parameters = context.statement.used(context.parameters)
    context.session.duck.change_option(name, context.opening, assignment, parameters)


def _change_variable(context: StatementContext) -> None:
    words = context.words
    duck = context.session.duck
    name = words.name("a variable")
    variables = dict(duck.settings.variables)
    variables.pop(fold(name), None)
    if context.opening == "RESET" or words.take("= DEFAULT", "TO DEFAULT"):
        words.end()
    else:
        words.expect("=", "TO")
        variable = _evaluate(context, name, words.text_until("a value", ","))
        variables[fold(name)] = variable
    duck.settings = replace(duck.settings, variables=variables)


def _evaluate(context: StatementContext, name: str, expression: str) -> Variable:
    context.words.end()
    match parse_expression(expression):
        case {"class": "COLUMN_REF", "column_names": list(parts)}:  # DuckDB takes it as text.
            expression = literal(".".join(parts))
    options = {**context.settings.options, "arrow_lossless_conversion": "true"}
    lossless = replace(context, own_settings=replace(context.settings, options=options))
    rows = materialize(lossless, f"SELECT ({expression})")
    if rows.table.shape != (1, 1):
        raise ProgrammingError(f'The variable "{name}" takes a single value.')
    variable = Variable(name, rows.table, str(rows.result_schema.types[0]))
    with context.session.duck.cursor() as cursor:  # If it fails, it must not fail later statements.
        Settings(variables={name: variable}).apply(cursor)
    return variable
