"""Random statements on polymorphic events, each drawn together with the oracle's answer."""

import contextlib
import re
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from differential import events, oracle
from differential.cases import RANGES, Case, NoAnswer
from differential.oracle import MISMATCH, kind

CONSTANTS = events.SCALARS | {"number": [0, 7, 9, 12, 25, 100, 0.4, 9.4, 12.5, 25.0]}
SPELLED = [12.5, 25, "12.5", "12.50", "25", True, "true"]


def same_as(constant):
    """Tests for a value that equals the constant only by its spelling."""
    return lambda value: kind(value) != kind(constant) and oracle.same(value, constant)


class Term(NamedTuple):
    """An expression, in which `@` stands for the statement's main operand."""

    sql: str
    of: Callable  # Its value in a row.
    values: Callable = None  # For an operand: all that its field holds in some documents.


def field(name):
    return Term(name, lambda row: row.get(name), lambda rows: [row.get(name) for row in rows])


class Use(Case):
    """`reads_null` is on_mismatch="null"."""

    def __init__(self, chance, documents, sampled, reads_null):
        super().__init__(chance)
        self.documents, self.sampled, self.reads_null = documents, sampled, reads_null
        self.rows, self.inner, self.outer = documents, [], []
        self.is_unnested = chance.random() < 0.2
        self.main = self.unnested() if self.is_unnested else self.operand()
        self.x = self.main._replace(sql="@")
        shapes = [self.ids] * 4 + [self.values] * 3 + [self.shown, self.grouped, self.ordered]
        shapes += [self.aggregated, self.aggregated, self.joined]
        self.pick(shapes if self.is_unnested else [*shapes, self.write])()

    def use(self, sql, term, function, values=None):
        def of(row):
            value = term.of(row)
            value = value if value is MISMATCH else function(value)
            return None if value is MISMATCH and self.reads_null else value

        return Term(sql, of, values)

    def kinds(self, term):
        return sorted(set(map(kind, term.values(self.documents))) - {None})

    def member(self, term, name):
        def values(rows):
            return [each.get(name) for each in term.values(rows) if kind(each) == "document"]

        return self.use(f"{term.sql}.{name}", term, lambda v: oracle.member(v, name), values)

    def item(self, term, position=1):
        def values(rows):
            return [item for each in term.values(rows) for item in oracle.as_list(each) or ()]

        def at(value):
            return dict(enumerate(oracle.as_list(value) or (), 1)).get(position)

        return self.use(f"{term.sql}[{position}]", term, at, values)

    def mixed(self, terms):
        if not (terms := [term for term in terms if self.kinds(term)[1:]]):
            raise NoAnswer
        return self.pick(terms)

    def operand(self):
        inside = [self.member(field("payload"), "v"), self.member(self.item(field("items")), "v")]
        term = self.mixed([field("v"), field("v"), field("w"), *inside])
        deeper = [self.member(term, "a")]
        if "array" in self.kinds(term):
            deeper.append(self.item(term, self.pick([1, 1, 2])))
        return self.mixed([term, term, term, *deeper])

    def unnested(self):
        arrays = [field(name) for name in ("v", "w", "items") if "array" in self.kinds(field(name))]
        self.array = self.pick(arrays)
        self.rows = [
            row | {"x": item}
            for row in self.documents
            for item in oracle.as_list(self.array.of(row)) or ()
        ]
        item = self.item(self.array)._replace(sql="e.item", of=lambda row: row["x"])
        return self.mixed([self.member(item, "v") if self.array.sql == "items" else item])

    def value_for(self, term):
        kinds = [each for each in self.kinds(term) if each in CONSTANTS]
        return self.pick(CONSTANTS[self.pick(kinds * 4 + ["number", "text"])])

    def equality(self, term):
        first = self.value_for(term)
        if spellings := [c for c in SPELLED if any(map(same_as(c), term.values(self.documents)))]:
            first = self.pick([first, first, self.pick(spellings)])
        values = [first, *self.chance.sample(CONSTANTS[kind(first)], self.pick([0, 0, 1, 2]))]
        listed = ", ".join(self.constant(value) for value in values)
        positive, negative = ("IN", "NOT IN") if values[1:] else ("=", "<>")
        listed = f"({listed})" if values[1:] else listed

        def test(value):
            return oracle.matching(value, lambda v: any(oracle.same(v, c) for c in values))

        return self.either(f"{term.sql} {{}} {listed}", positive, negative, term, test)

    def either(self, sql, positive, negative, term, test):
        if self.chance.random() < 0.7:
            return self.use(sql.format(positive), term, test)
        return self.use(sql.format(negative), term, lambda value: oracle.negated(test(value)))

    def pattern(self, term):
        pattern = self.pick(["r%", "%red", "%.5%", "2%", "%e%", "_ed", "%a%"])
        regex = re.compile(pattern.replace(".", r"\.").replace("%", ".*").replace("_", "."))

        def test(value):
            return oracle.matching(value, lambda v: bool(regex.fullmatch(oracle.spelling(v))))

        sql = f"{term.sql} {{}} {self.constant(pattern)}"
        return self.either(sql, "LIKE", "NOT LIKE", term, test)

    def range(self, term):
        bound, (sign, compare) = self.value_for(term), self.pick(list(RANGES.items()))
        if kind(bound) in ("text", "boolean"):
            bound = self.pick(["e", "red"])  # One that spells a value could be of either kind.
        sql = f"{term.sql} {sign} {self.constant(bound)}"
        wanted = kind(bound)
        return self.use(sql, term, lambda v: oracle.as_kind(v, wanted, lambda v: compare(v, bound)))

    def contains(self, term):
        if "array" not in self.kinds(term):
            return self.equality(term)
        wanted = self.value_for(self.item(term))
        form = self.pick(["list_contains({0}, {1})", "{1} IN {0}"])

        def test(value):
            items = oracle.as_list(value)
            return None if items is None else any(oracle.same(item, wanted) for item in items)

        return self.use(form.format(term.sql, self.constant(wanted)), term, test)

    def some_item(self, term):
        """A subquery or a lambda that looks for a constant among the items, or in their member."""
        if "array" not in self.kinds(term):
            return self.equality(term)
        item, member = self.item(term), ""
        if "document" in self.kinds(item) and self.kinds(self.member(item, "a")):
            item, member = self.member(item, "a"), ".a"
        if "array" in self.kinds(self.item(term)):
            raise NoAnswer  # A match may or may not come before the mismatch.
        wanted = self.value_for(item)
        if not self.kinds(item)[1:] and kind(wanted) not in self.kinds(item):
            raise NoAnswer  # DuckDB casts an operand for a field of one kind.
        if not self.kinds(item)[1:] and kind(wanted) == "text":
            wanted = "red"
        test = f"z{member} = {self.constant(wanted)} AND z{member} IS NOT NULL"
        is_lambda = self.pick([0, 1])

        def passes(value):
            items = oracle.as_list(value)
            values = (oracle.member(each, "a") if member else each for each in items or ())
            found = any(oracle.same(each, wanted) for each in values)
            return None if items is None and is_lambda else found

        if is_lambda:
            return self.use(f"len(list_filter({term.sql}, lambda z: {test})) > 0", term, passes)
        return self.use(f"EXISTS (FROM unnest({term.sql}) AS zs(z) WHERE {test})", term, passes)

    def is_null(self, term):
        sql = f"{term.sql} IS {{}}"
        return self.either(sql, "NULL", "NOT NULL", term, lambda value: not kind(value))

    def function(self, term):
        """A computed value, and a constant to compare it with."""
        choices = [
            ("{} + 1", lambda v: oracle.as_kind(v, "number", lambda n: n + 1), 10),
            ("abs({})", lambda v: oracle.as_kind(v, "number", abs), 9),
            ("upper({})", lambda v: oracle.as_text(v, str.upper), "RED"),
            ("substr({}, 2, 3)", lambda v: oracle.as_text(v, lambda text: text[1:4]), "ed"),
        ]
        if "time" in self.kinds(term):
            year = "year({})", lambda v: oracle.as_kind(v, "time", lambda time: time.year), 2024
            choices += [year] * 2
        if "array" in self.kinds(term):
            choices += [("array_length({})", lambda v: kind(v) and len(oracle.as_list(v)), 1)] * 2
        sql, function, constant = self.pick(choices)
        return self.use(sql.format(term.sql), term, function), constant

    def computed_test(self, term):
        value, bound = self.function(term)
        sql = f"{value.sql} >= {self.constant(bound)}"
        return self.use(sql, value, lambda v: None if v is None else v >= bound)

    def type_test(self):
        types = self.chance.sample(events.TYPES, self.pick([1, 1, 1, 2]))
        listed = ", ".join(map(self.constant, types))
        sql = f"type IN ({listed})" if types[1:] else f"type = {listed}"
        return Term(sql, lambda row: row["type"] in types)

    def simple_test(self, term):
        usual = [self.equality, self.range] * 3 + [self.pattern, self.contains] * 2
        return self.pick([*usual, self.some_item, self.is_null, self.computed_test])(term)

    def test(self, operand, depth=2, is_filter=True):
        form = self.pick(["simple"] * 5 + ["AND", "OR", "NOT"]) if depth else "simple"
        if form == "simple":
            return self.simple_test(operand())
        first = self.test(operand, depth - 1, is_filter and form != "NOT")
        if form == "NOT":
            return self.use(f"NOT ({first.sql})", first, oracle.negated)
        other = self.type_test() if self.pick([0, 1]) else self.test(operand, depth - 1, is_filter)
        parts = self.chance.sample([first, other], 2)

        def of(row):
            tests = [part.of(row) for part in parts]
            if not is_filter and oracle.MISMATCH in tests and self.x.of(row) is oracle.MISMATCH:
                self.excuse = "a subquery takes the member before the other operand decides"
            return oracle.any_of(tests) if form == "OR" else oracle.all_of(tests, is_filter)

        return Term(f"({parts[0].sql} {form} {parts[1].sql})", of)

    def kept(self, share_of_tests):
        """Draws the conditions inside and outside the source, and returns the rows that pass."""
        if self.chance.random() < 0.65:
            self.pick([self.inner, self.outer]).append(self.type_test())
        if self.chance.random() < share_of_tests:
            if self.is_unnested or self.pick([0, 1]):
                self.outer.append(self.test(lambda: self.x))
            else:
                self.inner.append(self.test(lambda: self.pick([self.main, self.operand()])))
        tests = self.inner + self.outer
        passes = Term("", lambda row: oracle.all_of([test.of(row) for test in tests], True))
        return [row for row, is_kept in self.each(passes, self.rows) if is_kept]

    def each(self, term, rows):
        pairs = [(row, term.of(row)) for row in rows]
        self.has_mismatch |= any(value is MISMATCH for _, value in pairs)
        return [(row, value) for row, value in pairs if value is not MISMATCH]

    def spell(self, statement):
        """The statement has `{table}` and `{where}`."""

        def where(tests):
            return " WHERE " * bool(tests) + " AND ".join(test.sql for test in tests)

        table = f"t, unnest({self.array.sql}) AS e(item)" if self.is_unnested else "t"
        inline = statement.format(table=table, where=where(self.inner + self.outer))
        self.sql = inline.replace("@", self.main.sql).replace("#", "t._id")
        x = self.main.sql
        if self.is_unnested and self.pick([0, 1]):
            table, x = "t", x.replace("e.item", f"unnest({self.array.sql})")
        self.source = f"SELECT _id AS id, type, {x} AS x FROM {table}{where(self.inner)}"
        moved = statement.format(table="{}", where=where(self.outer))
        self.template = moved.replace("@", "x").replace("#", "id")

    def ids(self):
        self.answers = [[(row["_id"],) for row in self.kept(1)]]
        self.spell("SELECT # FROM {table}{where}")

    def values(self):
        is_test = self.pick([0, 1])
        term = self.test(lambda: self.x, 1, False) if is_test else self.function(self.x)[0]
        self.answers = [[(row["_id"], value) for row, value in self.each(term, self.kept(0.2))]]
        self.spell(f"SELECT #, {term.sql} FROM {{table}}{{where}}")

    def in_each_form(self, answer):
        """The answers of a statement that takes the main operand as it is returned."""
        pairs = self.each(self.x, self.kept(0.4))
        form = oracle.form_of(self.main.values(self.documents))
        self.answers = [answer(pairs, form)]
        met = oracle.form_of(value for _, value in pairs)
        forms = ["own", "text", "json"]
        self.in_other_forms = [answer(pairs, each) for each in forms[forms.index(met) :]]

    def shown(self):
        casts = {"@": oracle.returned, "TRY_CAST(@ AS DOUBLE)": oracle.as_double}
        sql = self.pick(["@", *casts])
        self.in_each_form(lambda pairs, form: [(r["_id"], casts[sql](v, form)) for r, v in pairs])
        self.spell(f"SELECT #, {sql} FROM {{table}}{{where}}")

    def grouped(self):
        def groups(pairs, form):
            return list(Counter(oracle.returned(value, form) for _, value in pairs).items())

        def counts(pairs, form):
            sizes = [size for key, size in groups(pairs, form) if key is not None]
            return [(sum(sizes), len(sizes))]

        sql, answer = self.pick(
            [
                ("SELECT @, count(*) FROM {table}{where} GROUP BY 1", groups),
                ("SELECT count(@), count(DISTINCT @) FROM {table}{where}", counts),
            ]
        )
        self.in_each_form(answer)
        self.spell(sql)

    def of_one_kind(self, able):
        """Yields the kept rows with their values, for each kind that the use may keep."""
        pairs = self.each(self.x, self.kept(0.25))
        met = {kind(value) for _, value in pairs} - {None}
        if not self.reads_null and (len(met) > 1 or met - able):
            self.has_mismatch = True
            return
        for kept in oracle.commonest(met & able, self.main.values(self.sampled)) or [""]:
            if kept in oracle.CONTAINERS:
                raise NoAnswer
            yield [(row, oracle.scalar(v) if kind(v) == kept else None) for row, v in pairs]

    def ordered(self):
        direction, limit = self.pick(["ASC", "DESC"]), self.pick([3, 100])
        for pairs in self.of_one_kind(set(events.KINDS)):
            known = [pair for pair in pairs if pair[1] is not None]
            known.sort(key=lambda pair: pair[1], reverse=direction == "DESC")
            pairs = known + [pair for pair in pairs if pair[1] is None]
            self.answers.append([(row["_id"],) for row, _ in pairs[:limit]])
        self.is_ordered = True
        tail = f" LIMIT {limit}" * (limit < 100)
        self.spell(f"SELECT # FROM {{table}}{{where}} ORDER BY @ {direction}, #{tail}")

    def aggregated(self):
        function, by_type = self.pick([min, max, sum]), self.chance.random() < 0.3
        for pairs in self.of_one_kind(
            {"number", "boolean"} if function is sum else {*events.KINDS}
        ):
            groups = {} if by_type else {"all": []}
            for row, value in pairs:
                values = groups.setdefault(row["type"] if by_type else "all", [])
                values += [] if value is None else [value]
            self.answers.append([(k, function(v) if v else None) for k, v in groups.items()])
        key, tail = ("type", " GROUP BY type") if by_type else ("'all'", "")
        self.spell(f"SELECT {key}, {function.__name__}(@) FROM {{table}}{{where}}{tail}")

    def joined(self):
        key, rows, found = self.pick("ndsk"), self.kept(0), []
        for other in events.KEYS:
            wanted = other[key]

            def equals(value, wanted=wanted):
                return oracle.matching(value, lambda v: oracle.same(v, wanted, key != "s"))

            pairs = self.each(self.use("", self.x, equals), rows)
            found += [(row["_id"], other["_id"]) for row, is_equal in pairs if is_equal]
        if self.pick([0, 1]):
            self.answers = [found]
            self.spell(f"SELECT #, u._id FROM {{table}} JOIN u ON @ = u.{key}{{where}}")
            return
        self.answers = [[(id,) for id, _ in found]]
        self.outer.append(Term(f"@ IN (SELECT {key} FROM u)", None))
        self.spell("SELECT # FROM {table}{where}")

    def write(self):
        rows = self.kept(1)
        marks = {row["_id"]: row["mark"] for row in self.documents}
        if self.pick([0, 1]):
            marks = {id: mark for id, mark in marks.items() if id not in {r["_id"] for r in rows}}
            self.spell("DELETE FROM t{where}")
        else:
            doubled = self.use(
                "@ * 2", self.x, lambda v: oracle.as_kind(v, "number", (2.0).__mul__)
            )
            value = self.pick([Term("1.5", lambda row: 1.5), doubled])
            marks |= {row["_id"]: mark for row, mark in self.each(value, rows)}
            self.spell(f"UPDATE t SET mark = {value.sql}{{where}}")
        self.template = ""
        self.answers = [list(marks.items())]
        self.check = "SELECT _id, mark FROM t"


class Events:
    """The collections of one seed."""

    def __init__(self, chance, database):
        self.chance = chance
        self.is_whole = chance.random() < 0.55
        self.documents = events.draw(chance, self.is_whole)
        self.sampled = [
            d for d in self.documents if self.is_whole or d["_id"] in events.SAMPLED_IDS
        ]
        self.options = {"on_mismatch": chance.choice(["error", "error", "null"])}
        self.options |= {} if self.is_whole else {"sample_size": 2}
        self.setup = []
        database.t.insert_many(map(events.encoded, self.documents))
        database.u.insert_many(events.KEYS)
        keys = ["type", "v", "w", "payload.v", "items.v", [("type", 1), ("v", 1)]]
        for key in chance.sample(keys, chance.choice([0, 2, 4])):
            database.t.create_index(key)

    def draw(self):
        reads_null = self.options["on_mismatch"] == "null"
        while True:
            with contextlib.suppress(NoAnswer):
                return Use(self.chance, self.documents, self.sampled, reads_null)
