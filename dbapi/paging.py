"""Keyset paging: each page starts after the last one's key, so no server state is held."""

import base64
import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from mongosql.dbapi.cursor import Cursor
from mongosql.dbapi.row_factories import row_maker
from mongosql.dbapi.types import ColumnDescription
from mongosql.errors import ProgrammingError
from mongosql.sql.statements import Parameters, Statement, add_parameter, bind_values, split
from mongosql.sql.text import quote

VERSION = 1


@dataclass(frozen=True)
class Page:
    """One page of a query's rows, with the token that asks for the next page."""

    rows: list[Any]
    description: list[ColumnDescription]
    token: str | None  # None on the last page.


class _SortKey(NamedTuple):
    """A quoted column of `order_by`, and its direction."""

    column: str
    descending: bool


def read_page(
    cursor: Cursor,
    sql: str,
    given: Parameters | None,
    order_by: str | Sequence[str],
    size: int,
    after: str | None,
) -> Page:
    statements = split(sql, tuple(given) if isinstance(given, Mapping) else ())
    if len(statements) != 1 or not isinstance(size, int) or size < 1:
        raise ProgrammingError("A page is of one query, and has at least one row.")
    parameters, keys = bind_values(statements, given), _keys(order_by)
    digest = _digest(statements[0].sql, parameters, keys)
    where = ""
    if after is not None:
        last = _decode_token(after, digest, len(keys))
        values = [None if text is None else add_parameter(parameters, text) for text in last]
        where = f" WHERE {_after_condition(keys, values)}"
    # DuckDB reads its own text of a value back exactly, whatever the type.
    texts = ", ".join(f"{key.column}::VARCHAR AS __key{number}" for number, key in enumerate(keys))
    order = ", ".join(
        f"__page.{key.column} {'DESC' if key.descending else 'ASC'} NULLS LAST" for key in keys
    )
    query = f"SELECT *, {texts} FROM ({statements[0].sql}\n) AS __page{where}"
    query += f" ORDER BY {order} LIMIT {size + 1}"
    factory, cursor.row_factory = cursor.row_factory, None
    with cursor:
        rows = cursor.execute(query, parameters).fetchall()
        description = (cursor.description or [])[: -len(keys)]
    token = None
    if len(rows) > size:
        last, following = (list(row[-len(keys) :]) for row in rows[size - 1 :])
        if last == following:
            raise ProgrammingError(
                "Two rows have the same order_by values; add a unique column such as _id."
            )
        token = base64.urlsafe_b64encode(json.dumps([VERSION, digest, last]).encode()).decode()
    make = row_maker(factory or tuple, tuple(column.name for column in description))
    return Page([make(row[: -len(keys)]) for row in rows[:size]], description, token)


def _digest(sql: str, parameters: Mapping[str, Any], keys: list[_SortKey]) -> str:
    """Ties a token to its query. The text that is hashed is part of the token's stored format."""
    order = ", ".join(f"_Key(column={key.column!r}, descending={key.descending})" for key in keys)
    identity = f"({sql!r}, {sorted(parameters.items())!r}, [{order}])"
    return hashlib.sha256(identity.encode()).hexdigest()[:16]


def _keys(order_by: str | Sequence[str]) -> list[_SortKey]:
    words = Statement.of(order_by if isinstance(order_by, str) else ", ".join(order_by)).words()

    def key() -> _SortKey:
        column = ".".join(map(quote, words.dotted_name("a column to order by")))
        return _SortKey(column, words.take("ASC", "DESC") == "DESC")

    keys = words.listed(key)
    words.end()
    return keys


def _decode_token(token: str, digest: str, count: int) -> list[str | None]:
    try:
        version, of, last = json.loads(base64.urlsafe_b64decode(token))
        whole = len(last) == count and all(value is None or type(value) is str for value in last)
    except (ValueError, TypeError):
        raise ProgrammingError("The page token is damaged.") from None
    if (version, of, whole) != (VERSION, digest, True):
        raise ProgrammingError("The page token is of another query, order or set of parameters.")
    return list(last)


def _after_condition(keys: Sequence[_SortKey], values: Sequence[str | None]) -> str:
    """NULL comes last in both directions. The first conjunct alone is a range of an index."""
    condition = bound = "FALSE"
    for (column, descending), value in reversed(list(zip(keys, values, strict=True))):
        beyond = "<" if descending else ">"
        if value is None:
            bound = f"{column} IS NULL"
            condition = f"({bound} AND {condition})"
        else:
            bound = f"({column} {beyond}= {value} OR {column} IS NULL)"
            tied = f"({column} = {value} AND {condition})"
            condition = f"({column} {beyond} {value} OR {column} IS NULL OR {tied})"
    return f"{bound} AND {condition}"
