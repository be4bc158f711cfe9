"""SET and RESET. Each evaluates its expression once, and the connection keeps the value."""

from dataclasses import replace

from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.settings import Settings, Variable
from mongosql.engine.execute.query import materialize
from mongosql.engine.results.result import Result
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.sql.duckdb_parser import parse_expression
from mongosql.sql.text import fold, literal
from mongosql.zones import zone_name

# These would change how the driver itself exchanges rows with DuckDB, or keep it from doing so.
_RESERVED = ("arrow_", "lock_configuration", "standard_vector_size", "warnings_as_errors")


def set_or_reset(context: StatementContext) -> Result:
    """GLOBAL and SESSION mean the same, as each connection has a DuckDB of its own."""
    words = context.words
    words.take("GLOBAL", "SESSION")
    if words.take("TIME ZONE", "TIMEZONE"):
        _change_zone(context)
        return Result()
    context.require_external_access(context.opening)
    if words.take("VARIABLE"):
        _change_variable(context)
    else:
        _change_option(context)
    return Result()


def _change_zone(context: StatementContext) -> None:
    words = context.words
    words.take("=", "TO")
    if context.opening == "RESET" or words.take("DEFAULT", "LOCAL"):
        words.end()
        context.session.set_zone(context.session.options.timezone or "")
        return
    given = _evaluate(context, "TimeZone", words.text_until("a zone", ",")).value[0][0].as_py()
    if not (zone := zone_name(str(given))):
        raise ProgrammingError(
            f"TimeZone takes the name of a zone, such as 'Europe/Berlin', not {given!r}."
        )
    context.session.set_zone(zone)


def _change_option(context: StatementContext) -> None:
    words = context.words
    if words.sees("LOCAL"):
        raise NotSupportedError(f"DuckDB has no {context.opening} LOCAL.")
    assignment = words.rest
    name = fold(words.name("a setting"))
    if name == "timezone":  # It was in quotes.
        _change_zone(context)
        return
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
        options = {**context.settings.options, "arrow_lossless_conversion": "true"}
        lossless = replace(context, own_settings=replace(context.settings, options=options))
        variable = _evaluate(lossless, name, words.text_until("a value", ","))
        variables[fold(name)] = variable
    duck.settings = replace(duck.settings, variables=variables)


def _evaluate(context: StatementContext, name: str, expression: str) -> Variable:
    context.words.end()
    match parse_expression(expression):
        case {"class": "COLUMN_REF", "column_names": list(parts)}:  # DuckDB takes it as text.
            expression = literal(".".join(parts))
    rows = materialize(context, f"SELECT ({expression})")
    if rows.table.shape != (1, 1):
        raise ProgrammingError(f'The variable "{name}" takes a single value.')
    variable = Variable(name, rows.table, str(rows.result_schema.types[0]))
    with context.session.duck.cursor() as cursor:  # If it fails, it must not fail later statements.
        Settings(variables={name: variable}).apply(cursor)
    return variable
