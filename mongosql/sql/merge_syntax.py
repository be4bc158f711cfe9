"""Parses MERGE INTO, and states each of its WHEN clauses as an INSERT, an UPDATE or a DELETE."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from mongosql.errors import ProgrammingError
from mongosql.sql import query_tree, syntax
from mongosql.sql.duckdb_parser import check_syntax, functions
from mongosql.sql.names import TARGET, Name
from mongosql.sql.text import quote
from mongosql.sql.tokens import Words, tokenize
from mongosql.sql.write_syntax import (
    Assignment,
    WriteStatement,
    by_alias,
    read_assignments,
    read_returning,
    read_row,
    read_target,
    rewritten,
)

MATCHED = "MATCHED"
ONLY_IN_TARGET = "NOT MATCHED BY SOURCE"
ONLY_IN_SOURCE = "NOT MATCHED"

_CLAUSE_STARTS = ("WHEN MATCHED", "WHEN NOT MATCHED")
_CLAUSE_ENDS = (*_CLAUSE_STARTS, "RETURNING")


@dataclass
class WhenClause:
    """What a MERGE does with one kind of row."""

    match: str  # MATCHED, ONLY_IN_TARGET or ONLY_IN_SOURCE
    condition: str
    action: str  # UPDATE, DELETE, INSERT, ERROR or DO NOTHING
    assignments: list[Assignment] = field(default_factory=list)
    columns: list[Name] | None = None
    values: list[str] = field(default_factory=list)  # Those of an INSERT, or an ERROR's message.
    takes_source_row: bool = False  # Its values are the columns of the source.
    by_name: bool = False

    @property
    def expressions(self) -> list[str]:
        assigned = [sql for _, sql in self.assignments]
        given = [self.condition, *self.values, *assigned]
        return [sql for sql in given if sql and sql.upper() != "DEFAULT"]


@dataclass
class MergeStatement:
    """A parsed MERGE INTO."""

    write: WriteStatement  # It has the WITH clause, the target and the RETURNING clause.
    source: str  # An item of FROM.
    on: str  # The join's condition, with its ON or USING.
    clauses: list[WhenClause]

    def acting(self, has_rows: bool = True) -> Iterator[tuple[WhenClause, WriteStatement]]:
        """Each clause that can have an effect, with a statement that has the same effect.

        Without `has_rows` the target is empty, and its columns need not be known.
        """
        for at, clause in enumerate(self.clauses):
            if clause.action == "DO NOTHING" or not (has_rows or clause.match == ONLY_IN_SOURCE):
                continue
            earlier = [each for each in self.clauses[:at] if each.match == clause.match]
            tests = [f"({each.condition}) IS NOT TRUE" for each in earlier]
            if clause.condition:
                tests.append(f"({clause.condition})")
            yield clause, self._statement(clause, " AND ".join(tests), has_rows)

    def _statement(self, clause: WhenClause, where: str, has_rows: bool) -> WriteStatement:
        join = "JOIN" if clause.match == MATCHED else "ANTI JOIN"
        joined = f"{join} {self.source} {self.on}"
        if clause.action in ("UPDATE", "DELETE"):
            return replace(self.write, assignments=clause.assignments, joined=joined, where=where)
        target = f"{TARGET} AS {quote(self.write.alias)}"
        if clause.match != ONLY_IN_SOURCE:
            tables = f"{target} {joined}"
        else:
            tables = f"{self.source} ANTI JOIN {target} {self.on}" if has_rows else self.source
        rows_from = f"FROM {tables} WHERE {where}" if where else f"FROM {tables}"
        return replace(
            self.write, columns=clause.columns, rows=[clause.values], rows_from=rows_from
        )


def with_source_row(
    clause: WhenClause, write: WriteStatement, columns: list[Name] | None
) -> WriteStatement:
    """The statement of a clause that takes the source's row, whose values go to these columns."""
    names = columns or []
    if len(names) != len(clause.values):
        raise ProgrammingError(f"There are {len(clause.values)} values for {len(names)} columns.")
    if clause.action == "INSERT":
        return replace(write, columns=names)
    return replace(write, assignments=list(zip(names, clause.values, strict=True)))


def parse_merge(opening: str, words: Words) -> MergeStatement:
    check_syntax(_without_assigned_paths(words))
    words.expect("INTO")
    write = read_target(opening, words, "USING")
    words.expect("USING")
    source, on = _source_and_condition(words.text_until("a source", *_CLAUSE_STARTS))
    clauses = []
    while words.take("WHEN"):
        clauses.append(_clause(words, functools.partial(by_alias, write=write)))
    for sql in (sql for clause in clauses for sql in clause.expressions):
        _check_is_of_one_row(sql)
    return MergeStatement(read_returning(words, write), source, by_alias(on, write), clauses)


def _without_assigned_paths(words: Words) -> str:
    """The statement in a form that DuckDB can parse, which assigns to no member or element."""
    ahead = words.copy()
    parts = []
    start = 0
    while not ahead.done:
        ahead.text_until("a source", "THEN UPDATE SET", "THEN INSERT (")
        if ahead.take("THEN INSERT"):
            parts.append(ahead.sql[start : ahead.offset])
            ahead.bracketed(lambda: ahead.dotted_name("a column"))
            start = ahead.consumed
        elif ahead.take("THEN UPDATE SET") and not ahead.sees("*"):
            parts.append(ahead.sql[start : ahead.offset])
            assignments = read_assignments(ahead, *_CLAUSE_ENDS)
            parts.append(", ".join(f"c{at} = {sql}" for at, (_, sql) in enumerate(assignments)))
            start = ahead.consumed
    return "".join([*parts, ahead.sql[start:]])


def _source_and_condition(sql: str) -> tuple[str, str]:
    """The source may be a join, so the last ON or USING is that of the MERGE."""
    words = Words(sql, tokenize(sql))
    end = 0
    is_join = False
    while not words.done:
        words.text_until("a source", "ON", "USING (", "JOIN")
        if not words.done:
            end = words.offset
            is_join |= bool(words.sees("JOIN"))
            words.skip()
    return (f"({sql[:end]})" if is_join else sql[:end]), sql[end:]


def _clause(words: Words, prepared: Callable[[str], str]) -> WhenClause:
    match = words.expect(MATCHED, ONLY_IN_TARGET, ONLY_IN_SOURCE)
    words.take("BY TARGET")
    condition = words.text_until("a condition", "THEN") if words.take("AND") else ""
    words.expect("THEN")
    action = words.expect("UPDATE", "DELETE", "INSERT", "ERROR", "DO NOTHING")
    if match == ONLY_IN_SOURCE and action in ("UPDATE", "DELETE"):
        raise ProgrammingError(f"WHEN NOT MATCHED has no row to {action}; add BY SOURCE.")
    clause = WhenClause(match, prepared(condition), action)
    clause.by_name = words.take("BY NAME", "BY POSITION") == "BY NAME"
    words.take("SET *", "*")
    if words.done or words.sees(*_CLAUSE_ENDS):
        clause.takes_source_row = action in ("UPDATE", "INSERT")
    elif action == "ERROR":
        clause.values = [words.text_until("a message", *_CLAUSE_ENDS)]
    elif words.take("SET"):
        clause.assignments = rewritten(read_assignments(words, *_CLAUSE_ENDS), prepared)
    elif words.take("DEFAULT VALUES"):
        clause.columns = []
    else:
        if words.sees("("):
            clause.columns = words.bracketed(lambda: tuple(words.dotted_name("a column")))
        words.expect("VALUES")
        clause.values = list(map(prepared, read_row(words)))
    return clause


def _check_is_of_one_row(sql: str) -> None:
    """The expression will run in a SELECT, which would also let it merge or multiply rows."""
    known = functions()
    for node in syntax.nodes(query_tree.read_expression(sql), in_subqueries=False):
        name = node.get("function_name", "").lower()
        if node.get("class") == "WINDOW" or name in known.aggregate or name in known.unnesting:
            raise ProgrammingError(f"A WHEN clause cannot use {name}; move it into the source.")
