"""Finds the parts of a table that a query uses, at any depth. If unsure, it includes more.

A use is a path of folded names. Where it enters a list, it has a step that says how.
"""

import itertools
from collections.abc import Iterable
from dataclasses import replace

from sqlglot import exp

from mongosql import schema
from mongosql.pushdown.analysis import lists
from mongosql.pushdown.analysis.column_names import (
    ColumnResolver,
    is_named,
    name_of,
    picks_columns,
    qualifier_of,
    unnested_names,
)
from mongosql.pushdown.analysis.expressions import ColumnRef
from mongosql.pushdown.analysis.scopes import ROW_BY_ROW, FromItem, SelectScope, has_only
from mongosql.schema import Field, Kind, Type
from mongosql.sql.names import Name
from mongosql.sql.parsed_sql import Node
from mongosql.sql.text import fold

EVERYTHING: Name = ()
# A table needs a column, even if only its rows are counted.
NO_COLUMN = Field("__none", ("__none",), schema.JSON)

# No name can have these steps, which begin with a NUL.
UNREAD = "\0"  # The value is named, as by a subquery's select list, but nothing depends on it.
LENGTH = "\0length"
ELEMENTS = "\0elements"
POSITION = "\0position "  # With a subscript.
UNNESTED = "\0unnested "  # With the use of an UNNEST that has no regard for positions.


class UsedColumns:
    """The uses of each item of FROM in one query. They may have names that the item lacks."""

    def __init__(self, names: ColumnResolver) -> None:
        self._names = names
        self._known: dict[FromItem, set[Name]] = {}
        sources = (source for scope in names.scopes for source in scope.sources)
        self._unnests = {id(source.unnested): source for source in sources if source.unnested}

    def of(self, source: FromItem) -> set[Name]:
        if source not in self._known:
            self._known[source] = {EVERYTHING}  # In case it is asked for on the way.
            self._known[source] = self._find(source)
        return self._known[source]

    def _find(self, source: FromItem) -> set[Name]:
        scope = source.scope
        names = self._names
        if scope.natural or scope.has("pivots"):
            return {EVERYTHING}
        own = source.unnested or (source.inner and source.inner.select)
        wanted: set[Name] = set()
        for node in scope.select.walk(
            prune=lambda n: n is own or n is scope.select.args.get("with_")
        ):
            if node is own:
                continue
            if isinstance(node, exp.Columns | exp.PositionalColumn):
                wanted |= {EVERYTHING} if names.scopes.of(node) is scope else set()
            elif isinstance(node, exp.Star):
                wanted |= self._star(node, source)
            elif isinstance(node, exp.Column) and isinstance(node.this, exp.Identifier):
                wanted |= self._column(node, source)
            elif isinstance(node, exp.Identifier | exp.Var):
                # USING, EXCLUDE, a method call's subject, or a column taken for a keyword.
                named = isinstance(node.parent, exp.Column | exp.Table | exp.TableAlias)
                is_member = isinstance(node.parent, exp.Dot) and node.arg_key == "expression"
                is_member &= not is_named(source, (node.name,))  # As in database.table.column.f().
                if not (named or is_member) and node.arg_key != "alias":
                    wanted |= self._identifier(node, source)
        return wanted

    def _identifier(self, node: Node, source: FromItem) -> set[Name]:
        if is_parameter(node):
            return set()
        columns = _possible_columns((node.name,), source)
        return _followed(columns, self._parts(node)) if columns else set()

    def _column(self, node: Node, source: FromItem) -> set[Name]:
        names = self._names
        home = names.scopes.of(node)
        node = _whole_name(node)
        name = name_of(node) or ()
        # In ON and in FROM fewer sources are visible than in WHERE, so no owner is sure there.
        in_from = isinstance(
            node.find_ancestor(exp.Select, exp.From, exp.Join), exp.From | exp.Join
        )
        if home and home is not source.scope and not in_from:
            found = names.resolve(name, home)
            # DuckDB tries the outer query too if the inner column has no such member.
            is_sure = found and (isinstance(found[1], ColumnRef) or not is_named(source, name[:1]))
            if found and is_sure and found[0].scope is home:
                return set()
        columns = _possible_columns(name, source)
        if source.unnested:  # To ask what is used of another column could lead back here.
            columns = {each for each in columns if not each or each[0] in unnested_names(source)}
        return _followed(columns, self._parts(node)) if columns else set()

    def _parts(self, node: Node) -> set[Name]:
        """What the query uses of an expression's value."""
        parent = node.parent
        is_first = node.arg_key == "this"
        if unnest := self._unnests.get(id(node)):
            is_numbered = parent and parent.args.get("offset")
            step = ELEMENTS if is_numbered else f"{UNNESTED}{id(node)}"
            return _followed({(step,)}, self._read_as(unnest, unnested_names(unnest)))
        if isinstance(parent, exp.Paren):
            return self._parts(parent)
        if isinstance(parent, exp.Dot) and isinstance(parent.expression, exp.Identifier):
            return _followed({(fold(parent.name),)}, self._parts(parent))
        if isinstance(parent, exp.Bracket) and is_first:
            return self._subscripted(parent)
        if isinstance(parent, exp.Explode) and has_only(parent, "this"):
            return self._exploded(parent)
        if isinstance(parent, exp.Comprehension) and node.arg_key == "iterator":
            # sqlglot leaves `x.a >` outside the comprehension in `[x.a > 1 FOR x IN list]`.
            brackets = parent.find_ancestor(exp.Array)
            return self._each(parent.expression, brackets) if brackets else {EVERYTHING}
        if isinstance(parent, exp.Func):
            return self._argument(node, parent)
        return self._selected(node)

    def _subscripted(self, bracket: Node) -> set[Name]:
        match self._names.text.syntax(bracket):
            case {"type": "ARRAY_EXTRACT", "children": [_, {"literal": {"kind": "STRING"} as key}]}:
                step = fold(key.get("text", ""))
            case {"type": "ARRAY_EXTRACT", "children": [_, subscript]}:
                position = lists.position_of(subscript)
                step = f"{POSITION}{position}" if position else ELEMENTS
            case _:
                return {EVERYTHING}
        return _followed({(step,)}, self._parts(bracket))

    def _exploded(self, unnest: Node) -> set[Name]:
        """UNNEST in a select list pairs its elements with those of any other, by position."""
        scope = self._names.scopes.of(unnest)
        is_alone = scope and len(self._names.unnesting_nodes(scope)) == 1
        step = f"{UNNESTED}{id(unnest.this)}" if is_alone else ELEMENTS
        return _followed({(step,)}, self._parts(unnest))

    def _argument(self, node: Node, call: Node) -> set[Name]:
        name = self._names.text.function_name(call)
        [first, *others] = call.iter_expressions()
        if name in lists.LENGTHS and not others:
            return {(LENGTH, UNREAD)}
        function = others[0] if len(others) == 1 and first is node else None
        if not isinstance(function, exp.Lambda) or name not in (*lists.FILTERS, *lists.TRANSFORMS):
            return {EVERYTHING}
        used = self._each(function.expressions[0], function.this)
        if name in lists.FILTERS:  # Its elements move, so their positions tell nothing.
            used |= {part and (ELEMENTS, *part[1:]) for part in self._parts(call) - {(UNREAD,)}}
        return used

    def _each(self, variable: Node, body: Node) -> set[Name]:
        """What a lambda or a comprehension uses of its list."""
        if not isinstance(variable, exp.Identifier) and len(name_of(variable) or ()) != 1:
            return {EVERYTHING}
        used: set[Name] = {(UNREAD,)}
        for node in body.find_all(exp.Identifier, exp.Var):
            if fold(node.name) != fold(variable.name) or is_parameter(node):
                continue
            if not isinstance(node.parent, exp.Column):
                used |= self._parts(node)
            elif node is node.parent.parts[0]:
                whole = _whole_name(node.parent)
                members = tuple(map(fold, name_of(whole) or ()))[1:]
                parts = self._parts(whole) if name_of(whole) else {EVERYTHING}
                used |= {members + part for part in parts}
        return _followed({(ELEMENTS,)}, used)

    def _selected(self, node: Node) -> set[Name]:
        """If the node is a whole item of a subquery, only the query around that uses it."""
        item = node.parent if isinstance(node.parent, exp.Alias) else node
        scope = self._names.scopes.by_select.get(id(item.parent))
        if not (scope and item.arg_key == "expressions" and self._only_passes_on(scope)):
            return {EVERYTHING}
        [reader] = scope.readers
        name = fold(item.output_name)
        items = scope.select.expressions
        is_unique = sum(fold(other.output_name) == name for other in items) == 1
        if not (name and is_unique) or (item.alias and self._is_named_again(scope, item)):
            return {EVERYTHING}
        renamed = list(map(fold, reader.column_names))[item.index :][:1]
        return self._read_as(reader, renamed or [name])

    def _only_passes_on(self, scope: SelectScope) -> bool:
        is_plain = has_only(scope.select, *ROW_BY_ROW, "limit", "offset")
        items = scope.select.expressions
        picks = any(picks_columns(node) for item in items for node in item.walk())
        return is_plain and len(scope.readers) == 1 and not picks

    def _is_named_again(self, scope: SelectScope, item: Node) -> bool:
        """Whether the SELECT itself may refer to the item by its alias."""
        alias = fold(item.alias)
        inside = set(map(id, item.walk()))
        for node in scope.own_nodes():
            is_alike = isinstance(node, exp.Identifier) and fold(node.name) == alias
            is_qualified = isinstance(node.parent, exp.Column) and node is not node.parent.parts[0]
            if is_alike and not is_qualified and id(node) not in inside:
                return True
        parts = [*scope.select.expressions, *filter(None, [scope.select.args.get("where")])]
        return any(part.find(exp.Query) for part in parts)

    def _read_as(self, source: FromItem, names: list[str]) -> set[Name]:
        """What is used of the one column of the source that has these names."""
        used = self.of(source)
        if EVERYTHING in used:
            return {EVERYTHING}
        return {path[1:] for path in used if path[0] in names} or {(UNREAD,)}

    def _star(self, star: exp.Star, source: FromItem) -> set[Name]:
        item: Node = star
        if isinstance(star.parent, exp.Column):
            item = star.parent
            candidates = _possible_columns(qualifier_of(item), source)
            if EVERYTHING not in candidates:
                return candidates
        elif self._names.scopes.of(star) is not source.scope or isinstance(star.parent, exp.Count):
            return set()
        scope = source.scope
        # A star passes columns on by name. Anything that counts or compares columns needs them all.
        passes_on = (
            item.parent is scope.select
            and len(scope.sources) == 1
            and has_only(scope.select, "expressions", "from_", "where", "with_", "limit", "offset")
            and has_only(star, "except_", "replace")
        )
        in_exists = isinstance(scope.select.parent, exp.Exists) and item.parent is scope.select
        is_plain = has_only(scope.select, "expressions", "from_", "joins", "where") and has_only(
            star
        )
        if in_exists and is_plain:
            return set()
        if passes_on and len(scope.readers) == 1 and not scope.readers[0].column_names:
            return self.of(scope.readers[0])
        return {EVERYTHING}


def is_parameter(identifier: Node) -> bool:
    """Whether it declares the variable of a lambda or of a comprehension."""
    # Older releases of sqlglot read a comprehension's variable as a column.
    node = identifier.parent if isinstance(identifier.parent, exp.Column) else identifier
    if isinstance(node.parent, exp.Comprehension):
        return node.arg_key == "expression"
    return isinstance(identifier.parent, exp.Lambda) and identifier.arg_key == "expressions"


def _whole_name(node: Node) -> Node:
    while isinstance(node.parent, exp.Dot) and name_of(node.parent):
        node = node.parent
    return node


def _possible_columns(name: Name, source: FromItem) -> set[Name]:
    folded = tuple(map(fold, name))
    starts = [n for n in range(min(len(name), 2) + 1) if is_named(source, name[:n])]
    return {folded[start:] for start in starts}


def _followed(paths: set[Name], parts: set[Name]) -> set[Name]:
    """Each path with each of its continuations. The whole row has none that could be trusted."""
    return {path and path + part for path in paths for part in parts}


def with_whole_lists(wanted: Iterable[Name]) -> set[Name]:
    """The paths without their steps into lists. An unread value then counts as read."""
    return {tuple(itertools.takewhile(lambda step: step[:1] != UNREAD, path)) for path in wanted}


def by_first_step(wanted: Iterable[Name]) -> dict[str, list[Name]]:
    inside: dict[str, list[Name]] = {}
    for path in wanted:
        inside.setdefault(path[0], []).append(path[1:])
    return inside


def narrowed(row: Type, wanted: Iterable[Name]) -> Type:
    """Returns the row type with only the wanted columns and members. An unread one is NULL."""
    wanted = set(wanted)
    if EVERYTHING in wanted:
        return row
    inside = by_first_step(wanted)
    fields = [
        _field(field, inside[name]) for field in row.fields if (name := fold(field.name)) in inside
    ]
    return replace(row, fields=tuple(fields or [NO_COLUMN])).with_decoding(open=frozenset())


def _field(field: Field, wanted: list[Name]) -> Field:
    if field.path and set(wanted) == {(UNREAD,)}:
        return replace(field, path=NO_COLUMN.path)
    return replace(field, type=_part(field.type, wanted))


def _part(type: Type, wanted: list[Name]) -> Type:
    wanted = [path for path in wanted if path != (UNREAD,)]
    if EVERYTHING in wanted:
        return type
    if type.kind is Kind.LIST and type.element and all(path[0][:1] == UNREAD for path in wanted):
        return replace(type, element=_part(type.element, [path[1:] for path in wanted]))
    is_known = type.kind is Kind.STRUCT and all(type.field(path[0]) for path in wanted)
    has_keys = all(field.path for field in type.fields)  # The readings of a mixed field have none.
    return narrowed(type, wanted) if is_known and (wanted or has_keys) else type
