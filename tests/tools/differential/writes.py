"""Random INSERT, UPDATE and MERGE statements, and what the documents must be after them."""

from datetime import datetime

import bson
from bson import Binary, Decimal128, ObjectId
from bson.raw_bson import DEFAULT_RAW_BSON_OPTIONS
from differential.queries import COLUMNS, Query

NEW = 100_000  # It is added to the `_id` of an inserted row.
KIND_OF = {name: kind for kind, names in COLUMNS.items() for name in names if "." not in name}
del KIND_OF["_id"]
CONTAINERS = ["j", "ns", "tags", "st", "items", "links"]
BUILT = {
    "ns": ["list_append(a.ns, a.n)", "[a.n, 2, a.st.p]", "a.ns || [2]", "list_prepend(2, a.ns)"],
    "tags": ["list_append(a.tags, 'a')", "[a.s, a.w]", "list_reverse(a.tags)", "a.tags[1:2]"],
    "st": ["{p: a.n, q: a.s}", "{p: 2, q: a.st.q}", "struct_update(a.st, p := 3)"],
    "items": [
        "list_filter(a.items, lambda it: it.k > 0)",
        "list_append(a.items, {k: a.n, v: 'a'})",
    ],
    "links": ["{ids: [a.o]}", "{ids: list_append(a.links.ids, a.o)}"],
}
ON_T = ["t.n > 1", "t.b", "t.st.p IS NULL", "t._id % 3 = 0", "t.w = 'a'", "len(t.ns) > 1"]
ON_SOURCE = ["src.id % 4 < 2", "src.id > 3000", "nullif(src.id % 3, 1) = 0"]


class Write(Query):
    """`source` selects each row's `_id` as `id`, and then the new values by their columns' names."""

    is_merge = False

    def shapes(self, may_delete):
        return [self.update, self.update, self.insert, self.upsert, self.merge, self.merge]

    def _draw(self, table, id):
        names = [*KIND_OF, *CONTAINERS, "os", "n", *filter(KIND_OF.get, self.focus[1:])]
        self.columns = list(dict.fromkeys(self.chance.sample(names, self.chance.randint(1, 3))))
        self.table = table
        self.moved_if = {}  # For a value that stays in its own column: in which rows it does.
        values = [self._value_for(column) for column in self.columns]
        where = self.one_of(
            lambda: self.where(["a."]),
            lambda: f" WHERE {self.key_test('a.')}",
            lambda: f" WHERE {self.nested_test()}",
        )
        items = ", ".join(f"{v} AS {name}" for v, name in zip(values, self.columns, strict=True))
        self.source = f"SELECT {id} AS id, {items} FROM {table} a{where}"
        tests = "".join(f", ({test}) IS TRUE" for test in self.moved_if.values())
        self._parts = id, values, f"a._id{tests} FROM {table} a{where}"
        return values, where

    def oracle(self, declared):
        """A query for the id, the values, the source's id, and whether each value is moved."""
        id, values, rest = self._parts
        pairs = zip(values, self.columns, strict=True)
        types = declared or {"b": "BOOLEAN"}  # No number makes a column of booleans wider.
        casts = [f"({v})::{types[name]}" if name in types else v for v, name in pairs]
        return f"SELECT {id}, {', '.join(casts)}, {rest}"

    def _value_for(self, column):
        own, kind = f"a.{column}", KIND_OF.get(column)
        form = self.pick(["own", "case", "case", "coalesce", "computed", "computed", "constant"])
        if form in ("computed", "constant") and kind:
            return self.value(kind, ["a."]) if form == "computed" else self.constant(kind)
        if form in ("computed", "constant") and column in BUILT:
            return self.pick(BUILT[column])
        # A constant of another type would cast the stored value, which makes it a new one.
        other = {"os": f"'{'01' * 12}'", "n": "2", "s": "'a'"}.get(column, "NULL")
        if form == "case":
            self.moved_if[column] = test = self.test(["a."], 0)
            return f"CASE WHEN {test} THEN {own} ELSE {other} END"
        if form == "coalesce":
            self.moved_if[column] = f"{own} IS NOT NULL"
            return f"coalesce({own}, {other})"
        self.moved_if[column] = "true"
        return own

    def update(self):
        values, where = self._draw("t", "a._id")
        self.is_update = True
        assigned = ", ".join(f"{name} = src.{name}" for name in self.columns)
        self.template = f"UPDATE t SET {assigned} FROM {{}} WHERE t._id = src.id"
        pairs = zip(self.columns, values, strict=True)
        return f"UPDATE t AS a SET {', '.join(f'{name} = {v}' for name, v in pairs)}{where}"

    def insert(self, id=f"a._id + {NEW}", ending=lambda: ""):
        self._draw(self.pick("tu"), id)
        self.is_update = False
        start, end = f"INSERT INTO t (_id, {', '.join(self.columns)})", ending()
        self.template = f"{start} SELECT * FROM {{}} WHERE true{end}"
        return f"{start} {self.source}{'' if ' a WHERE' in self.source else ' WHERE true'}{end}"

    def upsert(self):
        def ending():
            assigned = ", ".join(f"{name} = excluded.{name}" for name in self.columns)
            return f" ON CONFLICT (_id) DO UPDATE SET {assigned}"

        return self.insert(f"a._id + a._id % 2 * {NEW}", ending)

    def merge(self):
        self._draw(self.pick("tu"), f"a._id + a._id % 2 * {NEW}")
        self.is_update = False
        self.is_merge = True
        assigned = ", ".join(f"{name} = src.{name}" for name in self.columns)
        values = ", ".join(f"src.{name}" for name in ("id", *self.columns))
        kinds = [
            self._when("MATCHED", [f"UPDATE SET {assigned}"] * 3 + ["DELETE"], ON_T + ON_SOURCE),
            self._when(
                "NOT MATCHED",
                [f"INSERT (_id, {', '.join(self.columns)}) VALUES ({values})"],
                ON_SOURCE,
            ),
            self._when("NOT MATCHED BY SOURCE", ["DELETE"], ON_T),
        ]
        clauses = " ".join(self.chance.sample(kinds, self.pick([1, 2, 3, 3])))
        self.template = f"MERGE INTO t USING {{}} ON t._id = src.id {clauses}"
        return self.template.format(f"({self.source}) AS src")

    def _when(self, match, actions, conditions):
        """Some clauses for one kind of row. The last may have no condition."""
        tests = [f" AND {test}" for test in self.chance.sample(conditions, self.pick([1, 1, 2, 3]))]
        tests[-1] = self.pick([tests[-1], ""])
        earlier = [self.pick([*actions, "DO NOTHING"]) for _ in tests[1:]]
        pairs = zip(tests, [*earlier, self.pick(actions)], strict=True)
        return " ".join(f"WHEN {match}{test} THEN {action}" for test, action in pairs)

    def actions(self, duck):
        """By `_id`, what DuckDB's own MERGE does to each row."""
        duck.execute("BEGIN")
        try:
            sql = f"{self.sql} RETURNING _id, merge_action"
            return dict(duck.execute(sql, self.parameters).fetchall())
        finally:
            duck.execute("ROLLBACK")


def documents(collection):
    raw = collection.with_options(DEFAULT_RAW_BSON_OPTIONS).find()
    return {document["_id"]: document for document in raw}


def fields(document):
    """Each field as BSON. MongoDB adds new fields in an order that depends on the operator."""
    return {key: _exact(value) for key, value in document.items()}


def _exact(value):
    return fields(value) if hasattr(value, "items") else bson.encode({"": value})


def differences(left, right):
    """Each id and key at which two states of a collection differ, with the two values."""
    for id in left.keys() | right.keys():
        if left.get(id) != right.get(id):
            own, other = fields(left.get(id, {})), fields(right.get(id, {}))
            keys = (key for key in own | other if own.get(key) != other.get(key))
            yield from ((id, key, own.get(key), other.get(key)) for key in keys)


def as_sql_value(value):
    if hasattr(value, "items"):
        return {key: as_sql_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(as_sql_value, value))
    if isinstance(value, Binary):
        return str(value.as_uuid())
    if isinstance(value, Decimal128):
        return value.to_decimal()
    return str(value) if isinstance(value, ObjectId) else value


def after_actions(actions, expected, before):
    """The rows that a MERGE writes, and the documents that it does not delete."""
    if actions is None:
        return expected, before
    rows = [row for row in expected if actions.get(row[0]) in ("INSERT", "UPDATE")]
    return rows, {id: document for id, document in before.items() if actions.get(id) != "DELETE"}


def faults(write, expected, before, sources, after, is_alike, converted):
    """`expected` has DuckDB's rows of `write.oracle`, and `sources` the documents that it read.

    The values of the columns in `converted` are cast on their way, and so are new ones.
    """
    count = len(write.columns)
    changed = {row[0]: row for row in expected}
    if after.keys() != before.keys() | changed.keys():
        yield f"the ids differ in {sorted(after.keys() ^ (before.keys() | changed.keys()))[:5]}"
        return
    for id, document in after.items():
        row = changed.get(id)
        if row is None and document.raw == before[id].raw:
            continue
        wanted, found = fields(before.get(id, {"_id": id})), fields(document)
        moved = dict(zip(write.moved_if, row[count + 2 :], strict=True)) if row else {}
        for name, value in zip(write.columns, row[1:], strict=False) if row else ():
            if isinstance(value, datetime):  # BSON has whole milliseconds.
                value = value.replace(microsecond=value.microsecond // 1000 * 1000)
            if not is_alike(as_sql_value(document.get(name)), value):
                yield f"{name} of {id} is {document.get(name)!r} in place of {value!r}"
            is_kept = moved.get(name) and name not in converted
            source = fields(sources[row[count + 1]]) if is_kept else found
            wanted[name] = source.get(name)
        if differing := [key for key in wanted | found if wanted.get(key) != found.get(key)]:
            yield f"{id} has {[(k, found.get(k), wanted.get(k)) for k in differing]}"
