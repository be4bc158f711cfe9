"""What an error of DuckDB's binder means: a table to look up, a rare field, or a real mistake."""

import re
from collections.abc import Iterator, Mapping
from typing import NoReturn

import duckdb

from mongosql.engine.mismatches.handler import InferenceOf
from mongosql.engine.runtime.replan import Replan, ReplanReason
from mongosql.errors import ProgrammingError, suggestion
from mongosql.schema import Table
from mongosql.sql.names import Name
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold

_NO_TABLE = re.compile(
    r'Table with name (?:"(.*)" does not exist because|(.*) does not exist!)', re.S
)
_NO_COLUMN = re.compile(
    r'Referenced column "?(.*?)"? not found in FROM|does not have a column named "(.*?)"'
    r'|Column "(.*?)" (?:does not exist on|in \w+ list not found|referenced that exists in)'
)
_NO_MEMBER = re.compile(r'Could not find key "(.*?)" in struct')
# Where `a.b` has no table a, a may be a column that the sample has missed.
_NO_QUALIFIER = re.compile(r'Referenced table "(.*?)" not found')


def missing_table(error: duckdb.Error, statement: Statement) -> Name | None:
    """DuckDB gives only the last part of some names, and joins the parts of others."""
    found = _NO_TABLE.search(str(error).partition("\n")[0])
    if not found:
        return None
    text = fold(found[1] or found[2])
    names = list(_dotted_names(statement))
    whole = [name for name in names if fold(".".join(name)) == text]
    return next(
        iter(whole or [name for name in names if fold(name[-1]) == text]), (found[1] or found[2],)
    )


def _dotted_names(statement: Statement) -> Iterator[Name]:
    words = statement.words()
    while not words.done:
        try:
            yield tuple(words.dotted_name())
        except ProgrammingError:
            words.skip()


def explain_failure(
    error: duckdb.Error,
    statement: Statement,
    tables: Mapping[Name, Table],
    inference_of: InferenceOf,
) -> NoReturn:
    """Raises Replan if a table has what the query needs and its sample had missed."""
    message = str(error).partition("\n\nLINE ")[0]
    column, member = _name_in(_NO_COLUMN, message), _name_in(_NO_MEMBER, message)
    qualifier = _name_in(_NO_QUALIFIER, message)
    names = list(_dotted_names(statement))
    if qualifier and (qualifier,) in names:
        # For a column that a subquery's table lacks, DuckDB reports its search of the outer query.
        asked = (name[1] for name in names if name[1:] and name[0] == qualifier)
        lacking = (n for n in asked if not any(table.row.field(n) for table in tables.values()))
        column = next(lacking, None)
    wanted = column or member or qualifier
    search(statement, tables, inference_of, wanted, bool(member))
    # The unnest of a STRUCT gives its members, and no column by the name that a list's would have.
    unnests = column and any(fold(name[-1]) == "unnest" for name in names)
    if unnests or (qualifier and not column):
        search(statement, tables, inference_of)
    if not (name := column or member):
        raise error
    known = re.findall(r'"(?:[^"]*\.)?([^"]+)"', message.partition("Candidate")[2])
    if column:
        known += [field.name for table in tables.values() for field in table.row.fields]
    known = [other for other in known if fold(other) != fold(name) and other[:2] != "__"]
    what = "column" if column else "member"
    raise ProgrammingError(f'There is no {what} "{name}"{suggestion(name, known)}') from error


def search(
    statement: Statement,
    tables: Mapping[Name, Table],
    inference_of: InferenceOf,
    wanted: str | None = None,
    is_member: bool = False,
) -> None:
    """Raises Replan if a table has the wanted field, or else another type in a mentioned one."""
    mentioned = {fold(part) for name in _dotted_names(statement) for part in name}
    for table in dict.fromkeys(tables.values()):
        if inference := inference_of(table):
            inference.look_for(wanted, is_member, mentioned)
            if inference.has_grown:
                raise Replan(ReplanReason.SCHEMA_WIDENED, table)


def _name_in(pattern: re.Pattern[str], message: str) -> str | None:
    found = pattern.search(message)
    return found[found.lastindex] if found and found.lastindex else None
