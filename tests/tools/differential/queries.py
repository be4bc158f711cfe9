"""Random queries over the tables t and u. Each has one right answer, up to the order of rows."""

import itertools
import math
import random
from datetime import date, datetime, timedelta
from decimal import Decimal

from differential import tables

COLUMNS = {
    "int": ["n", "n", "i", "st.p", "_id"],
    "double": ["x", "x", "y"],
    "decimal": ["d", "d", "e"],
    "text": ["s", "s", "w", "w", "st.q"],
    "id": ["o", "os"],
    "bool": ["b"],
    "time": ["ts"],
    "uuid": ["g"],
}
NUMBERS = ["int", "int", "double", "decimal"]
KINDS = [*NUMBERS, "text", "text", "id", "bool", "time", "time", "uuid"]
FINER = ["1.255", "1.245", "2.495", "2.504", "0.5", "-1.005", "2.9999"]  # than any column
VALUES = {
    "int": [*tables.SMALL * 4, *tables.HUGE, 2**70],
    "double": [*tables.DOUBLES, 2.0**53, 2.0**63],
    "decimal": [
        *map(Decimal, ["1.25", "0.1", "2.5", "2.500", "0.005", "-1.01", "3.0", "0.0", *FINER])
    ],
    "text": [*tables.STRINGS, "2.5", "B"],
    "id": [*map(str, tables.IDS), "a", "0", str(tables.IDS[3]).upper()],
    "bool": [True, False],
    "time": [
        *tables.TIMES,
        *[datetime(2024, 1, 1, 0, 0, 0, 500), date(2024, 1, 1), date(1969, 12, 31), "2024-02-29"],
    ],
    "uuid": [*tables.UUIDS, str(tables.UUIDS[1])],
}
ID_TIMES = [
    datetime(1970, 1, 1) + timedelta(seconds=int(str(id)[:8], 16) + offset)
    for id in tables.IDS
    for offset in (0, 0, -1, 1, -0.0005, 0.5)
] + [date(1969, 12, 31), date(1975, 5, 4), date(2061, 4, 8), date(2200, 1, 1), "2038-01-20"]
PATTERNS = [
    "a%",
    "%b",
    "%",
    "_",
    "a_c",
    "%a%b%",
    "a%c",
    "A%",
    "%\n%",
    "a.c",
    "a\\",
    "k",
    "_%_",
    "é%",
    "i",
    "",
    "%a_",
    "1%",
    "\uffff%",
]
UNITS = ["year", "quarter", "month", "week", "day", "hour", "minute", "second"]
COMPARISONS = ["=", "=", "<>", "<", "<=", ">", ">="]


class Query:
    def __init__(self, seed, focus=None, may_delete=False, is_twin=False):
        """`focus` is a kind and a column of that kind, which half of all choices fall on.

        The twin of a query has the same seed, and differs from it only in some of its constants.
        """
        self.seed = seed
        self.chance = chance = random.Random(seed)
        self.pick = chance.choice
        self.twins_chance = is_twin and random.Random(f"twin {seed}")
        self.parameter_share = self.pick([0, 0.2, 0.6])  # Without any, literals are lifted.
        self.focus = focus or (None, None)
        self.kinds = KINDS + [focus[0]] * len(KINDS) if focus else KINDS
        self.parameters = []
        self.computed = []  # Each expression, with the prefixes of its tables.
        self.ordered = self.deletes = False
        self.source, self.template = "", "FROM {}"  # As `spellings` takes them.
        self.sql = self.pick(self.shapes(may_delete))()
        self.source = self.source or self.sql

    def shapes(self, may_delete):
        shapes = [self.plain] * 3 + [self.grouped] * 3 + [self.joined] * 3 + [self.top] * 2
        shapes += [self.lookup, self.lookup, self.joined_rows, self.joined_rows]
        shapes += [self.array_join] * 3 + [self.sampled]
        shapes += [self.delete] * 2 * may_delete
        return [*shapes, self.subquery, self.subquery, self.derived, self.unnested, self.distinct]

    def parts(self):
        """Each expression, with a FROM that has every pair of rows that it may meet."""
        for sql, scope in self.computed:
            aliases = [p[:-1] or "t" for p in dict.fromkeys(scope) if p in sql]
            for names in itertools.product("tu", repeat=len(aliases)):
                pairs = zip(names, aliases, strict=True)
                yield sql, ", ".join(f"{name} AS {alias}" for name, alias in pairs) or "t"

    def noted(self, sql, scope):
        self.computed.append((sql, scope))
        return sql

    def one_of(self, *choices):
        return self.pick(choices)()

    def some(self, make, most, separator=", "):
        return separator.join(make() for _ in range(self.chance.randint(1, most)))

    def constant(self, kind):
        if self.chance.random() < 0.04:
            return "NULL"
        kind = self.pick(NUMBERS) if kind in NUMBERS and self.chance.random() < 0.3 else kind
        if kind == "decimal" and self.chance.random() < 0.15:
            return self.pick(["(2.78 * 0.9)", "(1.39 * 0.9)", "'2.5'", "'1.255'"])
        return self.literal(VALUES[kind])

    def drawn(self, values):
        value, twins = self.pick(values), self.twins_chance
        if not twins or twins.random() < 0.4:
            return value
        return twins.choice(twins.choice([*[values] * 10, [None], VALUES[twins.choice(KINDS)]]))

    def literal(self, values):
        value = self.drawn(values)
        if self.chance.random() < self.parameter_share or "\0" in str(value):
            self.parameters.append(value)
            return f"${len(self.parameters)}"
        if value is None:
            return "NULL"
        if isinstance(value, float):
            return f"{value:e}" if math.isfinite(value) and value < 100 else f"'{value}'::DOUBLE"
        if isinstance(value, int | Decimal):
            return f"({value})" if value < 0 else str(value)
        prefix = {datetime: "TIMESTAMP ", date: "DATE "}.get(type(value), "")
        return prefix + "'" + str(value).replace("'", "''") + "'"

    def column(self, kind, scope):
        names, (_, favoured) = COLUMNS[kind], self.focus
        names = names + [favoured] * len(names) if favoured in names else names
        return f"{self.pick(scope)}{self.pick(names)}"

    def value(self, kind, scope, depth=2):
        if depth == 0 or self.chance.random() < 0.65:
            return self.column(kind, scope)

        def v(of=kind):
            return self.value(of, scope, depth - 1)

        def either():
            return self.one_of(v, lambda: self.constant(kind))

        forms = [
            lambda: f"coalesce({v()}, {either()})",
            lambda: f"CASE WHEN {self.test(scope, 0)} THEN {v()} ELSE {either()} END",
            lambda: f"CASE WHEN {self.test(scope, 0)} THEN {v()} END",
        ]
        if kind in NUMBERS:
            forms += [lambda: f"({v()} {self.pick('+-*')} {either()})"] * 3
            forms += [lambda: f"abs({v()})", lambda: f"(-{v()})"]
        forms += {
            "int": [
                lambda: f"({v()} % {self.pick([2, 3, -2])})",
                lambda: f"length({v('text')})",
                lambda: f"{self.pick(['year', 'month', 'day', 'hour', 'second'])}({v('time')})",
                lambda: f"extract(minute FROM {v('time')})",
                lambda: f"len({self.pick(scope)}ns)",
            ],
            "double": [
                lambda: f"({v(self.pick(['int', 'double']))} / {either()})",
                lambda: f"{v('int')}::DOUBLE",
            ],
            "text": [
                lambda: f"{self.pick(['lower', 'upper', 'reverse', 'trim'])}({v()})",
                lambda: f"substring({v()}, {self.pick([0, 1, 2, -1])}, {self.pick([0, 1, 2])})",
                lambda: f"left({v()}, {self.pick([1, 2, -1])})",
                lambda: f"({v()} || {either()})",
                lambda: f"concat({v()}, {either()})",
            ],
            "time": [lambda: f"date_trunc('{self.pick(UNITS)}', {v()})", lambda: f"{v()}::DATE"]
            * 4,
        }.get(kind, [])
        return self.noted(self.pick(forms)(), scope)

    def test(self, scope, depth=2):
        if depth and self.chance.random() < 0.35:
            return self.one_of(
                lambda: f"NOT ({self.test(scope, depth - 1)})",
                lambda: f"({self.test(scope, depth - 1)} OR {self.test(scope, depth - 1)})",
                lambda: f"({self.test(scope, depth - 1)} OR {self.test(scope, depth - 1)})",
                lambda: f"({self.test(scope, depth - 1)} AND {self.test(scope, depth - 1)})",
            )
        kind, no, p = self.pick(self.kinds), self.pick(["", "", "NOT "]), self.pick(scope)

        def v(of=kind):
            return self.value(of, scope, min(depth, 1))

        def c(of=kind):
            return self.constant(of)

        def op():
            return self.pick(COMPARISONS)

        condition = self.one_of(
            *[lambda: f"{v()} {op()} {c()}"] * 6,
            lambda: f"{c()} {op()} {v()}",
            lambda: f"{v()} {op()} {v()}",
            lambda: f"{v(self.pick(NUMBERS))} {op()} {v(self.pick(NUMBERS))}",
            *[lambda: f"{v()} {no}IN ({self.some(c, 4)})"] * 2,
            lambda: f"{v()} {no}BETWEEN {c()} AND {c()}",
            lambda: f"{v()} IS {no}NULL",
            lambda: f"{p}{self.pick(['j', 'ns', 'st', 'items', 'tags'])} IS {no}NULL",
            lambda: f"{v()} IS {no}DISTINCT FROM {c()}",
            *[
                lambda: (
                    f"{v('text')} {no}{self.pick(['LIKE', 'LIKE', 'ILIKE'])} {self.literal(PATTERNS)}"
                )
            ]
            * 2,
            lambda: f"{v('text')} LIKE {self.pick(['a!%', '%!_%'])!r} ESCAPE '!'",
            lambda: (
                f"{self.pick(['starts_with', 'ends_with', 'contains'])}({v('text')}, {c('text')})"
            ),
            lambda: f"{no}{p}b{self.pick(['', ' IS TRUE', ' IS NOT FALSE'])}",
            lambda: f"year({p}ts) {op()} {self.pick([2024, 1969, 2023.5])}",
            *[lambda: self.id_time_test(scope)] * (8 if kind == "id" else 1),
            lambda: f"{no}list_contains({p}ns, {c('int')})",
            lambda: f"{c('text')} {self.pick([f'= ANY({p}tags)', f'{no}IN {p}tags'])}",
            lambda: f"{no}list_has_any({p}ns, [{self.some(lambda: c('int'), 3)}])",
            lambda: f"{v('int')} {no}IN {self.literal_list()}",
            lambda: f"{v()} {no}IN [{self.some(c, 3)}]",
            lambda: f"{v()} {self.pick(['= ANY', '<> ALL'])}([{self.some(c, 3)}])",
            lambda: f"{c()} {op()} {c()}",
        )
        return self.noted(condition, scope)

    def id_time_test(self, scope):
        time, no = f"objectid_timestamp({self.column('id', scope)})", self.pick(["", "", "NOT "])
        period = self.pick(
            [time] * 4 + [f"{time}::DATE", f"date_trunc('{self.pick(UNITS)}', {time})"]
        )

        def moment():
            return self.literal(ID_TIMES)

        return self.one_of(
            *[lambda: f"{period} {self.pick(COMPARISONS)} {moment()}"] * 4,
            lambda: f"{moment()} {self.pick(COMPARISONS)} {period}",
            lambda: f"{period} {no}BETWEEN {moment()} AND {moment()}",
            lambda: f"{period} {no}IN ({self.some(moment, 3)})",
            lambda: f"year({time}) {self.pick(COMPARISONS)} {self.pick([1969, 1970, 2061, 2106])}",
            lambda: f"{time} IS {no}NULL",
        )

    def literal_list(self):
        lists = [self.chance.sample([*tables.SMALL, None], count) for count in range(4)]
        self.parameters.append(self.drawn(lists))
        return f"${len(self.parameters)}"

    def where(self, scope, chance=0.8):
        wanted = self.chance.random() < chance
        return f" WHERE {self.some(lambda: self.test(scope), 2, ' AND ')}" if wanted else ""

    def outputs(self, scope):
        containers = ["st", "items", "j", "tags"]
        return self.some(
            lambda: self.one_of(
                *[lambda: self.column(self.pick(self.kinds), scope)] * 3,
                lambda: self.pick(scope) + self.pick(containers),
            ),
            3,
        )

    def plain(self):
        outputs = self.one_of(lambda: "_id", lambda: "*", lambda: f"_id, {self.outputs([''])}")
        if self.chance.random() < 0.15:
            rows = f"SELECT {outputs} FROM t{self.where([''])} LIMIT {self.pick([0, 1, 5, 100])}"
            return f"SELECT count(*) FROM ({rows}{self.pick(['', ' OFFSET 3'])})"
        return f"SELECT {outputs} FROM t{self.where([''], 1)}"

    def key_test(self, prefix):
        """An equality on a column that may be indexed."""
        kind = self.pick(["int", "int", "text", "id", *self.kinds[-1:]])
        column = f"{prefix}_id" if self.chance.random() < 0.3 else self.column(kind, [prefix])
        kind = "int" if column.endswith("_id") else kind
        if self.chance.random() < 0.7:
            return self.noted(f"{column} = {self.constant(kind)}", [prefix])
        return self.noted(f"{column} IN ({self.some(lambda: self.constant(kind), 3)})", [prefix])

    def lookup(self):
        outputs = self.one_of(lambda: "*", lambda: f"_id, {self.outputs([''])}")
        more = f" AND {self.test([''], 0)}" if self.chance.random() < 0.3 else ""
        return f"SELECT {outputs} FROM t WHERE {self.key_test('')}{more}"

    def joined_rows(self):
        """Joins that select stored columns, and so may run without DuckDB."""
        sql, scope = "t a", ["a."]
        for alias, table in list(zip("bc", "ut", strict=True))[: self.pick([1, 1, 1, 2])]:
            keys = COLUMNS[self.pick(["int", "int", "text", "id"])]
            on = f"{self.pick(scope)}{self.pick(keys)} = {alias}.{self.pick(keys)}"
            on += f" AND {self.test([f'{alias}.'], 0)}" if self.chance.random() < 0.2 else ""
            sql += f" {self.pick(['', 'LEFT '])}JOIN {table} {alias} ON {on}"
            scope.append(f"{alias}.")
        ids = [f"{prefix}_id" for prefix in scope]
        sql = f"SELECT {', '.join(ids)}, {self.outputs(scope)} FROM {sql}"
        sql += f" WHERE {self.key_test(self.pick(['a.', *scope]))}"
        self.ordered = self.chance.random() < 0.4
        keys = [self.column(self.pick(self.kinds), scope), *ids]
        order = ", ".join(key + self.pick(["", " DESC"]) for key in keys)
        return f"{sql} ORDER BY {order}" if self.ordered else sql

    def top(self):
        self.ordered = True
        keys = [self.value(self.pick(self.kinds), [""], 1) for _ in range(self.pick([1, 1, 2]))]
        ways = ["", " DESC", " NULLS FIRST", " DESC NULLS FIRST", " DESC NULLS LAST"]
        paging = f"LIMIT {self.pick([1, 3, 10, 50])}{self.pick(['', '', ' OFFSET 2'])}"
        if self.chance.random() < 0.4:  # Ties do not show if only the keys are selected.
            items = ", ".join(f"{key} AS k{n}" for n, key in enumerate(keys))
            order = ", ".join(
                self.pick([f"k{n}", str(n + 1)]) + self.pick(ways) for n in range(len(keys))
            )
        else:
            items = f"_id, {self.outputs([''])}"
            order = ", ".join(key + self.pick(ways) for key in [*keys, "_id"])
        return f"SELECT {items} FROM t{self.where([''], 0.5)} ORDER BY {order} {paging}"

    def aggregate(self, scope):
        kind = self.pick(self.kinds)
        call = self.one_of(
            lambda: "count(*)",
            lambda: f"count({self.pick(['', 'DISTINCT '])}{self.value(kind, scope, 1)})",
            # Sums of doubles depend on their order, so the terms are kept to those that add exactly.
            lambda: (
                f"sum({self.pick(['', '', 'DISTINCT '])}{self.column(self.pick(['int', 'decimal']), scope)})"
            ),
            lambda: (
                f"{self.pick(['sum', 'avg'])}({self.pick(scope)}{self.pick(['n', 'x', 'd', 'n * 2', 'n / 4'])})"
            ),
            lambda: f"sum(CASE WHEN {self.test(scope, 0)} THEN 1 ELSE 0 END)",
            lambda: f"{self.pick(['min', 'max'])}({self.value(kind, scope, 1)})",
        )
        return call + (
            f" FILTER (WHERE {self.test(scope, 1)})" if self.chance.random() < 0.2 else ""
        )

    def grouped(self):
        keys = [
            self.one_of(
                *[lambda: self.value(self.pick(self.kinds), [""], 1)] * 5,
                lambda: f"({self.test([''], 0)})",
            )
            for _ in range(self.pick([0, 1, 1, 1, 2]))
        ]
        items = [f"{key} AS k{n}" for n, key in enumerate(keys)]
        names = ", ".join(self.pick([f"k{n}", str(n + 1), key]) for n, key in enumerate(keys))
        group = (
            " GROUP BY " + self.pick([names, names, "ALL", f"ROLLUP ({', '.join(keys)})"])
            if keys
            else ""
        )
        sql = f"SELECT {', '.join([*items, self.some(lambda: self.aggregate(['']), 3)])} FROM t"
        sql += self.where([""], 0.5) + group
        if self.chance.random() < 0.3:
            total = self.pick(["count(*)", "sum(n)", "max(i)", "min(x)", "sum(d)", "avg(n)"])
            test = self.one_of(
                *[lambda: f"{self.pick(COMPARISONS)} {self.constant('int')}"] * 4, lambda: "IS NULL"
            )
            sql += f" HAVING {self.pick(['', 'NOT '])}({total} {test})"
        return sql

    def distinct(self):
        items = self.some(lambda: self.value(self.pick(self.kinds), [""], 1), 2)
        return f"SELECT DISTINCT {items} FROM t{self.where([''], 0.5)}"

    def equality(self, left, right):
        kind = self.pick(self.kinds)
        other = self.pick(NUMBERS) if kind in NUMBERS and self.chance.random() < 0.2 else kind
        return f"{self.column(kind, [left])} = {self.column(other, [right])}"

    def joined(self):
        sql, scope = "t a", ["a."]
        for alias in "bc"[: self.pick([1, 1, 1, 2])]:
            how = self.pick(["", "", "LEFT ", "LEFT ", "RIGHT ", "FULL ", "SEMI ", "ANTI "])
            on = f"ON {self.equality(self.pick(scope), f'{alias}.')}"
            if self.chance.random() < 0.4:
                on += f" AND {self.test([*scope, f'{alias}.'], 1)}"
            if len(scope) == 1 and self.chance.random() < 0.1:
                on = f"USING ({self.pick(['n', 'w', 'x', 'o'])})"
            sql += f" {how}JOIN {self.pick('tu')} {alias} {on}"
            scope += [f"{alias}."] * (how not in ("SEMI ", "ANTI "))
        ids = ", ".join(f"{prefix}_id" for prefix in scope)
        return f"SELECT count(*), sum(hash({ids})) FROM {sql}{self.where(scope)}"

    def membership(self, holder, other):
        """A test of whether an array of one table holds a value of another."""
        array, kind = self.pick(
            [
                *[(f"{holder}ns", "int")] * 4,
                (f"{holder}ns", self.pick(NUMBERS)),
                *[(f"{holder}tags", "text")] * 2,
                *[(f"{holder}links.ids", "id")] * 2,
                (f"list_transform({holder}items, lambda item: item.k)", "int"),
            ]
        )
        key = self.value(kind, [other], self.pick([0, 0, 1]))
        function = self.pick(["list_contains", "array_contains", "list_has", "contains"])
        forms = [f"{function}({array}, {key})", f"{key} = ANY({array})"]
        return self.noted(self.pick([*forms, f"{key} IN {array}"]), [holder, other])

    def side(self, alias):
        table = self.pick("tu")
        return self.one_of(
            *[lambda: f"{table} {alias}"] * 5,
            lambda: f"(SELECT * FROM {table}{self.where([''], 0.5)}) AS {alias}",
            lambda: f"(FROM {table} ORDER BY _id LIMIT 15) {alias}",
            lambda: f"(FROM t WHERE _id < 9 UNION ALL FROM t WHERE _id < 19) {alias}",
        )

    def array_join(self):
        def condition(alias, others):
            pair = self.chance.sample([alias, self.pick(others)], 2)
            more = f" AND {self.test([*others, alias], 1)}" if self.chance.random() < 0.3 else ""
            return self.membership(*pair) + more

        sql, scope, tests = self.side("a"), ["a."], []
        for alias in "bc"[: self.pick([1, 1, 2])]:
            how = self.pick(
                ["", "", "LEFT", "LEFT", "RIGHT", "FULL", "SEMI", "ANTI", "CROSS", "EXISTS"]
            )
            side, own = self.side(alias), f"{alias}."
            if how == "EXISTS":
                inner = f"FROM {side} WHERE {condition(own, scope)}"
                forms = ["EXISTS ({})", "NOT EXISTS (SELECT 1 {})", "(SELECT count(*) {}) = 1"]
                tests.append(self.pick(forms).format(inner))
            elif how == "CROSS":
                sql += f"{', ' if alias == 'c' else ' CROSS JOIN '}{side}"
                tests.append(condition(own, scope))
            elif self.chance.random() < 0.2:
                sql += f" {how} JOIN {side} ON {self.equality(self.pick(scope), own)}"
                tests += [] if how in ("SEMI", "ANTI") else [condition(own, scope)]
            else:
                sql += f" {how} JOIN {side} ON {condition(own, scope)}"
            scope += [own] * (how not in ("SEMI", "ANTI", "EXISTS"))
        tests += [self.test(scope, 1)] if self.chance.random() < 0.4 else []
        sql = f"FROM {sql}{' WHERE ' * bool(tests)}{' AND '.join(tests)}"
        ids = ", ".join(f"{prefix}_id" for prefix in scope)
        return self.pick(
            [
                *[f"SELECT count(*), sum(hash({ids})) {sql}"] * 3,
                f"SELECT {self.pick(scope)}* {sql}",
                f"SELECT count(*) FROM (SELECT DISTINCT {self.pick(['*', 'a.*'])} {sql})",
            ]
        )

    def sampled(self):
        """What a sample leaves certain: its size, or its rows if it takes all of them."""
        size, whole = self.pick([0, 1, 5, 20]), self.pick(["1000 ROWS", "100% (bernoulli)"])
        counts = "SELECT count(*), count(DISTINCT _id) FROM"
        clause = self.pick(["USING SAMPLE", "TABLESAMPLE"])
        return self.one_of(
            lambda: f"{counts} t {clause} {size}",
            lambda: f"{counts} (SELECT _id FROM t{self.where([''])}) {clause} {size}",
            lambda: f"SELECT count(*) FROM (FROM t TABLESAMPLE {size} LIMIT 3 OFFSET 4)",
            lambda: f"SELECT count(*) FROM t a JOIN t b USING (_id) USING SAMPLE {size}",
            lambda: f"SELECT count(*) FROM t a TABLESAMPLE {size} JOIN t b USING (_id)",
            lambda: f"SELECT _id FROM t{self.where([''])} USING SAMPLE {whole}",
            lambda: f"SELECT _id FROM t TABLESAMPLE {whole}{self.where([''])}",
        )

    def delete(self):
        self.deletes = True
        test = self.one_of(self.nested_test, lambda: self.test(["a."]), lambda: self.test([""], 0))
        self.source = f"SELECT a._id AS id FROM t a WHERE {test}"
        self.template = "DELETE FROM t WHERE _id IN (SELECT id FROM {})"
        return f"DELETE FROM t AS a WHERE {test}"

    def subquery(self):
        return f"SELECT a._id FROM t a WHERE {self.nested_test()}"

    def nested_test(self):
        no, kind, table = self.pick(["", "", "NOT "]), self.pick(self.kinds), self.pick("tu")

        def inner():
            more = f" AND {self.test(['a.', 'b.', 'b.'], 1)}" if self.chance.random() < 0.7 else ""
            return f"FROM {table} b WHERE {self.equality('a.', 'b.')}{more}"

        def member():
            item = self.column(kind, ["b."])
            ending = self.pick(
                ["", "", " GROUP BY 1 HAVING count(*) > 2", " ORDER BY b._id LIMIT 4"]
            )
            return f"{self.column(kind, ['a.'])} {no}IN (SELECT {item} FROM {table} b{self.where(['b.'])}{ending})"

        test = self.one_of(
            lambda: f"{no}EXISTS (SELECT {self.pick(['*', '1', 'count(*)'])} {inner()})",
            lambda: (
                f"a.n {self.pick(COMPARISONS)} (SELECT {self.pick(['count(*)', 'max(b.n)'])} {inner()})"
            ),
            member,
        )
        more = (
            f" {self.pick(['AND', 'AND', 'OR'])} {self.test(['a.'], 1)}"
            if self.chance.random() < 0.6
            else ""
        )
        return test + more

    def derived(self):
        kind = self.pick(self.kinds)
        if self.chance.random() < 0.35:
            key, where = self.column(kind, [""]), self.where([""], 0.4)
            inner = f"SELECT {key} AS k, count(*) AS c FROM t{where} GROUP BY {self.pick(['k', 'ROLLUP (k)'])}"
            rest = self.one_of(
                lambda: f"WHERE k {self.pick(COMPARISONS)} {self.constant(kind)}",
                lambda: "WHERE k IS NULL",
                lambda: f"JOIN u ON k = {self.column(kind, ['u.'])}{self.where(['u.'])}",
            )
            return f"SELECT k, c FROM ({inner}) v {rest}"
        items = self.pick(
            ["*", "*", "* REPLACE (n + 1 AS n)", "DISTINCT *", "*, rank() OVER (ORDER BY n) AS r"]
        )
        ending = self.pick(
            ["", "", " ORDER BY _id LIMIT 20", " UNION ALL SELECT * FROM t"][: 3 + (items == "*")]
        )
        inner, where = (
            f"SELECT {items} FROM t{self.where([''], 0.5)}{ending}",
            self.where(["", "v."], 1),
        )
        return self.pick(
            [
                f"SELECT _id FROM ({inner}) v{where}",
                f"WITH v AS ({inner}) SELECT _id FROM v{where}",
                f"WITH v AS ({inner}) SELECT _id, (SELECT count(*) FROM v) AS c FROM v{where}",
            ]
        )

    def unnested(self):
        array, value, kind = self.pick(
            [
                ("ns", "e", "int"),
                ("tags", "e", "text"),
                ("items", "e.k", "int"),
                ("items", "e.v", "text"),
            ]
        )

        def test():
            return self.one_of(
                *[lambda: f"{value} {self.pick(COMPARISONS)} {self.constant(kind)}"] * 4,
                lambda: f"{value} BETWEEN {self.constant(kind)} AND {self.constant(kind)}",
                lambda: f"{value} IS {self.pick(['', 'NOT '])}NULL",
            )

        source = self.pick(
            [
                f"t a, unnest(a.{array}) {self.pick(['AS z(e)', 'AS e', 'WITH ORDINALITY z(e, nth)'])}",
                f"t a, LATERAL (SELECT unnest(a.{array}) AS e) z",
                f"(SELECT _id, unnest({array}) AS e FROM t) a",
            ]
        )
        if self.chance.random() < 0.4:
            joined = f"{value} = {self.column(kind, ['b.'])} AND {self.test(['b.'], 1)}"
            join = self.pick([", u b WHERE", " JOIN u b ON", " LEFT JOIN u b ON"])
            return f"SELECT a._id, b._id FROM {source}{join} {joined}"
        return (
            f"SELECT _id, e FROM {source} WHERE {self.some(test, 2, self.pick([' AND ', ' OR ']))}"
        )
