"""LIKE, and MySQL's functions of regular expressions. DuckDB refuses the syntax that RE2 lacks."""

import re

from mongosql.dbapi.bridge.mysql.collations import IGNORES_CASE, collated
from mongosql.dbapi.bridge.mysql.conversions import to_int, to_text
from mongosql.dbapi.bridge.mysql.functions.table import function
from mongosql.dbapi.bridge.mysql.values import (
    Kind,
    Value,
    build,
    constant,
    folded,
    required,
    unsupported,
)

ONE, ZERO, NO_FLAGS = constant(1), constant(0), constant("")

# In MySQL these classes cover all of Unicode, and in RE2 only ASCII.
_CLASSES = {
    "[:alpha:]": r"\pL",
    "[:alnum:]": r"\pL\p{Nd}",
    "[:upper:]": r"\p{Lu}",
    "[:lower:]": r"\p{Ll}",
    r"\w": r"\pL\pM\p{Nd}_",
}
_PIECE = re.compile(r"\[:\w+:\]|\\.|.", re.DOTALL)


def matches_like(subject: Value, pattern: Value, escape: Value | None) -> Value:
    subject, pattern = collated(to_text(subject), folded(to_text(pattern)))
    mark = required(to_text(escape), "an ESCAPE") if escape else "\\"
    operator = "ILIKE" if IGNORES_CASE in subject.sql + pattern.sql else "LIKE"
    if not mark or (isinstance(pattern.literal, str) and mark not in pattern.literal):
        return build(Kind.BOOL, f"@0 {operator} @1", subject, pattern)
    # An escape character at the very end stands for itself.
    doubled = "CASE WHEN (length(@0) - length(rtrim(@0, @1))) % 2 = 1 THEN @0 || @1 ELSE @0 END"
    pattern = folded(build(Kind.TEXT, doubled, pattern, constant(mark)))
    return build(Kind.BOOL, f"@0 {operator} @1 ESCAPE @2", subject, pattern, constant(mark))


def _regex(subject: Value, pattern: Value, flags: Value) -> Value:
    texts = collated(to_text(subject), to_text(pattern))
    letters = "i" * any(IGNORES_CASE in each.sql for each in texts)
    for flag in required(to_text(flags), "a match type") or "":
        if flag not in "cimnu":
            unsupported(f"the match type {flag!r}")
        if flag == "c":
            letters = letters.replace("i", "")
        else:
            letters += {"n": "s", "u": ""}.get(flag, flag)
    pattern = folded(to_text(pattern))
    if isinstance(pattern.literal, str):
        pattern = constant(_with_unicode_classes(pattern.literal))
    return folded(build(Kind.TEXT, f"'(?{letters})' || @0", pattern)) if letters else pattern


def _with_unicode_classes(pattern: str) -> str:
    pieces, is_in_class = [], False
    for piece in _PIECE.findall(pattern):
        is_in_class = piece == "[" or (is_in_class and piece != "]")
        if piece in _CLASSES:
            piece = _CLASSES[piece] if is_in_class else f"[{_CLASSES[piece]}]"
        pieces.append(r"[^\pL\pM\p{Nd}_]" if piece == r"\W" and not is_in_class else piece)
    return "".join(pieces)


@function("REGEXP_LIKE")
def regexp_like(subject: Value, pattern: Value, flags: Value = NO_FLAGS) -> Value:
    return build(
        Kind.BOOL, "regexp_matches(@0, @1)", to_text(subject), _regex(subject, pattern, flags)
    )


def _rest(subject: Value, pattern: Value, start: Value) -> Value:
    """The text from a position on. A `^` would take that for the start of the whole."""
    if folded(start).literal == 1:
        return to_text(subject)
    if re.search(r"(?<!\[)\^|\\b", str(required(to_text(pattern), "a pattern with a position"))):
        unsupported("an anchored pattern with a position")
    return build(Kind.TEXT, "substr(@0, @1)", to_text(subject), to_int(start))


@function("REGEXP_SUBSTR")
def regexp_substr(
    subject: Value,
    pattern: Value,
    start: Value = ONE,
    occurrence: Value = ONE,
    flags: Value = NO_FLAGS,
) -> Value:
    operands = _rest(subject, pattern, start), _regex(subject, pattern, flags), to_int(occurrence)
    return build(Kind.TEXT, "!regexp_extract_all(@0, @1)[greatest(@2, 1)]", *operands)


@function("REGEXP_INSTR")
def regexp_instr(
    subject: Value,
    pattern: Value,
    start: Value = ONE,
    occurrence: Value = ONE,
    at_end: Value = ZERO,
    flags: Value = NO_FLAGS,
) -> Value:
    if required(to_int(occurrence), "an occurrence") != 1:
        unsupported("REGEXP_INSTR of a later occurrence")
    group = 0 if required(to_int(at_end), "a return option") else 1
    found = f"length(regexp_extract(@0, '^((?s:.*?))(?:' || @1 || ')', {group})) + @2"
    operands = _rest(subject, pattern, start), _regex(subject, pattern, flags), to_int(start)
    return build(Kind.INT, f"!CASE WHEN regexp_matches(@0, @1) THEN {found} ELSE 0 END", *operands)


@function("REGEXP_REPLACE")
def regexp_replace(
    subject: Value,
    pattern: Value,
    replacement: Value,
    start: Value = ONE,
    occurrence: Value = ZERO,
    flags: Value = NO_FLAGS,
) -> Value:
    if (which := required(to_int(occurrence), "an occurrence")) not in (0, 1):
        unsupported("REGEXP_REPLACE of a later occurrence")
    groups = r"regexp_replace(@0, '\\([^\\$])|\\(\$)', '\1\2', 'g')"
    new = build(
        Kind.TEXT, rf"regexp_replace({groups}, '\$(\d)', '\\\1', 'g')", to_text(replacement)
    )
    rest, regex = _rest(subject, pattern, start), _regex(subject, pattern, flags)
    replaced = (
        f"left(@3, @4 - 1) || if(@0 = '', '', regexp_replace(@0, @1, @2, '{'' if which else 'g'}'))"
    )
    return build(
        Kind.TEXT, f"!{replaced}", rest, regex, folded(new), to_text(subject), to_int(start)
    )
