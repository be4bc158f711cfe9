"""From sqlglot's tree to terms."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from sqlglot import exp

from mongosql.pushdown.names import Names, element, member, name_of
from mongosql.pushdown.scopes import Scope, Source, only
from mongosql.pushdown.terms import Call, Column, Constant, Opaque, Reach, Term, call
from mongosql.pushdown.text import Node, Text

NULL = Constant("NULL", (None,))
TIME_PARTS = ("year", "month", "day", "hour", "minute", "second")
TIME_UNITS = (*TIME_PARTS, "quarter", "week")

_BINARY = ("this", "expression")
# The name of the term, and the node's arguments in order. Any other argument rules a node out.
_CALLS: dict[type[Node], tuple[str, tuple[str, ...]]] = {
    exp.EQ: ("=", _BINARY),
    exp.NEQ: ("<>", _BINARY),
    exp.LT: ("<", _BINARY),
    exp.LTE: ("<=", _BINARY),
    exp.GT: (">", _BINARY),
    exp.GTE: (">=", _BINARY),
    exp.Between: ("between", ("this", "low", "high")),
    exp.In: ("in", ("this", "expressions")),
    exp.Like: ("like", _BINARY),
    exp.ILike: ("ilike", _BINARY),
    exp.StartsWith: ("starts_with", _BINARY),
    exp.EndsWith: ("ends_with", _BINARY),
    exp.Add: ("+", _BINARY),
    exp.Sub: ("-", _BINARY),
    exp.Mul: ("*", _BINARY),
    exp.Div: ("/", _BINARY),
    exp.Mod: ("%", _BINARY),
    exp.Neg: ("negate", ("this",)),
    exp.Abs: ("abs", ("this",)),
    exp.Length: ("length", ("this",)),
    exp.Lower: ("lower", ("this",)),
    exp.Upper: ("upper", ("this",)),
    exp.Substring: ("substring", ("this", "start", "length")),
    exp.Left: ("left", _BINARY),
    exp.DPipe: ("||", _BINARY),
    exp.Concat: ("concat", ("expressions",)),
    exp.Coalesce: ("coalesce", ("this", "expressions")),
    exp.Year: ("year", ("this",)),
    exp.Month: ("month", ("this",)),
    exp.Day: ("day", ("this",)),
    exp.DayOfMonth: ("day", ("this",)),
    exp.Hour: ("hour", ("this",)),
    exp.Minute: ("minute", ("this",)),
    exp.Second: ("second", ("this",)),
    exp.Date: ("date", ("this",)),
}
_NOTES_TO_OTHER_DIALECTS = ("safe", "coalesce", "negate")
_CASTS = {exp.DataType.Type.DATE: "date", exp.DataType.Type.DOUBLE: "double"}
_NEVER_CONSTANT = (
    *(exp.Query, exp.Star, exp.Columns, exp.PositionalColumn, exp.Window, exp.Collate),
    *(exp.Explode, exp.Unnest, exp.Any, exp.All, exp.Placeholder, exp.Parameter),
)


class Lowering:
    def __init__(
        self, text: Text, names: Names, scope: Scope, visible: Mapping[Source, Reach] | None = None
    ) -> None:
        self._text = text
        self._names = names
        self._scope = scope
        self._visible = visible
        self.known: dict[int, Term] = {}  # Terms to use for given nodes, by their id.

    def __call__(self, node: Node) -> Term:
        if id(node) in self.known:
            return self.known[id(node)]
        if isinstance(node, exp.Paren):
            return self(node.this)
        if isinstance(node, exp.And | exp.Or):
            return Call(node.key, tuple(map(self, node.flatten(unnest=False))))
        if isinstance(node, exp.Not):
            return call("not", self(node.this))
        if constant := self._constant(node):
            return constant
        if name_of(node):
            column = self._names.column(node, self._scope, self._visible)
            return column or Opaque(f"{self._text.of(node)} is not a stored field")
        special = _SPECIAL.get(type(node))
        term = (special(self, node) if special else None) or self._call(node)
        if term is None:
            what = self._text.function_name(node)
            return Opaque("it has a subquery" if node.find(exp.Query) else f"{what} is DuckDB's")
        return call("not", term) if node.args.get("negate") else term

    def operand(self, node: Node) -> Term:
        # sqlglot and DuckDB disagree on how chains like `a = b IS NULL` group.
        if isinstance(node, exp.Predicate | exp.Not):
            return Opaque("its comparisons are chained without brackets")
        return self(node)

    def _call(self, node: Node) -> Term | None:
        if type(node) not in _CALLS:
            return None
        name, keys = _CALLS[type(node)]
        if not only(node, *keys, *_NOTES_TO_OTHER_DIALECTS):
            return None
        given = [node.args[key] for key in keys if node.args.get(key) is not None]
        operands = [item for arg in given for item in (arg if isinstance(arg, list) else [arg])]
        return Call(name, tuple(map(self.operand, operands)))

    def _constant(self, node: Node) -> Constant | None:
        if isinstance(node, exp.Null):
            return NULL
        if isinstance(node, exp.Boolean):
            return Constant(str(node.this), (node.this,))
        if isinstance(node, exp.Literal) and "start" in node.meta:
            sql = self._text.sql[node.meta["start"] : node.meta["end"] + 1]
            if sql.isascii() and sql.isdigit() and len(sql) < 20:
                return Constant(sql, (int(sql),))
            if node.is_string and sql == "'" + node.this.replace("'", "''") + "'":
                return Constant(sql, (node.this,))
        if parameter := self._text.parameter(node):
            return Constant(f"${parameter}", parameter=parameter)
        if any(map(self._varies, node.dfs(prune=lambda inner: isinstance(inner, exp.Column)))):
            return None
        text = self._text.exactly(node)
        return Constant(text) if text else None

    def _varies(self, node: Node) -> bool:
        if isinstance(node, exp.Column):
            return not self._text.parameter(node)
        if isinstance(node, exp.Identifier):  # A column that sqlglot took for something else.
            return True
        names = self._names
        return (
            isinstance(node, _NEVER_CONSTANT) or names.is_aggregate(node) or names.is_volatile(node)
        )

    def _is(self, node: Node) -> Term | None:
        value = self.operand(node.this)
        if isinstance(node.expression, exp.Null):
            return call("is_null", value)
        return _same(value, self(node.expression)) if isinstance(value, Column) else None

    def _not_distinct(self, node: Node) -> Term:
        same = _same(self.operand(node.this), self.operand(node.expression))
        return same if isinstance(node, exp.NullSafeEQ) else call("not", same)

    def _equals(self, node: Node) -> Term | None:
        if isinstance(node.expression, exp.Any):
            return self._membership(self(node.expression.this), self.operand(node.this))
        return None

    def _in(self, node: Node) -> Term | None:
        if container := node.args.get("field"):
            return self._membership(self.operand(container), self.operand(node.this))
        if items := node.expressions and self._text.long_list(node.expressions[0]):
            return call("in", self.operand(node.this), *map(_item, items))
        return None

    def _contains(self, node: Node) -> Term | None:
        return self._membership(self(node.this), self(node.expression))

    def _overlaps(self, node: Node) -> Term | None:
        items, wanted = element_of(self(node.this)), self(node.expression)
        if items and isinstance(wanted, Constant):
            return call("any", call("in", items, replace(wanted, spread=True)))
        return None

    def _membership(self, container: Term, item: Term) -> Term | None:
        if isinstance(container, Constant):
            return call("in", item, replace(container, spread=True))
        if items := element_of(container):
            return call("any", call("=", items, item))
        return call("contains", container, item)

    def _escape(self, node: Node) -> Term | None:
        like = self(node.this)
        test = like.args[0] if isinstance(like, Call) and like.name == "not" else like
        if not (isinstance(test, Call) and test.name == "like"):
            return None
        escaped = call("like", *test.args, self.operand(node.expression))
        return escaped if test is like else call("not", escaped)

    def _subscript(self, node: Node) -> Term | None:
        keys = node.expressions or [node.expression]
        parent = self(node.this)
        if not (isinstance(parent, Column) and len(keys) == 1 and keys[0].is_string):
            return None
        found = member(parent, (keys[0].name,))
        return found if isinstance(found, Column) else None

    def _cast(self, node: Node) -> Term | None:
        name = _CASTS.get(node.args["to"].this)
        return call(name, self(node.this)) if name else None

    def _extract(self, node: Node) -> Term | None:
        part = node.this.name.lower()
        return call(part, self(node.expression)) if part in TIME_PARTS else None

    def _anonymous(self, node: Node) -> Term | None:
        args = node.expressions
        if node.name.lower() in ("date_part", "datepart") and len(args) == 2 and args[0].is_string:
            part = args[0].name.lower()
            return call(part, self(args[1])) if part in TIME_PARTS else None
        return None

    def _truncate(self, node: Node) -> Term | None:
        unit = node.text("unit").lower()
        # sqlglot reads a column in the unit's place as the unit of that name.
        written = f"'{unit}'" in self._text.of(node).lower() and self._text.span(node)
        return call(f"trunc_{unit}", self(node.this)) if unit in TIME_UNITS and written else None

    def _case(self, node: Node) -> Term:
        subject = self(node.this) if isinstance(node, exp.Case) and node.this else None
        parts: list[Term] = []
        for branch in node.args.get("ifs", [node]):
            test = self(branch.this)
            parts += [call("=", subject, test) if subject else test, self(branch.args["true"])]
        otherwise = node.args.get("default") or node.args.get("false")
        return call("case", *parts, self(otherwise) if otherwise else NULL)


def element_of(term: Term) -> Column | None:
    found = element(term) if isinstance(term, Column) else None
    return found if isinstance(found, Column) else None


def _item(sql: str) -> Constant:
    """One of a long list: a parameter, a string or a number."""
    if sql[0] == "$":
        return Constant(sql, parameter=sql[1:].lower())
    if sql[0] == "'":
        return Constant(sql, (sql[1:-1].replace("''", "'"),))
    return Constant(sql) if "." in sql or len(sql) > 18 else Constant(sql, (int(sql),))


def _same(left: Term, right: Term) -> Term:
    """IS NOT DISTINCT FROM, which is never NULL."""
    nulls = call("is_null", left), call("is_null", right)
    equal = call("and", call("=", left, right), *(call("not", null) for null in nulls))
    return call("or", equal, call("and", *nulls))


_SPECIAL: dict[type[Node], Callable[[Lowering, Node], Term | None]] = {
    exp.Is: Lowering._is,
    exp.NullSafeEQ: Lowering._not_distinct,
    exp.NullSafeNEQ: Lowering._not_distinct,
    exp.EQ: Lowering._equals,
    exp.In: Lowering._in,
    exp.Contains: Lowering._contains,
    exp.ArrayContains: Lowering._contains,
    exp.ArrayOverlaps: Lowering._overlaps,
    exp.Escape: Lowering._escape,
    exp.Bracket: Lowering._subscript,
    exp.StructExtract: Lowering._subscript,
    exp.Cast: Lowering._cast,
    exp.Extract: Lowering._extract,
    exp.Anonymous: Lowering._anonymous,
    exp.TimestampTrunc: Lowering._truncate,
    exp.DateTrunc: Lowering._truncate,
    exp.Case: Lowering._case,
    exp.If: Lowering._case,
}
