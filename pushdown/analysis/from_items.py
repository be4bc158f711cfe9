"""Finds the items of FROM in a query's text, so that a pass can put a subquery in their place."""

from collections.abc import Sequence

from sqlglot import Token, TokenType, exp

from mongosql.pushdown.analysis.analyzed_query import AnalyzedQuery
from mongosql.pushdown.analysis.column_names import is_named, name_of, qualifier_of
from mongosql.pushdown.analysis.expressions import Unpushable
from mongosql.pushdown.analysis.scopes import FromItem, find_cte, has_only, table_name
from mongosql.sql.edits import Edit, Span, edited, insertion
from mongosql.sql.parsed_sql import Node, ParsedSQL, name_span
from mongosql.sql.text import fold, quote

NOT_FOUND = "a part of it cannot be found in the query's text"
_WHOLE_ROWS = "the query uses whole rows, or columns by a pattern or a position"


def item_span(text: ParsedSQL, source: FromItem) -> Span:
    """The span of a table, a subquery or VALUES, with its alias."""
    node = source.node
    if not isinstance(node, exp.Table | exp.Subquery | exp.Values) or not has_only(
        node, "this", "db", "catalog", "expressions", "alias", "joins"
    ):
        raise Unpushable("one side is not a plain table or subquery")
    alias = node.args["alias"].this if node.alias else None
    name = _token(text, alias.meta.get("start")) if alias else None
    if isinstance(node, exp.Table):
        body = name_span(node.parts) if table_name(node) else text.span(node.this)
    elif name:
        before = _token(text, name.start, -1)
        before = _token(text, name.start, -2) if before.token_type is TokenType.ALIAS else before
        body = text.brackets(before) if before.token_type is TokenType.R_PAREN else None
    else:
        body = text.span(node)
    if not body or (name and name.start < body.end):
        raise Unpushable(NOT_FOUND)
    if name and node.alias_column_names:
        return Span(body.start, text.brackets(_token(text, name.start, 1)).end)
    return Span(body.start, name.end + 1) if name else body


def _token(text: ParsedSQL, offset: int | None, step: int = 0) -> Token:
    if offset is None or not (token := text.token(offset, step)):
        raise Unpushable(NOT_FOUND)
    return token


def without_rows(query: AnalyzedQuery, source: FromItem, select_list: str) -> str:
    """A SELECT from this item alone, which has its types and reads no table."""
    sql = f"SELECT {select_list} FROM {_on_blank_tables(query, item_span(query.text, source))}"
    sql, node = f"{sql} LIMIT 0", source.node
    while node.parent:
        inside, node = node, node.parent
        clause = node if isinstance(node, exp.With) else node.args.get("with_")
        if not clause or clause is inside:
            continue
        if clause.args.get("recursive"):
            raise Unpushable("it is in a recursive query")
        if ctes := clause.expressions[: inside.index if clause is node else None]:
            spans = (_cte_span(query.text, cte) for cte in ctes)
            sql = f"WITH {', '.join(_on_blank_tables(query, span) for span in spans)} FROM ({sql})"
    return sql


def _cte_span(text: ParsedSQL, cte: exp.CTE) -> Span:
    name = token = _token(text, cte.args["alias"].this.meta.get("start"))
    for wanted in (TokenType.ALIAS, TokenType.L_PAREN):
        while token.token_type is not wanted:
            token = _token(text, token.start, 1)
    return Span(name.start, text.brackets(token).end)


def _on_blank_tables(query: AnalyzedQuery, span: Span) -> str:
    """A part of the text, with a row of NULLs in place of each table."""
    edits = []
    for node in query.root.find_all(exp.Table):
        table = None if find_cte(node) else query.tables.get(table_name(node) or ())
        if table and span.start <= (name := name_span(node.parts)).start < span.end:
            alias = "" if node.alias else f" AS {quote(node.name)}"
            edits.append(Edit(name, f"(SELECT unnest(NULL::{table.row.sql})){alias}"))
    return edited(query.text.sql[: span.end], edits)[span.start :]


def stars_over(query: AnalyzedQuery, source: FromItem) -> list[exp.Star]:
    """The stars that would select a column which is added to the item.

    Raises Unpushable if the query could see such a column in any other way.
    """
    scope, found = source.scope, []
    for node in scope.select.walk(prune=lambda n: n is scope.select.args.get("with_")):
        home = query.scopes.of(node)
        if isinstance(node, exp.Pivot | exp.Columns | exp.PositionalColumn) and home is scope:
            raise Unpushable(_WHOLE_ROWS)
        if isinstance(node, exp.Identifier) and _may_be_whole_row(query, node, source):
            raise Unpushable(_WHOLE_ROWS)
        if not isinstance(node, exp.Star) or isinstance(node.parent, exp.Count):
            continue
        item = node.parent if isinstance(node.parent, exp.Column) else node
        qualifier = qualifier_of(item)
        is_theirs = home and home is not scope and any(is_named(s, qualifier) for s in home.sources)
        if is_theirs or not is_named(source, qualifier):
            continue
        if item.parent is not scope.select or not has_only(node, "except_", "replace", "rename"):
            raise Unpushable(_WHOLE_ROWS)
        if source in scope.reach:  # The right side of a semi join has no columns here.
            found.append(node)
    return found


def _may_be_whole_row(query: AnalyzedQuery, identifier: Node, source: FromItem) -> bool:
    parent = identifier.parent
    if fold(identifier.name) != source.alias or identifier.arg_key in ("alias", "table", "db"):
        return False
    if not isinstance(parent, exp.Column):
        return not isinstance(parent, exp.Table | exp.TableAlias)
    name, home = name_of(parent) or (), query.scopes.of(parent)
    return is_named(source, name) and not (home and query.names.resolve(name, home))


def exclusion(query: AnalyzedQuery, star: exp.Star, columns: Sequence[str]) -> Edit:
    """The edit that makes a star leave out some more columns."""
    text, names, start = query.text, ", ".join(columns), star.meta.get("start", 0)
    if text.is_implied(star):
        scope = query.scopes.of(star)
        assert scope
        token = _token(text, item_span(text, scope.sources[0]).start, -1)
        while token.token_type is TokenType.L_PAREN:
            token = _token(text, token.start, -1)
        return insertion(token.start, f"SELECT * EXCLUDE ({names}) ")
    if not star.args.get("except_"):
        return insertion(start + 1, f" EXCLUDE ({names}) ")
    if (bracket := _token(text, start, 2)).token_type is not TokenType.L_PAREN:
        raise Unpushable("its EXCLUDE has no brackets")
    return insertion(bracket.end + 1, f"{names}, ")
