"""Turns a join on `list_contains(array, key)` into an equality, which DuckDB joins by hashing.

One side becomes a subquery with several copies of each row, of which the equality passes at most
one for any row of the other side. The join must drop that side's other copies, so it cannot be the
side that an outer, semi or anti join keeps.

If it is the array's side, a row has a copy for each distinct element. If it is the key's side, a
row has a copy for each array that holds its key, with a digest that stands for that array.
"""

import contextlib
import re
from dataclasses import dataclass

from sqlglot import exp

from mongosql.pushdown.analysis import from_items
from mongosql.pushdown.analysis.column_names import Unresolved, is_named
from mongosql.pushdown.analysis.expr_builder import membership
from mongosql.pushdown.analysis.expressions import ColumnRef, Reach, Unpushable
from mongosql.pushdown.analysis.scopes import Conjunct, FromItem
from mongosql.pushdown.mql.constants import EXACT_NUMBER
from mongosql.pushdown.plan import column_values, view_name
from mongosql.pushdown.planner_state import PlannerState
from mongosql.schema import Kind
from mongosql.sql.edits import Edit, insertion
from mongosql.sql.names import Name
from mongosql.sql.syntax import Syntax, descendants
from mongosql.sql.text import fold, quote

ADDED = "__joined_"  # The prefix of the columns that a side gains.

# For these types, list_distinct takes two values for the same exactly if `=` does.
_NUMBER = re.compile(f"{EXACT_NUMBER.pattern}|DOUBLE")
_SCALAR = re.compile(f"{_NUMBER.pattern}|FLOAT|VARCHAR|UUID|BLOB|BOOLEAN|DATE|TIMESTAMP")
_ROW_BY_ROW = {
    *("COLUMN_REF", "CONSTANT", "PARAMETER", "TYPE", "CAST", "FUNCTION", "OPERATOR", "LAMBDA"),
    *("COMPARISON", "BETWEEN", "CONJUNCTION", "CASE"),
}


@dataclass(frozen=True)
class _Operand:
    """The array or the key: an expression over one item of FROM."""

    sql: str
    source: FromItem
    column: ColumnRef | None  # Set if it is a stored field.
    is_name: bool


def hash_array_joins(state: PlannerState) -> None:
    rewriter = _Rewriter(state)
    for conjunct in state.query.conditions:
        syntax = None if conjunct in state.exact else state.query.text.conjunct(conjunct.condition)
        if not (operands := membership(syntax) if syntax else None):
            continue
        array, key = (_operand(state, conjunct, operand) for operand in operands)
        if not (array and key) or array.source is key.source:
            continue
        if array.column and array.column.type.kind is not Kind.LIST:
            continue  # `contains` also takes text and maps.
        try:
            rewriter.rewrite(conjunct, array, key)
            how = "is a hash join"
        except Unpushable as refusal:
            how = f"compares every pair of rows: {refusal}"
        refs = (side.column.ref if side.column else side.source.ref for side in (array, key))
        for ref in [ref for ref in refs if ref is not None][:1]:
            state.builders[ref].notes.append(f"the join on the elements of {array.sql} {how}")
    state.edits += rewriter.edits()


def _operand(state: PlannerState, conjunct: Conjunct, syntax: Syntax) -> _Operand | None:
    query, parts = state.query, list(descendants(syntax))
    if not all(
        part["class"] in _ROW_BY_ROW
        and query.names.is_pure(part.get("function_name", "").lower())
        and part.get("schema", "") in ("", "main")  # Else it may be the column of a method call.
        for part in parts
    ):
        return None
    heads = (head for part in parts if part["class"] == "LAMBDA" for head in _names(part["lhs"]))
    parameters = {fold(head[0]) for head in heads}
    names = (name for name in _names(syntax) if fold(name[0]) not in parameters)
    sources = {_owner(state, conjunct, name) for name in names}
    source = sources.pop() if len(sources) == 1 else None
    if not (source and (sql := query.text.written(syntax))):
        return None
    expr = query.expr_builder(conjunct.scope, conjunct).of(syntax)
    column = expr if isinstance(expr, ColumnRef) else None
    return _Operand(sql, source, column, bool(column) or syntax["class"] == "COLUMN_REF")


def _names(syntax: Syntax) -> list[Name]:
    return [tuple(p["column_names"]) for p in descendants(syntax) if p["class"] == "COLUMN_REF"]


def _owner(state: PlannerState, conjunct: Conjunct, name: Name) -> FromItem | None:
    """The item of FROM that a name belongs to, if a subquery in its place can keep the name."""
    names, scope = state.query.names, conjunct.scope
    if found := names.resolve(name, scope, conjunct.reach):
        return None if len(name) > 2 and is_named(found[0], name[:2]) else found[0]
    # The planner does not know this item's columns, but asking for the type confirms the name.
    named = [source for source in conjunct.reach if len(name) > 1 and is_named(source, name[:1])]
    if not (named or scope.natural or fold(name[0]) in scope.using):
        named = [s for s in conjunct.reach if names.output(s, name[0]) is not Unresolved.ABSENT]
    return named[0] if len(named) == 1 else None


def _may_repeat(conjunct: Conjunct, side: _Operand) -> bool:
    """Whether a row of this side has no effect on the result unless it passes the conjunct."""
    reach = conjunct.reach.get(side.source, Reach.NONE)
    # Of the NULLs that an outer join adds, an expression may make a value.
    if reach is Reach.NONE or (reach is Reach.NARROW and not side.is_name):
        return False
    join = None if conjunct.in_where else conjunct.condition.find_ancestor(exp.Join)
    return not (join and join.kind == "SEMI") or any(
        node is side.source.node for node in join.this.walk()
    )


def _digest(array: str, type: str) -> str:
    """The SHA-256 of an array's text. A join on the array itself would copy it for each element."""
    elements = f"CAST({array} AS {type}[])"
    if type in ("DOUBLE", "FLOAT"):  # A sort may drop the sign of a zero or of NaN.
        elements = f"list_transform({elements}, lambda e: if(e = 0 OR isnan(e), abs(e), e))"
    return f"sha256(CAST({elements} AS VARCHAR))"


class _Rewriter:
    """Collects the edits for the joins of one query. Several may concern one item or one star."""

    def __init__(self, state: PlannerState) -> None:
        self._state = state
        self._query = state.query
        self._openings: list[Edit] = []
        self._closings: list[Edit] = []
        self._conditions: list[Edit] = []
        self._stars: dict[int, tuple[exp.Star, list[str]]] = {}

    def edits(self) -> list[Edit]:
        stars = (from_items.exclusion(self._query, *each) for each in self._stars.values())
        return [*stars, *reversed(self._openings), *self._closings, *self._conditions]

    def rewrite(self, conjunct: Conjunct, array: _Operand, key: _Operand) -> None:
        """Raises Unpushable, before it has changed anything, if the join must stay as it is."""
        if (span := self._query.text.span(conjunct.condition)) is None:
            raise Unpushable(from_items.NOT_FOUND)
        self._check_names()
        type = self._common_type(array, key)
        refusal = Unpushable("the query also needs the rows of both sides that have no match")
        for side, repeat in ((array, self._repeat_arrays), (key, self._repeat_keys)):
            try:
                if _may_repeat(conjunct, side):
                    self._conditions.append(Edit(span, f"({repeat(conjunct, array, key, type)})"))
                    return
            except Unpushable as reason:
                refusal = reason
        raise refusal

    def _new_name(self, what: str) -> str:
        return f"{ADDED}{what}_{len(self._conditions)}"

    def _repeat_arrays(self, conjunct: Conjunct, array: _Operand, key: _Operand, type: str) -> str:
        """Gives the array's side a row for each element, and returns the equality."""
        element, elements = self._new_name("element"), f"CAST({array.sql} AS {type}[])"
        self._wrap(array.source, [element], f", unnest(list_distinct({elements})) AS {element}")
        return f"{element} = CAST({key.sql} AS {type})"

    def _repeat_keys(self, conjunct: Conjunct, array: _Operand, key: _Operand, type: str) -> str:
        """Gives the key's side a row for each array that holds it, and returns the equality."""
        builder = self._state.builders[array.column.ref] if array.column else None
        if not (array.column and builder) or builder.table.traits.is_endless:
            raise Unpushable("the array's side cannot be unnested, and no scan holds its arrays")
        element, digest = self._new_name("element"), self._new_name("digest")
        arrays = f"SELECT {_digest('v', type)} AS {digest}, v FROM ({self._arrays(array.column)})"
        pairs = f"SELECT DISTINCT {digest}, unnest(v::{type}[]) AS {element} FROM ({arrays})"
        join = f" JOIN ({pairs}) AS {ADDED}arrays ON {element} = CAST({key.sql} AS {type})"
        self._wrap(key.source, [digest, element], "", join)
        builder.staged = builder.is_read_twice = True
        return f"{digest} = {self._own_digest(conjunct, array, type)}"

    def _own_digest(self, conjunct: Conjunct, array: _Operand, type: str) -> str:
        """It becomes a column if it can, or DuckDB would copy the array for each match."""
        digest, scope = _digest(array.sql, type), array.source.scope
        where = scope.select.args.get("where")
        in_where = where and any(node is conjunct.condition for node in where.walk())
        if scope is conjunct.scope or in_where or not scope.has("group"):
            with contextlib.suppress(Unpushable):
                column = self._new_name("array")
                self._wrap(array.source, [column], f", {digest} AS {column}")
                return column
        return digest

    def _check_names(self) -> None:
        query = self._query
        texts = [query.text.sql, *(table.row.sql for table in query.tables.values())]
        if any(ADDED in text.lower() for text in texts):
            raise Unpushable(f"a name has {ADDED} in it")

    def _common_type(self, array: _Operand, key: _Operand) -> str:
        container, item = self._type(array), self._type(key)
        element = container.removesuffix("[]")
        if element == container:
            raise Unpushable(f"it is {container}, and no list")
        if element == item and _SCALAR.fullmatch(item):
            return item
        if _NUMBER.fullmatch(element) and _NUMBER.fullmatch(item):
            return self._state.constants.common_type(element, item)
        raise Unpushable(f"it compares {element} with {item}")

    def _type(self, side: _Operand) -> str:
        if side.column:
            return side.column.type.sql
        if self._query.root.find(exp.Collate):
            raise Unpushable("a collation may apply")
        rows = from_items.without_rows(self._query, side.source, side.sql)
        if found := self._state.stats.evaluate(f"[typeof(({rows}))]"):
            return str(found.values[0])
        raise Unpushable(f"the type of {side.sql} is not known")

    def _arrays(self, column: ColumnRef) -> str:
        """A query for all values of a field in its scan, of which the join sees some or all."""
        builder = self._state.builders[column.ref]
        scan = next(scan for scan in self._state.scans if builder in scan.builders)
        return column_values(column, builder.table.row, view_name(scan.builders[0].number), "scan")

    def _wrap(self, source: FromItem, columns: list[str], selected: str, joined: str = "") -> None:
        """Puts `SELECT * selected FROM source joined` in the place of an item of FROM."""
        span = from_items.item_span(self._query.text, source)
        stars = from_items.stars_over(self._query, source)
        for star in stars:
            from_items.exclusion(self._query, star, columns)  # It may refuse.
        for star in stars:
            self._stars.setdefault(id(star), (star, []))[1].extend(columns)
        name = source.name or source.node.alias_or_name
        alias = f" AS {quote(name)}" if name else ""
        self._openings.append(insertion(span.start, f"(SELECT *{selected} FROM "))
        self._closings.append(insertion(span.end, f"{joined}){alias}"))
