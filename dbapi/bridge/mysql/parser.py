"""Parses a client's MySQL statement with sqlglot."""

import itertools
import re

import sqlglot
from sqlglot import exp
from sqlglot.dialects.mysql import MySQL
from sqlglot.errors import ParseError, SqlglotError

from mongosql.dbapi.bridge.mysql.call_syntax import MARK, CallRewriter
from mongosql.dbapi.bridge.mysql.transactions import OWN_SYNTAX
from mongosql.errors import ProgrammingError

SOURCE_TEXT = "source_text"  # The key of a select item's text in its `meta`. It names the column.
FLUSH_SAMPLE = "mongosql_flush_sample"  # The statement FLUSH SAMPLE is parsed as a SET of this.

_OPENING = r"(?is)^(?:\s|/\*[^!].*?\*/|(?:--\s|#)[^\n]*\n)*+"
# Rewrites of syntax that sqlglot does not know into equivalents that it does.
_REWRITES = [
    (re.compile(_OPENING + pattern), replacement)
    for pattern, replacement in [
        (r"/\*!\d*(.*?)\*/[\s;]*$", r"\1"),
        (r"SHOW\s+(?:CHARSET|CHAR\s+SET)\b", "SHOW CHARACTER SET"),
        (r"SHOW\s+SCHEMAS\b", "SHOW DATABASES"),
        (r"FLUSH\s+SAMPLE[\s;]*$", f"SET {FLUSH_SAMPLE} = 1"),
        (r"REPLACE\b", "INSERT OR REPLACE"),
        (r"SHOW\s+(?:KEYS|INDEXES)\b", "SHOW INDEX"),
        (r"(SHOW\s+(?:FULL\s+)?)FIELDS\b", r"\1COLUMNS"),
    ]
]
_OF_PREPARED = re.compile(
    _OPENING + r"(PREPARE|EXECUTE|(?:DEALLOCATE|DROP)\s+PREPARE)\s+`?(\w+)`?(?:\s+(FROM|USING)\b)?"
)
_OF_TRANSACTIONS = re.compile(_OPENING + OWN_SYNTAX)
# A name in double quotes, or else something inside which those mean nothing.
_QUOTED = re.compile(
    r"""(?s)"((?:[^"]|"")*+)"|'(?:[^'\\]|\\.)*+'|`[^`]*`|/\*[^!].*?\*/|(?:--\s|#)[^\n]*"""
)
_EXECUTABLE_COMMENT = re.compile(r"/\*!\d*(.*?)\*/", re.DOTALL)


class ParsedStatement:
    """One MySQL statement as a syntax tree, with its `?` parameters named p0, p1 and so on.

    PREPARE, EXECUTE and DEALLOCATE have that `verb`, and are a SELECT of their name and operands.
    """

    def __init__(self, sql: str, has_ansi_quotes: bool) -> None:
        self.text = sql
        sql = _QUOTED.sub(_in_backticks, sql) if has_ansi_quotes else sql
        self.verb = ""
        self.of_transactions = _OF_TRANSACTIONS.match(_EXECUTABLE_COMMENT.sub(r" \1 ", sql))
        if self.of_transactions:
            sql = "COMMIT"  # Only so that it has a tree.
        if named := _OF_PREPARED.match(sql):
            self.verb = named[1].upper()
            sql = f"SELECT '{named[2].lower()}'{',' * bool(named[3])} {sql[named.end() :]}"
        for pattern, replacement in _REWRITES:
            sql = pattern.sub(replacement, sql, 1)
        try:
            sql = _with_executable_comments(sql) if "/*!" in sql else sql
            rewritten = CallRewriter(sql, MySQL().tokenize(sql))
            parsed = sqlglot.parse(rewritten.text, "mysql")
        except SqlglotError as error:
            found = error.errors[0] if isinstance(error, ParseError) and error.errors else None
            location = f" near '{found['highlight'].replace(MARK, '')}'" if found else ""
            raise ProgrammingError(f"There is an error in the SQL syntax{location}.") from None
        trees = [tree for tree in parsed if tree and not isinstance(tree, exp.Semicolon)]
        if len(trees) != 1:
            raise ProgrammingError("The bridge takes one statement at a time.")
        [self.tree], self.parameters = trees, rewritten.parameters
        for select in self.tree.find_all(exp.Select):
            numbers = [int(each) for each in select.comments or () if each.strip().isdigit()]
            texts = rewritten.select_lists[numbers[0]] if numbers else []
            if len(texts) == len(select.expressions):
                for item, text in zip(select.expressions, texts, strict=True):
                    item.meta[SOURCE_TEXT] = text


def _in_backticks(found: re.Match[str]) -> str:
    if found[1] is None:
        return found[0]
    return "`{}`".format(found[1].replace('""', '"').replace("`", "``"))


def _with_executable_comments(sql: str) -> str:
    """MySQL runs what a comment such as /*!40001 ... */ holds."""
    spans = [(token.start, token.end + 1) for token in MySQL().tokenize(sql)]
    edges = [0, *itertools.chain.from_iterable(spans), len(sql)]
    pieces = [sql[start:end] for start, end in itertools.pairwise(edges)]
    pieces[::2] = [_EXECUTABLE_COMMENT.sub(r" \1 ", gap) for gap in pieces[::2]]
    return "".join(pieces)
