"""Advice for the errors of queries that are written by the habits of MongoDB's query language."""

import itertools
import re
from collections.abc import Iterator, Mapping
from typing import Any

import duckdb
from sqlglot import exp

from mongosql.engine.bind.attempt import QueryAttempt
from mongosql.engine.runtime.error_translation import translate, without_passwords
from mongosql.errors import ProgrammingError
from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_names import name_of
from mongosql.schema import Kind, Type
from mongosql.sql.bson_literals import as_typed
from mongosql.sql.lifted_literals import with_literals
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import Node
from mongosql.sql.statements import Statement
from mongosql.sql.text import fold, literal, quote
from mongosql.sql.tokens import identifier

ERRORS = (duckdb.BinderException, duckdb.ConversionException, ProgrammingError)
MAX_QUOTED = 200  # characters of a value

_NO_COLUMN = re.compile(r'(?:There is no|Referenced) column "(.*?)"(?=[.;]| was not found)', re.S)
_ON_A_LIST = re.compile(r"\[\]|Cannot extract field|Could not convert string .* to INT64")
_BEFORE_A_VALUE = {"=", "==", "<>", "!=", "<", "<=", ">", ">=", "LIKE", "ILIKE", "THEN", "ELSE"}
_TESTS = (
    *(exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE),
    *(exp.In, exp.Between, exp.Like, exp.ILike),
)
_SIGNS: dict[type, str] = {
    exp.LT: "<",
    exp.LTE: "<=",
    exp.GT: ">",
    exp.GTE: ">=",
    exp.Like: "LIKE",
    exp.ILike: "ILIKE",
}
_SHOWN = {"SHOW COLLECTIONS": "SHOW TABLES", "SHOW DBS": "SHOW DATABASES"}


def raise_with_hint(error: Exception, attempt: QueryAttempt) -> None:
    """Returns if there is no advice for the error."""
    if attempt.context.session.policy.flattens_rows:  # The user has written MySQL.
        return
    failure = error if isinstance(error, ProgrammingError) else translate(error)
    message = str(failure)
    query = attempt.written
    statement = attempt.context.statement
    hint = None
    if missing := _NO_COLUMN.match(message):
        hint = _on_quotes(missing[1], attempt, "did you mean" in message)
    elif message.startswith("There is no table") and (shown := statement.words().sees(*_SHOWN)):
        hint = f"In SQL, write {_SHOWN[shown]}."
    elif query and _ON_A_LIST.search(message):
        hint = next(_ListHints(query, attempt.parameters).all(), None)
        message = re.sub(r" You might need to add explicit type casts\..*", "", message)
    if hint:
        cause = error.__cause__ if failure is error else error
        is_secret = without_passwords(str(cause)) != str(cause)
        raise type(failure)(without_passwords(f"{message} {hint}")) from (
            None if is_secret else cause
        )


def _on_quotes(name: str, attempt: QueryAttempt, is_typo: bool) -> str | None:
    """For an unknown column in double quotes, which may be meant as text or as a path."""
    pairs = itertools.pairwise(attempt.context.statement.tokens)
    before = {first.text.upper() for first, second in pairs if second.text == quote(name)}
    head, *members = name.split(".")
    if before and members and any(t.row.field(head) for t in attempt.document_tables.values()):
        return f"Quote each part of a path by itself: {_dotted((head, *members))}."
    if before & _BEFORE_A_VALUE or (before & {"(", "[", ","} and not is_typo):
        return f"Double quotes make a name; for text, write {literal(name)}."
    return None


class _ListHints:
    """Finds where a query takes a list for one of its elements, as a filter of MongoDB's does."""

    def __init__(self, query: AnalyzedQuery, parameters: Mapping[str, Any]) -> None:
        self._query = query
        self._parameters = parameters
        taken = {fold(node.name) for node in query.root.find_all(exp.Identifier)}
        taken |= {fold(f.name) for table in query.tables.values() for f in table.row.fields}
        numbers = itertools.chain([""], itertools.count(2))
        self._item, self._rows = next(
            pair for n in numbers if not taken.intersection(pair := (f"item{n}", f"unnested{n}"))
        )

    def all(self) -> Iterator[str]:
        for node in self._query.root.find_all(exp.Column, exp.Dot, exp.Bracket):
            found = None if isinstance(node.parent, exp.Dot) else self._list_in(node)
            if not found:
                continue
            name, members = found
            items, element = _dotted(name), _dotted((self._item, *members))
            test = self._test(node, items, element)
            advice = [f"To test its elements, write: {test}."] if test else []
            if members:
                advice.append(
                    f"For a row for each element, select {element} and add to FROM:"
                    f" CROSS JOIN unnest({items}) AS {self._rows}({self._item})."
                )
            if advice:
                yield " ".join([f"{items} is a list.", *advice])

    def _list_in(self, node: Node) -> tuple[Name, Name] | None:
        """The start of a path that is a list, and the members of its elements that follow."""
        path, scope = _path(node), self._query.scopes.of(node)
        if scope:
            for end in range(len(path), 0, -1):
                found = self._query.names.resolve(path[:end], scope)
                type: Type | None = getattr(found[1], "type", None) if found else None
                if type and type.kind is Kind.LIST and type.element:
                    has_members = type.element.kind in (Kind.STRUCT, Kind.MAP, Kind.JSON)
                    return (path[:end], path[end:]) if has_members or not path[end:] else None
        return None

    def _test(self, node: Node, items: str, element: str) -> str | None:
        """The comparison that the node is an operand of, as a test of the list's elements."""
        test = node.parent
        if not isinstance(test, _TESTS):
            return None
        others = [other for other in test.iter_expressions() if other is not node]
        is_member = element != self._item
        takes_list = isinstance(test, exp.In) and not (test.expressions or test.args.get("query"))
        if not (is_member or takes_list) and any(map(self._may_be_list, others)):
            return None
        texts = list(map(self._text, others))
        outer = test.parent.parent if isinstance(test.parent, exp.Paren) else test.parent
        is_negated = isinstance(test, exp.NEQ) != bool(
            isinstance(outer, exp.Not) or test.args.get("negate")
        )
        values = f"[{element} FOR {self._item} IN {items}]" if is_member else items
        if isinstance(test, exp.EQ | exp.NEQ):
            call = f"list_contains({values}, {texts[0]})"
        elif isinstance(test, exp.In) and node is test.this:
            listed = texts[0] if takes_list else f"[{_shortened(', '.join(texts))}]"
            call = f"list_has_any({values}, {listed})"
        elif node is test.this and isinstance(test, exp.Between):
            each = f"{element} BETWEEN {texts[0]} AND {texts[1]}"
            call = f"list_contains([{each} FOR {self._item} IN {items}], true)"
        elif sign := _SIGNS.get(type(test)):
            left, right = (element, texts[0]) if node is test.this else (texts[0], element)
            call = f"list_contains([{left} {sign} {right} FOR {self._item} IN {items}], true)"
        else:
            return None
        return f"NOT {call}" if is_negated else call

    def _may_be_list(self, node: Node) -> bool:
        name = self._query.text.parameter(node)
        value = self._parameters.get(name) if name else node.is_string and node.name
        if name and isinstance(value, list):
            return not isinstance(node.parent, exp.In) or isinstance(value[0] if value else 0, list)
        is_text_of_list = isinstance(value, str) and value.startswith("[")
        is_column = (found := self._list_in(node)) is not None and not found[1]
        kinds = (exp.Array, exp.Null, exp.Any, exp.All, exp.Query)
        return is_text_of_list or is_column or isinstance(node, kinds)

    def _text(self, node: Node) -> str:
        """As the user has typed it, with the literals and question marks that the driver took."""
        text = self._query.text.of(node)
        for at, name in reversed(Statement.of(text).parameters.items()):
            text = text[:at] + "?" + text[at + 1 + len(name) :] if name.isdigit() else text
        return _shortened(" ".join(as_typed(with_literals(text, self._parameters)).splitlines()))


def _path(node: Node) -> Name:
    """The parts of `a.b` or `a['b']`."""
    if isinstance(node, exp.Bracket) and [key.is_string for key in node.expressions] == [True]:
        head = _path(node.this)
        return head and (*head, node.expressions[0].name)
    return name_of(node) or ()


def _dotted(name: Name) -> str:
    return ".".join(map(identifier, name))


def _shortened(sql: str) -> str:
    return sql if len(sql) <= MAX_QUOTED else "..."
