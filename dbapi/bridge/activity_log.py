"""The bridge's log: a line of JSON for each login, refusal and statement."""

import contextlib
import json
import os
import re
import sys
from datetime import UTC, datetime

from mongosql.sql.outlines import with_leading_comment

MAX_SQL = 1000  # characters

# A string may hold a password or personal data, and so may a comment or what an error leaves open.
_PRIVATE = re.compile(
    r"""(`[^`]*`|[^\W\d][\w$]*+)|'(?:[^'\\]|\\.)*+(?:'|\\?$)|"(?:[^"\\]|\\.)*+(?:"|\\?$)|/\*.*?(?:\*/|$)|(?:--\s|#)[^\n]*|\.?\d[\w.]*""",
    re.DOTALL,
)


def masked(sql: str) -> str:
    """The start of a statement, with `?` for each string, number and comment."""
    return _PRIVATE.sub(lambda found: found[1] or "?", sql[: 4 * MAX_SQL])[:MAX_SQL]


def outline(sql: str) -> str:
    """The comment for the commands of a client's statement."""
    return with_leading_comment(" ".join(masked(sql).lstrip("? \t\r\n").split()), sql)


def record(path: str | None, event: str, **details: object) -> None:
    """Appends a line in one write, so that the lines of several processes do not mix.

    The file is opened each time, so it can be rotated. A log that cannot be written stops nothing.
    """
    now = datetime.now(UTC).isoformat(timespec="milliseconds")
    line = f"{json.dumps({'time': now, 'event': event, **details})}\n".encode()
    with contextlib.suppress(OSError):
        if path is None:
            os.write(sys.stdout.fileno(), line)
        else:
            with open(
                path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)
            ) as file:
                file.write(line)
