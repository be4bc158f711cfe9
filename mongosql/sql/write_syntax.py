"""Parses the clauses of INSERT, UPDATE and DELETE. Expressions and queries remain SQL text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mongosql.errors import ProgrammingError
from mongosql.sql.duckdb_parser import check_syntax
from mongosql.sql.names import TARGET, Name
from mongosql.sql.text import fold, quote
from mongosql.sql.tokens import Words, tokenize

Assignment = tuple[Name, str]


class Subscript(str):
    """In the name that an assignment gives a value to, the SQL between square brackets."""

    condition = ""  # If set, the subscript is computed only for the rows that pass it.

    def only_if(self, condition: str) -> "Subscript":
        guarded = Subscript(self)
        guarded.condition = condition
        return guarded

    @property
    def sql(self) -> str:
        return f"CASE WHEN {self.condition} THEN {self} END" if self.condition else f"({self})"


def subscripts(name: Name) -> list[str]:
    return [part.sql for part in name if isinstance(part, Subscript)]


def rewritten(assignments: Sequence[Assignment], rewrite: Callable[[str], str]) -> list[Assignment]:
    """The assignments with a change to each value and subscript."""

    def step(part: str) -> str:
        return Subscript(rewrite(part)) if isinstance(part, Subscript) else part

    return [(tuple(map(step, name)), rewrite(sql)) for name, sql in assignments]


def path_sql(name: Name, spell: Callable[[str], str] = quote) -> str:
    """The expression that reads what is assigned to."""
    parts = (f"[{part}]" if isinstance(part, Subscript) else f".{spell(part)}" for part in name)
    return "".join(parts)[1:]


@dataclass
class ConflictClause:
    """What an INSERT does on a conflict: ON CONFLICT, OR REPLACE, OR IGNORE or SINK."""

    columns: list[str] = field(default_factory=list)
    replaces: bool = False  # Every given column is assigned.
    assignments: list[Assignment] = field(default_factory=list)
    where: str = ""
    # If set, rows with the same key apply one after another; otherwise only the first does.
    in_turn: bool = False


@dataclass
class WriteStatement:
    """A parsed INSERT, UPDATE or DELETE."""

    ctes: str  # A WITH clause in front of the statement.
    table: Name
    alias: str
    returning: str = ""
    # The clauses of an INSERT, which has either rows or a query.
    columns: list[Name] | None = None
    by_name: bool = False
    rows: list[list[str]] = field(default_factory=list)
    query: str = ""
    conflict: ConflictClause | None = None
    # The clauses of an UPDATE or a DELETE.
    assignments: list[Assignment] = field(default_factory=list)
    others: str = ""  # Tables after FROM or USING.
    where: str = ""
    # For a clause of a MERGE: the join that follows the target, or the FROM of an INSERT's row.
    joined: str = ""
    rows_from: str = ""

    @property
    def source(self) -> str:
        """The query of an INSERT."""
        return f"{self.ctes}FROM ({self.query})" if self.ctes else self.query

    def select(self, items: Sequence[str], rest: str) -> str:
        """A query of the table that is changed. `rest` follows that table in FROM."""
        listed = ", ".join(items) or "NULL"
        return f"{self.ctes}SELECT {listed} FROM {TARGET} AS {quote(self.alias)} {rest}"

    def select_row(self, values: Sequence[str]) -> str:
        """A query for one of the rows after VALUES."""
        return f"{self.ctes}SELECT {', '.join(values) or 'NULL'} {self.rows_from}".rstrip()

    def select_returned(self, action: str = "") -> str:
        """The query of the RETURNING clause. That of a MERGE has the action as a first column."""
        first = [f"'{action}' AS merge_action"] if action else []
        return self.select([*first, self.returning], "")

    def after_target(self, also: str = "") -> str:
        """The other tables and the WHERE clause, to which `also` adds a condition."""
        others = f", {self.others}" if self.others else self.joined
        where = f"({self.where or 'TRUE'}) AND {also}" if also else self.where
        return f"{others} WHERE {where}" if where else others


_AFTER_SOURCE = ("ON CONFLICT", "RETURNING")
_AFTER_SET = ("FROM", "WHERE", "RETURNING")
_QUERY = ("SELECT", "FROM", "WITH", "VALUES", "TABLE", "(")


def read_target(opening: str, words: Words, *next_words: str) -> WriteStatement:
    ctes = words.from_start()
    table = tuple(words.dotted_name("a table"))
    aliased = words.take("AS") or (next_words and not (words.done or words.sees(*next_words)))
    prefix = ctes.text_until("a query", opening) + " " if ctes.sees("WITH") else ""
    return WriteStatement(prefix, table, words.name("an alias") if aliased else table[-1])


def read_returning(words: Words, write: WriteStatement) -> WriteStatement:
    if words.take("RETURNING"):
        write.returning = words.text_until("what to return")
    words.end()
    write.where = by_alias(write.where, write)
    write.returning = by_alias(write.returning, write)
    write.assignments = rewritten(write.assignments, lambda sql: by_alias(sql, write))
    # Check these clauses as part of a DELETE. They will run inside a SELECT, which would also
    # accept a LIMIT or a UNION after them.
    where = write.where or (write.conflict and write.conflict.where)
    clauses = {"USING": write.others, "WHERE": where, "RETURNING": write.returning}
    if given := " ".join(f"{keyword} {sql}\n" for keyword, sql in clauses.items() if sql):
        check_syntax(f"DELETE FROM t {given}")
    return write


def by_alias(sql: str, write: WriteStatement) -> str:
    """Rewrite `db.t.a` as `t.a`, since the driver's own queries know the table only as `t`."""
    if len(write.table) == 1:
        return sql
    tokens, (database, *_, table) = tokenize(sql), map(fold, write.table)
    names = ["", "", *(fold(token.text.strip('"')) for token in tokens), ""]
    mentions = [at for at in range(len(tokens)) if names[at + 2] == table != names[at]]
    if any(names[at : at + 4] != [database, ".", table, "."] for at in mentions):
        return sql  # A subquery has a table of the same name, which would capture the reference.
    for at in reversed(mentions):
        sql = sql[: tokens[at - 2].start] + sql[tokens[at].start :]
    return sql


def parse_insert(opening: str, words: Words) -> WriteStatement:
    short = "OR REPLACE" if opening == "SINK" else words.take("OR REPLACE", "OR IGNORE")
    words.expect("INTO")
    write = read_target(opening, words)
    write.by_name = words.take("BY NAME", "BY POSITION") == "BY NAME"
    if words.sees("(") and not words.sees(*(f"( {start}" for start in _QUERY)):
        write.columns = words.bracketed(lambda: tuple(words.dotted_name("a column")))
    if words.take("DEFAULT VALUES"):
        write.columns, write.rows = [], [[]]
    elif _has_plain_rows(words):
        words.expect("VALUES")
        write.rows = words.listed(lambda: read_row(words))
    elif words.sees(*_QUERY):
        write.query = words.text_until("a query", *_AFTER_SOURCE)
    else:
        words.fail("VALUES or a query")
    if short:
        write.conflict = ConflictClause(replaces=short == "OR REPLACE", in_turn=opening == "SINK")
    elif words.take("ON CONFLICT"):
        write.conflict = _conflict(words)
    return read_returning(words, write)


def read_row(words: Words) -> list[str]:
    return words.bracketed(lambda: words.text_until("a value", ",", ")"))


def _has_plain_rows(words: Words) -> bool:
    lookahead = words.copy()
    if not lookahead.sees("VALUES"):
        return False
    lookahead.text_until("values", "UNION", "EXCEPT", "INTERSECT", "ORDER", "LIMIT", *_AFTER_SOURCE)
    return lookahead.done or bool(lookahead.sees(*_AFTER_SOURCE))


def _conflict(words: Words) -> ConflictClause:
    conflict = ConflictClause(
        words.bracketed(lambda: words.name("a column")) if words.sees("(") else []
    )
    if words.expect("DO NOTHING", "DO UPDATE SET") == "DO UPDATE SET":
        conflict.assignments = read_assignments(words, *_AFTER_SET)
        conflict.where = words.text_until("a condition", "RETURNING") if words.take("WHERE") else ""
    return conflict


def _assigned_name(words: Words) -> Name:
    parts = words.dotted_name("a column")
    while words.take("["):
        parts.append(Subscript(words.text_until("a subscript", "]", ":")))
        words.expect("]")
        if words.take("."):
            parts += words.dotted_name("a member")
    return tuple(parts)


def read_assignments(words: Words, *next_words: str) -> list[Assignment]:
    def one() -> list[Assignment]:
        if not words.sees("("):
            name = _assigned_name(words)
            words.expect("=")
            return [(name, words.text_until("a value", ",", *next_words))]
        names = words.bracketed(lambda: _assigned_name(words))
        words.expect("=")
        words.take("ROW")
        values = read_row(words)
        if len(names) != len(values):
            raise ProgrammingError(f"SET has {len(names)} columns for {len(values)} values.")
        return list(zip(names, values, strict=True))

    return [assignment for several in words.listed(one) for assignment in several]


def parse_change(opening: str, words: Words) -> WriteStatement:
    if opening == "TRUNCATE":
        words.take("TABLE")
        write = read_target(opening, words)
        words.end()
        return write
    if opening == "UPDATE":
        write = read_target(opening, words, "SET")
        words.expect("SET")
        write.assignments = read_assignments(words, *_AFTER_SET)
    else:
        words.expect("FROM")
        write = read_target(opening, words, "USING", "WHERE", "RETURNING")
    if words.take("FROM" if write.assignments else "USING"):
        write.others = words.text_until("a table", "WHERE", "RETURNING")
    if words.take("WHERE"):
        write.where = words.text_until("a condition", "RETURNING")
    return read_returning(words, write)


def read_query_of_table(words: Words) -> str:
    """Reads what follows AS in CREATE TABLE."""
    query = words.text_until("a query", "WITH NO DATA", "WITH DATA")
    is_empty = words.take("WITH NO DATA", "WITH DATA") == "WITH NO DATA"
    words.end()
    return f"FROM ({query}) LIMIT 0" if is_empty else query
