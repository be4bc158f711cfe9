"""A statement's outline: its leading comment and its text without values.

MongoDB's profiler and the log get the outline in place of the statement.
"""

import functools
import re
from collections.abc import Iterator, Sequence

from mongosql.sql.statements import Statement
from mongosql.sql.tokens import Token, tokenize

MAX_OUTLINE = 1000  # characters
MAX_LEADING = 500  # Of those, the characters of the leading comment.
MAX_READ = 20_000  # characters of a statement

_COMMENT = r"/\*(.*?)\*/|--([^\r\n]*)"
_LEADING = re.compile(rf"(?:[\s\ufeff]++|{_COMMENT})*+", re.DOTALL)
_END_OF_LINE = re.compile(r"[ \t]*--[^\r\n]*")  # It is about the statement before it.
_LOGIN = re.compile(r"://\S*@")
_LIST = re.compile(r"-?\?(?: ?, ?-?\?){2,}")
# After a fault such as an open quote, the lexer's last token has all the rest of the text.
_WORD_OR_SIGN = re.compile(r"""[\w$]+|"(?:[^"]|"")*"|[^\w\s'"]+""")
# In a statement that starts with a key, the words after its value may be secrets without quotes.
_LAST_SHOWN = {"CREATE": {"SECRET", "CONNECTION", "OPTIONS"}, "SET": {"=", "TO"}}


def outlines(sql: str, statements: Sequence[Statement]) -> list[str]:
    """The outline of each of the statements that a text has been split into."""
    found = []
    position = 0
    for statement in statements:
        found.append(outline(sql, statement, position))
        position = sql.find(f"{statement.typed};", position) + len(statement.typed) + 1
        if remark := _END_OF_LINE.match(sql, position):
            position = remark.end()
    return found


def outline(sql: str, statement: Statement, position: int = 0) -> str:
    """The statement's leading comment is at `position` in the user's text."""
    text = _without_values(statement.typed[:MAX_READ])
    if sql[position : position + 1].isalpha():
        return text
    return with_leading_comment(text, sql, position)


def with_leading_comment(text: str, sql: str, position: int = 0) -> str:
    leading = _LEADING.match(sql, position, position + MAX_READ)
    return _shortened(_comment(leading[0] if leading else "") + text, MAX_OUTLINE)


@functools.lru_cache(maxsize=500)
def _comment(leading: str) -> str:
    words = " ".join(map("".join, re.findall(_COMMENT, leading, re.DOTALL))).split()
    return f"/* {_shortened(_LOGIN.sub('://?@', ' '.join(words)), MAX_LEADING)} */ " * bool(words)


@functools.lru_cache(maxsize=500)
def _without_values(sql: str) -> str:
    text = _LOGIN.sub("://?@", "".join(_pieces(tokenize(sql))))
    return _shortened(_LIST.sub("?, ...", text), MAX_OUTLINE)


def _pieces(tokens: Sequence[Token]) -> Iterator[str]:
    last_shown = _LAST_SHOWN.get(tokens[0].text.upper(), set()) if tokens else set()
    before = ["", ""]  # The two latest words.
    end = 0
    follows_value = False
    for token in tokens:
        word = token.text.upper()
        is_joined = token.start == end
        if not (is_joined and follows_value and token.kind != "operator"):  # As in $1 or 0x1F.
            follows_value = _is_value(token, before)
            yield " " * bool(end and not is_joined) + ("?" if follows_value else token.text)
        if word in last_shown:
            yield " ..."
            return
        before = [before[1], word]
        end = token.end


def _is_value(token: Token, before: Sequence[str]) -> bool:
    word = token.text.upper()
    if word in ("TRUE", "FALSE"):
        return "IS" not in before
    if before in (["OBJECTID", "("], ["ISODATE", "("]) and word.startswith('"'):
        return True
    is_constant = token.kind.endswith("_const") or word in ("$", "?")
    return is_constant or not _WORD_OR_SIGN.fullmatch(word)


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."
