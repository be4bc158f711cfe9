"""The arguments of the table function `read_pipeline`: a table, and stages to run on it."""

import contextlib
from collections.abc import Sequence

import duckdb

from mongosql.catalog import pipelines
from mongosql.engine.context.statement_context import StatementContext
from mongosql.engine.duckdb.scope import DuckDBScope
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.mapping import parse_pipeline
from mongosql.sql.macro_calls import Argument
from mongosql.sql.names import Name
from mongosql.sql.table_functions import READ_PIPELINE
from mongosql.sql.text import literal


class UnusableArguments(ProgrammingError):
    """The arguments of read_pipeline are not two constant texts."""

    def __init__(self) -> None:
        example = literal('[{"$match": {"n": 1}}]')
        super().__init__(
            f"{READ_PIPELINE} takes a table's name in quotes, then a list of stages as a parameter"
            f" or as JSON text, as in {READ_PIPELINE}('books', {example})."
        )


def evaluate(context: StatementContext, arguments: Sequence[Argument]) -> tuple[Name, str]:
    """The table's name, and the part of a name that stands for the stages."""
    if len(arguments) != 2 or any(argument.name for argument in arguments):
        raise UnusableArguments
    query = f"SELECT {', '.join(argument.sql for argument in arguments)}"
    with contextlib.closing(DuckDBScope(context.session.duck)) as scope:
        try:
            rows = scope.relation(query, context.parameters).fetchall()
        except duckdb.BinderException as error:
            raise UnusableArguments from error
    match rows:
        case [(str(table), str(stages))] if "\0" not in table + stages:
            if any("$changeStream" in stage for stage in parse_pipeline(stages)):
                raise NotSupportedError(
                    f"{READ_PIPELINE} cannot follow changes; use CREATE MAPPING with OBJECT TYPE"
                    " ChangeStream."
                )
            return tuple(table.split(".")), pipelines.as_name(stages)
    raise UnusableArguments
