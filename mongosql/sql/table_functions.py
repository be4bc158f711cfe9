"""Calls of the driver's own table functions, rewritten as table names.

DuckDB binds the user's text, and knows none of these functions. A name can be given a view.
"""

import json

from mongosql.errors import ProgrammingError
from mongosql.sql.edits import Edit, Span
from mongosql.sql.names import COLLECTIONS, FUNCTION, INFORMATION_SCHEMA
from mongosql.sql.text import literal, quote
from mongosql.sql.tokens import Token, Words

# What opens each function's provider, from the StatementContext and each argument's text. Its
# module is imported when the function is first called.
TABLE_FUNCTIONS = {
    "profile": "mongosql.engine.sources.profile:open_profile",
    "read_bson": "mongosql.engine.sources.bson_files:BsonFileProvider",
    "stream_end": "mongosql.engine.sources.stream_bounds:open_stream_end",
}

READ_PIPELINE = "read_pipeline"  # Its arguments may be parameters, so `expansion` replaces it.
# DuckDB's own listings know no collection. information_schema has tables of these names.
LISTINGS = (
    *("duckdb_tables", "duckdb_views", "duckdb_columns"),
    *("sqlite_master", "sqlite_schema", "pg_tables", "pg_views"),
)

_NAMES = f"SELECT DISTINCT name FROM {INFORMATION_SCHEMA}.table_names WHERE"


def is_listing_schema(tokens: list[Token], at: int) -> bool:
    """Whether this token is `information_schema`, or `pg_catalog` before one of the LISTINGS."""
    schema, _, table = [*(t.text.strip('"').lower() for t in tokens[at : at + 3]), ""][:3]
    return schema == "information_schema" or (schema == "pg_catalog" and table in LISTINGS)


def rewritten_call(sql: str, tokens: list[Token], at: int) -> Edit | None:
    """The edit for a call that starts at this token, if one does."""
    name = tokens[at].text.lower()
    if name == "read_collections":
        return _collections(sql, tokens[at:])
    if name in LISTINGS and [token.text for token in tokens[at + 2 : at + 3]] == [")"]:
        first = at - 2 if at > 1 and tokens[at - 1].text == "." else at
        return Edit(Span(tokens[first].start, tokens[at + 2].end), f"{INFORMATION_SCHEMA}.{name}")
    if name not in TABLE_FUNCTIONS or not _is_table_function(tokens, at):
        return None
    words, arguments = Words(sql, tokens[at + 1 :]), list[tuple[str | None, str]]()
    words.expect("(")
    if words.sees(")"):
        words.fail("a name in quotes")
    while not arguments or words.take(","):
        arguments.append(_argument(words, name))
    end = words.offset + 1
    words.expect(")")
    parts = (FUNCTION, name, json.dumps(arguments, ensure_ascii=False))
    return Edit(Span(tokens[at].start, end), ".".join(map(quote, parts)))


def rewritten_listing(sql: str, tokens: list[Token], at: int) -> Edit | None:
    """The edit for SHOW ALL TABLES, or for SHOW TABLES or SHOW DATABASES as a subquery."""
    if at and tokens[at - 1].text != "(":
        return None
    words = Words(sql, tokens[at : at + 6])
    if words.take("SHOW ALL TABLES", "SHOW ALL") or (len(tokens) == 1 and words.take("DESCRIBE")):
        query = f"FROM {INFORMATION_SCHEMA}.all_tables"
    elif at and words.take("SHOW TABLES FROM", "SHOW TABLES IN"):
        database = literal(words.name("a database"))
        query = f"{_NAMES} database = {database} ORDER BY name"
    elif at and words.take("SHOW TABLES"):
        query = f"{_NAMES} is_current = 'YES' ORDER BY name"
    elif at and words.take("SHOW DATABASES", "SHOW SCHEMAS"):
        query = f"SELECT schema_name AS database_name FROM {INFORMATION_SCHEMA}.schemata"
    else:
        return None
    return Edit(Span(tokens[at].start, words.consumed), query)


def _is_table_function(tokens: list[Token], at: int) -> bool:
    """Whether it is a call in FROM, rather than a table of that name with a list of columns."""
    texts = [token.text for token in tokens[at + 1 : at + 3]]
    before = tokens[at - 1].text.upper() if at else ""
    return len(texts) == 2 and (
        before in ("FROM", "JOIN") or (before == "," and texts[1][0] == "'")
    )


def _argument(words: Words, function: str) -> tuple[str | None, str]:
    ahead, key = words.copy(), None
    ahead.skip()
    if ahead.sees(":=", "=>", "="):
        key = words.name("an argument's name").lower()
        words.skip()
    text = words.copy().text_until("an argument", ",", ")")
    if text.startswith(("?", "$", ":", "[")):
        raise ProgrammingError(f"The arguments of {function} must be literals, unlike {text}.")
    if text.startswith(("'", '"')):
        return key, words.name("text in quotes")
    return key, words.text_until("an argument", ",", ")")


def _collections(sql: str, tokens: list[Token]) -> Edit:
    """The catalog resolves this name, since the table is a pipeline over collections."""
    words = Words(sql, tokens[1:6])
    pattern, *column = words.bracketed(lambda: words.name("a pattern or a name in quotes"))
    name = (COLLECTIONS, column[0] if column else "_collection", pattern)
    return Edit(Span(tokens[0].start, tokens[3 + 2 * len(column)].end), ".".join(map(quote, name)))
