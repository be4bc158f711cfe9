"""GROUP BY, DISTINCT and aggregates.

MongoDB groups at least as finely as SQL does and DuckDB combines its groups, so parts of a
collection can be grouped apart. Each group carries the key columns of one of its documents. The
user's key expressions therefore stay as written, and only aggregate calls are replaced.
"""

from dataclasses import replace

from sqlglot import exp

from mongosql import schema
from mongosql.pushdown.accumulators import Accumulators
from mongosql.pushdown.aggregation import Aggregation
from mongosql.pushdown.computed import NATIVE, Computation
from mongosql.pushdown.conditions import COLLATION
from mongosql.pushdown.facts import Document
from mongosql.pushdown.match import Match, any_of
from mongosql.pushdown.names import is_plain_star, name_of
from mongosql.pushdown.plan import FAULT
from mongosql.pushdown.planning import Draft, Planning
from mongosql.pushdown.scopes import Scope, only
from mongosql.pushdown.terms import Call, Column, Term, Unpushable, columns
from mongosql.pushdown.text import Edit, Node, conjuncts
from mongosql.schema import Field, Kind, Tag, Type
from mongosql.sqltext import quote

_CONTAINERS = (Kind.JSON, Kind.STRUCT, Kind.LIST, Kind.MAP)


def push_grouping(planning: Planning) -> None:
    for scope in planning.query.scopes:
        draft = planning.sole_draft(scope)
        if draft and (scope.has("distinct") or planning.query.names.aggregates(scope)):
            try:
                _Grouping(planning, scope, draft).push()
            except Unpushable as refusal:
                draft.notes.append(f"DuckDB groups: {refusal}")


class _Grouping(Aggregation):
    def __init__(self, planning: Planning, scope: Scope, draft: Draft) -> None:
        super().__init__(planning, scope, draft)
        self._computation = Computation(planning.constants, draft.table, draft.collated)
        self._accumulators = Accumulators(self._computation, draft.number, draft.collated)
        self._keys: Document = {}
        self._carried: dict[tuple[str, ...], Field] = {}  # By the names of the table's column.

    def push(self) -> None:
        self._check_shape()
        calls = self._calls()
        for key in self._key_nodes():
            self._add_key(key)
        for call in calls:
            self._add_call(call)
        self._check_uses(calls)
        self._remove_filters()
        group = {"_id": self._keys or None, **self._accumulators.fields}
        if fault := self._computation.fault():
            group[FAULT] = {"$max": fault}
        draft, stages = self._draft, [{"$group": group}]
        # A bare count moves nothing, and the server has quick ways to it.
        weighed = self._planning.mode == "auto" and (self._keys or self._accumulators.computes)
        if weighed and (why := draft.costs.worth_computing(draft.row, draft.filter, stages)):
            raise Unpushable(why)
        if having := self._having():
            stages.append({"$match": any_of([having, Match({FAULT: {"$eq": True}})]).filter})
            draft.divisible = False
        partials = self._accumulators.partials
        fields = [*self._carried.values(), *partials, Field(FAULT, (FAULT,), schema.BOOLEAN)]
        select = [
            f"{self._rebuilt((f.name,), f.type)} AS {quote(f.name)}" for f in draft.row.fields
        ]
        select += [f"{quote(f.name)}::{f.type.sql} AS {quote(f.name)}" for f in partials]
        draft.stages += stages
        draft.output = schema.struct(fields), ", ".join(select)
        draft.notes.append("MongoDB groups, and DuckDB combines its groups")
        self._planning.edits += self._edits

    def _add_key(self, node: Node) -> None:
        term, inputs = self._lower(node), self._columns_in(node)
        if isinstance(term, Call) and (key := self._computed_key(term)):
            self._keys[f"k{len(self._keys)}"] = key
            for column in inputs:
                self._carry(column, as_key=False)
            return
        self._same_groups &= isinstance(term, Column) or not inputs
        for column in inputs:
            self._carry(column, as_key=True)

    def _computed_key(self, term: Call) -> Document | None:
        attempt = Computation(self._planning.constants, self._draft.table, self._draft.collated)
        try:
            value = attempt.value_or_truth(term)
        except Unpushable:
            return None
        if self._draft.collated and value.type.kind is Kind.TEXT:
            raise Unpushable(COLLATION)
        self._computation.value_or_truth(term)
        return {"$ifNull": [value.expression, None]}

    def _carry(self, column: Column, as_key: bool) -> None:
        type, name = column.type, f"__key{len(self._carried)}"
        if type.kind in _CONTAINERS or column.among_others:
            raise Unpushable(f"MongoDB does not group {type.name} as SQL does")
        if self._draft.collated and Tag.STRING in type.holds and as_key:
            raise Unpushable(COLLATION)
        # 5 and 5.0 are one group to MongoDB and two texts to SQL.
        safe = type.holds - {Tag.DOUBLE, Tag.DECIMAL} if type.kind is Kind.TEXT else type.holds
        value = self._computation.stored(column, safe).expression
        path: tuple[str, ...] = (name,)
        if as_key:
            native = type.name in NATIVE and type.holds <= NATIVE[type.name].holds
            self._same_groups &= (native and type.kind is not Kind.DOUBLE) or len(type.holds) == 1
            path = ("_id", f"k{len(self._keys)}")
            self._keys[path[1]] = {"$ifNull": [value, None]}
        elif column.names not in self._carried:
            self._accumulators.fields[name] = {"$first": value}
        self._carried.setdefault(column.names, Field(name, path, type))

    def _add_call(self, node: Node) -> None:
        call = node.this if isinstance(node, exp.Filter) else node
        name, argument = self._text.function_name(call), call.this
        test = node.expression.this if isinstance(node, exp.Filter) else None
        if isinstance(argument, exp.Distinct) and name in ("count", "sum", "avg", "min", "max"):
            for key in [*argument.expressions, *([test] if test else [])]:
                self._add_key(key)
            self._same_groups = False
            return
        span = self._text.span(node)
        if span is None or not only(call, "this", "big_int") or isinstance(argument, str):
            raise Unpushable(f"{name} is DuckDB's")
        term = None if argument is None or is_plain_star(argument) else self._term(argument)
        sql, total = self._accumulators.add(name, term, self._term(test) if test else None)
        self._edits.append(Edit(span, f"({sql})"))
        if total:
            self._lower.known.append((self._text.syntax(node), total))

    def _term(self, node: Node) -> Term:
        term = self._lower(node)
        if any(column.ref != self._draft.number for column in columns(term)):
            raise Unpushable("an aggregate depends on another table")
        return term

    def _check_uses(self, calls: list[Node]) -> None:
        """Columns that no group carries become NULL, so none may be used outside an aggregate."""
        inside = {id(node) for call in calls for node in call.walk()}
        for node in self._nodes():
            if id(node) in inside or not name_of(node) or name_of(node.parent or node):
                continue
            after = node.find_ancestor(exp.Order, exp.Having, exp.Select)
            if self._is_alias(node) and after and after.parent is self._scope.select:
                continue
            column = self._names.column(node, self._scope)
            if column and column.ref == self._draft.number and column.names not in self._carried:
                raise Unpushable(f"{self._text.of(node)} is not among its keys")

    def _remove_filters(self) -> None:
        """The columns that MongoDB has tested are not sent, so it must look for their misfits."""
        for site in self._scope.sites:
            if self._text.span(site.condition) is None:
                raise Unpushable("a filter cannot be taken out of the query's text")
        for site in self._draft.matches:
            for column in columns(self._planning.query.conditions[site]):
                if column.ref == self._draft.number and self._draft.matches[site].filter:
                    self._computation.stored(column, column.type.holds)

    def _having(self) -> Match | None:
        having = self._scope.select.args.get("having")
        # Without keys, SQL makes a group even of no rows.
        if not (having and self._keys and self._same_groups):
            return None
        totals = {total for _, total in self._lower.known}
        conditions = replace(self._planning.conditions(self._draft), collated=False)
        terms = [
            term
            for term in map(self._lower.of, map(self._text.conjunct, conjuncts(having.this)))
            if totals.issuperset(columns(term)) and not _tests_null(term)
        ]
        match = conditions.match(Call("and", tuple(terms)))
        return match if match.filter else None

    def _rebuilt(self, names: tuple[str, ...], type: Type) -> str:
        """A column of the table, from what the groups carry of it."""
        if names in self._carried:
            return f"{quote(self._carried[names].name)}::{type.sql}"
        if not any(carried[: len(names)] == names for carried in self._carried):
            return f"NULL::{type.sql}"
        members = (
            f"{quote(f.name)} := {self._rebuilt((*names, f.name), f.type)}" for f in type.fields
        )
        return f"struct_pack({', '.join(members)})"


def _tests_null(term: Term) -> bool:
    """MongoDB's sum of nothing is 0."""
    return isinstance(term, Call) and (term.name == "is_null" or any(map(_tests_null, term.args)))
