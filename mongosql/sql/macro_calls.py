"""Puts the arguments of a macro's call in the place of its parameters."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from mongosql.errors import ProgrammingError
from mongosql.sql.definition_syntax import Body, bodies, names_in
from mongosql.sql.definitions import Definition
from mongosql.sql.text import counted
from mongosql.sql.text_edits import TextEdits


class Argument(NamedTuple):
    """An argument's SQL, with the folded name of its parameter unless it is positional."""

    name: str | None
    sql: str


def bind_arguments(
    macro: Definition, arguments: Sequence[Argument], in_from: bool
) -> tuple[Body, dict[str, str]]:
    """The overload that fits a call, and the SQL of each parameter's value."""
    body = next((each for each in bodies(macro) if each.takes(len(arguments))), None)
    if body is None:
        raise _misuse(macro, f"cannot take {counted(len(arguments), 'argument')}")
    if body.is_query != in_from:
        raise _misuse(macro, "gives a table" if body.is_query else "gives a value, and no table")
    given = {name or body.parameters[at].name: sql for at, (name, sql) in enumerate(arguments)}
    values = {p.name: given.get(p.name, p.default) for p in body.parameters}
    if len(given) < len(arguments) or given.keys() - values.keys() or not all(values.values()):
        raise _misuse(macro, "needs one argument for each of its parameters")
    return body, {
        p.name: f"CAST({values[p.name]} AS {p.type})" if p.type else values[p.name]
        for p in body.parameters
    }


def _misuse(macro: Definition, what: str) -> ProgrammingError:
    calls = " or ".join(
        f"{'FROM ' if body.is_query else ''}{macro.name}"
        f"({', '.join(parameter.name for parameter in body.parameters)})"
        for body in bodies(macro)
    )
    return ProgrammingError(f'The macro "{macro.name}" {what}; write {calls}.')


def substituted(macro: Definition, body: Body, values: Mapping[str, str], serial: int) -> TextEdits:
    """The body with the values. A column in a value keeps the meaning that it has at the call.

    Inside a subquery of the body, a table there could capture that column. Such a value is
    therefore computed by a CTE at the start of the subquery, where no table is in scope yet.
    """
    outline, edits = body.outline, TextEdits(body.outline)
    columns = {name: names_in(sql) for name, sql in values.items()}
    ctes: dict[int, dict[str, str]] = {}  # By the first token of a subquery.
    for at, name, lambda_names in body.uses:
        value = values[name]
        if clash := columns[name] & lambda_names:
            raise ProgrammingError(
                f'The macro "{macro.name}" has a lambda with the parameter "{min(clash)}"; write'
                " its table's name before that column in the call."
            )
        subquery = 0 if body.is_query else outline.subquery_around(at)
        if columns[name] and subquery is not None:
            cte = f"__argument_{serial}_{list(values).index(name)}"
            ctes.setdefault(subquery, {})[cte], value = value, f"FROM {cte}"
        edits.substitute(at, at + 1, value if value.isidentifier() else f"({value})")
    for first, named in ctes.items():
        listed = ", ".join(f"{cte} AS (SELECT {value})" for cte, value in named.items())
        if outline.words[first] == "WITH":
            stop = first + 1 + (outline.words[first + 1] == "RECURSIVE")
            edits.substitute(first, stop, f"{edits.text(first, stop)} {listed},")
        else:
            edits.substitute(first, first + 1, f"WITH {listed} {edits.text(first, first + 1)}")
    return edits
