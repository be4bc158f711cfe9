"""Changes to a statement's text, by the positions of its tokens."""

from collections.abc import Sequence

from mongosql.sql.edits import Edit, Span, edited
from mongosql.sql.outline import Mention, Outline
from mongosql.sql.text import fold, quote
from mongosql.sql.tokens import Words, tokenize


class TextEdits:
    """The replacements in one text. Replacing a part that holds earlier ones supersedes them."""

    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self._edits: dict[tuple[int, int], str] = {}  # By the first token and the end.
        self._expanded: list[int] = []

    def substitute(self, first: int, stop: int, text: str) -> None:
        self._edits[first, stop] = text

    def replace(self, first: int, stop: int, text: str) -> None:
        """Like `substitute`, for a change that must not show in the name of a column."""
        self._edits[first, stop] = text
        self._expanded.append(first)

    def has_expansion(self, first: int, stop: int) -> bool:
        return any(first <= at < stop for at in self._expanded)

    def replace_table(self, mention: Mention, sql: str) -> None:
        """Puts a name or a subquery in a table's place, and keeps the name that columns use."""
        words, first, name = self.outline.words, mention.first, mention.name
        if not mention.has_alias:
            sql += f" AS {quote(name[-1])}"
            self._drop_qualifiers(mention)
        if words[first - 1] in ("TABLE", "DESCRIBE", "DESC", "SUMMARIZE", "SHOW"):
            first, sql = first - (words[first - 1] == "TABLE"), f"FROM {sql}"
        self.replace(first, mention.stop, sql)

    def _drop_qualifiers(self, mention: Mention) -> None:
        """Rewrites `db.t.a` as `t.a`, since the table is now known by its alias alone."""
        outline, name = self.outline, list(map(fold, mention.name))
        length = 2 * len(name)
        for at in range(len(outline.tokens) - length) if len(name) > 1 else ():
            parts = range(at, at + length, 2)
            is_dotted = all(outline.is_name(n) and outline.words[n + 1] == "." for n in parts)
            if is_dotted and [fold(outline.name_at(n)) for n in parts] == name:
                self.substitute(at, at + length - 2, "")

    def text(self, first: int, stop: int) -> str:
        outline = self.outline
        start, end = outline.span(first, stop)
        edits = [
            Edit(Span(*(offset - start for offset in outline.span(*part))), text)
            for part, text in self._edits.items()
            if first <= part[0] and part[1] <= stop
        ]
        return edited(outline.sql[start:end], edits)


def with_ctes(sql: str, ctes: Sequence[str]) -> str:
    """The statement, with more CTEs before any of its own."""
    if not ctes:
        return sql
    words, listed = Words(sql, tokenize(sql)), ", ".join(ctes)
    command = words.take("DESCRIBE", "DESC", "SUMMARIZE", "SHOW")
    command = "DESCRIBE" if command == "SHOW" else command  # sqlglot cannot parse that synonym.
    if own := words.take("WITH RECURSIVE", "WITH"):
        listed = f"{own} {listed},"
    else:  # DuckDB loses the WITH of a query that is all in brackets, if another stands before it.
        listed = f"WITH {listed}"
        if words.sees("( WITH") and words.rest.endswith(")"):
            return f"{command or ''} {listed} FROM ({words.rest})".lstrip()
    return f"{command or ''} {listed} {words.rest}".lstrip()
