"""The arguments of the table function `read_pipeline`: a table, and stages to run on it."""

from mongosql.catalog import pipelines
from mongosql.errors import NotSupportedError, ProgrammingError
from mongosql.inference.mapping import parse_pipeline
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


def table_and_stages(arguments: tuple[object, ...]) -> tuple[Name, str]:
    """The table's name, and the part of a name that stands for the stages."""
    match arguments:
        case (str(table), str(stages)) if "\0" not in table + stages:
            if any("$changeStream" in stage for stage in parse_pipeline(stages)):
                raise NotSupportedError(
                    f"{READ_PIPELINE} cannot follow changes; use CREATE MAPPING with OBJECT TYPE"
                    " ChangeStream."
                )
            return tuple(table.split(".")), pipelines.as_name(stages)
    raise UnusableArguments
