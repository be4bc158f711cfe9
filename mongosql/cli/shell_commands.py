"""The shell's own commands, which need no semicolon."""

import re

HELP = r"""A semicolon runs a statement, Tab completes a name, and Ctrl-C cancels.

  help        \?      Show this text.
  .tables     \dt     List the tables.
  .schema t   \d t    Describe the columns of t.
              \d+ t   Describe each nested field of t.
  exit        \q      Leave, as Ctrl-D does.

EXPLAIN before a statement shows what MongoDB does of it. Long output opens in $PAGER."""

_HELP = ("help", "\\?", "\\h", ".help", "?")
_LEAVING = ("exit", "quit", "\\q", ".quit", ".exit")
_LISTING = ("\\d", "\\dt", ".tables", ".schema")
_DESCRIBING = re.compile(r"(\\d\+?|\.schema|\.describe)\s+(.+)", re.IGNORECASE)


def _bare(text: str) -> str:
    return text.strip().rstrip("; ")


def is_help(text: str) -> bool:
    return _bare(text).lower() in _HELP


def is_leaving(text: str) -> bool:
    return _bare(text).lower() in _LEAVING


def is_command(text: str) -> bool:
    """Whether the text is one of the commands, or is meant as one."""
    return is_help(text) or is_leaving(text) or bool(re.match(r"\s*[\\.]", text))


def as_sql(text: str) -> str | None:
    """The statement that the text stands for, or None for a command that does not exist."""
    if _bare(text).lower() in _LISTING:
        return "SHOW TABLES"
    if found := _DESCRIBING.fullmatch(_bare(text)):
        return f"DESCRIBE {'NESTED ' if found[1].endswith('+') else ''}{found[2]}"
    return None if is_command(text) else text
