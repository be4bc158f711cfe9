"""Resolves the column names in a query to stored fields. An uncertain name stays unresolved."""

from collections.abc import Mapping
from dataclasses import replace
from enum import Enum
from typing import NamedTuple

from sqlglot import exp

from mongosql.pushdown.analysis.expressions import ColumnRef, Element, Reach
from mongosql.pushdown.analysis.scopes import (
    ROW_BY_ROW,
    FromItem,
    SelectScope,
    SelectScopes,
    has_only,
)
from mongosql.schema import BsonType, Kind
from mongosql.sql.names import STORED, Name
from mongosql.sql.parsed_sql import Node, ParsedSQL
from mongosql.sql.syntax import FunctionKinds
from mongosql.sql.text import fold


class Unresolved(Enum):
    """The reason why a name does not resolve to a stored field."""

    ABSENT = "the source has no such column"
    COMPUTED = "it has one, but not straight from a collection"
    UNKNOWN = "it may have one"


class Definition(NamedTuple):
    """The expression behind a subquery's column."""

    value: Node
    sources: tuple[FromItem, ...]  # The subqueries on the way to it, the outermost first.
    members: Name  # What the name takes from the column.

    @property
    def scope(self) -> SelectScope:
        assert self.sources[-1].inner
        return self.sources[-1].inner


def unnested_names(source: FromItem) -> list[str]:
    """Without a name of its own, the column goes by the table's alias and by the function's."""
    return list(map(fold, source.column_names[:1])) or [source.alias, "unnest"]


def name_of(node: Node) -> Name | None:
    """The parts of `a.b.c`."""
    if isinstance(node, exp.Paren):
        return name_of(node.this)
    if isinstance(node, exp.Column):
        plain = isinstance(node.this, exp.Identifier)
        return tuple(part.name for part in node.parts) if plain else None
    if isinstance(node, exp.Dot) and isinstance(node.expression, exp.Identifier):
        head = name_of(node.this)
        return (*head, node.expression.name) if head else None
    return None


def picks_columns(node: Node) -> bool:
    """Whether it is COLUMNS or a star, other than that of `count(*)`."""
    is_star = isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count)
    return is_star or isinstance(node, exp.Columns)


def qualifier_of(star: Node) -> Name:
    """The parts before the star in `db.t.*`."""
    return tuple(part.name for part in getattr(star, "parts", ())[:-1])


def is_plain_star(node: Node) -> bool:
    star = node.this if isinstance(node, exp.Column) else node
    return isinstance(star, exp.Star) and has_only(star)


def _shows_every_column(node: Node) -> bool:
    """Whether it is a star that leaves out no columns but the driver's own."""
    star = node.this if isinstance(node, exp.Column) else node
    if not (isinstance(star, exp.Star) and has_only(star, "except_")):
        return False
    return all(other.name.startswith(STORED) for other in star.args.get("except_") or ())


def member(column: ColumnRef | Unresolved, names: Name) -> ColumnRef | Unresolved:
    for name in names:
        field = column.type.field(name) if isinstance(column, ColumnRef) else None
        if field is None or isinstance(column, Unresolved):
            return Unresolved.COMPUTED
        type = field.type
        if BsonType.ARRAY in column.type.decoding.skips:  # A path may enter it.
            type = type.with_decoding(skips=type.decoding.skips | {BsonType.ARRAY})
        column = replace(
            column, names=(*column.names, field.name), path=column.path + field.path, type=type
        )
    return column


def element(
    column: ColumnRef | Unresolved | None, use: int = 0, position: int = 0
) -> ColumnRef | Unresolved:
    """Each element of a LIST. A path enters an array of documents, but not one of arrays."""
    if not isinstance(column, ColumnRef) or column.path == column.array:
        return Unresolved.COMPUTED
    if column.type.kind is not Kind.LIST or not column.type.element:
        return Unresolved.COMPUTED
    return Element(column, use, position).item


class ColumnResolver:
    """Resolves names by DuckDB's rules, and classifies the functions and SELECTs of a query."""

    def __init__(self, text: ParsedSQL, scopes: SelectScopes, functions: FunctionKinds) -> None:
        self.text = text
        self.scopes = scopes
        self._functions = functions

    def is_aggregate(self, node: Node) -> bool:
        return isinstance(node, exp.AggFunc) or (
            isinstance(node, exp.Func)
            and self.text.function_name(node) in self._functions.aggregate
        )

    def is_volatile(self, node: Node) -> bool:
        return (
            isinstance(node, exp.Func) and self.text.function_name(node) in self._functions.volatile
        )

    def is_pure(self, function: str) -> bool:
        """Whether it makes one value of its arguments, and the same one throughout a query."""
        known = self._functions
        return not any(
            function in kind for kind in (known.aggregate, known.volatile, known.unnesting)
        )

    def is_momentary(self, node: Node) -> bool:
        name = self.text.function_name(node)
        return name in self._functions.momentary or name.startswith(("current", "localtime"))

    def is_aggregation(self, scope: SelectScope) -> bool:
        # A subquery's aggregate over outer columns belongs to the outer SELECT, so those count.
        items = [*scope.select.expressions, scope.select.args.get("order")]
        return scope.has("group", "having") or any(
            self.is_aggregate(node) for item in items if item for node in item.walk()
        )

    def passes_filters(self, scope: SelectScope) -> bool:
        """Whether dropping input rows by an output column drops just those output rows."""
        group, distinct = scope.select.args.get("group"), scope.select.args.get("distinct")
        sets = (exp.Rollup, exp.Cube, exp.GroupingSets, exp.Tuple)
        return (
            has_only(scope.select, *ROW_BY_ROW, "group", "having", "distinct", "order")
            and not (group and group.find(*sets))
            and not (distinct and distinct.args.get("on"))
            and not any(isinstance(node, exp.Window) for node in scope.own_nodes())
        )

    def preserves_rows(self, scope: SelectScope, *clauses: str) -> bool:
        """Whether each row that passes WHERE gives one row, but for the effect of `clauses`."""
        return (
            has_only(scope.select, *ROW_BY_ROW, *clauses)
            and not self.is_aggregation(scope)
            and not any(source.is_sampled for source in scope.sources)
            and not any(isinstance(node, exp.Window | exp.Unnest) for node in scope.own_nodes())
            and not self.unnesting_nodes(scope)
        )

    def unnesting_nodes(self, scope: SelectScope) -> list[Node]:
        """The calls outside FROM that give a row for each element of a list."""
        calls = (node for node in scope.own_nodes() if isinstance(node, exp.Func))
        return [
            node
            for node in calls
            if isinstance(node, exp.Explode)
            or self.text.function_name(node) in self._functions.unnesting
            if not isinstance(node.parent, exp.From | exp.Join | exp.Lateral | exp.Table)
        ]

    def resolve(
        self, name: Name, scope: SelectScope, visible: Mapping[FromItem, Reach] | None = None
    ) -> tuple[FromItem, ColumnRef | Unresolved] | None:
        """The source that a name belongs to and the field behind it, with the reach from here."""
        found = self._in_scope(name, scope, scope.reach if visible is None else visible)
        if not isinstance(found, Unresolved):
            return found
        aliases = {fold(item.alias) for item in scope.select.expressions}
        if found is not Unresolved.ABSENT or not scope.outer or fold(name[0]) in aliases:
            return None
        outer = self.resolve(name, scope.outer)
        return (outer[0], _within(outer[1], Reach.NONE)) if outer else None

    def column(
        self, node: Node, scope: SelectScope, visible: Mapping[FromItem, Reach] | None = None
    ) -> ColumnRef | None:
        name = name_of(node)
        found = self.resolve(name, scope, visible) if name else None
        return found[1] if found and isinstance(found[1], ColumnRef) else None

    def _in_scope(
        self, name: Name, scope: SelectScope, visible: Mapping[FromItem, Reach]
    ) -> tuple[FromItem, ColumnRef | Unresolved] | Unresolved:
        # DuckDB tries database.table.column, then table.column, then a column with members.
        for start in range(min(len(name) - 1, 2), -1, -1):
            sources = [source for source in visible if is_named(source, name[:start])]
            answers = [(source, self.output(source, name[start])) for source in sources]
            answers = [answer for answer in answers if answer[1] is not Unresolved.ABSENT]
            if not start and len(name) > 1:  # Such a name may be a table's in an outer query.
                answers = [answer for answer in answers if _may_have_members(answer[1])]
            sure = [answer for answer in answers if answer[1] is not Unresolved.UNKNOWN]
            # DuckDB has bound the query, so only USING lets two sources share a bare name. It
            # then means the first, except where an outer join makes it either.
            shared = len(answers) > 1 and (scope.natural or fold(name[start]) in scope.using)
            if shared and (scope.keeps_right or answers[0] not in sure):
                return Unresolved.UNKNOWN
            if sure:
                source, column = sure[0]
                return source, _within(member(column, name[start + 1 :]), visible[source])
            if answers:
                return Unresolved.UNKNOWN
            if not start and any(is_named(source, name[:1]) for source in visible):
                return Unresolved.UNKNOWN  # The whole row, as a STRUCT.
        return Unresolved.ABSENT

    def output(self, source: FromItem, name: str) -> ColumnRef | Unresolved:
        if source.ref is not None:
            root = ColumnRef(source.ref, (), (), self.scopes.refs[source.ref][1].row)
            return member(root, (name,)) if root.type.field(name) else Unresolved.ABSENT
        renamed = list(map(fold, source.column_names))
        if source.unnested is not None:
            return self._unnested_output(source, source.unnested, fold(name))
        if source.inner is None:
            return Unresolved.UNKNOWN
        for position, item in enumerate(source.inner.select.expressions):
            found = self._item_output(source.inner, item, name, renamed[position:][:1])
            if found is not Unresolved.ABSENT:
                return found
        return Unresolved.ABSENT

    def definition(self, source: FromItem, name: Name) -> Definition | None:
        """The item of a subquery's select list that computes the column in a name."""
        starts = (at for at in range(min(len(name) - 1, 2), -1, -1) if is_named(source, name[:at]))
        known = (at for at in starts if self.output(source, name[at]) is not Unresolved.ABSENT)
        if (start := next(known, None)) is None or (inner := source.inner) is None:
            return None
        renamed = list(map(fold, source.column_names))
        for position, item in enumerate(inner.select.expressions):
            found = self._item_output(inner, item, name[start], renamed[position:][:1])
            if found is Unresolved.UNKNOWN:
                break
            if found is Unresolved.ABSENT:
                continue
            if not _shows_every_column(item):
                return Definition(item.unalias(), (source,), name[start + 1 :])
            [behind] = (other for other in inner.reach if is_named(other, qualifier_of(item)))
            deeper = self.definition(behind, name[start:])
            return deeper and deeper._replace(sources=(source, *deeper.sources))
        return None

    def visible_before(self, source: FromItem) -> dict[FromItem, Reach]:
        """The items of FROM that the array of an UNNEST can name."""
        scope = source.scope
        earlier = scope.sources[: scope.sources.index(source)]
        return {other: scope.reach.get(other, Reach.NONE) for other in earlier}

    def unnested(self, source: FromItem) -> ColumnRef | Unresolved:
        """The element that an UNNEST in FROM gives."""
        assert source.unnested
        array = self.column(source.unnested, source.scope, self.visible_before(source))
        found = element(array, id(source.unnested))
        # An outer or an anti join keeps the array's row, whatever it finds among the elements.
        is_inner = source.scope.reach.get(source) is Reach.FULL
        return found if is_inner else _within(found, Reach.NONE)

    def _unnested_output(self, source: FromItem, array: Node, name: str) -> ColumnRef | Unresolved:
        found = self.unnested(source)
        if name in unnested_names(source):
            return found
        call = array.parent
        assert call
        # In a select list, a STRUCT becomes several columns.
        may_expand = isinstance(call, exp.Explode) and not isinstance(found, ColumnRef)
        if offset := call.args.get("offset"):
            numbers = [offset.name] if isinstance(offset, exp.Identifier) else ["ordinality"]
            if name in map(fold, [*numbers, *source.column_names[1:]]):
                return Unresolved.COMPUTED
        return Unresolved.UNKNOWN if may_expand else Unresolved.ABSENT

    def _item_output(
        self, scope: SelectScope, item: Node, name: str, renamed: list[str]
    ) -> ColumnRef | Unresolved:
        if _shows_every_column(item) and not renamed:
            sources = [source for source in scope.reach if is_named(source, qualifier_of(item))]
            if len(sources) != 1:
                return Unresolved.UNKNOWN
            found = _within(self.output(sources[0], name), scope.reach[sources[0]])
            return found if self.passes_filters(scope) else _within(found, Reach.NONE)
        value = item.unalias()
        may_expand = item.find(exp.Explode, exp.Unnest) or any(map(picks_columns, item.walk()))
        if may_expand and not self._is_list_unnest(scope, value):
            return Unresolved.UNKNOWN
        own_name = renamed[0] if renamed else item.output_name
        return self.item(scope, item) if fold(name) == fold(own_name) else Unresolved.ABSENT

    def _is_list_unnest(self, scope: SelectScope, value: Node) -> bool:
        if not (isinstance(value, exp.Explode) and has_only(value, "this")):
            return False
        return isinstance(element(self.column(value.this, scope)), ColumnRef)

    def unnested_item(self, scope: SelectScope, call: Node) -> ColumnRef | None:
        """The element that a call of UNNEST gives, if that is a whole item of the select list."""
        is_item = any(item.unalias() is call for item in scope.select.expressions)
        found = self.item(scope, call) if is_item and self._is_list_unnest(scope, call) else None
        return found if isinstance(found, ColumnRef) else None

    def only_column(self, scope: SelectScope) -> ColumnRef | Unresolved:
        """The field behind a select list of one item, which may be `*` over one column."""
        [item], ref = scope.select.expressions, scope.sole_ref
        fields = () if ref is None else self.scopes.refs[ref][1].row.fields
        if is_plain_star(item) and len(fields) == 1:
            return self._item_output(scope, item, fields[0].name, [])
        return self.item(scope, item)

    def item(self, scope: SelectScope, item: Node) -> ColumnRef | Unresolved:
        """The field behind an item of a select list, as seen from outside the SELECT."""
        value = item.unalias()
        column: ColumnRef | Unresolved = self.column(value, scope) or Unresolved.COMPUTED
        if self._is_list_unnest(scope, value) and not self.is_aggregation(scope):
            column = element(self.column(value.this, scope), id(value.this))
        return column if self.passes_filters(scope) else _within(column, Reach.NONE)


def is_named(source: FromItem, qualifier: Name) -> bool:
    """Whether `qualifier.column` can mean a column of the source."""
    if len(qualifier) < 2:
        return not qualifier or fold(qualifier[0]) == source.alias
    database = "" if source.node.alias else source.node.text("db")
    return tuple(map(fold, qualifier)) == (fold(database), source.alias)


def _may_have_members(column: ColumnRef | Unresolved) -> bool:
    return isinstance(column, Unresolved) or column.type.kind in (Kind.STRUCT, Kind.MAP, Kind.JSON)


def _within(column: ColumnRef | Unresolved, reach: Reach) -> ColumnRef | Unresolved:
    return (
        column
        if isinstance(column, Unresolved)
        else replace(column, reach=min(column.reach, reach))
    )
