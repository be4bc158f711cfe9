"""Random queries on arrays, groupings below joins, first rows and limits below joins.

tests/tools/run differential.nested FIRST_SEED SEEDS [URI]     (50 statements a seed)
"""

import functools
import sys
from datetime import datetime

from differential import compare, queries
from differential.queries import COMPARISONS

ARRAYS = [
    ("ns", "", "int"),
    ("tags", "", "text"),
    *[("items", ".k", "int"), ("items", ".v", "text")] * 2,
]
REGEXPS = [
    *["a", "^a", "b$", "^a.c$", "a.b", "a|b", "^(a|b)+$", "[a-c]{2}", "[^a]", r"\w\b", r"^\d+"],
    *[r"\s", r"\S+\s", "(?i)a", "(?i)k", "(?i)[h-l]", "a?b*c", r"a\.c", r"a\\", "^$", "é", ""],
    *[r"\W", "(?:ab|a)c?$", "^.$", r"1\.?0*", "a{2,}", "(a*)*b", "[[:alpha:]]", r"\pL", "(?i)É"],
]
FORMATS = ["%Y", "%Y-%m", "%Y-%m-%d", "%d.%m. %H:%M", "%j %S%%", "%b %y", "%A", "%-d", "%g", "$%H"]
PERIODS = ["2024", "2024-01", "2024-1", "1969-12", "2024-02-29", "2023-12-31", "x"]
UNITS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second", "millisecond"]
EPOCHS = [
    datetime(1970, 1, 1, 0, 0, s, ms * 1000) for s, ms in [(0, 0), (0, 2), (0, 5), (2, 0), (2, 1)]
]
ZONES = ["America/New_York", "Asia/Kathmandu", "UTC"]
WAYS = ["", "", " DESC", " DESC", " NULLS FIRST", " DESC NULLS FIRST"]


class NestedQuery(queries.Query):
    def shapes(self, may_delete):
        shapes = [self.plain, self.plain, self.projected, self.projected, self.grouped, self.top]
        shapes += [self.elements] * 2 + [self.below] * 6 + [self.first_rows] * 3
        return shapes + [self.joined_top] * 3 + [self.delete] * may_delete

    def element_test(self, variable, array, scope, depth=1):
        def part():
            return self.element_test(variable, array, scope, depth - 1)

        if depth and self.chance.random() < 0.6:
            return f"{self.pick(['', '', '', 'NOT '])}({part()} {self.pick(['AND', 'AND', 'OR'])} {part()})"
        _, member, kind = self.pick([each for each in ARRAYS if each[0] == array])
        value, no = variable + member, self.pick(["", "", "NOT "])
        return self.one_of(
            *[lambda: f"{value} {self.pick(COMPARISONS)} {self.constant(kind)}"] * 8,
            lambda: f"{value} {no}BETWEEN {self.constant(kind)} AND {self.constant(kind)}",
            lambda: f"{value} {no}IN ({self.some(lambda: self.constant(kind), 3)})",
            lambda: f"{self.pick([value, variable])} IS {no}NULL",
            lambda: f"{value} = {self.column(kind, scope)}",
            lambda: f"{value} + 1 > 2" if kind == "int" else f"{value} {no}LIKE 'a%'",
            lambda: self.test(scope, 0),
        )

    def listed(self, kind, scope):
        """A list of values of a kind, which is made from an array."""
        array, member, _ = self.pick([each for each in ARRAYS if each[2] == kind])
        items = self.pick(scope) + array
        if self.chance.random() < 0.25:
            return f"[z{member} FOR z IN {items} IF {self.element_test('z', array, scope, 0)}]"
        if self.chance.random() < 0.4:
            items = f"list_filter({items}, lambda z: {self.element_test('z', array, scope)})"
        factor = self.pick(["", "", " * 2"]) if kind == "int" else ""
        return (
            f"list_transform({items}, lambda z: z{member}{factor})" if member or factor else items
        )

    def subscript(self, kind, scope):
        array, member, _ = self.pick([each for each in ARRAYS if each[2] == kind])
        return f"{self.pick(scope)}{array}[{self.pick([1, 1, 2, -1, -2, 0])}]{member}"

    def value(self, kind, scope, depth=2):
        def v(of=kind):
            return self.value(of, scope, depth - 1)

        def zoned():
            return f"({v('time')} AT TIME ZONE 'UTC' AT TIME ZONE '{self.pick(ZONES)}')"

        forms = {
            "int": [
                *[lambda: self.subscript(kind, scope)] * 2,
                lambda: f"len({self.pick(scope)}{self.pick(['ns', 'items', 'links.ids'])})",
                lambda: f"len({self.listed(self.pick(['int', 'text']), scope)})",
                lambda: (
                    f"list_{self.pick(['sum', 'min', 'max', 'count'])}({self.listed(kind, scope)})"
                ),
                lambda: f"date_diff('{self.pick(UNITS)}', {v('time')}, {self.constant('time')})",
                lambda: f"epoch_ms({v('time')})",
                lambda: (
                    f"{self.pick(['dayofweek', 'quarter', 'hour'])}({self.one_of(zoned, lambda: v('time'))})"
                ),
            ],
            "double": [lambda: f"list_avg({self.listed('int', scope)})"],
            "text": [
                lambda: self.subscript(kind, scope),
                lambda: f"replace({v()}, {self.constant(kind)}, {self.constant(kind)})",
                lambda: (
                    f"strftime({self.one_of(zoned, *[lambda: v('time')] * 3)}, '{self.pick(FORMATS)}')"
                ),
            ],
            "time": [lambda: f"epoch_ms({self.column('int', scope)})", lambda: f"{zoned()}::DATE"],
        }.get(kind)
        if depth <= 0 or not forms or self.chance.random() < 0.5:
            return super().value(kind, scope, max(depth, 0))
        return self.noted(self.pick(forms)(), scope)

    def test(self, scope, depth=2):
        if not depth or self.chance.random() < 0.4:
            return super().test(scope, depth)
        (array, member, kind), p = self.pick(ARRAYS), self.pick(scope)
        no, op = self.pick(["", "", "NOT "]), self.pick(COMPARISONS)

        def test():
            return self.element_test("z", array, scope)

        rows = self.pick([f"unnest({p}{array}) AS zs(z)", f"(SELECT unnest({p}{array}) AS z)"])
        length = self.pick(["> 0", "> 0", "= 0", ">= 1", "> 1"])
        matches = self.pick(["regexp_matches", "regexp_matches", "regexp_full_match"])
        condition = self.one_of(
            *[lambda: f"EXISTS ({self.pick(['', 'SELECT 1 '])}FROM {rows} WHERE {test()})"] * 4,
            *[lambda: f"(len(list_filter({p}{array}, lambda z: {test()})) {length})"] * 2,
            lambda: f"list_bool_or(list_transform({p}{array}, lambda z: {test()}))",
            lambda: f"list_contains({self.listed(kind, scope)}, {self.constant(kind)})",
            lambda: f"({self.constant(kind)} IN (SELECT z{member} FROM {rows}))",
            *[lambda: f"{matches}({self.value('text', scope, 1)}, {self.literal(REGEXPS)})"] * 3,
            lambda: f"(strftime({p}ts, '{self.pick(FORMATS[:3])}') {op} {self.literal(PERIODS)})",
            lambda: (
                f"(epoch_ms({p}ts) {op} {self.literal([0, -500, 1704067200000, 1704067200001])})"
            ),
            lambda: (
                f"({self.pick(['epoch_ms', 'to_timestamp'])}({p}n) {op} {self.literal(EPOCHS)})"
            ),
        )
        return self.noted(no + condition, scope)

    def projected(self):
        values = self.some(lambda: self.value(self.pick(["int", "text"]), [""], 1), 2)
        if self.chance.random() < 0.6:
            return f"SELECT _id, {values} FROM t{self.where([''], 0.3)}"
        inner = "SELECT _id, st, items AS things, ns, s, len(tags) AS c FROM t"
        used = ["st.p", "things[1].k", "len(things)", "ns[-1]", "c", "[z.v FOR z IN things]"]
        return f"SELECT _id, {self.some(lambda: self.pick(used), 2)} FROM ({inner}) v"

    def unnesting(self, array):
        """The table `a` with each element of an array as `e`."""
        return self.pick(
            [
                *[f"t a, unnest(a.{array}) AS es(e)"] * 3,
                f"t a CROSS JOIN LATERAL (SELECT unnest(a.{array}) AS e) es",
                f"(SELECT *, unnest({array}) AS e FROM t) a",
                f"t a LEFT JOIN unnest(a.{array}) AS es(e) ON true",
                f"t a, unnest(a.{array}) WITH ORDINALITY AS es(e, nth)",
            ]
        )

    def elements(self):
        array, member, _ = self.pick(ARRAYS)
        tests = self.some(lambda: self.element_test("e", array, ["a."]), 2, " AND ")
        shown = self.pick([f"e{member}", f"e{member}", "e", f"e{member}, len(a.{array})"])
        return f"SELECT a._id, {shown} FROM {self.unnesting(array)} WHERE {tests}"

    def below(self):
        """A grouping with an UNNEST, a join or a subquery before it."""
        source, scope, tests, (array, member, kind) = "t a", ["a."], [], self.pick(ARRAYS)
        numbers, values = ["a.n", "a.n * 2", "a.d"], []
        if self.chance.random() < 0.5:
            source = self.unnesting(array)
            values += [f"e{member}"] * 3
            numbers += [f"e{member}", f"e{member} * a.n"] * 2 * (kind == "int")
            tests += [self.element_test("e", array, scope)] * self.pick([0, 1])
        elif self.chance.random() < 0.6:
            computed = f"{self.value('int', [''], 1)} AS c, n + 1 AS m, m * 2 AS twice"
            source = f"(SELECT *, {computed} FROM t{self.where([''], 0.4)}) a"
            values += ["a.c", "a.m", "twice"]
            numbers += ["m", "twice"]
        if self.chance.random() < 0.5:
            how = self.pick(["", "", "", "LEFT ", "RIGHT ", "FULL ", "SEMI ", "ANTI "])
            on = self.equality("a.", "b.")
            on = f"e{member} = {self.column(kind, ['b.'])}" if "(e" in source else on
            source = f"{source.replace('t a, ', 't a CROSS JOIN ')} {how}JOIN u b ON {on}"
            if how not in ("SEMI ", "ANTI "):
                scope = ["a.", "b."]
                numbers += ["b.n", "a.n * b.n"]
        tests += [self.test(scope, 1) for _ in range(self.pick([0, 0, 1]))]

        def value():
            drawn = self.value(self.pick(self.kinds), scope, 1)
            return self.pick([drawn, drawn, *values]) if not self.parameter_share else drawn

        def aggregate():
            number = self.pick(numbers)
            return self.one_of(
                *[lambda: f"{self.pick(['sum', 'sum', 'avg', 'max', 'count'])}({number})"] * 4,
                *[lambda: self.aggregate(scope)] * 3,
                lambda: "count(*)",
                lambda: f"median({self.pick(scope)}n)",
                lambda: (
                    f"arg_{self.pick(['min', 'max'])}({self.column(self.pick(self.kinds), ['a.'])}, a._id)"
                ),
            )

        keys = [f"{value()} AS k{n}" for n in range(self.pick([0, 1, 1, 2]))]
        items = ", ".join([*keys, self.some(aggregate, 2)])
        where = f" WHERE {' AND '.join(tests)}" * bool(tests)
        return f"SELECT {items} FROM {source}{where}{' GROUP BY ALL' * bool(keys)}"

    def order(self, scope, *last):
        keys = [self.value(self.pick(self.kinds), scope, self.pick([0, 0, 0, 1]))]
        return ", ".join(key + self.pick(WAYS) for key in [*keys, *last])

    def first_rows(self):
        keys = self.some(lambda: self.value(self.pick(self.kinds), [""], 1), 2)
        order, where = self.order([""], "_id"), self.where([""], 0.3)
        number = f"row_number() OVER (PARTITION BY {keys} ORDER BY {order})"
        bound = self.pick(["= 1", "= 1", "<= 2", "< 3", "= 2", "> 1"])
        items = f"_id, {self.outputs([''])}"
        return self.pick(
            [
                f"SELECT DISTINCT ON ({keys}) {items} FROM t{where} ORDER BY {order}",
                f"SELECT {items} FROM t{where} QUALIFY {number} {bound}",
                f"SELECT {items}, {number} AS r FROM t{where} QUALIFY r {bound}",
                f"SELECT _id, r FROM (SELECT *, {number} AS r FROM t{where}) v WHERE r {bound}",
            ]
        )

    def joined_top(self):
        self.ordered = True
        keys = queries.COLUMNS[self.pick(["int", "int", "text", "id"])]
        on = f"a.{self.pick(keys)} = b.{self.pick([*keys, '_id'] if '_id' in keys else keys)}"
        source = f"t a {self.pick(['', '', 'LEFT ', 'LEFT ', 'RIGHT '])}JOIN u b ON {on}"
        scope = ["a.", "b."]
        paging = f"LIMIT {self.pick([1, 3, 10])}{self.pick(['', '', ' OFFSET 2'])}"
        rest = f"{self.where(scope, 0.4)} ORDER BY {self.order(['a.'], 'a._id', 'b._id')} {paging}"
        return f"SELECT a._id, b._id, {self.outputs(scope)} FROM {source}{rest}"


run = functools.partial(compare.run, kind=NestedQuery)

if __name__ == "__main__":
    sys.exit(bool(compare.main(run, compare.QUERIES, *sys.argv[1:])))
