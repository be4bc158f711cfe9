"""DuckDB's table functions that take SQL as text, which the driver must see to find its tables."""

import csv

from mongosql.errors import ProgrammingError
from mongosql.sql import query_tree
from mongosql.sql.statements import split
from mongosql.sql.syntax import Syntax
from mongosql.sql.text import quote

QUERY_FUNCTIONS = ("query", "query_table")


def query_of(function: str, arguments: tuple[object, ...]) -> Syntax | None:
    """The query that a call stands for. None if the arguments are wrong, as DuckDB will say."""
    match function, arguments:
        case "query", [str(sql)]:
            statements = split(sql)
            if len(statements) != 1 or statements[0].parameters:
                raise ProgrammingError("The function query takes one query without parameters.")
            return query_tree.read(statements[0].sql)
        case "query_table", [str(table)]:
            return query_of(function, ([table], False))
        case "query_table", [list(tables)]:
            return query_of(function, (tables, False))
        case "query_table", [list(tables), bool(by_name)] if tables and all(tables):
            names = csv.reader(map(str, tables), delimiter=".")  # Parts may be in double quotes.
            union = " UNION ALL BY NAME " if by_name else " UNION ALL "
            sql = union.join(f"FROM {'.'.join(map(quote, name))}" for name in names)
            return query_of("query", (sql,))
    return None
